"""Evaluate, improve, project: the loop of training, with nothing sampled."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from oppg.agents.exact.evaluation import Solution
from oppg.agents.exact.flows import Flows
from oppg.agents.exact.policies import ExactPolicy
from oppg.agents.exact.projecting import project
from oppg.agents.exact.task import Task
from oppg.agents.exact.trajectories import AtSteps, Trajectories
from oppg.agents.operators import (
    Categorical,
    EntropicTarget,
    Evaluation,
    ImprovedPolicy,
    ImprovementTarget,
    ProjectionLoss,
)
from oppg.agents.solvers.interface import Descent, Solved, Solver
from oppg.agents.solvers.shapes import check_shapes
from oppg.errors import RunError


class Iteration(NamedTuple):
    number: int
    expected_return: float
    diagnostics: dict[str, float]


@torch.no_grad()
def iterate(
    task: Task,
    policy: ExactPolicy,
    target: ImprovementTarget,
    projection: ProjectionLoss,
    iterations: int,
    solver: Solver | None = None,
    *,
    teacher: Solution | None = None,
    trajectories: Trajectories | None = None,
) -> Iterator[Iteration]:
    """Improves `policy` in place. Yields its J at the start, and after each iteration.

    A `teacher` is evaluated in the policy's place. `trajectories` give the trajectory form.
    """
    solver = solver or Descent()
    fitted = AtSteps(task, policy, trajectories) if trajectories else policy
    fitting = _Fitting(fitted, projection, solver.stand_in)
    solution = Solution(task, policy())
    yield Iteration(0, solution.values.expected_return, {})
    for number in range(1, iterations + 1):
        improved: ImprovedPolicy = target(_evaluation(teacher or solution, target, trajectories))
        if number == 1:
            check_shapes(target, projection, improved)
        if improved.log_mass.isnan().any() or not improved.weight.isfinite().all():
            raise RunError("The target gave NaN or an infinite weight. Check its forward method.")
        old = fitted()
        solved = solver(fitting, improved)
        before, solution = solution, Solution(task, policy())
        diagnostics = _diagnostics(old, fitted(), solved, projection) | _surrogates(
            before, solution
        )
        yield Iteration(number, solution.values.expected_return, diagnostics)


@dataclass
class _Fitting:
    policy: ExactPolicy
    projection: ProjectionLoss
    stand_in: ProjectionLoss | None

    @property
    def parameters(self) -> Sequence[Tensor]:
        return list(self.policy.parameters())

    def map[Result](self, function: Callable[..., Result], *args: Any) -> Result:
        return function(self.policy(), *args)

    def loss(self, improved: ImprovedPolicy) -> Tensor:
        losses = improved.projected(self.projection, self.policy()).loss
        return losses.sum() / improved.evaluation.state_weight.sum()

    def descend(self, improved: ImprovedPolicy) -> None:
        project(self.policy, improved, self.stand_in or self.projection)

    def bookmark(self) -> Callable[[], None]:
        start = copy.deepcopy(self.policy.state_dict())

        def go_back() -> None:
            self.policy.load_state_dict(start)

        return go_back


def _evaluation(
    solution: Solution, target: ImprovementTarget, trajectories: Trajectories | None
) -> Evaluation:
    """From the critic that the formulation or the target asks for."""
    if trajectories:
        return trajectories.evaluation(solution)
    if isinstance(target, EntropicTarget):
        return Flows(solution.task).dual(solution, target).evaluation
    return solution.evaluation()


def _diagnostics(
    old: Categorical, new: Categorical, solved: Solved, projection: ProjectionLoss
) -> dict[str, float]:
    """Means over the states under d, named as in training."""
    improved = solved.improved
    d = improved.evaluation.state_weight
    found = {"policy/kl_moved": old.kl(new), "policy/entropy": new.entropy()}
    found |= {f"target/{name}": value for name, value in improved.diagnostics.items()}
    found |= solved.diagnostics
    for when, fitted in ("before", old), ("after", new):
        for name, value in improved.projected(projection, fitted).diagnostics.items():
            # Unlike the others, the divergence comes weighted.
            mean = value.sum() / d.sum() if name == "divergence" else value
            found[f"projection/{name}_{when}"] = mean
    return {
        name: float(
            d @ value.double() / d.sum() if value.shape == d.shape else value.double().mean()
        )
        for name, value in found.items()
    }


def _surrogates(before: Solution, after: Solution) -> dict[str, float]:
    found = {"surrogate/cpi": float(before.cpi_surrogate(after.policy))}
    if math.isfinite(before.task.safe_floor):
        found["surrogate/lower_bound"] = float(before.lower_bound(after.policy))
    return found
