"""A search over settings with Optuna, which goes on from its journal."""

import json
import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages.journal import JournalFileBackend, JournalStorage

from oppg.agents.analysis import intervals
from oppg.agents.analysis.intervals import Estimate
from oppg.agents.analysis.report.finding import FoundRun, find_runs
from oppg.agents.analysis.search_space import Dimension, TuningSettings
from oppg.errors import OppgError, UsageError

log = logging.getLogger(__name__)
# Trains every seed with these changes to the settings, into this folder.
Train = Callable[[Mapping[str, Any], Path], object]


class Outcome(NamedTuple):
    folder: Path
    changes: dict[str, Any]
    score: Estimate


def tune(settings: TuningSettings, train: Train, out: Path, seed: int) -> tuple[Outcome, Outcome]:
    """The untuned settings, and the best, which may be the same. The caller has locked `out`."""
    train({}, out / "untuned")
    untuned = Outcome(out / "untuned", {}, _score(out / "untuned", settings.objective))
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage = _journal(out / "trials.log")
    study = optuna.create_study(
        storage=storage, study_name="oppg", direction="maximize", load_if_exists=True
    )
    distributions = {key: _distribution(dimension) for key, dimension in settings.space.items()}
    for number in range(settings.trials):
        if number == len(study.get_trials(deepcopy=False)):
            # Seeded for each trial, so that a search that was resumed proposes the same.
            [state] = np.random.SeedSequence([seed, number]).generate_state(1)
            study.sampler = optuna.samplers.TPESampler(seed=int(state))
            study.ask(distributions)
        trial = study.get_trials(deepcopy=False)[number]
        if trial.state.is_finished():
            continue
        changes, folder = _changes(trial.params), out / f"trial_{number}"
        try:
            train(changes, folder)
            score = _score(folder, settings.objective)
        except OppgError as error:
            if isinstance(error.__cause__, OSError):  # the disk's fault, not the settings'
                raise
            # Optuna learns nothing from a trial marked as failed, and would try there again.
            study.tell(number, -np.inf)
            log.warning("Trial %d failed: %s", number, error)
        else:
            study.tell(number, float(score.value))
            log.info("Trial %d scored %s with %s", number, score, described(changes))
    if study.best_value == -np.inf:
        raise UsageError("Every trial failed, for the reasons above. Narrow the space.")
    if study.best_value <= untuned.score.value:
        return untuned, untuned
    folder = out / f"trial_{study.best_trial.number}"
    return untuned, Outcome(folder, _changes(study.best_params), _score(folder, settings.objective))


def described(changes: Mapping[str, Any]) -> str:
    """As they would be typed."""
    return " ".join(f"{k}={json.dumps(x, separators=(',', ':'))}" for k, x in changes.items())


def _journal(file: Path) -> JournalStorage:
    """Opens a journal that no other search is using, without what a killed one left in it."""
    Path(f"{file}.lock").unlink(missing_ok=True)
    if file.exists():  # Optuna would append to half a line, and then fail to read it
        os.truncate(file, file.read_bytes().rfind(b"\n") + 1)
    return JournalStorage(JournalFileBackend(str(file.absolute())))


def _distribution(dimension: Dimension) -> BaseDistribution:
    if dimension.choices:  # as text, since Optuna cannot store a list such as network.hidden
        return CategoricalDistribution([json.dumps(choice) for choice in dimension.choices])
    low, high = dimension.extremes
    if isinstance(low, int) and isinstance(high, int):
        return IntDistribution(low, high, dimension.log)
    return FloatDistribution(low, high, dimension.log)


def _changes(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Four digits are as good as sixteen, and can be read."""
    short = {k: float(f"{x:.4g}") if isinstance(x, float) else x for k, x in parameters.items()}
    return {key: json.loads(x) if isinstance(x, str) else x for key, x in short.items()}


def _score(folder: Path, objective: str) -> Estimate:
    score = _area if objective == "area" else lambda run: run.evaluation
    scores = [score(run) for run in find_runs(folder)]
    if None in scores or not scores:
        raise UsageError(f"{folder} has a run with no score. Raise total_steps.")
    return intervals.mean(np.array(scores))


def _area(run: FoundRun) -> float | None:
    steps, returns = run.along("steps")
    return float(np.average(returns, weights=np.diff(steps, prepend=0))) if len(steps) else None
