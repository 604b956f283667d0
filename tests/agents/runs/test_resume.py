"""However a run is broken off, it ends bit for bit where an unbroken one ends."""

import csv
import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import oppg
from oppg.agents.runs import checkpoints
from oppg.agents.runs.checkpoints import last_step
from oppg.agents.runs.folder import RunFolder
from oppg.errors import Interrupted, RunError, UsageError
from tests.tiny_envs import Aim, Gamble

SMALL = {
    "rollout": {"num_envs": 4, "length": 16},
    "update": {"epochs": 2},
    "network": {"hidden": [16]},
    "checkpoint": {"every_steps": 128},
    "logging": {"every_steps": 64},
    "evaluation": {"episodes": 0},
    "total_steps": 640,
}


def rows(path):
    with (path / "progress.csv").open() as file:
        table = csv.DictReader(file)
        return [{k: v for k, v in row.items() if "second" not in k} for row in table]


def assert_same_run(first, second):
    assert rows(first) == rows(second)
    assert (first / "policy.safetensors").read_bytes() == (
        second / "policy.safetensors"
    ).read_bytes()
    events = EventAccumulator(str(second)).Reload().Scalars("run/episodes")
    assert [event.step for event in events] == [int(row["steps"]) for row in rows(first)]


def crash_at(steps):
    def callback(metrics):
        if metrics["steps"] == steps:
            raise ZeroDivisionError

    return callback


def broken_and_resumed(train, out, env, agent="alpha", between=lambda: None, **settings):
    settings = SMALL | settings
    whole = train(env, agent, **settings)
    with pytest.raises(ZeroDivisionError):
        train(env, agent, out=out, callback=crash_at(512), **settings)
    between()
    return whole, train(env, agent, out=out, **settings)


@pytest.mark.parametrize(
    ("env", "agent", "settings"),
    [
        ("Pendulum-v1", "mpo", {"schedule": {"update.learning_rate": 0, "target.beta": 5}}),
        ("MiniGrid-Fetch-5x5-N2-v0", "ppo", {"network": {"memory": 8, "hidden": [8]}}),
        ({"id": "MiniGrid-DoorKey-5x5-v0", "backend": "gymnasium"}, "alpha", {}),
        ("MountainCar-v0", "alpha", {"bonus": {"weight": 1}, "schedule": {"bonus.weight": 0}}),
        (Aim, "alpha", {"schedule": {"target.alpha": 1}, "update": {"joint": True}}),
        ("CartPole-v1", "epps", {"schedule": {"target.eta": 2, "target.order": 2}}),
        (Aim, "mpo", {"formulation": "trajectory"}),
        ("Hopper-v5", "op_reinforce", {}),
    ],
)
def test_after_a_crash(train, tmp_path, env, agent, settings):
    if env == "Hopper-v5":
        pytest.importorskip("mujoco")
    whole, resumed = broken_and_resumed(train, tmp_path / "a", env, agent, **settings)
    assert_same_run(whole.path, resumed.path)
    assert not (resumed.path / "error.txt").exists()


def test_with_a_teacher(train, tmp_path):
    teacher = train(Aim, **SMALL | {"network": {"memory": 4, "hidden": [4]}}).path
    studies = broken_and_resumed(train, tmp_path / "a", Aim, teacher=teacher, seeds=2)
    for whole, resumed in zip(*(study.seeds for study in studies), strict=True):
        assert_same_run(whole.path, resumed.path)


def test_a_study_whose_last_checkpoint_reached_only_one_seed(train, tmp_path):
    lost = tmp_path / "a/seed_1/checkpoints/step_384.safetensors"
    studies = broken_and_resumed(train, tmp_path / "a", "CartPole-v1", between=lost.unlink, seeds=2)
    for whole, resumed in zip(*(study.seeds for study in studies), strict=True):
        assert_same_run(whole.path, resumed.path)


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-9] + b"x" * 9])
def test_a_damaged_checkpoint_leaves_the_one_before(train, tmp_path, damage):
    newest = tmp_path / "a/checkpoints/step_384.safetensors"
    whole, resumed = broken_and_resumed(
        train,
        tmp_path / "a",
        Gamble,
        between=lambda: newest.write_bytes(damage(newest.read_bytes())),
    )
    assert_same_run(whole.path, resumed.path)


