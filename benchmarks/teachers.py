"""Learning from another policy on four rooms, exactly, with one softmax for all states.

    python -m benchmarks.teachers

Each figure is J after one projection from the uniform policy.
"""

import math

import numpy as np
import torch
from scipy import optimize, special

from benchmarks.peers import print_header, print_row
from oppg.agents.analysis.paper import four_rooms
from oppg.agents.exact.evaluation import Solution
from oppg.agents.exact.iteration import iterate
from oppg.agents.exact.policies import TablePolicy
from oppg.agents.exact.task import Task
from oppg.agents.operators import (
    AlphaProjection,
    Categorical,
    GreedyTarget,
    ImprovementTarget,
    KLProjection,
    PolynomialTarget,
    ProjectionLoss,
    ReverseKLProjection,
    TeacherTarget,
)
from oppg.envs.finite.model import Floats

Pair = tuple[ImprovementTarget, ProjectionLoss]


def best_shared(task: Task) -> Solution:
    policy = TablePolicy.shared(task.model)
    list(iterate(task, policy, PolynomialTarget(0.1), AlphaProjection(0.1), 100))
    return Solution(task, policy())


def best_tabular(task: Task) -> Solution:
    policy = TablePolicy.tabular(task.model)
    list(iterate(task, policy, GreedyTarget(), KLProjection(), 10))
    return Solution(task, policy())


def concentrated(base: Solution, power: int) -> Solution:
    """Plays each episode with a chance in proportion to Rᵏ times the base policy's.

    Moves are certain and Rᵏ is the return at γᵏ, so it chooses in proportion to π · Q at γᵏ.
    """
    task = base.task
    q = Task(task.model, task.gamma**power).values(base.probabilities).q
    return Solution(task, Categorical(torch.tensor(base.probabilities * q + 1e-300).log()))


def learnt_from(teacher: Solution, pair: Pair, pupil: TablePolicy | None = None) -> float:
    pupil = pupil or TablePolicy.shared(teacher.task.model)
    return list(iterate(teacher.task, pupil, *pair, 1, teacher=teacher))[-1].expected_return


def imitated_by_episodes(teacher: Solution, alpha: float) -> float:
    """With the α-divergence between whole episodes, which are too many to list here.

    The reward is 1 at every episode's end, so Σ μ^α z^(1−α) is the undiscounted J of a "policy"
    that has those weights.
    """
    task = teacher.task
    undiscounted, alpha = Task(task.model, 1 - 1e-13), min(alpha, 0.999)

    def divergence(logits: Floats) -> float:
        weights = teacher.probabilities**alpha * special.softmax(logits) ** (1 - alpha)
        return -math.log(undiscounted.values(weights).expected_return) / (1 - alpha)

    best = optimize.minimize(divergence, np.zeros(task.model.actions), jac="3-point").x
    return task.values(np.tile(special.softmax(best), (task.model.states, 1))).expected_return


def main() -> None:
    task = four_rooms()
    best, uniform = best_shared(task), Solution(task, TablePolicy.shared(task.model)())
    teachers = {"best shared": (best, 0), "best tabular": (best_tabular(task), 0)}
    for name, base, powers in ("best shared", best, [4, 10]), ("uniform", uniform, [4, 10, 100]):
        teachers |= {f"Rᵏ · {name}, k = {k}": (concentrated(base, k), k) for k in powers}
    pairs: dict[str, Pair] = {
        "`op_reinforce`": (PolynomialTarget(), KLProjection()),
        "states, KL": (TeacherTarget(), KLProjection()),
        "states, α = 0.1": (TeacherTarget(), AlphaProjection(0.1)),
        "states, reverse KL": (TeacherTarget(), ReverseKLProjection()),
    }
    print_header("teacher", "its J", *pairs, "episodes, KL", "episodes, α = 1/k")
    for name, (teacher, power) in teachers.items():
        found = [teacher.values.expected_return, *(learnt_from(teacher, p) for p in pairs.values())]
        found += [imitated_by_episodes(teacher, 1.0)]
        matched = f"{imitated_by_episodes(teacher, 1 / power):.4f}" if power else ""
        print_row(name, *(f"{each:.4f}" for each in found), matched)


if __name__ == "__main__":
    main()
