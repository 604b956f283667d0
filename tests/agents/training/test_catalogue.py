"""The agents beyond the main four: they learn, resume, share a process, or say why not."""

import numpy as np
import pytest

import oppg
from oppg.agents.runs.checkpoints import newest_states
from oppg.agents.runs.folder import RunFolder
from oppg.errors import UsageError
from tests.agents.training.test_spaces import NameTheCue, assert_names_both
from tests.tiny_envs import ONLY_STATE, Aim, Gamble, Toll, share_of

QUICK = {"network": {"hidden": [16]}, "update": {"learning_rate": 3e-3}}
METHODS = {
    "reinforce": {"agent": "reinforce", "total_steps": 12_000},
    "polynomial_kl": {"agent": "polynomial_kl"},
    "annealed": {"agent": "polynomial_kl", "schedule": {"target.alpha": 1.0}},
    "line_search": {"agent": "line_search", "solver.alphas": [0.1, 0.5]},
    "greedy": {"agent": "greedy"},
    "transformed": {"target": "transformed", "projection": "kl", "target.f": "torch.square"},
    "repeated_kl": {"agent": "alpha", "solver": "repeated_kl"},
    # More iterations would magnify the round-off between a seed alone and in a study.
    "npg": {"agent": "npg", "solver.iterations": 4},
    "trpo": {"agent": "trpo", "solver.iterations": 4, "total_steps": 12_000},
    "v_mpo": {"agent": "v_mpo"},
    "mpo_dual": {"agent": "mpo_dual", "replay": {"pieces": 32}, "total_steps": 1000},
}


def settings(method, **changes):
    return {"total_steps": 6000, **QUICK, **METHODS[method], **changes}


@pytest.mark.parametrize("method", [name for name in METHODS if name != "polynomial_kl"])
def test_discrete(train, method):
    policy = oppg.load(train(Toll, **settings(method)).path)
    assert min(share_of(policy, state, 0) for state in range(3)) > 0.9


def test_mpo_dual_does_not_seek_luck(train):
    assert share_of(oppg.load(train(Gamble, **settings("mpo_dual")).path), ONLY_STATE, 0) > 0.9


@pytest.mark.parametrize("method", [name for name in METHODS if name not in ("annealed", "greedy")])
def test_continuous(train, method):
    policy = oppg.load(train(Aim, **settings(method)).path)
    for shown in np.float32([[-0.7], [0.0], [0.7]]):
        assert policy.act(shown, deterministic=True) == pytest.approx(3 + shown, abs=0.3)


def test_the_trust_region_takes_hybrid_actions(train):
    run = train({"id": NameTheCue, "kwargs": {"actions": "hybrid"}}, **settings("mpo_dual"))
    assert_names_both(oppg.load(run.path), actions="hybrid")


def final_state(run):
    (state,) = newest_states([RunFolder(run.path)])
    return state.arrays


@pytest.mark.parametrize("method", [name for name in METHODS if name != "annealed"])
def test_a_study_resumes_exactly_and_its_seeds_learn_as_if_alone(train, method):
    small = {"rollout": {"num_envs": 2, "length": 16}, "replay": {"size": 80, "pieces": 8}}
    small["update"] = {"epochs": 2, "minibatches": 2}

    def run(steps, **more):
        env = "cartpole" if method == "greedy" else "pendulum"
        return train(env, **settings(method, total_steps=steps, **small, **more))

    whole = run(96, seeds=2)
    stopped = run(96, seeds=2, callback=lambda metrics: metrics["steps"] == 64)
    assert stopped.summary["steps"] == 64
    resumed = oppg.train(resume=stopped.path)
    for first, second in zip(whole.seeds, resumed.seeds, strict=True):
        np.testing.assert_equal(final_state(first), final_state(second))
    name = "agent.policy.head.weight"
    alone, together = (
        final_state(run(96, seed=1, compile=False))[name],
        final_state(whole.seeds[1])[name],
    )
    assert alone == pytest.approx(together, abs=1e-4)


@pytest.mark.parametrize(
    ("choice", "reason"),
    [
        ({"agent": "greedy"}, "needs Q at every action"),
        ({"agent": "mpo_dual", "network.memory": 8}, "does not work with replay"),
        ({"agent": "mpo_dual", "critic.learner": "gae"}, "critic.learner=retrace"),
        ({"agent": "mpo_dual", "replay.size": 10**13}, "Lower replay.size"),
        ({"agent": "trpo", "network.shared": True}, "fits the policy alone"),
        ({"agent": "trpo", "solver.iterations": 0}, "iterations must be"),
        ({"agent": "ppo", "solver": "repeated_kl"}, "solve projection=alpha"),
        ({"target": "transformed", "target.f": "torch.neg"}, "positive and increasing"),
    ],
)
def test_refusals(train, choice, reason):
    with pytest.raises(UsageError, match=reason):
        train("pendulum", **choice)
