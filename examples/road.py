"""An environment with costs, for lagrangian.py. From this folder:

    oppg train agent=ppo env.id=road:Road-v0

A car earns its speed at each step, and pays the speed's square as `info["cost"]`.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

type Floats = NDArray[np.float32]


class Road(gymnasium.Env[Floats, Floats]):
    """With a mean cost of c for each step, the best mean reward is √c."""

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, 1, (1,), np.float32)  # the speed
        self.action_space = spaces.Box(0, 1, (1,), np.float32)  # the speed to move towards

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        self.speed = self.np_random.random()
        return np.array([self.speed], np.float32), {}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        self.speed = (self.speed + float(action[0])) / 2
        return np.array([self.speed], np.float32), self.speed, False, False, {"cost": self.speed**2}


gymnasium.register("Road-v0", "road:Road", max_episode_steps=50)
