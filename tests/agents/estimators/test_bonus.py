from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch

import oppg
from oppg.agents.estimators.rewards import EpisodicBonus
from oppg.agents.training.settings import LearningSettings
from oppg.envs.observations import ObservationLayout, ObservationPart


def bonus_for(dtype, count, part=None):
    """A function from the observations reached, [T, N, D], and the steps' places in episodes."""
    layout = ObservationLayout((part or ObservationPart((), "numbers", (2,)),), dtype)
    settings = LearningSettings(bonus={"weight": 0.5}, rollout={"num_envs": count})
    (bonus := EpisodicBonus()).build_for(SimpleNamespace(observations=layout, settings=settings))

    def earned(*arrays):
        reached, timesteps = (torch.from_numpy(x).transpose(0, 1) for x in arrays)
        steps = SimpleNamespace(
            flat_next_observations=reached, timesteps=timesteps, rewards=torch.zeros(1)
        )
        return bonus(steps).T.numpy()

    return earned


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_it_is_what_a_set_for_each_episode_gives(dtype):
    rng, bonus = np.random.default_rng(0), bonus_for(dtype, count=6)
    seen = [set() for _ in range(6)]
    # Each rollout holds the same values, so that their spread, and with it the cells, stay put.
    values = rng.integers(3, size=(20, 6, 2)).astype(dtype)
    for _ in range(3):
        reached, ages = rng.permutation(values), rng.integers(8, size=(20, 6))
        expected = np.zeros(ages.shape)
        for step, env in np.ndindex(ages.shape):
            if ages[step, env] == 0:
                seen[env].clear()
            expected[step, env] = 0.5 * (tuple(reached[step, env]) not in seen[env])
            seen[env].add(tuple(reached[step, env]))
        assert np.array_equal(bonus(reached, ages), expected)


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_numbers_that_are_close_in_their_own_units_count_as_one(unit):
    reached = unit * np.float32([[[0, 5]], [[0.001, 5]], [[1, 5]], [[1.001, 5]]])
    earned = bonus_for("float32", 1)(reached, np.arange(4)[:, None])
    assert earned.ravel().tolist() == [0.5, 0, 0.5, 0]


def test_categories_stay_apart_in_an_observation_of_floats():
    bonus = bonus_for("float32", 1, ObservationPart((), "categories", (), (500,)))
    reached = np.arange(500, dtype=np.float32).reshape(-1, 1, 1)
    earned = bonus(reached, np.arange(500)[:, None])
    assert earned.all()


class Ladder(gymnasium.Env):
    """Pays only at the top, and three actions in four fall to the bottom."""

    observation_space, action_space = gymnasium.spaces.Discrete(13), gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.rung = self.steps = 0
        return 0, {}

    def step(self, action):
        self.rung, self.steps = (self.rung + 1) * (action == self.rung % 4), self.steps + 1
        return int(self.rung), float(self.rung == 12), bool(self.rung == 12), self.steps == 30, {}


def test_it_finds_a_far_reward_and_enters_no_reported_return(tmp_path):
    def trained(weight):
        out = tmp_path / str(weight)
        return oppg.train(Ladder, "alpha", bonus={"weight": weight}, total_steps=30_000, out=out)

    assert trained(0).summary["return_mean"] == 0
    summary = trained(0.005).summary
    assert 0.9 <= summary["return_mean"] <= 1 and 0.9 <= summary["eval_return_mean"] <= 1
    assert 20 * summary["return_mean"] == pytest.approx(round(20 * summary["return_mean"]))
