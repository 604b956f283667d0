import csv
import json

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from oppg.agents.operators import KLProjection, Projection
from oppg.scripts.main import main


def exact(out, command):
    assert main(["exact", *command.split(), f"out={out}"]) == 0
    return json.loads((out / "summary.json").read_text())


@pytest.mark.parametrize(
    ("choice", "after_one", "after_ten"),
    [
        ("agent=op_reinforce", 0.04970869, 0.16600409),
        ("agent=alpha target.alpha=0.5", 0.085823, 0.1806642),
        ("agent=polynomial_kl target.alpha=0.25", 0.14862051, 0.18111927),
        ("agent=polynomial_kl", 0.0861289, 0.18036271),
        ("agent=line_search", 0.06134071, 0.17487841),
        ("agent=mpo", 0.03328473, 0.17809203),
        ("agent=ppo", 0.03367064, 0.03952894),
    ],
)
def test_agents_give_their_reference_rows(tmp_path, choice, after_one, after_ten):
    summary = exact(tmp_path, f"{choice} env=four_rooms policy=shared iterations=10")
    assert summary["returns"][:2] == pytest.approx([0.02206083, after_one], abs=1e-6)
    assert summary["returns"][10:] == pytest.approx([after_ten], abs=1e-6)
    assert summary["optimal_return"] == pytest.approx(0.82616862, abs=1e-6)


@pytest.mark.parametrize(
    "choice", ["agent=greedy", "projection=renyi policy=linear", "policy=neural network.hidden=[8]"]
)
def test_the_chain_is_solved(tmp_path, choice):
    summary = exact(tmp_path, f"{choice} target=greedy env=chain gamma=0.9 iterations=5")
    assert summary["returns"][-1] == pytest.approx(summary["optimal_return"], rel=1e-4)


@pytest.mark.parametrize("agent", ["epps", "reps"])
def test_epps_takes_the_chain_by_its_average_reward(tmp_path, agent):
    summary = exact(tmp_path, f"agent={agent} env=chain iterations=12")
    found = summary["returns"][0], summary["returns"][-1], summary["optimal_return"]
    assert found == pytest.approx((1.3125, 3.6768, 3.6768), abs=1e-5)


def test_the_logs_agree_and_a_finished_run_is_kept(tmp_path):
    command = "agent=alpha env=chain iterations=3"
    summary = exact(tmp_path, command)
    rows = list(csv.DictReader((tmp_path / "progress.csv").read_text().splitlines()))
    assert [float(row["return"]) for row in rows] == summary["returns"]
    events = EventAccumulator(str(tmp_path)).Reload().Scalars("run/return")
    assert [event.value for event in events] == pytest.approx(summary["returns"])
    assert exact(tmp_path, command) == summary
    assert main(["exact", *command.split(), "gamma=0.5", f"out={tmp_path}"]) == 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("env=cartpole", "no finite model"),
        ("env=four_rooms gamma=1", "needs a horizon"),
        ("env=chain agent=epps horizon=5", "stationary distribution"),
        ("env=chain total_steps=5", "setting of oppg train"),
        ("env=chain agent=line_search target.alpha=0.5", "solver.alphas"),
        ("env=chain agent=line_search target=softmax", "target=polynomial"),
        ("env=chain target=teacher teacher=''", "teacher=RUN"),
        ("env=chain target=transformed target.f=math.sqrt", "f must take one tensor"),
        ("env=chain target=transformed target.f=torch.pow", "f must take one tensor"),
        ("env=chain agent=trpo solver.iterations=2.5", "whole number"),
        ("env=chain agent=trpo solver.iterations=.inf", "whole number"),
        ("env=chain policy=neural network.memory=8", "network.memory"),
        ("env.id=oppg/Grid-v0", "needs a drawing"),
    ],
)
def test_refusals_write_nothing(tmp_path, capsys, command, message):
    assert main(["exact", *command.split(), f"out={tmp_path / 'run'}"]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_solvers_count_may_be_written_with_an_exponent(tmp_path):
    command = "agent=npg env=chain iterations=1 solver.iterations="
    short, long = (exact(tmp_path / count, command + count) for count in ("1e1", "10"))
    assert short["returns"] == long["returns"]


def test_a_constant_in_a_users_loss_changes_nothing_and_its_draws_follow_the_seed(tmp_path):
    def returns(name, out):
        words = "exact env=four_rooms target=exponential projection=kl iterations=2"
        own = f"projection._target_={__name__}.{name}"
        assert main([*words.split(), own, f"out={tmp_path / out}"]) == 0
        return json.loads((tmp_path / out / "summary.json").read_text())["returns"]

    assert returns("Shifted", "a") == pytest.approx(returns("KLProjection", "b"), rel=0.01)
    assert returns("Drawing", "c") == returns("Drawing", "d")


class Shifted(KLProjection):
    def forward(self, improved, fitted):
        return Projection(super().forward(improved, fitted).loss + 1)


class Drawing(KLProjection):
    def __init__(self):
        super().__init__()
        self.pull = 0.01 * torch.rand(()).item()

    def forward(self, improved, fitted):
        pull = self.pull * improved.weight * fitted.log_probs[:, 0]
        return Projection(super().forward(improved, fitted).loss - pull)
