"""With no preset, each agent finds the best policy where a wrong estimator would not."""

import numpy as np
import pytest

import oppg
from tests.tiny_envs import ONLY_STATE, Aim, Annuity, Gamble, Recall, Toll, share_of

AGENTS = ["op_reinforce", "alpha", "ppo", "mpo"]


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize(
    ("env", "states"), [(Gamble, [ONLY_STATE]), (Annuity, [ONLY_STATE]), (Toll, [0, 1, 2])]
)
def test_discrete(train, agent, env, states):
    policy = oppg.load(train(env, agent, total_steps=40_000).path)
    assert min(share_of(policy, state, 0) for state in states) > 0.9


@pytest.mark.parametrize("agent", AGENTS)
def test_continuous(train, agent):
    policy = oppg.load(train(Aim, agent, total_steps=15_000).path)
    for shown in np.float32([[-0.7], [0.0], [0.7]]):
        assert policy.act(shown, deterministic=True) == pytest.approx(3 + shown, abs=0.2)


def recalls(policy, cue):
    policy.reset()
    return [policy.act(seen, deterministic=True) for seen in (cue, 2, 2, 3)][-1] == cue


@pytest.mark.parametrize(("agent", "shared"), [("alpha", False), ("mpo", True)])
def test_memory_carries_a_cue(train, agent, shared):
    network = {"memory": 16, "hidden": [16], "shared": shared}
    # Episodes of four steps straddle both the rollouts and their sequences.
    rollout, update = {"length": 18, "num_envs": 16}, {"sequence": 9, "learning_rate": 3e-3}
    run = train(Recall, agent, total_steps=8000, network=network, rollout=rollout, update=update)
    policy = oppg.load(run.path)
    assert recalls(policy, 0) and recalls(policy, 1)
    assert run.summary["return_mean"] > 0.85
