"""What a study found: for each method on each task, and over all tasks."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import gymnasium
import numpy as np

from oppg.agents.analysis import intervals
from oppg.agents.analysis.intervals import Estimate, Floats
from oppg.agents.analysis.report.finding import AXES, FoundRun, natural
from oppg.agents.analysis.report.grouping import Entry
from oppg.errors import UsageError

LEVELS = np.linspace(0, 1, 101)  # of the normalised score, in a performance profile
MOST_DRAWN = 10  # methods that a figure can tell apart
_CURVE_POINTS = 100
_DEFAULT_THRESHOLD = 0.9  # as a normalised score


@dataclass(frozen=True)
class Task:
    name: str
    is_evaluated: bool  # otherwise a run's score is its last training return
    low: float  # the returns whose normalised scores are 0 and 1
    high: float
    threshold: float

    def score(self, run: FoundRun) -> float | None:
        return _score(run, self.is_evaluated)

    def normalised(self, scores: Floats) -> Floats:
        if self.high == self.low:
            return np.ones_like(scores)
        return (scores - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Cell:
    """One method's runs on one task. Only finished ones enter an estimate."""

    method: str
    task: Task
    runs: Sequence[FoundRun]

    @cached_property
    def finished(self) -> list[FoundRun]:
        return [run for run in self.runs if run.status == "finished"]

    @cached_property
    def scores(self) -> Floats:
        return np.array([x for run in self.finished if (x := self.task.score(run)) is not None])

    @cached_property
    def score(self) -> Estimate | None:
        return intervals.mean(self.scores) if len(self.scores) else None

    @cached_property
    def curves(self) -> dict[str, tuple[Floats, Estimate]]:
        """The mean training return along each axis, until the first run ends.

        A run's first return is the mean of all its episodes so far, and stands for that stretch.
        """
        curves = {}
        for axis in AXES:
            lines = [run.along(axis) for run in self.finished if len(run.curve)]
            first = min((x[0] for x, _ in lines), default=np.inf)
            last = min((x[-1] for x, _ in lines), default=0)
            if first <= last:
                points = np.linspace(first, last, _CURVE_POINTS)
                returns = np.array([np.interp(points, *line) for line in lines])
                curves[axis] = points, intervals.mean(returns)
        return curves

    def to_threshold(self, axis: str) -> Floats:
        """For each finished run. It is infinite for one that never got there."""
        lines = (run.along(axis) for run in self.finished)
        return np.array([x[y >= self.task.threshold].min(initial=np.inf) for x, y in lines])


class Results:
    def __init__(
        self,
        entries: Sequence[Entry],
        thresholds: Mapping[str, float],
        ranges: Mapping[str, tuple[float, float]],
    ) -> None:
        """`thresholds` and `ranges` are by a task's name, or by its environment's id."""
        self.entries = entries
        runs: dict[str, dict[str, list[FoundRun]]] = defaultdict(lambda: defaultdict(list))
        for entry in sorted(
            entries, key=lambda entry: (natural(entry.task), natural(entry.method))
        ):
            if entry.method:
                runs[entry.task][entry.method].append(entry.run)
        names = {*runs, *(str(e.run.settings["env.id"]) for e in entries if e.method)}
        if unknown := (thresholds.keys() | ranges.keys()) - names:
            raise UsageError(f"There is no task {min(unknown)}. The tasks are {', '.join(runs)}.")
        self.tasks = {
            name: _task(name, [*itertools.chain(*methods.values())], thresholds, ranges)
            for name, methods in runs.items()
        }
        self.cells = {
            (method, name): Cell(method, task, members)
            for name, task in self.tasks.items()
            for method, members in runs[name].items()
        }
        self.methods = sorted({method for method, _ in self.cells}, key=natural)

        compared, self.compared_tasks = self._largest_block()
        normalised = {method: self._normalised(method) for method in compared}
        means = {name: intervals.interquartile_mean(*x) for name, x in normalised.items()}
        self.iqm = dict(sorted(means.items(), key=lambda item: -item[1].value))
        self.drawn = sorted([*dict.fromkeys([*self.iqm, *self.methods])][:MOST_DRAWN], key=natural)
        best = [*self.iqm][:MOST_DRAWN]
        self.profiles = {method: _profile(normalised[method]) for method in best}
        self.improvements = {
            (one, other): intervals.probability_of_improvement(normalised[one], normalised[other])
            for one, other in itertools.combinations(best, 2)
        }

    def _normalised(self, method: str) -> list[Floats]:
        cells = [self.cells[method, task] for task in self.compared_tasks]
        return [cell.task.normalised(cell.scores) for cell in cells]

    def _largest_block(self) -> tuple[list[str], list[str]]:
        """Methods and tasks where each has scores on each, so that no mean mixes different sets."""
        scored = defaultdict(set)
        for (method, task), cell in self.cells.items():
            if len(cell.scores):
                scored[method].add(task)
        choices = {frozenset(tasks) for tasks in scored.values()}
        choices |= {one & other for one, other in itertools.combinations(choices, 2)}
        blocks = [
            ([method for method in sorted(scored) if scored[method] >= tasks], sorted(tasks))
            for tasks in sorted(filter(None, choices), key=sorted)
        ]
        return max(blocks, key=lambda b: (len(b[0]) > 1, len(b[0]) * len(b[1])), default=([], []))


def _profile(tasks: Sequence[Floats]) -> Estimate:
    """The share of runs whose score is at least each of the levels."""
    reached = [(scores[:, None] >= LEVELS).astype(np.float64) for scores in tasks]
    return intervals.mean(*reached).within(0, 1)


def _score(run: FoundRun, is_evaluated: bool) -> float | None:
    if is_evaluated:
        return run.evaluation
    return float(run.curve[-1, -1]) if len(run.curve) else None


def _task(
    name: str,
    runs: Sequence[FoundRun],
    thresholds: Mapping[str, float],
    ranges: Mapping[str, tuple[float, float]],
) -> Task:
    env_id = str(runs[0].settings["env.id"])
    finished = [run for run in runs if run.status == "finished"]
    is_evaluated = all(run.evaluation is not None for run in finished)
    scores = [x for run in finished if (x := _score(run, is_evaluated)) is not None]
    logged = [run.curve[:, -1].min() for run in finished if len(run.curve)]
    # From the scores alone, a task that every method solves would blow its noise up to 0 and 1.
    seen = min(scores + logged, default=np.nan), max(scores, default=np.nan)
    low, high = ranges.get(name, ranges.get(env_id, seen))
    threshold = thresholds.get(name, thresholds.get(env_id, _official_threshold(runs[0])))
    if threshold is None:
        threshold = low + _DEFAULT_THRESHOLD * (high - low)
    return Task(name, is_evaluated, float(low), float(high), float(threshold))


def _official_threshold(run: FoundRun) -> float | None:
    """Gymnasium's, for one of its own environments as it comes."""
    changes = (key for key in run.settings if key.startswith("env.kwargs."))
    if any(changes) or run.settings.get("env.wrappers"):
        return None
    registration = gymnasium.registry.get(str(run.settings["env.id"]))
    return registration.reward_threshold if registration else None
