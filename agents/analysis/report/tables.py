"""A study's results as tables: rounded to be read, and in full as CSV."""

import csv
import io
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oppg.agents.analysis.intervals import rounded
from oppg.agents.analysis.report.finding import AXES
from oppg.agents.analysis.report.grouping import printable
from oppg.agents.analysis.report.results import LEVELS, MOST_DRAWN, Cell, Results

_ENDS = "low", "high"


class Table(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def text(self) -> str:
        lines = [self.columns, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(
            "  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines
        )

    def csv(self) -> str:
        text = io.StringIO()
        csv.writer(text).writerows(map(_field, row) for row in [self.columns, *self.rows])
        return text.getvalue()


def _field(value: Any) -> Any:
    if isinstance(value, str):  # a spreadsheet would take these for formulas
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return value if value is not None and math.isfinite(value) else ""


def by_task(results: Results) -> Table:
    rows = []
    for (method, task), cell in results.cells.items():
        counts = Counter(run.status for run in cell.runs if run.status != "finished")
        runs = ", ".join([str(len(cell.finished)), *(f"{n} {x}" for x, n in counts.items())])
        reached, steps, seconds = _arrival(cell)
        arrival = [f"{steps:,.0f}", f"{seconds:.1f}"] if math.isfinite(steps) else ["–", "–"]
        share = f"{reached}/{len(cell.finished)} at {rounded(cell.task.threshold)}"
        rows.append([task, method, runs, str(cell.score or "–"), share if cell.score else "–"])
        rows[-1] += arrival
    return Table(["task", "method", "runs", "return [95%]", "reached", *AXES], rows)


def overall(results: Results) -> Table:
    columns = ["method", "normalised IQM [95%]"]
    rows = [[method, str(estimate)] for method, estimate in results.iqm.items()]
    if len(rows) > 1:
        best = rows[0][0]
        columns.append(f"P({best} is better) [95%]")
        for row in rows:
            row.append(str(results.improvements.get((best, row[0]), "")))
    return Table(columns, rows)


def scales(results: Results) -> Table:
    rows = [
        [task.name, *map(rounded, (task.low, task.high, task.threshold))]
        for task in results.tasks.values()
        if math.isfinite(task.low)
    ]
    return Table(["task", "return at 0", "return at 1", "threshold"], rows)


def variants(results: Results) -> Table:
    found = {entry.method: entry.variant for entry in results.entries if entry.variant}
    return Table(["method", "settings"], sorted(found.items()))


def left_out(results: Results, root: Path) -> Table:
    rows = [
        [_place(run.path, root), run.status, printable([run.remark])]
        for run in (entry.run for entry in results.entries)
        if run.status != "finished"
    ]
    return Table(["not counted", "status", "why"], rows)


def cautions(results: Results) -> Iterator[str]:
    """What a reader would otherwise take for granted."""
    cells = results.cells.values()
    missing = [method for method in results.methods if method not in results.iqm]
    missing += [task for task in results.tasks if task not in results.compared_tasks]
    if missing and results.iqm:
        yield f"Left out of the results over all tasks, for missing scores: {', '.join(missing)}."
    if any(run.status == "failed" for cell in cells for run in cell.runs):
        yield "Failed runs have no score, which may flatter the method that they belong to."
    for task in results.tasks.values():
        runs = [run for cell in cells if cell.task is task for run in cell.finished]
        if not task.is_evaluated:
            yield f"{task.name} is scored by the last training return: not every run was evaluated."
        if unscored := sum(task.score(run) is None for run in runs):
            yield f"{unscored} runs on {task.name} logged no return, and have no score."
        if len(lengths := {run.settings["total_steps"] for run in runs}) > 1:
            yield f"Runs on {task.name} last from {min(lengths):,} to {max(lengths):,} steps."
    if any(0 < len(cell.scores) < 5 for cell in cells):
        yield "With fewer than five seeds the intervals are rough, and one seed gives none."
    if len(results.methods) > MOST_DRAWN:
        yield f"Figures and comparisons show only the {MOST_DRAWN} best methods."


def in_full(results: Results, root: Path) -> dict[str, Table]:
    """By the name of its file."""
    curves = [
        (*key, axis, *point)
        for key, cell in results.cells.items()
        for axis, (points, estimate) in cell.curves.items()
        for point in np.column_stack([points, *estimate]).tolist()
    ]
    profiles = [
        (method, *point)
        for method, estimate in results.profiles.items()
        for point in np.column_stack([LEVELS.round(2), *estimate]).tolist()
    ]
    iqm = [(method, *estimate) for method, estimate in results.iqm.items()]
    pairs = [(*pair, *estimate) for pair, estimate in results.improvements.items()]
    return {
        "runs": _every_run(results, root),
        "tasks": _every_cell(results),
        "iqm": Table(["method", "iqm", *_ENDS], iqm),
        "improvement": Table(["method", "over", "probability", *_ENDS], pairs),
        "curves": Table(["method", "task", "axis", "at", "return", *_ENDS], curves),
        "profiles": Table(["method", "score", "share", *_ENDS], profiles),
    }


def _every_run(results: Results, root: Path) -> Table:
    rows = []
    for entry in results.entries:
        run = entry.run
        score = results.tasks[entry.task].score(run) if run.status == "finished" else None
        names = _place(run.path, root), entry.method, entry.task, entry.variant
        rows.append([*names, run.settings.get("seed"), run.status, score, printable([run.remark])])
    return Table(["run", "method", "task", "settings", "seed", "status", "return", "why"], rows)


def _every_cell(results: Results) -> Table:
    rows = []
    for key, cell in results.cells.items():
        counts = len(cell.finished), len(cell.runs) - len(cell.finished)
        scale = cell.task.low, cell.task.high, cell.task.threshold
        rows.append([*key, *counts, *(cell.score or [None] * 3), *scale, *_arrival(cell)])
    columns = ["method", "task", "finished", "not_counted", "return", *_ENDS, "return_at_0"]
    columns += ["return_at_1", "threshold", "reached", *(f"median_{axis}" for axis in AXES)]
    return Table(columns, rows)


def _arrival(cell: Cell) -> tuple[int, float, float]:
    """How many runs reached the threshold, and the median steps and seconds over all of them."""
    if not cell.finished:
        return 0, math.inf, math.inf
    steps, seconds = map(cell.to_threshold, AXES)
    return int(np.isfinite(steps).sum()), float(np.median(steps)), float(np.median(seconds))


def _place(path: Path, root: Path) -> str:
    return printable([str(path.relative_to(root))])
