"""Every way of running a step gives what plain PyTorch gives."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from oppg.agents.accelerate import playback
from oppg.agents.accelerate.translation import RULES
from oppg.agents.acceleration import population_for
from oppg.agents.operators import Projection, ReverseKLProjection
from oppg.agents.runs.saved_policy import read_policy
from oppg.errors import RunError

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
def test_an_accelerated_run_and_a_batch_of_seeds_match_a_plain_run(train, env, agent, network):
    settings = {"network": network, **TWO_UPDATES}
    plain = train(env, agent, compile=False, seed=4, **settings)
    fast = train(env, agent, seed=4, **settings)
    study = train(env, agent, seed=3, seeds=2, **settings)
    assert [run.summary["update_mode"] for run in (fast, *study.seeds)] == ["accelerated"] * 3
    assert_same_policy(plain, fast)
    assert_same_policy(plain, study.seeds[1])
    with pytest.raises(AssertionError):
        assert_same_policy(plain, study.seeds[0])


def test_the_number_of_threads_changes_no_bit(train):
    runs = [
        train("CartPole-v1", threads=threads, **TWO_UPDATES | {"total_steps": 2048})
        for threads in (1, 2)
    ]
    assert_same_policy(*runs, tolerance=0)


class Scaled(ReverseKLProjection):
    """Promises to be pure tensor code, whatever `factor` does."""

    traceable, power = True, 0.0

    def __init__(self, factor):
        super().__init__()
        self.factor, self.calls, self.rng = factor, 0, np.random.default_rng(0)

    def forward(self, improved, fitted):
        loss = super().forward(improved, fitted).loss
        return Projection(loss + self.factor(self, fitted.log_probs[:, 0]).mean())


def written_after_use(_, x):
    scale = torch.ones(())
    used = scale * x.detach().std()
    scale += 1
    return x * used * scale


PURE = {
    "mse": lambda _, x: F.mse_loss(x, x.detach() + 1) + F.huber_loss(x, torch.zeros_like(x)),
    "cross entropy": lambda _, x: F.binary_cross_entropy(x.exp(), (x.detach() * 0 + 0.9)),
    "written after use": written_after_use,
    "literal": lambda _, x: torch.tensor([1.0, 2.0]).mul_(x[:2]),
}
UNREPEATABLE = {
    "sgn": lambda _, x: x * x.sgn(),
    "sparse": lambda _, x: torch.sparse.sum(x.to_sparse()),
    "item": lambda _, x: x * x.min().item(),
    "tensor of tensors": lambda _, x: x * torch.tensor([x.min(), x.std()]).sum(),
    "torch's draw": lambda _, x: x * torch.rand(()),
}


@pytest.mark.filterwarnings("error", "ignore:Converting a tensor with requires_grad")
@pytest.mark.parametrize("name", [*PURE, *UNREPEATABLE])
def test_a_traceable_loss_is_recorded_only_where_that_gives_plain_pytorchs_result(
    train, caplog, name
):
    settings = {
        "target": "softmax",
        "projection": Scaled((PURE | UNREPEATABLE)[name]),
        **TWO_UPDATES,
    }
    run = train("CartPole-v1", **settings)
    assert run.summary["update_mode"] == ("accelerated" if name in PURE else "plain")
    assert caplog.text.count("runs as plain PyTorch") == (name not in PURE)
    assert_same_policy(run, train("CartPole-v1", compile=False, **settings))


def counted(self, x):
    self.calls += 1
    return x * self.calls


@pytest.mark.parametrize("factor", [counted, lambda self, x: x * self.rng.random()])
def test_compile_true_fails_with_the_reason_for_a_false_promise(train, factor):
    with pytest.raises(RunError, match=r"compile=true, but .* a traceable part"):
        train(
            "CartPole-v1", target="softmax", projection=Scaled(factor), compile=True, **TWO_UPDATES
        )


def wrong_tanh(monkeypatch):
    monkeypatch.setitem(RULES, "tanh", RULES["sigmoid"])


def lost_step(monkeypatch):
    needed = playback._needed
    monkeypatch.setattr(playback, "_needed", lambda *given: list(needed(*given))[1:])


def changed_torch(monkeypatch):
    monkeypatch.delattr(torch._C._aoti, "unsafe_alloc_void_ptrs_from_tensors")


@pytest.mark.parametrize("fault", [wrong_tanh, lost_step, changed_torch])
def test_it_falls_back_and_says_why_where_it_would_be_wrong(train, monkeypatch, caplog, fault):
    fault(monkeypatch)
    run = train("CartPole-v1", **TWO_UPDATES)
    assert run.summary["update_mode"] == "plain" and "runs as plain PyTorch" in caplog.text
    assert_same_policy(run, train("CartPole-v1", compile=False, **TWO_UPDATES))


def test_the_loop_runs_with_the_accelerator_absent(train, tmp_path):
    code = (
        "import sys; sys.modules['oppg.agents.accelerate'] = None; import oppg; "
        f"run = oppg.train('CartPole-v1', out=sys.argv[1], **{TWO_UPDATES}); "
        "print(run.summary['update_mode'], oppg.load(run.path).act([0, 0, 0, 0]) in (0, 1))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "a"], capture_output=True, text=True
    )
    assert done.stdout.split() == ["plain", "True"] and "cannot start" in done.stderr
    assert_same_policy(SimpleNamespace(path=tmp_path / "a"), train("CartPole-v1", **TWO_UPDATES))


def test_it_follows_views_and_new_arguments_and_changes_none_of_the_callers():
    population, total = (
        population_for(True)([nn.ModuleDict()], torch.device("cpu")),
        torch.zeros(()),
    )

    def function(_, source):
        scratch = torch.tensor([1.0, 2.0])
        scratch += source.t()[0]
        blank = torch.zeros_like(source)
        blank[:, 1] = scratch
        total.add_(blank.sum())
        return blank.unsqueeze_(0) * 2

    sources = [torch.full((1, 2, 3), value) for value in (1.0, 10.0, 20.0)]
    assert [population.run(function, x).sum().item() for x in sources] == [10, 46, 86]
    assert [x.mean() for x in sources] == [1, 10, 20] and total == 5 + 23 + 43


def test_a_function_with_huge_tensors_runs_plainly_without_a_word(train, monkeypatch, caplog):
    monkeypatch.setattr("oppg.agents.accelerate.recording._MOST_BYTES", 100_000)
    run = train("CartPole-v1", compile=True, **TWO_UPDATES)
    assert not caplog.text.count("plain")
    assert_same_policy(run, train("CartPole-v1", compile=False, **TWO_UPDATES))
