import itertools
import os
import signal
import subprocess
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from oppg.envs import recipe
from oppg.envs.making import EnvSpec, make_batch
from oppg.errors import RunError
from tests.envs.toys import Masked, OwnError, Walk, roll

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "spec", [EnvSpec(factory=lambda: Masked(limit=4)), EnvSpec("BabyAI-GoToRedBallGrey-v0")]
)
def test_workers_and_one_process_agree_and_resume_each_other(spec, monkeypatch):
    monkeypatch.setattr("oppg.envs.making.usable_cores", lambda: 3)
    alone = make_batch(replace(spec, backend="gymnasium"), 5)
    with make_batch(replace(spec, backend="workers"), 5) as spread:
        alone.reset(range(5))
        spread.reset(range(5))
        np.testing.assert_equal(roll(spread, 70), roll(alone, 70))
        assert spread.drain_infos() == alone.drain_infos() != []
        snapshot = spread.snapshot()
        np.testing.assert_equal(snapshot, alone.snapshot())
        spread.reset(range(5, 10))
        assert spread.restore(snapshot).tolist() == [True] * 5
        np.testing.assert_equal(roll(spread, 20), roll(alone, 20))


def chosen_backend(name, **kwargs):
    with make_batch(EnvSpec(name, kwargs=kwargs), 4) as batch:
        return batch.backend


def test_auto_takes_workers_only_where_they_pay_and_change_nothing(monkeypatch):
    monkeypatch.setattr(recipe, "usable_cores", lambda: 2)
    gymnasium.register("OnlyHere-v0", lambda: Walk())
    # A made-up clock sets what a step seems to cost, whatever else the machine is doing.
    for seconds, backend in (2e-5, "gymnasium"), (1e-3, "workers"):
        monkeypatch.setattr(recipe, "perf_counter", itertools.count(step=seconds).__next__)
        assert chosen_backend("OnlyHere-v0") == backend
    assert chosen_backend("toys/GlobalWalk-v0") == "gymnasium"
    monkeypatch.setattr(Walk, "pay", 2.0)  # which a worker's own import would not see
    assert chosen_backend("toys/Walk-v0") == "gymnasium"


def faulty(fault):
    batch = make_batch(EnvSpec("toys/Faulty-v0", kwargs={"fault": fault}, backend="workers"), 2)
    batch.reset([0, 13])
    return batch


def test_bad_data_in_a_worker_is_named_and_the_batch_stays_usable():
    with faulty("nan reward") as batch:
        with pytest.raises(RunError, match="Faulty-v0, environment 1, step 3: the reward is nan"):
            roll(batch, 3)
        batch.reset([13, 0])
        with pytest.raises(RunError, match="environment 0, step 3"):
            roll(batch, 3)
        batch.reset([1, 1])
        assert batch.observations[0].tolist() == batch.observations[1].tolist()


def test_own_exception_keeps_its_type_and_traceback():
    with faulty("raise") as batch, pytest.raises(OwnError, match="my own bug") as caught:
        roll(batch, 3)
    assert 'raise OwnError("my own bug")' in "".join(traceback.format_exception(caught.value))


def test_dead_worker_is_named():
    with faulty("die") as batch, pytest.raises(RunError, match=r"Faulty-v0.*step 3.*code 7"):
        roll(batch, 3)


def is_running(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except FileNotFoundError, ProcessLookupError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGINT])
def test_even_a_stuck_worker_ends_with_its_parent(blow):
    program = """
import signal
from oppg.envs.making import EnvSpec, make_batch
from tests.envs.toys import Faulty, roll
signal.signal(signal.SIGINT, signal.default_int_handler)
with make_batch(EnvSpec(factory=lambda: Faulty("hang"), backend="workers"), 2) as batch:
    batch.reset([0, 13])
    roll(batch, 3)
"""
    with subprocess.Popen(
        [sys.executable, "-c", program], cwd=ROOT, stdout=subprocess.PIPE
    ) as parent:
        worker = int(parent.stdout.readline())
        assert is_running(worker)
        os.kill(parent.pid, blow)
        deadline = time.monotonic() + 10
        while is_running(worker) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not is_running(worker)
