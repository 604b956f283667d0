"""Adds up the raw rewards of episodes that run across rollouts."""

from collections import deque
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

RECENT = 20


class Episodes(NamedTuple):
    """Those that ended in one rollout, in the order of their ending."""

    envs: NDArray[np.int64]
    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]

    def where(self, chosen: NDArray[np.bool_]) -> Episodes:
        return Episodes(self.envs[chosen], self.returns[chosen], self.lengths[chosen])


class EpisodeTally:
    def __init__(self, count: int) -> None:
        self.earned = np.zeros(count)  # by each environment's unfinished episode
        self.age = np.zeros(count, np.int64)

    def add(
        self, rewards: NDArray[np.float64], ended: NDArray[np.bool_]
    ) -> tuple[Episodes, NDArray[np.int64]]:
        """Takes [T, N]. Also gives each step's place in its episode, from 0."""
        steps = np.arange(1, len(rewards) + 1)[:, None]
        # Where each step's episode began; before this rollout, that is a negative step.
        began = np.maximum.accumulate(np.vstack([-self.age, np.where(ended, steps, -self.age)]))
        ages = steps - 1 - began[:-1]
        totals = np.vstack([-self.earned, rewards.cumsum(0)])
        rows, envs = np.nonzero(ended)
        returns = totals[rows + 1, envs] - totals[began[rows, envs].clip(min=0), envs]
        self.earned[:] = totals[-1] - totals[began[-1].clip(min=0), np.arange(len(self.age))]
        self.age[:] = len(rewards) - began[-1]
        return Episodes(envs, returns, ages[rows, envs] + 1), ages


class RecentEpisodes:
    """One seed's last finished episodes."""

    def __init__(self, prefix: str = "") -> None:
        """A `prefix` keeps another policy's means from passing for the learner's."""
        self._prefix = prefix
        self.count = 0
        self._values: dict[str, deque[float]] = {}

    def add(self, episodes: Episodes) -> None:
        self.count += len(episodes.returns)
        self._recent("return_mean").extend(episodes.returns[-RECENT:].tolist())
        self._recent("length_mean").extend(episodes.lengths[-RECENT:].tolist())

    def add_info(self, info: dict[str, float]) -> None:
        for key, value in info.items():
            self._recent(f"info/{key}").append(value)

    def means(self) -> dict[str, float]:
        """Empty until there are enough: the first episodes to end are the short ones."""
        if self.count < RECENT:
            return {}
        return {self._prefix + name: fmean(values) for name, values in self._values.items()}

    def state(self) -> dict[str, Any]:
        return {"count": self.count, "values": {k: list(v) for k, v in self._values.items()}}

    def load(self, state: dict[str, Any]) -> None:
        self.count = state["count"]
        self._values = {name: deque(values, RECENT) for name, values in state["values"].items()}

    def _recent(self, name: str) -> deque[float]:
        return self._values.setdefault(name, deque(maxlen=RECENT))
