"""Runs that release 0.1.0 stored open whole. Never regenerate them.

Beside each run are that release's own answers: the actions that its policy took, and the policy
that it had after one more iteration.
"""

import csv
import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import oppg
from oppg.agents.analysis.report.finding import find_runs
from oppg.agents.runs.folder import RunFolder
from oppg.agents.runs.saved_policy import read_policy
from oppg.envs.making import EnvSpec, make_env
from oppg.scripts.main import main
from tests.stored import parts

STORED = Path(__file__).parent / "format_1"
NAMES = "memory", "replay", "mission", "masks", "hybrid", "images", "encoder", "objects", "study"


def last_seed(run):
    return max(run.glob("seed_*"), default=run)


def as_numbers(action):
    return np.hstack([action[k] for k in sorted(action)] if isinstance(action, dict) else [action])


def rows(run):
    with (last_seed(run) / "progress.csv").open() as file:
        return [{key: x for key, x in row.items() if x} for row in csv.DictReader(file)]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("manner", ["deterministic", "sampled"])
def test_the_policy_acts_the_same(name, manner):
    run = last_seed(STORED / name / "run")
    policy = oppg.load(run, encoder=parts.Regularised if name == "encoder" else None)
    stored = RunFolder(run).config()["env"]
    env: gymnasium.Env = (
        parts.pendulum(5.0)()
        if name == "objects"
        else make_env(EnvSpec(stored["id"], kwargs=stored["kwargs"]))
    )
    expected = iter(json.loads((STORED / name / "actions.json").read_text())[manner])
    for seed in range(4):
        observation, info = env.reset(seed=seed)
        policy.reset(seed)
        for _ in range(6):
            action = policy.act(observation, manner == "deterministic", info.get("action_mask"))
            assert as_numbers(action) == pytest.approx(as_numbers(next(expected)), abs=1e-4)
            observation, _, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                break
    assert next(expected, None) is None


@pytest.mark.parametrize("name", NAMES)
def test_a_resumed_run_learns_what_the_release_learnt(tmp_path, caplog, name):
    run = shutil.copytree(STORED / name / "run", tmp_path / "run")
    objects = {"env": parts.pendulum(5.0), "projection": parts.Penalty(2.0)}
    oppg.train(resume=run, total_steps=704, **objects if name == "objects" else {})
    assert "restore" not in caplog.text
    assert rows(run)[:-1] == rows(STORED / name / "run")
    before, found, expected = (
        read_policy(place)[0]
        for place in (
            last_seed(STORED / name / "run"),
            last_seed(run),
            STORED / name / "extended.safetensors",
        )
    )
    assert max(np.abs(before[k] - expected[k]).max() for k in expected if "head" in k) > 1e-3
    for key, weights in expected.items():
        np.testing.assert_allclose(found[key], weights, rtol=1e-4, atol=2e-5, err_msg=key)


def test_they_are_reported(tmp_path):
    runs = find_runs(STORED)
    assert [run.status for run in runs] == ["finished"] * (len(NAMES) + 1)
    assert main(["report", str(STORED), f"out={tmp_path}"]) == 0
    assert "StoredHybrid-v0" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("arguments", [["hybrid", "best=true"], ["encoder"], ["mission"]])
def test_they_are_evaluated(capsys, arguments):
    name, *more = arguments
    assert main(["evaluate", f"run={STORED / name / 'run'}", "episodes=2", *more]) == 0
    assert "Evaluation return" in capsys.readouterr().out
