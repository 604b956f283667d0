import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from oppg.agents.collectors.episodes import EpisodeTally
from oppg.agents.estimators.returns import discounted_sums, td_errors


def generalised_advantages(rewards, values, next_values, terminated, truncated, gamma, gae_lambda):
    errors = td_errors(rewards, values, next_values, terminated, gamma)
    return discounted_sums(errors, terminated | truncated, gamma * gae_lambda)


def step_by_step(rewards, values, next_values, terminated, truncated, gamma, gae_lambda):
    advantages, later = np.zeros(len(rewards)), 0.0
    for t in reversed(range(len(rewards))):
        error = rewards[t] + (0 if terminated[t] else gamma * next_values[t]) - values[t]
        later = error + (0 if terminated[t] or truncated[t] else gamma * gae_lambda * later)
        advantages[t] = later
    return advantages


@given(st.integers(1, 70), st.floats(0, 1), st.floats(0, 1), st.integers(0, 999))
def test_gae_is_the_backward_recursion(length, gamma, gae_lambda, seed):
    rng = np.random.default_rng(seed)
    arrays = [*rng.normal(size=(3, length)), *(rng.random((2, length)) < 0.15)]
    found = generalised_advantages(*map(torch.from_numpy, arrays), gamma, gae_lambda)
    assert found.numpy() == pytest.approx(step_by_step(*arrays, gamma, gae_lambda))


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"), [(0, 1, 1 + 0.5 * 8), (1, 0, 1), (1, 1, 1)]
)
def test_only_a_truncated_episode_is_continued(terminated, truncated, expected):
    flags = [torch.tensor([flag, 0]).bool() for flag in (terminated, truncated)]
    rewards, next_values = torch.tensor([1.0, 100.0]), torch.tensor([8.0, 100.0])
    found = generalised_advantages(rewards, torch.zeros(2), next_values, *flags, 0.5, 1.0)
    assert found[0] == expected


@given(st.integers(1, 9), st.floats(0, 1), st.integers(0, 999))
def test_episodes_add_up_across_rollouts(length, chance, seed):
    rng = np.random.default_rng(seed)
    tally, running = EpisodeTally(3), [[], [], []]
    for _ in range(5):
        rewards, ended = rng.normal(size=(length, 3)), rng.random((length, 3)) < chance
        episodes, ages = tally.add(rewards, ended)
        expected = []
        for step, env in np.ndindex(length, 3):
            assert ages[step, env] == len(running[env])
            running[env].append(rewards[step, env])
            if ended[step, env]:
                expected.append((env, sum(running[env]), len(running[env])))
                running[env] = []
        assert np.column_stack(episodes) == pytest.approx(np.reshape(expected, (-1, 3)))
