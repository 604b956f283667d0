import random
from collections import Counter

import gymnasium
import numpy as np
import pytest
from minigrid.envs import EmptyEnv
from scipy import stats

from oppg.envs.finite.environment import FiniteEnv
from oppg.envs.finite.finding import finite_model
from oppg.envs.finite.model import FiniteModel
from oppg.envs.finite.tasks import chain
from oppg.envs.making import EnvSpec, make_env
from oppg.errors import UsageError


class Corridor(gymnasium.Env):
    """A plug-in with its own model, whose two cells look alike."""

    observation_space = gymnasium.spaces.Box(0, 1, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        return self.observation_of(0), {}

    def step(self, action):
        done = self.cell == action == 1
        self.cell = action
        return self.observation_of(self.cell), float(done), done, False, {}

    def observation_of(self, state):
        return np.array([0.5, 1], np.float32)

    def finite_model(self):
        table = [[[(1, a, float(s == a == 1), s == a == 1)] for a in (0, 1)] for s in (0, 1)]
        return FiniteModel.from_table(table, start=[1, 0])


def flat(model, observation, info):
    row = np.zeros_like(model.observations[0])
    model.observation_layout.encode(observation, row, info.get("action_mask"))
    return row


@pytest.mark.parametrize(
    ("spec", "time_limit"),
    [
        (EnvSpec("FrozenLake-v1", wrappers=["gymnasium.wrappers.FlattenObservation"]), 100),
        (EnvSpec("CliffWalkingSlippery-v1", kwargs={"max_episode_steps": 50}), 50),
        (EnvSpec("Taxi-v4", kwargs={"is_rainy": True}), 200),
        (EnvSpec("oppg/RandomMDP-v0"), 100),
        (EnvSpec(factory=Corridor), None),
        (EnvSpec("MiniGrid-Empty-Random-5x5-v0"), 100),
        (EnvSpec("MiniGrid-DoorKey-5x5-v0"), 250),
        (EnvSpec("MiniGrid-SimpleCrossingS9N1-v0", kwargs={"size": 5}), 100),
        (EnvSpec("MiniGrid-LavaGapS5-v0", wrappers=["minigrid.wrappers.FullyObsWrapper"]), 100),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_model_explains_the_real_episodes(spec, time_limit):
    model, env, rng = finite_model(spec), make_env(spec), np.random.default_rng(0)
    assert model.time_limit == time_limit
    paid = False
    for seed in range(500):
        seen = flat(model, *env.reset(seed=seed))
        possible = (model.start > 0) & (model.observations == seen).all(-1)
        for step in range(1000):
            action = int(rng.integers(model.actions))
            observation, reward, terminated, truncated, info = env.step(action)
            scale = 1 if model.reward_scale is None else model.reward_scale[step]
            fits = possible[model.pair // model.actions] & (model.pair % model.actions == action)
            fits &= (model.reward * scale == reward) & (model.terminated == terminated)
            assert fits.any()
            assert truncated == (step + 1 == time_limit)
            paid |= reward != 0
            if terminated or truncated:
                break
            possible[:] = False
            for state in model.next_state[fits]:
                possible[state] = (
                    model.observations[state] == flat(model, observation, info)
                ).all()
        if paid and seed >= 3:
            break
    assert paid


def test_layouts_have_their_true_probabilities():
    # In DoorKey-6x6 the wall's place decides how many cells the agent and the key choose from.
    spec = EnvSpec("MiniGrid-DoorKey-6x6-v0", wrappers=["minigrid.wrappers.FullyObsWrapper"])
    model, env = finite_model(spec), make_env(spec)
    chances = {
        row.tobytes(): p for row, p in zip(model.observations, model.start, strict=True) if p
    }
    sizes = Counter(round(1 / p) for p in chances.values())
    assert sizes == {2 * 3 * 4 * 4 * 3: 3 * 4 * 4 * 3, 2 * 3 * 8 * 4 * 7: 3 * 8 * 4 * 7}
    drawn = [round(1 / chances[flat(model, *env.reset(seed=i)).tobytes()]) for i in range(300)]
    assert stats.binomtest(drawn.count(min(sizes)), 300).pvalue > 0.01


def test_taxi_is_masked_unless_masks_are_off():
    model = finite_model(EnvSpec("Taxi-v4"))
    assert model.allowed[0].tolist() == [1, 0, 1, 0, 1, 0] == model.observations[0, -6:].tolist()
    assert finite_model(EnvSpec("Taxi-v4", masks=False)).allowed.all()


class Windy(FiniteEnv):
    def step(self, action):
        return super().step(0)


class Unseeded(EmptyEnv):
    def _gen_grid(self, width, height):
        super()._gen_grid(width, height)
        self.mission = str(random.random())


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (EnvSpec("CartPole-v1"), "no table"),
        (EnvSpec("Blackjack-v1"), "no table"),
        (EnvSpec("Pendulum-v1"), "not Discrete"),
        (EnvSpec("Taxi-v4", kwargs={"fickle_passenger": True}), "fickle_passenger"),
        (
            EnvSpec("FrozenLake-v1", wrappers=["gymnasium.wrappers.NormalizeReward"]),
            "NormalizeReward",
        ),
        (EnvSpec("MiniGrid-Dynamic-Obstacles-5x5-v0"), r"own step\(\)"),
        (EnvSpec("MiniGrid-FourRooms-v0"), "more than 30 ways to draw a layout"),
        (EnvSpec("MiniGrid-Empty-16x16-v0"), "more than 300 states"),
        (EnvSpec(factory=lambda: Windy(chain().model)), r"changes step\(\)"),
        (EnvSpec(factory=Unseeded), "more than its np_random"),
    ],
)
def test_refusal_names_the_cause(spec, message):
    with pytest.raises(UsageError, match=message):
        finite_model(spec, max_states=300)
