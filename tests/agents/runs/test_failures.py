"""Damaged files, few descriptors and stuck environments cost no work, and show no traceback."""

import importlib
import json
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import oppg
from oppg.agents.analysis.report.finding import find_runs
from oppg.agents.runs import checkpoints
from oppg.agents.runs.folder import RunFolder
from oppg.agents.runs.saved_policy import read_policy
from oppg.envs.compiled.caching import compiled
from oppg.errors import UsageError
from oppg.scripts.main import main
from tests.agents.runs import stuck

TINY = {"rollout": {"num_envs": 2, "length": 128}, "total_steps": 768, "compile": False}
TINY |= {"update": {"epochs": 1}, "evaluation": {"episodes": 0}}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return oppg.train("CartPole-v1", out=tmp_path_factory.mktemp("finished"), **TINY).path


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "a")


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("lost", ["checkpoints", "checkpoints/*"])
def test_a_policy_with_no_checkpoint_is_not_overwritten(run, lost):
    for path in run / "summary.json", *run.glob(lost):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    before = files(run)
    for arguments in {"resume": run}, {"env": "CartPole-v1", "out": run, **TINY}:
        with pytest.raises(UsageError, match=f"init={run}"):
            oppg.train(**arguments)
    assert files(run) == before


def test_a_run_that_died_before_its_first_checkpoint_was_whole_starts_again(
    finished, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(checkpoints, "write_arrays", lambda *_: 1 / 0)
        oppg.train("CartPole-v1", out=tmp_path, **TINY)
    assert (tmp_path / "policy.safetensors").exists()
    assert oppg.train(resume=tmp_path).summary["steps"] == 768
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["step_768.safetensors"]


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("summary.json", lambda data: b""),
        ("summary.json", lambda data: data[:40]),
        ("summary.json", lambda data: b"\xff[]"),
        ("summary.json", lambda data: data.replace(b'"steps"', b'"stops"')),
        ("identity.json", lambda data: b"[]"),
        ("progress.csv", lambda data: b"\xff\0" * 9),
        ("progress.csv", lambda data: data.replace(b"\n512,", b"\n5x2,")),
        ("progress.csv", lambda data: data.replace(b"\n512,", b"\n512,,")),
    ],
)
def test_a_damaged_file_is_named_and_can_be_deleted(run, finished, name, damage):
    (run / name).write_bytes(damage((run / name).read_bytes()))
    before = files(run)
    with pytest.raises(UsageError, match=f"{name} is damaged"):
        oppg.train(resume=run, total_steps=1024)
    assert files(run) == before
    [found] = find_runs(run)
    assert found.status == "unreadable" and f"{name} is damaged" in found.remark
    (run / name).unlink()
    assert oppg.train(resume=run).summary["steps"] == 768
    assert len({(each / "policy.safetensors").read_bytes() for each in (run, finished)}) == 1


def test_exact_names_a_damaged_summary(tmp_path, capsys):
    command = ["exact", "env.id=FrozenLake-v1", "iterations=1", f"out={tmp_path}"]
    assert main(command) == 0
    (tmp_path / "summary.json").write_text("{")
    assert main(command) == 2
    assert "summary.json is damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n") + ",,,\r\n",
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.rstrip(),
        lambda text: text + "10",
        lambda text: "\n".join([*text.split()[:1], *text.split()[:0:-1]]),
    ],
)
def test_progress_may_have_been_saved_by_a_spreadsheet(run, finished, resave):
    original = (finished / "progress.csv").read_text()
    (run / "progress.csv").write_text(resave(original), "utf-8", newline="")
    [found], [expected] = find_runs(run), find_runs(finished)
    assert len(found.curve) and found.curve.tolist() == expected.curve.tolist()
    oppg.train(resume=run, total_steps=1024)
    assert (run / "progress.csv").read_text().splitlines()[:-1] == original.splitlines()


def test_a_column_of_notes_and_a_typed_total_are_kept(run):
    lines = (run / "progress.csv").read_text().splitlines()
    (run / "progress.csv").write_text("".join(f"{line},note\n" for line in lines))
    config = (run / "config.yaml").read_text()
    (run / "config.yaml").write_text(config.replace("total_steps: 768", "total_steps: 1e3"))
    assert find_runs(run)[0].remark == "at step 768 of 1,000"
    assert oppg.train(resume=run).summary["steps"] == 1024
    assert (run / "progress.csv").read_text().count("note") == len(lines)


def test_stray_files_among_the_checkpoints_are_left_alone(run):
    strays = ["step_768 (copy).safetensors", "step_1_old.safetensors", "step_09999.safetensors"]
    for name in strays:
        (run / "checkpoints" / name).write_text("mine")
    (run / "checkpoints/step_9999.safetensors").mkdir()
    assert oppg.train(resume=run, total_steps=1024).summary["steps"] == 1024
    assert {(run / "checkpoints" / name).read_text() for name in strays} == {"mine"}


def test_a_damaged_cache_of_numba_is_compiled_again(tmp_path, monkeypatch):
    def load():
        module = importlib.reload(importlib.import_module("kernel"))
        function = compiled(module.double, [files])
        assert function(21) == 42
        return function.stats

    (tmp_path / "kernel.py").write_text("def double(x):\n    return 2 * x\n")
    monkeypatch.syspath_prepend(tmp_path)
    cache = Path(load().cache_path)
    for pattern, damage in [
        ("*.nbi", lambda data: data[:30]),
        ("*.nbc", lambda data: b""),
        ("*.nbc", lambda data: data[:200] + bytes(400) + data[600:]),
    ]:
        [file] = cache.glob(pattern)
        file.write_bytes(damage(file.read_bytes()))
        assert not load().cache_hits
        assert load().cache_hits


def test_a_study_may_have_more_seeds_than_files_may_be_open(tmp_path):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = len([*Path("/dev/fd").iterdir()]) + 20
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, before[1]))
    try:
        small = {"rollout": {"num_envs": 1, "length": 8}, "total_steps": 8}
        study = oppg.train("CartPole-v1", out=tmp_path, seeds=30, **TINY | small)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert [run.summary["steps"] for run in study.seeds] == [8] * 30


def test_a_study_and_one_of_its_seeds_exclude_each_other(tmp_path, monkeypatch):
    study, seed = RunFolder(tmp_path), RunFolder(tmp_path / "seed_0")
    with study.claimed({}), seed.claimed({}), monkeypatch.context() as patch:
        patch.setattr("oppg.agents.runs.folder._CLAIMED", set())  # as in another process
        with pytest.raises(UsageError, match="Another process"), seed.claimed({}):
            pass
    refused = pytest.raises(UsageError, match="Another process")
    with seed.claimed({}), study.claimed({}), refused, seed.claimed({}):
        pass


def test_a_signal_ends_a_step_that_never_returns(tmp_path):
    command = [sys.executable, "-m", stuck.__name__, tmp_path]
    statuses = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[3]))
    assert statuses == {manner: 128 + number for manner, number in stuck.SIGNALS.items()}
    for manner in statuses:
        assert checkpoints.last_step(RunFolder(tmp_path / manner / "run")) == 15 * 16, manner
    folder = tmp_path / "python"
    whole = stuck.train("python", folder, out=tmp_path / "whole", total_steps=15 * 16)
    saved = read_policy(tmp_path / "c/run")[0]
    for name, weights in read_policy(whole.path)[0].items():
        np.testing.assert_array_equal(saved[name], weights, name)
    (folder / "run/identity.json").unlink()  # it holds the other process's id
    assert (
        stuck.train("python", folder, resume=folder / "run", total_steps=256).summary["steps"]
        == 256
    )
