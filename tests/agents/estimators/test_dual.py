"""EPPS from rollouts."""

import numpy as np
import pytest

import oppg
from benchmarks.epps_bias import distances
from oppg.agents.operators import EntropicTarget
from oppg.envs.making import EnvSpec
from oppg.errors import UsageError
from tests.tiny_envs import ONLY_STATE, Aim, Annuity, Toll, share_of


def test_where_outcomes_are_certain_it_takes_the_exact_step():
    """Episodes end here, so the state in which they wait for a restart counts."""
    kwargs = {"states": 5, "actions": 2, "outcomes": 1, "termination": 0.3, "seed": 2}
    step, error = distances(EnvSpec("oppg/RandomMDP-v0", kwargs=kwargs), EntropicTarget(0.5, 0.5))
    assert error < step / 8


@pytest.mark.parametrize(
    ("agent", "env", "states"), [("epps", Toll, [0, 1, 2]), ("reps", Annuity, [ONLY_STATE])]
)
def test_it_finds_the_best_policy(train, agent, env, states):
    policy = oppg.load(train(env, agent, total_steps=8000).path)
    assert min(share_of(policy, state, 0) for state in states) > 0.9


def test_it_takes_continuous_actions(train):
    policy = oppg.load(train(Aim, "epps", total_steps=12_000).path)
    for shown in np.float32([[-0.7], [0.7]]):
        assert policy.act(shown, deterministic=True) == pytest.approx(3 + shown, abs=0.2)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"agent": "epps"}, "biased by design"),
        ({"target": "teacher"}, "closed form"),
        ({"formulation": "trajectory"}, "every episode"),
    ],
)
def test_validation_says_why_it_cannot_judge(settings, reason):
    with pytest.raises(UsageError, match=reason):
        oppg.validate(**settings)
