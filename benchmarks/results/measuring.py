"""Trains and scores one seed of one row."""

import math
import os
import tempfile
from collections import deque
from pathlib import Path
from statistics import fmean
from typing import Any

import oppg
from benchmarks.peers import run_peer
from benchmarks.results.record import Result
from benchmarks.results.rows import PEER, Return, Row, Task, Threshold
from oppg.agents.collectors.episodes import RECENT
from oppg.agents.runs.resources import using_threads
from oppg.agents.runs.training import Run
from oppg.agents.training.evaluation import Evaluator, evaluation_width
from oppg.agents.training.streams import Streams
from oppg.conf.composition import Composer
from oppg.conf.kinds import checked
from oppg.conf.schema import TrainConfig
from oppg.envs.making import EnvSpec, make_batch
from oppg.errors import UsageError

EPISODES = 200


class Stopper:
    """A callback that ends a run once it holds `level`, or before it would exceed `budget`.

    Only the mean of the last 20 episodes shows, so it keeps means that share no episode.
    """

    def __init__(self, budget: int, level: float | None, episodes: int) -> None:
        self._budget, self._level = budget, math.inf if level is None else level
        self._means: deque[float] = deque(maxlen=episodes // RECENT)
        self._spacing = RECENT if episodes > RECENT else 0
        self._counted = 0.0
        self.last: dict[str, float] = {"steps": 0}

    def __call__(self, metrics: dict[str, float]) -> bool:
        next_steps, self.last = 2 * metrics["steps"] - self.last["steps"], metrics
        if "return_mean" in metrics and metrics["episodes"] >= self._counted + self._spacing:
            self._counted = metrics["episodes"]
            self._means.append(metrics["return_mean"])
        holds = len(self._means) == self._means.maxlen and fmean(self._means) >= self._level
        return holds or next_steps > self._budget


def measure(row: Row, seed: int) -> Result:
    task = row.task
    if row.agent == PEER:
        assert isinstance(task, Threshold)
        job = {"env": task.id, "threshold": task.threshold, "seed": seed}
        return Result(**run_peer("sb3", "sb3_threshold.py", job).report)
    with tempfile.TemporaryDirectory() as out:
        if isinstance(task, Threshold):
            stopper = Stopper(task.budget, task.threshold, RECENT)
            run = _train(row, stopper, seed=seed, out=out)
            seconds, score = stopper.last["seconds"], stopper.last.get("return_mean", math.nan)
        else:
            assert isinstance(task, Return)
            stopper, began = Stopper(task.budget, task.stop_at, EPISODES), _cpu_seconds()
            run = _train(row, stopper, seed=seed, out=out, threads=1)
            seconds, score = _cpu_seconds() - began, _upstream_return(run.path, task.id, seed)
    commit = (run.summary["git_commit"] or "")[:7]
    return Result(run.summary["steps"], round(seconds, 2), score, commit)


def _train(row: Row, callback: Stopper, **settings: Any) -> Run:
    task = row.task
    if task.has_preset:
        _check_preset(task, row.agent)
    else:
        settings["total_steps"] = task.budget
    settings |= {"evaluation.episodes": 0, "logging.progress_bar": False, **row.settings}
    env = task.name if task.has_preset else task.id
    return oppg.train(env, row.agent, callback=callback, **settings)


def _check_preset(task: Task, agent: str) -> None:
    request = Composer(TrainConfig, "train").compose([f"agent={agent}", f"env={task.name}"])
    config = checked(TrainConfig, request)
    if config.env.id != task.id or config.env.kwargs or config.env.wrappers:
        raise UsageError(f"env={task.name} must be {task.id}, with no kwargs or wrappers.")
    if config.total_steps > task.budget:
        raise UsageError(f"env={task.name} takes more than its budget of {task.budget:,} steps.")


def _cpu_seconds() -> float:
    """With those of the environments' workers."""
    return sum(os.times()[:4])


def _upstream_return(run: Path, env_id: str, seed: int) -> float:
    policy, spec = oppg.load(run), EnvSpec(env_id, backend="gymnasium")
    is_sampled = env_id.startswith("MiniGrid")  # where the likeliest actions can loop
    with make_batch(spec, evaluation_width(EPISODES)) as envs, using_threads(1):
        evaluator = Evaluator(policy.population, envs, [Streams(seed)])
        return float(evaluator.returns(EPISODES, 10_000, is_sampled).mean())
