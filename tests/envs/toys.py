"""Small environments with known behaviour, and helpers that the tests of batches share."""

import os
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Walk(gymnasium.Env):
    """Observes [time, noisy position], in one reused buffer. Action 0 ends it from time 2."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    pay = 1.0

    def __init__(self, limit=5, reuse=True):
        self.limit, self.reuse = limit, reuse
        self.buffer = np.zeros(2, np.float32)

    def noise(self):
        return self.np_random.normal()

    def observe(self):
        return self.buffer if self.reuse else self.buffer.copy()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.buffer[:] = 0, self.noise()
        return self.observe(), {}

    def step(self, action):
        self.buffer += 1, action + self.noise()
        terminated = bool(action == 0 and self.buffer[0] >= 2)
        info = {"is_success": terminated, "time": self.buffer[0], "note": "text"}
        reward = self.pay * float(self.buffer[1])
        return self.observe(), reward, terminated, bool(self.buffer[0] >= self.limit), info


class GlobalWalk(Walk):
    def noise(self):
        return np.random.normal()


class Masked(Walk):
    """Forbids the action `time % 3`, and at an episode's end allows nothing."""

    def mask(self, ended=False):
        return (np.arange(3) != self.buffer[0] % 3) * np.int8(not ended)

    def reset(self, **kwargs):
        return super().reset(**kwargs)[0], {"action_mask": self.mask()}

    def step(self, action):
        assert self.mask()[action]
        *result, info = super().step(action)
        return *result, {**info, "action_mask": self.mask(any(result[2:]))}


class MaskedByMethod(Walk):
    def action_masks(self):
        return [action != self.buffer[0] % 3 for action in range(3)]


class OwnError(Exception):
    pass


class Faulty(Walk):
    """The one that is seeded with 13 goes wrong at its third step."""

    def __init__(self, fault):
        super().__init__(limit=100)
        self.fault, self.unlucky = fault, False

    def reset(self, *, seed=None, options=None):
        self.unlucky = seed == 13
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = super().step(1)
        if not (self.unlucky and observation[0] == 3):
            return observation, reward, *rest
        if self.fault == "raise":
            raise OwnError("my own bug")
        if self.fault == "die":
            os._exit(7)
        if self.fault == "hang":
            print(os.getpid(), flush=True)
            time.sleep(60)
        return {
            "nan reward": (observation, np.nan, *rest),
            "no reward": (observation, None, *rest),
            "two rewards": (observation, [1, 2], *rest),
            "infinite": (np.array([0, np.inf]), reward, *rest),
            "last nan": (np.array([0, np.nan]), reward, True, False, {}),
            "short": (observation[:1], reward, *rest),
            "scalar": (1.0, reward, *rest),
            "late mask": (observation, reward, False, False, {"action_mask": [1, 1, 0]}),
            "old": (observation, reward, False, {}),
        }[self.fault]


for kind in Walk, GlobalWalk, Masked, Faulty:
    gymnasium.register(f"toys/{kind.__name__}-v0", kind)


def draw_actions(batch, generator):
    """Uniform over what the masks allow."""
    counts, count = batch.action_layout.counts, len(batch.observations)
    scores = generator.random((count, sum(counts))) + 0.1
    if batch.observation_layout.masked:
        scores *= batch.observations[:, -sum(counts) :]
    groups = np.split(scores, np.cumsum(counts), axis=1)[:-1]
    numbers = generator.normal(size=(count, len(batch.action_layout.bounded)))
    return np.column_stack([*(group.argmax(1) for group in groups), numbers]).astype(np.float32)


def roll(batch, steps, seed=0):
    """What was observed, what was done, and then the outcomes."""
    generator, outcomes = np.random.default_rng(seed), batch.allocate(steps)
    observations, actions = [], []
    for row in range(steps):
        observations.append(batch.observations.copy())
        actions.append(draw_actions(batch, generator))
        batch.step(actions[-1], outcomes, row)
    return np.array(observations), np.array(actions), *outcomes[:4]


def assert_plays_like(make, batch, seeds, steps=40):
    """Holds each column of a rollout against a plain loop over one upstream environment."""
    batch.reset(seeds)
    observed, actions, following, rewards, terminated, truncated = roll(batch, steps)
    layout = batch.observation_layout
    width = layout.size - layout.masked * layout.parts[-1].size

    def encoded(observation):
        row = np.zeros(layout.size, layout.dtype)
        layout.encode(observation, row)
        return row[:width].tolist()

    for index, seed in enumerate(seeds):
        env = make()
        observation, _ = env.reset(seed=seed)
        rows = iter(range(steps))
        for row in rows:
            at = row, index
            assert observed[at][:width].tolist() == encoded(observation)
            observation, *result, _ = env.step(batch.action_layout.decode(actions[at]))
            assert following[at][:width].tolist() == encoded(observation)
            assert [rewards[at], terminated[at], truncated[at]] == result
            if any(result[1:]):
                observation, _ = env.reset()
                if batch.restarting is not None:
                    next(rows, None)
    assert (terminated | truncated).any()
