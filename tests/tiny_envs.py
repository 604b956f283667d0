"""Tiny environments whose best policy is known, each made to catch one wrong estimator."""

import gymnasium
import numpy as np
from gymnasium import spaces

ONLY_STATE = np.zeros(1, np.float32)


class OneState(gymnasium.Env):
    observation_space = spaces.Box(-1, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return ONLY_STATE, {}


class Gamble(OneState):
    """Action 0 is best. An agent that seeks luck takes 1, which is worse but far noisier."""

    def step(self, action):
        reward = 1.0 if action == 0 else self.np_random.normal(0.0, 4.0)
        return ONLY_STATE, reward, True, False, {}


class Annuity(OneState):
    """Action 0 pays 1 for ever, though a time limit cuts it at once. Action 1 pays 3 and ends.

    Action 0 is best, but only to an agent that bootstraps at truncation and not at termination.
    """

    def step(self, action):
        return ONLY_STATE, 1.0 if action == 0 else 3.0, bool(action == 1), True, {}


class Toll(gymnasium.Env):
    """Each step costs 10. Action 0 is best: three of them end it. Shifted rewards would linger."""

    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.steps = 0
        return self.place, {}

    def step(self, action):
        self.place += int(action == 0)
        self.steps += 1
        return self.place, -10.0, self.place == 3, self.steps == 30, {}


class Aim(gymnasium.Env):
    """The best action is 3 plus the observation, under noisy and negative rewards."""

    observation_space = spaces.Box(-1, 1, (1,), np.float32)
    action_space = spaces.Box(1, 6, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.shown, {}

    def step(self, action):
        miss = float(action[0] - 3 - self.shown[0])
        return self.shown, -5 - miss**2 + self.np_random.normal(0, 0.1), True, False, {}


class Recall(gymnasium.Env):
    """A cue is shown at the first of four steps, and the last action must repeat it."""

    observation_space = spaces.Discrete(4)  # either cue, waiting, asked
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.steps += 1
        over = self.steps == 4
        return 3 if self.steps == 3 else 2, float(over and action == self.cue), over, False, {}


def share_of(policy, observation, action, draws=200):
    """How often a saved policy takes `action`."""
    policy.reset(seed=0)
    return np.mean([policy.act(observation) == action for _ in range(draws)])
