"""What a solver is, and what either path offers it.

From rollouts, every tensor that a solver sees has a first dimension for the seeds. On the exact
path it has none. So a solver writes what concerns states and actions for one seed, inside `map`.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from torch import Tensor

from oppg.agents.operators import ImprovedPolicy, ImprovementTarget, ProjectionLoss


class Fitting(Protocol):
    """The policy z during one iteration. It starts at π."""

    @property
    def projection(self) -> ProjectionLoss:
        """The pair's."""

    @property
    def parameters(self) -> Sequence[Tensor]:
        """z's, to be changed in place."""

    def map[Result](self, function: Callable[..., Result], *args: Any) -> Result:
        """Calls `function(z, *args)` for each seed, with z at every state."""

    def loss(self, improved: ImprovedPolicy) -> Tensor:
        """The projection's, summed over the states and divided by the sum of their d."""

    def descend(self, improved: ImprovedPolicy) -> None:
        """Lowers that loss: by minibatch Adam from rollouts, to convergence on the exact path."""

    def bookmark(self) -> Callable[[], None]:
        """Gives what puts z, and whatever `descend` has learnt, back as they are now."""


@dataclasses.dataclass(frozen=True)
class Solved:
    improved: ImprovedPolicy  # the target that the policy was fitted to
    diagnostics: dict[str, Tensor] = dataclasses.field(default_factory=dict)  # by their logged name


class Solver(ABC):
    """Says how the projection is minimised. Unlike an operator, it may branch on values."""

    needs_q = False  # whether rollouts need a Q critic, whatever the pair
    descends = True  # if not, it fits the policy's parameters alone
    stand_in: ProjectionLoss | None = None  # what `descend` lowers, if not the pair's projection

    def check(self, target: ImprovementTarget, projection: ProjectionLoss) -> None:  # noqa: B027
        """Raises `UsageError` for a pair that it cannot solve."""

    @abstractmethod
    def __call__(self, fitting: Fitting, improved: ImprovedPolicy) -> Solved: ...


class Descent(Solver):
    """Minibatch Adam from rollouts, and to convergence on the exact path."""

    def __call__(self, fitting: Fitting, improved: ImprovedPolicy) -> Solved:
        fitting.descend(improved)
        return Solved(improved)


def check_count(name: str, count: float, least: int) -> int:
    """Takes 1e2 for 100, as the other settings do."""
    if not isinstance(count, int | float) or count < least or count % 1:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {count!r}.")
    return int(count)
