"""The code that the stored runs name. They can no longer be made, so its behaviour must stay."""

import gymnasium
import numpy as np
from gymnasium import spaces
from torch import nn

from oppg.agents.operators import Projection, ProjectionLoss


class Hybrid(gymnasium.Env):
    """Pays for repeating a cue, and for aiming at a point."""

    observation_space = spaces.Dict(cue=spaces.Discrete(3), point=spaces.Box(-1, 1, (2,)))
    action_space = spaces.Dict(choice=spaces.Discrete(3), aim=spaces.Box(-2, 2, (2,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._show(), {}

    def step(self, action):
        miss = np.square(action["aim"] - self.point).sum()
        reward = float(action["choice"] == self.cue) - float(miss)
        return self._show(), reward, False, False, {}

    def _show(self):
        self.cue = int(self.np_random.integers(3))
        self.point = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return {"cue": self.cue, "point": self.point}


class Lamp(gymnasium.Env):
    """Pays for naming the half of a picture that is lit."""

    observation_space = spaces.Box(0, 255, (10, 10, 3), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._show(), {}

    def step(self, action):
        reward = float(action == self.side)
        return self._show(), reward, False, False, {}

    def _show(self):
        self.side = int(self.np_random.integers(2))
        picture = self.np_random.integers(0, 60, (10, 10, 3), np.uint8)
        picture[:, 5 * self.side : 5 * self.side + 5] += 150
        return picture


class Regularised(nn.Module):
    """An encoder whose result depends on its mode."""

    def __init__(self, shapes):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.5))

    def forward(self, parts):
        return self.layers(parts["observation"])


class Penalty(ProjectionLoss):
    power = 0.0

    def __init__(self, strength=1.0):
        super().__init__()
        self.strength = strength

    def forward(self, improved, fitted):
        known = improved.evaluation
        gain = (known.mass * known.log_rho(fitted).exp() * improved.advantage).sum(-1)
        return Projection(improved.weight * (self.strength * known.policy.kl(fitted) - gain))


def pendulum(gravity):
    return lambda: gymnasium.make("Pendulum-v1", g=gravity, max_episode_steps=10)


gymnasium.register("StoredHybrid-v0", Hybrid, max_episode_steps=7)
gymnasium.register("StoredLamp-v0", Lamp, max_episode_steps=7)
