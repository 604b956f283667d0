"""Evaluate, improve, project: the loop of training, with nothing sampled."""

import copy
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from oppg.agents.exact.evaluation import Solution
from oppg.agents.exact.flows import Flows
from oppg.agents.exact.policies import ExactPolicy
from oppg.agents.exact.projecting import project
from oppg.agents.exact.task import Task
from oppg.agents.operators import (
    Categorical,
    EntropicTarget,
    Evaluation,
    ImprovedPolicy,
    ImprovementTarget,
    ProjectionLoss,
)
from oppg.agents.solvers.line_search import LineSearch
from oppg.errors import RunError

Solver = Callable[[ExactPolicy, ImprovedPolicy, ProjectionLoss], None]


class Iteration(NamedTuple):
    number: int
    expected_return: float
    diagnostics: dict[str, float]


@torch.no_grad()
def iterate(
    task: Task,
    policy: ExactPolicy,
    target: ImprovementTarget | LineSearch,
    projection: ProjectionLoss,
    iterations: int,
    solver: Solver = project,
) -> Iterator[Iteration]:
    """Improves `policy` in place. Yields its J at the start, and after each iteration."""
    solution = Solution(task, policy())
    yield Iteration(0, solution.values.expected_return, {})
    for number in range(1, iterations + 1):
        improved = _step(solution, policy, target, projection, solver)
        before, solution = solution, Solution(task, policy())
        diagnostics = _diagnostics(before, solution, improved, projection)
        yield Iteration(number, solution.values.expected_return, diagnostics)


def _step(
    solution: Solution,
    policy: ExactPolicy,
    target: ImprovementTarget | LineSearch,
    projection: ProjectionLoss,
    solver: Solver,
) -> ImprovedPolicy:
    start = copy.deepcopy(policy.state_dict())

    def fit(improved: ImprovedPolicy) -> Categorical:
        improved.check_shapes()
        if improved.log_mass.isnan().any() or not improved.weight.isfinite().all():
            raise RunError("The target gave NaN or an infinite weight. Check its forward method.")
        policy.load_state_dict(start)
        solver(policy, improved, projection)
        return policy.forward()

    if isinstance(target, LineSearch):
        return target(solution.evaluation(), fit)
    improved: ImprovedPolicy = target(_evaluation(solution, target))
    fit(improved)
    return improved


def _evaluation(solution: Solution, target: ImprovementTarget) -> Evaluation:
    """From the critic that the target asks for."""
    if isinstance(target, EntropicTarget):
        return Flows(solution.task).dual(solution, target).evaluation
    return solution.evaluation()


def _diagnostics(
    before: Solution, after: Solution, improved: ImprovedPolicy, projection: ProjectionLoss
) -> dict[str, float]:
    """Means over the states under d, named as in training, and the two models of J."""
    d, old, new = improved.evaluation.state_weight, before.policy, after.policy
    found = {"policy/kl_moved": old.kl(new), "policy/entropy": new.entropy()}
    found |= {f"target/{name}": value for name, value in improved.diagnostics.items()}
    for when, fitted in ("before", old), ("after", new):
        for name, value in projection(improved, fitted).diagnostics.items():
            # Unlike the others, the divergence comes weighted.
            mean = value.sum() / d.sum() if name == "divergence" else value
            found[f"projection/{name}_{when}"] = mean
    if math.isfinite(before.task.safe_floor):
        found["surrogate/lower_bound"] = before.lower_bound(new)
    found["surrogate/cpi"] = before.cpi_surrogate(new)
    return {
        name: float(
            d @ value.double() / d.sum() if value.shape == d.shape else value.double().mean()
        )
        for name, value in found.items()
    }