def test_a_full_disk_leaves_the_one_before(train, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill(metrics):
        if metrics["steps"] == 320:
            monkeypatch.setattr(os, "fsync", full)

    with pytest.raises(RunError, match="No space left"):
        train(Gamble, out=tmp_path / "a", callback=fill, **SMALL)
    monkeypatch.undo()
    assert last_step(RunFolder(tmp_path / "a")) == 256
    assert_same_run(train(Gamble, **SMALL).path, train(Gamble, out=tmp_path / "a", **SMALL).path)


def test_kill_9_at_random_moments(train, tmp_path):
    settings = SMALL | {"total_steps": 32_000, "checkpoint": {"every_steps": 192}}
    whole, out = train("CartPole-v1", **settings), tmp_path / "a"
    command = [sys.executable, "-m", "oppg", "train"]
    first = ["--config-dir", str(whole.path), "--config-name", "config", f"out={out}"]
    moments = random.Random(0)
    for arguments in first, [f"resume={out}"], [f"resume={out}"]:
        reached = last_step(RunFolder(out))
        with subprocess.Popen([*command, *arguments], stderr=subprocess.DEVNULL) as process:
            while last_step(RunFolder(out)) <= reached and process.poll() is None:
                time.sleep(0.005)
            time.sleep(moments.uniform(0, 0.1))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    assert_same_run(whole.path, oppg.train(resume=out).path)


class Signalling(Gamble):
    """Sends a signal in the middle of the third rollout."""

    def __init__(self, plan):
        self.plan = plan

    def step(self, action):
        self.plan.steps += 1
        if self.plan.steps == 150 and self.plan.signal:
            signal.raise_signal(self.plan.signal)
        return super().step(action)


@pytest.mark.parametrize(
    ("number", "moment", "saved"), [(signal.SIGINT, 1e9, 192), (signal.SIGTERM, 0, 128)]
)
def test_a_signal_saves_and_does_not_wait_for_a_slow_iteration(
    train, tmp_path, monkeypatch, number, moment, saved
):
    monkeypatch.setattr("oppg.agents.runs.checkpoints._MOMENT", moment)  # what counts as slow
    plan = SimpleNamespace(steps=0, signal=number)
    env = {"id": lambda: Signalling(plan), "backend": "gymnasium"}
    settings = SMALL | {"checkpoint": {"every_steps": 10**6}}
    with pytest.raises(Interrupted):
        train(env, out=tmp_path / "a", **settings)
    assert last_step(RunFolder(tmp_path / "a")) == saved
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert_same_run(train(env, **settings).path, train(env, out=tmp_path / "a", **settings).path)


@pytest.mark.parametrize("moment", [1e9, 0])  # the save ends an iteration, or breaks into one
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_only_a_repeated_ctrl_c_cuts_a_save_short(train, tmp_path, monkeypatch, number, moment):
    write = checkpoints.write_arrays

    def signal_and_write(*arguments):
        signal.raise_signal(number)
        write(*arguments)

    monkeypatch.setattr(checkpoints, "_MOMENT", moment)
    monkeypatch.setattr(checkpoints, "write_arrays", signal_and_write)
    plan = SimpleNamespace(steps=0, signal=number)
    env = {"id": lambda: Signalling(plan), "backend": "gymnasium"}
    settings = SMALL | {"checkpoint": {"every_steps": 10**6}, "compile": False}
    with pytest.raises(Interrupted):
        train(env, out=tmp_path / "a", **settings)
    saved = 0 if number == signal.SIGINT else 192 if moment else 128
    assert last_step(RunFolder(tmp_path / "a")) == saved


def test_more_steps_extend_a_run(train):
    short = train("CartPole-v1", **SMALL | {"total_steps": 320})
    extended = oppg.train(resume=short.path, total_steps=640)
    assert extended.summary["steps"] == 640
    assert_same_run(train("CartPole-v1", **SMALL).path, extended.path)


def test_a_schedule_goes_on_from_where_it_stands(train):
    settings = SMALL | {"schedule": {"update.entropy": 1}, "update": {"entropy": 0}}
    half = train("CartPole-v1", callback=lambda metrics: metrics["steps"] == 320, **settings)
    oppg.train(resume=half.path, total_steps=960)
    found = [float(row["schedule/update.entropy"]) for row in rows(half.path)]
    assert found == pytest.approx([*np.arange(0, 0.5, 0.1), *np.arange(0.5, 1, 0.05)])


def test_a_run_goes_on_only_while_it_has_a_learning_rate_left(train):
    settings = SMALL | {"schedule": {"update.learning_rate": 0}}
    half = train("CartPole-v1", callback=lambda metrics: metrics["steps"] == 320, **settings)
    assert oppg.train(resume=half.path).summary["steps"] == 640
    with pytest.raises(UsageError, match="fallen to 0"):
        oppg.train(resume=half.path, total_steps=1280)
    assert oppg.train(resume=half.path).summary["steps"] == 640


def test_a_run_without_checkpoints_is_not_overwritten_to_extend_it(train):
    run = train("CartPole-v1", **SMALL | {"checkpoint": {"every_steps": 0}})
    with pytest.raises(UsageError, match="init="):
        oppg.train(resume=run.path, total_steps=1280)
    assert len(rows(run.path)) == 10


def test_an_environment_that_cannot_be_restored_starts_afresh(train, tmp_path, caplog):
    def unrepeatable():
        env = gymnasium.make("Pendulum-v1")
        return gymnasium.wrappers.TransformObservation(env, lambda x: x * random.random(), None)

    _, resumed = broken_and_resumed(train, tmp_path / "a", unrepeatable)
    assert "4 environments could not be restored" in caplog.text
    assert resumed.summary["steps"] == 640


def test_a_stored_run_of_format_1_opens_whole(tmp_path):
    stored = Path(__file__).parent / "format_1"
    run = shutil.copytree(stored, tmp_path / "a")
    env, policy, steps = gymnasium.make("CartPole-v1"), oppg.load(run), 0
    observation, _ = env.reset(seed=0)
    fallen = False
    while not fallen and steps < 500:
        steps += 1
        observation, _, fallen, *_ = env.step(policy.act(observation, deterministic=True))
    assert steps > 200  # an untrained policy lasts about ten
    before = RunFolder(run).summary()
    after = oppg.train(resume=run, total_steps=before["steps"] + 1).summary
    assert after["return_mean"] == pytest.approx(before["return_mean"], rel=0.2)
    assert rows(run)[:-1] == rows(stored)


@pytest.mark.parametrize("role", ["init", "teacher"])
def test_a_stored_run_of_format_1_can_be_learnt_from(train, role):
    settings = {role: Path(__file__).parent / "format_1", "total_steps": 1, "compile": False}
    run = train("CartPole-v1", network={"hidden": [16], "activation": "relu"}, **settings)
    assert run.summary["steps"] > 0


def test_a_study_whose_first_checkpoint_reached_only_one_seed(train, tmp_path):
    lost = tmp_path / "a/seed_1/checkpoints/step_384.safetensors"
    settings = {"seeds": 2, "checkpoint": {"every_steps": 384}, "init": train(Aim, **SMALL).path}
    studies = broken_and_resumed(train, tmp_path / "a", Aim, between=lost.unlink, **settings)
    for whole, resumed in zip(*(study.seeds for study in studies), strict=True):
        assert_same_run(whole.path, resumed.path)


def test_an_environment_whose_spaces_have_changed_is_refused(train):
    run = train(lambda: Gamble(), **SMALL | {"total_steps": 64})
    (run.path / "identity.json").unlink()  # as in format 1
    with pytest.raises(UsageError, match="does not fit"):
        oppg.train(lambda: Aim(), resume=run.path, total_steps=128)


def test_the_command_to_go_on_with_can_be_pasted(train, tmp_path, monkeypatch):
    said = []
    monkeypatch.setattr(
        "oppg.agents.runs.training.log.info", lambda text, *x: said.append(text % x)
    )

    def interrupt(metrics):
        if metrics["steps"] == 256:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(Interrupted):
        train(Gamble, out=tmp_path / "a b", callback=interrupt, **SMALL)
    assert said[-1].endswith(f"resume='{tmp_path}/a b'")
