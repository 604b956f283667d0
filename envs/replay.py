"""What it takes to play each running episode again: how it began, and its actions.

Simulators lose state when they are pickled, so a checkpoint holds this in their place.
"""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oppg.envs.spaces import Env

LONGEST_REPLAY = 50_000  # steps


class ActionLog:
    """The actions of each environment's running episode."""

    def __init__(self, count: int, size: int) -> None:
        self._rows = np.empty((256, count, size), np.float32)
        self._end = 0
        self._starts = [0] * count  # negative once an episode's first rows have been dropped

    def append(self, actions: NDArray[np.float32]) -> None:
        if self._end == len(self._rows):
            self._make_room()
        self._rows[self._end] = actions
        self._end += 1

    def restart(self, index: int) -> None:
        self._starts[index] = self._end

    def episode(self, index: int) -> NDArray[np.float32] | None:
        """None if it is too long to keep."""
        start = self._starts[index]
        if self._end - start > LONGEST_REPLAY:
            return None
        return self._rows[start : self._end, index].copy()

    def load(self, episodes: list[NDArray[np.float32]]) -> None:
        self._end = max(len(episode) for episode in episodes)
        self._rows = np.zeros((self._end + 256, *self._rows.shape[1:]), np.float32)
        self._starts = [self._end - len(episode) for episode in episodes]
        for index, episode in enumerate(episodes):
            self._rows[self._starts[index] : self._end, index] = episode

    def _make_room(self) -> None:
        kept = (start for start in self._starts if self._end - start <= LONGEST_REPLAY)
        first = min(kept, default=self._end)
        rows = self._rows[first : self._end]
        self._rows = np.empty((2 * len(rows) + 256, *rows.shape[1:]), np.float32)
        self._rows[: len(rows)] = rows
        self._starts = [start - first for start in self._starts]
        self._end = len(rows)


def generator_state(env: Env) -> Any:
    generator = env.unwrapped.np_random
    return generator.bit_generator.state if isinstance(generator, np.random.Generator) else None


def pack(value: Any) -> NDArray[np.uint8]:
    """As JSON, since a generator's state holds integers too large for an array."""
    text = json.dumps(value, default=lambda array: array.tolist())
    return np.frombuffer(text.encode(), np.uint8).copy()


def unpack(packed: NDArray[np.uint8]) -> Any:
    return json.loads(packed.tobytes())


def later_seed(seed: int, steps: int) -> int:
    """For a resumed run that must start new episodes, and should not meet its first ones again."""
    return int(np.random.SeedSequence([seed, steps]).generate_state(1)[0])
