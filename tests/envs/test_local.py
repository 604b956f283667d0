import itertools
import tracemalloc
from functools import partial

import gymnasium
import numpy as np
import pytest
import safetensors.numpy

from oppg.envs import replay
from oppg.envs.making import EnvSpec, make_batch
from oppg.errors import RunError
from tests.envs.toys import (
    Faulty,
    GlobalWalk,
    Masked,
    MaskedByMethod,
    Walk,
    assert_plays_like,
    roll,
)


def local(env, count=3, **settings):
    key = "id" if isinstance(env, str) else "factory"
    return make_batch(EnvSpec(**{key: env}, backend="gymnasium", **settings), count)


@pytest.mark.parametrize(
    "name", ["toys/Walk-v0", "Pendulum-v1", "Taxi-v4", "Blackjack-v1", "BabyAI-GoToLocal-v0"]
)
def test_batch_plays_like_upstream(name):
    batch = local(name, kwargs={"max_episode_steps": 15})
    upstream = partial(gymnasium.make, name, max_episode_steps=15, disable_env_checker=True)
    assert_plays_like(upstream, batch, [5, 2**63, 0])


def test_infos_are_the_numbers_of_each_last_step():
    batch = local(Walk)
    batch.reset([0, 1, 2])
    _, _, finals, _, terminated, truncated = roll(batch, 20)
    assert batch.drain_infos() == [
        (index, {"is_success": terminated[row, index], "time": finals[row, index, 0]})
        for row, index in np.argwhere(terminated | truncated)
    ]
    assert batch.drain_infos() == []


@pytest.mark.parametrize("kind", [Masked, MaskedByMethod])
def test_mask_belongs_to_its_observation(kind):
    batch = local(kind)
    batch.reset([0, 1, 2])
    observed, _, following, *_ = roll(batch, 20)
    np.testing.assert_array_equal(observed[..., 2:], observed[..., :1] % 3 != np.arange(3))
    assert following[..., 2:].any(-1).all()
    assert not local(kind, masks=False).observation_layout.masked


def test_wrapper_that_drops_the_seed_is_still_seeded():
    class Forgetful(gymnasium.Wrapper):
        def reset(self, **_):
            return self.env.reset()

    assert_plays_like(Walk, local(Walk, wrappers=[Forgetful]), [3, 4, 5])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("nan reward", "the reward is nan"),
        ("no reward", "the reward is None"),
        ("two rewards", r"the reward is \[1, 2\]"),
        ("infinite", "observation holds inf"),
        ("last nan", "observation holds nan"),
        ("short", r"observation has shape \(1,\)"),
        ("scalar", r"observation has shape \(\)"),
        ("late mask", "info has an action_mask"),
        ("old", "step must return"),
    ],
)
def test_bad_data_names_the_environment_and_step(fault, message):
    batch = local(Faulty, kwargs={"fault": fault})
    batch.reset([0, 13, 0])
    with pytest.raises(RunError, match=f"Faulty, environment 1, step 3: {message}"):
        roll(batch, 3)


def test_unknown_grid_code_is_refused():
    def corrupt(env):
        def add(observation):
            return {**observation, "image": observation["image"] + np.uint8([0, 0, 4])}

        return gymnasium.wrappers.TransformObservation(env, add, None)

    with pytest.raises(RunError, match=r"step 0: observation\['image'\] holds 4"):
        local("MiniGrid-Empty-5x5-v0", wrappers=[corrupt]).reset([0, 1, 2])


def through_file(snapshot):
    return [safetensors.numpy.load(safetensors.numpy.save(record)) for record in snapshot]


@pytest.mark.parametrize(
    ("name", "extra"),
    [
        ("toys/Masked-v0", "numpy"),
        ("FrozenLake-v1", "numpy"),
        ("Taxi-v4", "numpy"),
        ("Acrobot-v1", "numpy"),
        ("MiniGrid-Dynamic-Obstacles-6x6-v0", "minigrid"),
        ("BabyAI-PickupLoc-v0", "minigrid"),
        ("Hopper-v5", "mujoco"),
        ("LunarLander-v3", "Box2D"),
    ],
)
def test_restored_batch_goes_on_as_the_unbroken_one(name, extra):
    pytest.importorskip(extra)
    make = partial(local, name, 2, kwargs={"max_episode_steps": 13})
    unbroken, broken = make(), make()
    unbroken.reset([1, 2])
    snapshot = unbroken.snapshot()
    # From the start, in the first episode, in a later one, and each time from a restored batch.
    for steps in 4, 3, 23, 20:
        assert broken.restore(through_file(snapshot)).all()
        np.testing.assert_equal(roll(broken, steps), roll(unbroken, steps))
        snapshot, broken = broken.snapshot(), make()


def ever_richer():
    pay = itertools.count()
    return gymnasium.wrappers.TransformReward(Walk(), lambda _: next(pay))


@pytest.mark.parametrize("make", [GlobalWalk, ever_richer])
def test_hidden_state_is_reported_and_a_new_episode_starts(make):
    old, new = local(make), local(make)
    old.reset([1, 2, 3])
    outcomes = old.allocate(1)
    for _ in range(12):
        old.step(np.ones((3, 1), np.float32), outcomes, 0)
    assert not new.restore(old.snapshot()).any()
    for row in range(5):
        new.step(np.ones((3, 1), np.float32), outcomes, 0)
        assert outcomes.truncated.tolist() == [[row == 4] * 3]


def test_box2d_world_that_outlives_resets_is_not_called_exact():
    pytest.importorskip("Box2D")
    old, new = local("BipedalWalker-v3", 1), local("BipedalWalker-v3", 1)
    old.reset([0])
    assert not new.restore(old.snapshot()).any()


def test_endless_episode_takes_bounded_memory_and_spares_the_others(monkeypatch):
    monkeypatch.setattr(replay, "LONGEST_REPLAY", 300)
    log = replay.ActionLog(2, 100)
    tracemalloc.start()
    for step in range(10_050):
        log.append(np.full((2, 100), step, np.float32))
        if step % 290 == 0:
            log.restart(1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2e6  # all of it would take 8e6
    assert log.episode(0) is None
    assert log.episode(1)[:, 0].tolist() == list(range(34 * 290 + 1, 10_050))


def test_episode_too_long_to_replay_starts_anew(monkeypatch):
    monkeypatch.setattr(replay, "LONGEST_REPLAY", 10)
    old, new = local("Pendulum-v1", 1), local("Pendulum-v1", 1)
    old.reset([0])
    first = roll(old, 11)[0][0]
    assert not new.restore(old.snapshot()).any()
    assert not np.array_equal(new.observations, first)
