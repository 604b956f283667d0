"""With real engines and real signals."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest

from oppg.agents.analysis.report.finding import find_runs
from oppg.scripts.main import main

PLUG_IN = """
import atexit, os, pathlib, time
import gymnasium, numba
from oppg.agents.operators import PolynomialTarget

class Mine(PolynomialTarget):
    pass

class Task(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, fate):
        self.fate, self.steps = fate, 0
        if fate == "quick" and not os.path.exists("hurry"):
            atexit.register(lambda: (pathlib.Path("exiting").touch(), time.sleep(60)))
        if fate == "variables":
            print("sees", os.environ["CUDA_VISIBLE_DEVICES"], numba.config.BOUNDSCHECK, flush=True)
            raise SystemExit(0)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.steps += 1
        if self.fate == "crash":
            os.kill(os.getpid(), 9)
        if self.fate == "raise":
            raise KeyError("my own bug")
        if self.fate == "slow" and self.steps > 16 and not os.path.exists("hurry"):
            pathlib.Path("pid.partial").write_text(str(os.getpid()))
            os.replace("pid.partial", "pid")
            time.sleep(0.05)
        return 0, float(action), True, False, {}

gymnasium.register("Task-v0", Task)
"""
TINY = (
    "env.id=mine:Task-v0 env.backend=gymnasium target._target_=mine.Mine seeds=2 total_steps=160 "
    "rollout.num_envs=1 rollout.length=8 update.epochs=1 update.minibatches=1 compile=false "
    "evaluation.episodes=1 logging.truth=false out=study"
)


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(PLUG_IN)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@contextmanager
def started(*arguments, **options):
    """In a process group of its own, as a shell would start it."""
    process = subprocess.Popen(
        [sys.executable, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **options,
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def sweeping(arguments):
    return started("-m", "oppg", "train", "-m", *TINY.split(), *arguments.split())


def training_job(project, sweep):
    """The slow job's process, once it has made updates."""
    deadline = time.monotonic() + 120
    while not (project / "pid").exists():
        assert sweep.poll() is None, sweep.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return int((project / "pid").read_text())


def statuses(project):
    runs = find_runs(project / "study")
    return {(run.settings["env.kwargs.fate"], run.status, run.remark[:30]) for run in runs}


def logged_steps(project):
    rows = (project / "study/env.kwargs.fate=slow/seed_1/progress.csv").read_text().split()[1:]
    return [int(row.partition(",")[0]) for row in rows]


def test_joblib_survives_failures_and_ctrl_c_and_then_goes_on(project):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    jobs = "env.kwargs.fate=crash,raise,quick,slow "
    with sweeping(jobs + "launcher=joblib hydra.launcher.n_jobs=2") as sweep:
        training_job(project, sweep)
        quick = project / "study/env.kwargs.fate=quick/seed_1/summary.json"
        while not (project / "exiting").exists():  # where an interrupt would print a traceback
            assert sweep.poll() is None
            time.sleep(0.02)
        os.killpg(sweep.pid, signal.SIGINT)
        output = sweep.communicate(timeout=60)[0]  # which ends when the last process has
    assert sweep.returncode == 130
    assert output.count("Traceback") == 1 and "leaked" not in output, output  # the user's own
    assert [*project.glob("study/.sweep/tickets*")] == []
    assert statuses(project) == {
        ("crash", "failed", "Its process was killed by SIGK"),
        ("raise", "failed", "KeyError: 'my own bug'"),
        ("quick", "finished", ""),
        ("slow", "unfinished", f"at step {logged_steps(project)[-1]} of 160"),
    }

    (project / "hurry").touch()
    before = quick.read_bytes()
    with sweeping(jobs) as sweep:
        output = sweep.communicate(timeout=120)[0]
    assert sweep.returncode == 1
    assert "Resuming at step" in output and "2 of 4 jobs succeeded" in output
    assert quick.read_bytes() == before
    assert logged_steps(project) == [*range(8, 161, 8)]


def test_ctrl_c_while_joblibs_workers_start_prints_no_traceback(project):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    with sweeping("env.kwargs.fate=slow seed=0,2 launcher=joblib hydra.launcher.n_jobs=2") as sweep:
        while not any("LokyProcess" in line for line in descendants(sweep.pid).values()):
            assert sweep.poll() is None
        time.sleep(0.1)
        os.killpg(sweep.pid, signal.SIGINT)
        output = sweep.communicate(timeout=60)[0]
    assert sweep.returncode == 130 and "Traceback" not in output, output


