"""A finite decision process, stored sparsely.

Shapes: S states, A actions, E outcomes in all, T steps, D numbers in an observation.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oppg.envs.observations import ObservationLayout
from oppg.errors import UsageError

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]
# Probability, next state, reward and whether the episode ends, as in Gymnasium's toy-text `P`.
Outcome = tuple[float, int, float, bool]
Row = Sequence[Iterable[Outcome]] | Mapping[int, Iterable[Outcome]]


@dataclass(frozen=True, eq=False)
class FiniteModel:
    """Action a in state s has the outcomes from `offsets[s * A + a]` up to the next offset.

    Outcomes may share a next state and differ in reward, which is how rewards are made noisy.
    """

    start: Floats  # [S]
    offsets: Indices  # [S * A + 1]
    probability: Floats  # [E]
    next_state: Indices  # [E]
    reward: Floats  # [E]
    terminated: Flags  # [E]
    mask: Flags | None = None  # [S, A]: the actions that can be taken, if not all
    time_limit: int | None = None  # where episodes are truncated
    # [T]: multiplies the rewards of each step. The clock is then part of the task, as in MiniGrid.
    reward_scale: Floats | None = None
    # [S, D]: what the agent sees, as `finite_model` fills it in. Without it, the state's index.
    observations: NDArray[Any] | None = None
    observation_layout: ObservationLayout | None = None
    cells: NDArray[np.str_] | None = None  # a grid world's drawing, for pictures

    @classmethod
    def from_table(
        cls, table: Sequence[Row] | Mapping[int, Row], start: ArrayLike, **rest: Any
    ) -> FiniteModel:
        """`table[state][action]` lists (probability, next state, reward, terminated)."""
        rows = [table[state] for state in range(len(table))]
        chances = np.asarray(start, np.float64)
        _require(
            chances.shape == (len(rows),) and len({len(row) for row in rows}) == 1,
            "one start probability and the same actions for every state",
        )
        lists = [[o for o in row[action] if o[0]] for row in rows for action in range(len(row))]
        columns = np.array([o for outcomes in lists for o in outcomes], np.float64).reshape(-1, 4)
        probability, next_state, reward, terminated = columns.T.copy()
        offsets = np.cumsum([0, *map(len, lists)])
        successor = next_state.astype(np.int64)
        return cls(chances, offsets, probability, successor, reward, terminated != 0, **rest)

    def __post_init__(self) -> None:
        totals = np.bincount(self.pair, self.probability, self.states * self.actions)
        for chances, total, name in (
            (self.start, self.start.sum(), "start probabilities"),
            (self.probability, totals, "probabilities at each state and action"),
        ):
            valid = (chances >= 0).all() and np.allclose(total, 1, rtol=0, atol=1e-9)
            _require(valid, f"{name} that sum to 1, with none negative")
        inside = (self.next_state >= 0) & (self.next_state < self.states)
        _require(inside.all(), f"next states from 0 to {self.states - 1}")
        _require(np.isfinite(self.reward).all(), "finite rewards")
        _require(
            self.allowed.shape == (self.states, self.actions) and self.allowed.any(-1).all(),
            "a mask of shape [states, actions] that allows an action in every state",
        )
        _require(
            self.reward_scale is None or 0 < (self.time_limit or 0) <= len(self.reward_scale),
            "a time limit, and a reward scale for each step up to it",
        )

    @property
    def states(self) -> int:
        return len(self.start)

    @property
    def actions(self) -> int:
        return (len(self.offsets) - 1) // self.states

    @property
    def allowed(self) -> Flags:
        """[S, A]"""
        if self.mask is None:
            return np.ones((self.states, self.actions), np.bool_)
        return np.asarray(self.mask, np.bool_)

    @cached_property
    def pair(self) -> Indices:
        """[E]: the s * A + a that each outcome follows."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    @cached_property
    def views(self) -> tuple[NDArray[Any], Indices]:
        """The distinct observations, [U, D], and which of them each state shows, [S]."""
        seen = np.arange(self.states)[:, None] if self.observations is None else self.observations
        distinct, which = np.unique(seen, axis=0, return_inverse=True)
        return distinct, which.ravel()

    @cached_property
    def thresholds(self) -> Floats:
        """[E]: a uniform draw picks its action's first outcome whose threshold is above it."""
        running = np.concatenate([[0.0], self.probability.cumsum()])
        before, after = running[self.offsets[:-1]], running[self.offsets[1:]]
        shares: Floats = (running[1:] - before[self.pair]) / (after - before)[self.pair]
        return shares

    @cached_property
    def start_thresholds(self) -> Floats:
        """[S]: a uniform draw picks the first state whose threshold is above it."""
        running: Floats = self.start.cumsum()
        return running / float(running[-1])


def _require(holds: object, what: str) -> None:
    if not holds:
        raise UsageError(f"A finite model needs {what}.")
