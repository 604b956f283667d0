"""A custom environment. From this folder:

    oppg train env.id=corridor:Corridor-v0 +env.kwargs.size=12

A sign says which end of a corridor has the exit. The other end has a trap.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

STEP_COST = 0.01


class Corridor(gymnasium.Env[NDArray[np.float32], np.int64]):
    def __init__(self, size: int = 8) -> None:
        if size < 3:
            raise ValueError(f"A corridor needs at least 3 cells, not {size}.")
        self.size = size
        self.observation_space = spaces.Box(0, 1, (2,), np.float32)  # position, and the sign
        self.action_space = spaces.Discrete(2)  # left, right

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        super().reset(seed=seed)
        # Drawing only from np_random makes runs repeatable, and lets them resume exactly.
        self.position = int(self.np_random.integers(1, self.size - 1))
        self.exit = int(self.np_random.integers(2)) * (self.size - 1)
        return self._observe(), {}

    def step(
        self, action: np.int64
    ) -> tuple[NDArray[np.float32], float, bool, bool, dict[str, Any]]:
        self.position += 1 if action == 1 else -1
        if 0 < self.position < self.size - 1:
            return self._observe(), -STEP_COST, False, False, {}
        escaped = self.position == self.exit
        return self._observe(), 1.0 if escaped else -1.0, True, False, {"is_success": escaped}

    def _observe(self) -> NDArray[np.float32]:
        last = self.size - 1
        return np.array([self.position / last, self.exit / last], np.float32)


gymnasium.register("Corridor-v0", Corridor, max_episode_steps=200)
