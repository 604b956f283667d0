"""An environment with a sparse reward, for rnd.py. From this folder:

    oppg train agent=ppo env.id=ladder:Ladder-v0

Only the top rung pays. At each rung one action climbs, and the other slips three rungs down.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

type Floats = NDArray[np.float32]


class Ladder(gymnasium.Env[Floats, np.int64]):
    def __init__(self, rungs: int = 24) -> None:
        self.observation_space = spaces.Box(0, 1, (rungs + 1,), np.float32)  # the rung, one-hot
        self.action_space = spaces.Discrete(2)
        self.top, self.views = rungs, np.eye(rungs + 1, dtype=np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        self.rung = 0
        return self.views[0].copy(), {}

    def step(self, action: np.int64) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        climbs = action == self.rung.bit_count() % 2  # so that no one action leads to the top
        self.rung = self.rung + 1 if climbs else max(0, self.rung - 3)
        is_done = self.rung == self.top
        return self.views[self.rung].copy(), float(is_done), is_done, False, {}


gymnasium.register("Ladder-v0", "ladder:Ladder", max_episode_steps=50)
