import numpy as np
import pytest

from oppg.envs.making import EnvSpec, make_batch, make_env
from tests.envs.compiled.differential import compare, random_actions

SEEDS = [*range(7), 2**63 + 5]


def half_scripted(script):
    """The even environments follow `script`, and the odd ones act at random."""

    def policy(batch, random):
        actions = random_actions(batch, random).ravel().astype(float)
        actions[::2] = script(batch.observations[::2], random)
        return actions

    return policy


def balance(seen, random):
    return seen @ [0.1, 0.5, 5, 1] > 0


def pump_acrobot(seen, random):
    return 2 * (seen[:, 5] > 0)


def pump_car(seen, random):
    return 2 * (seen[:, 1] > 0)


def pump_continuously(seen, random):
    return np.sign(seen[:, -1]) * random.uniform(0.5, 1.5, len(seen))


@pytest.mark.parametrize(
    ("name", "kwargs", "script"),
    [
        ("CartPole-v1", {}, balance),
        ("CartPole-v1", {"sutton_barto_reward": True, "max_episode_steps": 30}, balance),
        ("Acrobot-v1", {}, pump_acrobot),
        ("MountainCar-v0", {}, pump_car),
        ("MountainCar-v0", {"goal_velocity": 0.02}, pump_car),
        ("MountainCarContinuous-v0", {"max_episode_steps": 300}, pump_continuously),
    ],
)
def test_equals_upstream_through_both_kinds_of_ending(name, kwargs, script):
    outcomes = compare(EnvSpec(name, kwargs=kwargs), SEEDS, 650, half_scripted(script))
    assert outcomes.terminated.sum() >= 8
    assert outcomes.truncated.any()


@pytest.mark.parametrize("kwargs", [{}, {"g": 3}])
def test_pendulum_equals_upstream_up_to_its_top_speed(kwargs):
    spec = EnvSpec("Pendulum-v1", kwargs=kwargs)
    outcomes = compare(spec, SEEDS, 650, half_scripted(pump_continuously))
    assert abs(outcomes.next_observations[..., 2]).max() == 8
    assert outcomes.truncated.sum() == 3 * len(SEEDS)


def test_acrobots_state_equals_upstreams_in_the_bits_that_float32_hides():
    spec = EnvSpec("Acrobot-v1", backend="compiled")
    batch, env = make_batch(spec, 1), make_env(spec)
    batch.reset([0])
    env.reset(seed=0)
    outcomes = batch.allocate(1)
    for action in np.random.default_rng(0).integers(3, size=5000):
        batch.step(np.float32([[action]]), outcomes, 0)
        if any(env.step(action)[2:4]):
            env.reset()
        assert batch.snapshot()[0]["state"][[6, 7, 4, 5]].tolist() == env.unwrapped.state.tolist()
