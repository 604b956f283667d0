from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

from oppg.envs.making import EnvSpec, make_batch
from oppg.errors import RunError, UsageError
from tests.envs.toys import Faulty, Masked, MaskedByMethod, Walk, assert_plays_like, roll

# Forking from a process that has threads.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def wrapped(*arguments, **settings):
    return VectorWrapper(SyncVectorEnv(*arguments, **settings))


def batch_of(vector, make, mode):
    return make_batch(EnvSpec(factory=lambda: vector([make] * 2, autoreset_mode=mode)), 99)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv, wrapped])
@pytest.mark.parametrize("kind", [Walk, Masked, MaskedByMethod])
def test_every_mode_gives_upstreams_transitions(kind, vector, mode):
    make = partial(kind, reuse=False)
    with batch_of(vector, make, mode) as batch:
        idles = vector is wrapped and mode is AutoresetMode.NEXT_STEP
        assert (batch.restarting is not None) == idles
        assert_plays_like(make, batch, [7, 3])
        batch.reset([7, 3])
        observed, _, finals, _, terminated, truncated = roll(batch, 20)
        assert [(index, info["time"]) for index, info in batch.drain_infos()] == [
            (index, finals[row, index, 0]) for row, index in np.argwhere(terminated | truncated)
        ]
        if kind is not Walk and not idles:
            np.testing.assert_array_equal(observed[..., 2:], observed[..., :1] % 3 != np.arange(3))


def test_nested_spaces():
    def make():
        actions = Dict(move=Discrete(3, start=1), force=Box(0, 1, (2,)))
        env = gymnasium.wrappers.TransformAction(Walk(), lambda a: a["move"] - 1, actions)
        return gymnasium.wrappers.TimeAwareObservation(
            gymnasium.wrappers.TimeLimit(env, 4), flatten=False
        )

    assert_plays_like(make, batch_of(wrapped, make, AutoresetMode.DISABLED), [0, 1])


def test_restarting_marks_the_rows_that_are_no_transition():
    batch = make_batch(EnvSpec(factory=lambda: gymnasium.make_vec("CartPole-v1", 3)), 1)
    batch.reset([0, 1, 2])
    outcomes, marked = batch.allocate(40), []
    for row in range(40):
        marked.append(batch.restarting.copy())
        batch.step(np.zeros((3, 1), np.float32), outcomes, row)
    assert np.any(marked)
    np.testing.assert_array_equal(marked, outcomes.rewards == 0)  # a true step always pays 1
    assert not batch.restore(batch.snapshot()).any()


def test_reused_buffer_never_stands_in_for_a_last_observation():
    assert_plays_like(Walk, batch_of(SyncVectorEnv, Walk, AutoresetMode.SAME_STEP), [0, 1])
    with pytest.raises(UsageError, match="reuses one array"):
        batch_of(wrapped, Walk, AutoresetMode.SAME_STEP)


def test_unknown_mode_is_not_guessed():
    env = wrapped([Walk])
    env.metadata = {}
    with pytest.raises(UsageError, match="autoreset_mode"):
        make_batch(EnvSpec(factory=lambda: env), 1)


@pytest.mark.parametrize("fault", ["nan reward", "last nan"])
def test_bad_data_is_named(fault):
    batch = batch_of(wrapped, partial(Faulty, fault), AutoresetMode.DISABLED)
    batch.reset([0, 13])
    with pytest.raises(RunError, match=r"environment 1, step 3: .* nan"):
        roll(batch, 3)


def test_envpool_follows_upstreams_dynamics_and_restarts_at_once():
    pytest.importorskip("envpool")
    upstream = gymnasium.make("InvertedPendulum-v5").unwrapped  # it observes its whole state
    with make_batch(EnvSpec("InvertedPendulum-v5", backend="envpool"), 3) as batch:
        batch.reset([0, 1, 2])
        rollout = roll(batch, 30)
        batch.reset([0, 1, 2])
        np.testing.assert_equal(roll(batch, 30), rollout)
    assert rollout[4].any()
    for before, action, after, reward, terminated, _ in zip(
        *(array.reshape(90, -1) for array in rollout), strict=True
    ):
        upstream.set_state(before[:2], before[2:])
        expected = upstream.step(batch.action_layout.decode(action))
        np.testing.assert_allclose(after, expected[0], atol=1e-4)
        assert (reward, terminated) == expected[1:3]