def test_each_job_has_its_own_environment_variables(project):
    names = "CUDA_VISIBLE_DEVICES", "NUMBA_BOUNDSCHECK"
    variables = " ".join(f"+hydra.job.env_set.{name}=${{hydra:job.num}}" for name in names)
    with sweeping(f"env.kwargs.fate=variables seed=0,2 {variables}") as sweep:
        output = sweep.communicate(timeout=60)[0]
    assert "sees 0 0" in output and "sees 1 1" in output, output  # numba reads its own on import


@pytest.mark.parametrize(
    "names", ["USR2", "USR2 CONT TERM", "CONT TERM USR2"], ids=["time-out", "warned", "unwarned"]
)
def test_a_job_that_slurm_signals_saves_before_it_is_requeued(project, names):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    with sweeping("env.kwargs.fate=choice(slow) launcher=submitit_local") as sweep:
        task = parent_of(parent_of(training_job(project, sweep)))
        processes = [task, *descendants(task)]
        for name in names.split():
            for pid in processes:  # Slurm signals every process of the job
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.Signals[f"SIG{name}"])
        while "Requeued job" not in submitit_logs(project):
            assert sweep.poll() is None, sweep.stdout.read()
            time.sleep(0.01)
        # From here on Slurm may kill it.
        assert "Saved at step" in submitit_logs(project)
        if names == "USR2":
            (project / "hurry").touch()
            output = sweep.communicate(timeout=120)[0]
            assert sweep.returncode == 0, output
            assert "Resuming at step" in submitit_logs(project)
            assert logged_steps(project) == [*range(8, 161, 8)]


def submitit_logs(project):
    return "".join(file.read_text() for file in project.glob("study/.sweep/*/*_log.*"))


def parent_of(pid):
    return int(subprocess.check_output(["ps", "-o", "ppid=", "-p", str(pid)]))


def descendants(pid):
    """The command line of each, by its id."""
    table = subprocess.check_output(["ps", "-Aww", "-o", "pid=,ppid=,args="], text=True)
    rows = [line.split(maxsplit=2) for line in table.splitlines()]
    found = {}
    while more := {
        int(a): c for a, b, c in rows if int(b) in (pid, *found) and int(a) not in found
    }:
        found |= more
    return found


@pytest.fixture
def ray_address(tmp_path_factory, monkeypatch):
    """A cluster on loopback, whose workers start in a folder without the plug-in."""
    pytest.importorskip("ray")
    home = tmp_path_factory.mktemp("home")
    # Without this file Ray asks cloud metadata services who it is, even with statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("HOME", str(home))
    code = (
        "import ray, sys; ray.init('local', num_cpus=1, include_dashboard=False, "
        "object_store_memory=80_000_000, logging_level='error'); "
        "print('at', ray.get_runtime_context().gcs_address, flush=True); sys.stdin.read()"
    )
    with started("-c", code, cwd=home, stdin=subprocess.PIPE) as head:
        address = next(line for line in head.stdout if line.startswith("at ")).split()[1]
        assert address.startswith("127.0.0.1:")
        yield address
        head.communicate(timeout=60)


def test_ray_runs_plug_ins_and_a_terminated_job_resumes(project, ray_address):
    arguments = f"env.kwargs.fate=crash,slow launcher=ray launcher.address={ray_address}"
    with sweeping(arguments) as sweep:
        os.kill(training_job(project, sweep), signal.SIGTERM)
        (project / "hurry").touch()
        output = sweep.communicate(timeout=120)[0]
    assert "Resuming at step" in output and "1 of 2 jobs succeeded" in output, output
    assert logged_steps(project) == [*range(8, 161, 8)]
    summary = json.loads((project / "study/env.kwargs.fate=slow/seed_0/summary.json").read_text())
    assert summary["steps"] == 160


@pytest.mark.parametrize(
    ("version", "advice"), [((3, 14), "from the extra ray"), ((3, 15), "With Python 3.14")]
)
def test_a_missing_ray_says_where_to_get_it(project, capsys, monkeypatch, version, advice):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setattr("oppg.errors.sys", SimpleNamespace(version_info=version))
    assert main(["train", "env=cartpole", "launcher=ray"]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert advice in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("seed=0,1 update.epoch=2", "Did you mean update.epochs?"),
        ("agent=ppo,nobody", "There is no agent=nobody"),
        ("seed=0,1 launcher=lsf", "Choose from joblib, ray, slurm"),
        ("seed=0,1 launcher.n_jobs=2", "set hydra.launcher.KEY"),
        ("seed=range(0)", "no jobs"),
        ("gamma=interval(0,1)", "search with oppg tune"),
    ],
)
def test_a_sweep_that_cannot_run_writes_nothing(project, capsys, arguments, message):
    assert main(["train", "-m", "env=cartpole", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (project / "runs").exists()
