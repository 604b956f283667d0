import json
import sys
from pathlib import Path

import pytest
import yaml

from oppg.agents.analysis.search_space import TuningSettings
from oppg.errors import RunError
from oppg.scripts.main import main

pytest.importorskip("optuna")
from oppg.agents.analysis.tuning import tune

TINY = (
    "env.id=oppg/Chain-v0 total_steps=32 rollout.num_envs=2 rollout.length=16 update.epochs=1 "
    "evaluation.episodes=1 compile=false logging.truth=false seeds=2 out=t"
)


class Parabola:
    """Writes runs whose evaluation peaks at x = 0.3, and fails beyond 0.8."""

    def __init__(self, stop_at=None):
        self.tried, self.stop_at = [], stop_at

    def __call__(self, changes, folder):
        self.tried.append(x := changes.get("x", 0.0))
        if folder.name == self.stop_at:
            raise KeyboardInterrupt
        if x > 0.8:
            raise RunError("NaN")
        for seed, luck in enumerate([-1, 1]):
            (run := folder / f"seed_{seed}").mkdir(parents=True, exist_ok=True)
            (run / "config.yaml").write_text(f"{{total_steps: 1, seed: {seed}, env: {{id: T}}}}")
            summary = {"format_version": 1, "steps": 1, "eval_return_mean": luck - (x - 0.3) ** 2}
            (run / "summary.json").write_text(json.dumps(summary))
            (run / "progress.csv").write_text(f"steps,seconds,return_mean\n3,1,{x}\n4,2,0\n")


def test_it_finds_the_peak_and_resumes_as_if_unbroken(tmp_path):
    settings = TuningSettings(trials=25, space={"x": {"low": 0.0, "high": 1.0}})
    untuned, best = tune(settings, unbroken := Parabola(), tmp_path / "a", 0)
    assert untuned.score.value == pytest.approx(-0.09)
    assert best.changes["x"] == pytest.approx(0.3, abs=0.03)
    assert max(unbroken.tried) > 0.8

    with pytest.raises(KeyboardInterrupt):
        tune(settings, Parabola(stop_at="trial_15"), tmp_path / "b", 0)
    assert tune(settings, resumed := Parabola(), tmp_path / "b", 0)[1].changes == best.changes
    assert resumed.tried[1:] == unbroken.tried[16:]


def test_a_search_that_was_killed_as_it_wrote_its_journal_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = TuningSettings(trials=3, space={"x": {"low": 0.0, "high": 0.5}})
    tune(settings, unbroken := Parabola(), Path("a"), 0)
    with pytest.raises(KeyboardInterrupt):
        tune(settings, Parabola(stop_at="trial_1"), Path("b"), 0)
    Path("b/trials.log.lock").symlink_to("b/trials.log")  # as Optuna makes it
    with Path("b/trials.log").open("a") as journal:
        journal.write('{"op_code":6,"work')
    tune(settings, resumed := Parabola(), Path("b"), 0)
    assert resumed.tried[1:] == unbroken.tried[2:]


def test_the_objective_decides_and_the_untuned_settings_can_win(tmp_path):
    space = {"x": {"choices": [0.7]}}
    assert tune(TuningSettings(trials=1, space=space), Parabola(), tmp_path / "a", 0)[1][1] == {}
    area = TuningSettings(trials=1, space=space, objective="area")
    assert tune(area, Parabola(), tmp_path / "b", 0)[1].score.value == pytest.approx(0.7 * 3 / 4)


def test_the_winner_is_a_preset_that_train_takes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "oppg.agents.analysis.tuning._area", lambda run: -run.settings["target.alpha"]
    )
    space = "space.target.alpha={high:0.2}", "space.network.hidden={choices:[[8],[4,4]]}"
    space += ("space.update.entropy={low:1,high:2}",)
    assert main(["tune", "agent=alpha", "trials=1", "objective=area", *space, *TINY.split()]) == 0
    assert main(["train", "-cd", "t", "-cn", "best", "out=again"]) == 0
    trial, again = (
        yaml.safe_load((tmp_path / run / "config.yaml").read_text())
        for run in ("t/trial_0/seed_0", "again")
    )
    assert again == trial | {"method": "alpha-tuned", "seed": 2}
    assert again["projection"]["alpha"] == again["target"]["alpha"] <= 0.2
    assert 1 < again["update"]["entropy"] < 2
    assert again["update"]["epochs"] == 1 and again["network"]["hidden"] in ([8], [4, 4])


def test_finished_trials_are_not_reused_after_an_edit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    # No trial checks its own folder here, so only the search can notice.
    monkeypatch.setattr(
        "oppg.agents.runs.training.train", lambda plan: Parabola()({}, Path(plan.out))
    )
    command = ["tune", "agent=op_reinforce", "target._target_=tuned.Mine", "trials=1"]
    for power, status in (1, 0), (1, 0), (22, 2):
        Path("tuned.py").write_text(
            "from oppg.agents.operators import PolynomialTarget\n"
            "class Mine(PolynomialTarget):\n"
            f"    def unused(self): return {power}\n"
        )
        assert main([*command, *TINY.split()]) == status
        del sys.modules["tuned"]
    assert "holds another run: its target" in capsys.readouterr().err


def test_a_search_keeps_the_schedules_of_a_preset(capsys):
    assert main(["tune", "--show", "env=acrobot"]) == 0
    assert yaml.safe_load(capsys.readouterr().out)["schedule"]["update.learning_rate"]["to"] == 1e-4


@pytest.mark.parametrize(
    ("agent", "own"),
    [("alpha", {"target"}), ("mpo", {"target"}), ("ppo", {"projection"}), ("op_reinforce", set())],
)
def test_each_agent_searches_only_its_own_operator_settings(capsys, agent, own):
    assert main(["tune", "--show", f"agent={agent}"]) == 0
    space = yaml.safe_load(capsys.readouterr().out)["space"]
    assert {key.partition(".")[0] for key in space} & {"target", "projection"} == own


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("space.gama={low:0.1,high:0.2}", "Did you mean gamma?"),
        ("space.advantage.gae_lambda={high:1.5}", "reaches 1.5"),
        ("space.update.learning_rate={low:0}", "above 0 if log"),
        ("space.seed={low:0,high:9}", "cannot be searched"),
        ("space=empty", "Nothing is searched"),
        ("space.gamma=0.9", "fix it with gamma="),
    ],
)
def test_refusals(tmp_path, monkeypatch, capsys, argument, message):
    monkeypatch.chdir(tmp_path)
    assert main(["tune", argument, *TINY.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "t").exists()
