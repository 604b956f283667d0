"""Every way of running a step gives what plain PyTorch gives."""

import pytest
import torch
from torch import nn

from oppg.agents.operators import ExponentialTarget
from oppg.agents.programs import native
from oppg.agents.programs.population import Population
from oppg.agents.programs.program import Program, Runtime
from oppg.agents.programs.recording import Recorder
from oppg.agents.runs.saved_policy import read_policy

TWO_UPDATES = {"total_steps": 512, "rollout": {"num_envs": 8}, "update": {"epochs": 2}}


def assert_same_policy(first, second, tolerance=2e-5):
    ours, theirs = read_policy(first.path)[0], read_policy(second.path)[0]
    assert abs(ours["policy.head.bias"]).max() > 10 * tolerance  # it starts at 0
    for name, array in ours.items():
        assert array == pytest.approx(theirs[name], abs=tolerance, rel=1e-4), name


@pytest.mark.parametrize(
    ("env", "agent", "network"),
    [
        ("CartPole-v1", "ppo", {"activation": "tanh"}),
        ("Pendulum-v1", "mpo", {"activation": "silu"}),
        ("Pendulum-v1", "alpha", {"memory": 8, "activation": "elu"}),
        ("Taxi-v4", "mpo", {"shared": True, "activation": "tanh"}),
    ],
)
def test_replay_and_a_batch_of_seeds_match_a_plain_run(train, env, agent, network):
    settings = {"network": network, **TWO_UPDATES}
    plain = train(env, agent, compile=False, seed=4, **settings)
    replayed = train(env, agent, seed=4, **settings)
    study = train(env, agent, seed=3, seeds=2, **settings)
    assert [run.summary["update_mode"] for run in (replayed, *study.seeds)] == ["replay"] * 3
    assert_same_policy(plain, replayed)
    assert_same_policy(plain, study.seeds[1])
    with pytest.raises(AssertionError):
        assert_same_policy(plain, study.seeds[0])


@pytest.mark.skipif(not native.compiler_found(), reason="needs a C++ compiler")
def test_compiled_code_matches_a_plain_run(train, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    settings = {"network": {"activation": "tanh"}, **TWO_UPDATES}
    compiled = train("CartPole-v1", "alpha", compile=True, **settings)
    assert len(list(tmp_path.glob("oppg/*/*.so"))) == 2  # the policy's step and the critic's
    assert_same_policy(train("CartPole-v1", "alpha", compile=False, **settings), compiled)
    monkeypatch.setattr(native, "_compile", None)  # a second run only loads
    assert_same_policy(
        train("CartPole-v1", "alpha", compile=True, threads=1, **settings), compiled, 0
    )


def test_without_a_compiler_it_still_trains(train, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert train("CartPole-v1", compile=True, **TWO_UPDATES).summary["update_mode"] == "replay"


class Counting(ExponentialTarget):
    calls = 0

    def forward(self, evaluation):
        self.calls += 1
        return super().forward(evaluation).replace(temperature=1.0 if self.calls < 2 else 0.01)


class Peeking(ExponentialTarget):
    def forward(self, evaluation):
        return super().forward(evaluation).replace(temperature=float(evaluation.q.max()))


class Listing(ExponentialTarget):
    def forward(self, evaluation):
        return super().forward(evaluation).replace(temperature=max(evaluation.v.tolist()))


@pytest.mark.parametrize("target", [Counting, Peeking, Listing])
def test_an_operator_that_cannot_be_recorded_runs_plainly(train, target):
    settings = {"target": target(), "projection": "reverse_kl", **TWO_UPDATES}
    run = train("CartPole-v1", **settings)
    assert run.summary["update_mode"] == "plain"
    assert_same_policy(run, train("CartPole-v1", compile=False, **settings))


def test_a_replay_restarts_literals_and_follows_views():
    source, total = torch.ones(2, 3), torch.zeros(())

    def function():
        scratch = torch.tensor([1.0, 2.0])
        scratch += source.t()[0]
        blank = torch.zeros_like(source)
        blank[:, 1] = scratch
        total.add_(blank.sum())
        return blank.unsqueeze_(0) * 2

    program = Program(Runtime(Population([nn.Module()], torch.device("cpu")), "replay"), function)
    assert program().sum() == 10
    source.fill_(10)
    assert program().tolist() == [[[0, 22, 0], [0, 24, 0]]]
    assert total == 5 + 23


def test_the_fingerprint_follows_the_computation_not_the_values():
    def fingerprint(values, factor):
        recorder = Recorder()
        recorder.watch(lambda: values.copy_(values.exp() * factor))
        return recorder.recording().fingerprint()

    assert fingerprint(torch.ones(3), 2) == fingerprint(torch.zeros(3), 2)
    assert fingerprint(torch.ones(3), 2) != fingerprint(torch.ones(3), 3)
    assert fingerprint(torch.ones(3), 2) != fingerprint(torch.ones(4), 2)
