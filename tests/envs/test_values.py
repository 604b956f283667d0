"""Environments as people write them."""

import random
from fractions import Fraction
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

import oppg
from oppg.envs.making import EnvSpec, make_batch
from oppg.errors import RunError
from oppg.scripts.main import main
from tests.envs.test_normalisers import SMALL
from tests.envs.toys import Faulty, Walk, roll

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
FORMS = {
    "scalar": float,
    "list": lambda x: [x],
    "objects": lambda x: np.array([Fraction(x)], object),
    "gradient": lambda x: torch.tensor(float(x), requires_grad=True),
    "bfloat16": lambda x: torch.tensor([[x]], dtype=torch.bfloat16),
    "tensors in a list": lambda x: [torch.tensor(float(x), requires_grad=True)],
}


class Clock(gymnasium.Env):
    """Shows and pays the time, and ends at 3."""

    observation_space, action_space = gymnasium.spaces.Box(0, 3, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, form=lambda x: x):
        self.form = form

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.form(0), None

    def step(self, action):
        self.time += 1
        values = self.time, self.time, self.time == 3, False
        return *map(self.form, values), {"huge": 2**1100, "big": 1e308, "time": torch.tensor(3)}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_clear_value_is_taken(form):
    batch = make_batch(EnvSpec(factory=partial(Clock, form)), 2)
    batch.reset([0, 1])
    _, _, following, rewards, terminated, truncated = roll(batch, 4)
    assert following[:, 1, 0].tolist() == rewards[:, 1].tolist() == [1, 2, 3, 1]
    assert terminated[:, 1].tolist() == [False, False, True, False]
    assert not truncated.any()
    assert batch.drain_infos() == [(0, {"time": 3}), (1, {"time": 3})]
    assert batch.restore(batch.snapshot()).all()


def test_a_saved_policy_takes_them_too(train):
    policy = oppg.load(train(Clock, **SMALL).path)

    def actions(observation):
        policy.reset(0)
        return [policy.act(observation) for _ in range(10)]

    assert all(actions(form(2)) == actions(np.float32([2])) for form in FORMS.values())


@pytest.mark.parametrize(
    "form",
    [
        lambda x: torch.tensor(x, dtype=torch.float32, requires_grad=True),
        lambda x: torch.tensor(x, dtype=torch.float64)[:, None],
        lambda x: x.astype(object),
    ],
)
def test_a_vector_environment_may_give_them(form):
    class Loose(VectorWrapper):
        def step(self, actions):
            *values, info = self.env.step(actions)
            return *map(form, values), info

    rollouts = []
    for wrapper in VectorWrapper, Loose:
        make = partial(wrapper, gymnasium.make_vec("CartPole-v1", 2))
        batch = make_batch(EnvSpec(factory=make), 2)
        batch.reset([0, 1])
        rollouts.append(roll(batch, 40))
    np.testing.assert_equal(*rollouts)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: gymnasium.wrappers.TimeLimit(env, 10),
        lambda env: VectorWrapper(SyncVectorEnv([lambda: env])),
    ],
)
def test_the_old_step_api_is_named_under_wrappers(wrap):
    batch = make_batch(EnvSpec(factory=lambda: wrap(Faulty("old"))), 1)
    batch.reset([13])
    with pytest.raises(RunError, match=r"step 3: .*truncated.*old API"):
        roll(batch, 3)


@pytest.mark.parametrize("limit", [2**31, 2**64])
def test_a_seed_is_made_smaller_only_where_it_is_refused(limit):
    taken = []

    class Picky(VectorWrapper):
        def reset(self, *, seed=None, options=None):
            if seed + self.num_envs > limit:
                raise TypeError("incompatible function arguments")
            taken.append(seed)
            return self.env.reset(seed=seed)

    batch = make_batch(EnvSpec(factory=lambda: Picky(gymnasium.make_vec("CartPole-v1", 2))), 2)
    seeds = [5, 2**31 - 1, 2**32 - 1]
    for seed in seeds:
        batch.reset([seed, 0])
    assert [a == b for a, b in zip(taken[-3:], seeds, strict=True)] == [True, *[limit > 2**31] * 2]


def test_a_reset_cancels_a_pending_autoreset():
    make = partial(AsyncVectorEnv, [partial(Walk, 2), partial(Walk, 3)], shared_memory=False)
    with make_batch(EnvSpec(factory=make), 2) as batch:
        batch.reset([0, 1])
        first = roll(batch, 2)
        assert batch.restarting[0]
        batch.reset([0, 1])
        np.testing.assert_equal(roll(batch, 2), first)


def test_a_workers_global_generators_follow_its_seeds_and_are_restored():
    class Noisy(gymnasium.Env):
        observation_space, action_space = Walk.observation_space, Walk.action_space

        def reset(self, *, seed=None, options=None):
            return np.zeros(2), {}

        def step(self, action):
            return np.array([np.random.normal(), random.random()]), torch.rand(1), True, False, {}

    def draws():
        _, _, following, rewards, *_ = roll(batch, 2)
        return np.append(following[:, 1], rewards[:, 1])

    with make_batch(EnvSpec(factory=Noisy, backend="workers"), 2) as batch:
        batch.reset([0, 1])
        first, snapshot, second = draws(), batch.snapshot(), draws()
        batch.reset([0, 2])
        assert (draws() != first).all()
        batch.reset([0, 1])
        np.testing.assert_equal(draws(), first)
        batch.restore(snapshot)
        np.testing.assert_equal(draws(), second)


def test_a_policy_from_envpool_is_evaluated_in_gymnasium(train, capsys):
    pytest.importorskip("envpool")
    run = train({"id": "InvertedPendulum-v5", "backend": "envpool"}, **SMALL)
    assert main(["evaluate", str(run.path), "episodes=1", "env.backend=gymnasium"]) == 0
    assert "Evaluation return" in capsys.readouterr().out
