"""The Markdown tables, from the recorded runs."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, median

import numpy as np

from benchmarks.results.record import Record, Result
from benchmarks.results.rows import PEER, Return, Row, Threshold
from oppg.agents.analysis import intervals

Cells = dict[str, str]
# The most that each may take of the peer's steps and of its seconds.
_SHARES = {"goal": (0.5, 0.1), "floor": (1.0, 0.2)}


def tables(rows: Sequence[Row], record: Record) -> dict[str, str]:
    """By name. Each ablation stands under the row that it departs from."""
    texts = {}
    for name in dict.fromkeys(row.table for row in rows):
        own = [row for row in rows if row.table == name]
        pairs = dict.fromkeys((row.task.name, row.agent) for row in own)
        shown = [
            row
            for pair in pairs
            for row in rows
            if (row.task.name, row.agent) == pair and (row in own or not row.label)
        ]
        parts = _thresholds(shown, record), _returns(shown, record)
        texts[name] = "\n\n".join(_markdown(lines) for lines in parts if lines)
    return texts


def filled(page: str, texts: Mapping[str, str]) -> str:
    """With each table put between the page's <!-- NAME --> and <!-- /NAME -->."""

    def fill(found: re.Match[str]) -> str:
        name = found[1]
        return f"<!-- {name} -->\n\n{texts[name]}\n\n<!-- /{name} -->"

    return re.sub(rf"<!-- ({'|'.join(texts)}) -->.*?<!-- /\1 -->", fill, page, flags=re.DOTALL)


def _thresholds(rows: Sequence[Row], record: Record) -> list[Cells]:
    lines: list[Cells] = []
    is_timed = all(row.is_timed for row in rows)
    for row in rows:
        if not (isinstance(task := row.task, Threshold) and (results := record.results(row))):
            continue
        title = f"{task.id}, {task.threshold:g}"
        if is_timed and task.quoted and all(line["task"] != title for line in lines):
            quoted = {"steps": _short(task.quoted[0]), "seconds": _seconds(task.quoted[1])}
            lines.append({"task": title, "agent": "SB3's PPO, as published", **quoted})
        steps, seconds = _costs(task, results)
        line = {"task": title, "agent": _agent(row, results), "steps": _spread(steps, _short)}
        if is_timed:
            line["seconds"] = _spread(seconds, _seconds)
            line |= {} if row.agent == PEER else _beside_peer(task, results, record)
        lines.append(line)
    return lines


def _beside_peer(task: Threshold, results: Sequence[Result], record: Record) -> Cells:
    theirs = record.results(Row("thresholds", task, PEER))
    if not (task.quoted or theirs):
        return {}
    peer_steps, peer_seconds = task.quoted or map(median, _costs(task, theirs))
    steps, seconds = map(median, _costs(task, results))
    steps, seconds = steps / peer_steps, seconds / peer_seconds
    met = (name for name, most in _SHARES.items() if steps <= most[0] and seconds <= most[1])
    is_whole = len(results) == len(task.seeds) and (task.quoted or len(theirs) == len(results))
    return {
        "steps ÷ peer's": f"{steps:.2f}" if math.isfinite(steps) else "",
        "seconds ÷ peer's": f"{seconds:.3f}" if math.isfinite(seconds) else "",
        "meets": next(met, "no") if is_whole else "",
    }


def _costs(task: Threshold, results: Sequence[Result]) -> tuple[list[float], list[float]]:
    """Each seed's steps and seconds, which are infinite where it never got there."""
    never = [0 if result.score >= task.threshold else math.inf for result in results]
    return (
        [result.steps + extra for result, extra in zip(results, never, strict=True)],
        [result.seconds + extra for result, extra in zip(results, never, strict=True)],
    )


def _returns(rows: Sequence[Row], record: Record) -> list[Cells]:
    lines = []
    for row in rows:
        if not (isinstance(task := row.task, Return) and (results := record.results(row))):
            continue
        goal_steps = f" by {_short(task.goal_steps)}" if task.goal_steps else ""
        lines.append(
            {
                "task": f"{task.id}, {_short(task.budget)}",
                "agent": _agent(row, results),
                "return [95% interval]": str(intervals.mean(np.array([r.score for r in results]))),
                "each seed": ", ".join(intervals.rounded(result.score) for result in results),
                "steps": _spread([result.steps for result in results], _short),
                "CPU seconds": _seconds(median(result.seconds for result in results)),
                "published": task.published,
                "floor": "" if task.floor is None else f"{task.floor:g}",
                "goal": "" if task.goal is None else f"{task.goal:g}{goal_steps}",
                "meets": _verdict(task, results) if len(results) == len(task.seeds) else "",
            }
        )
    return lines


def _verdict(task: Return, results: Sequence[Result]) -> str:
    score, steps = fmean(each.score for each in results), max(each.steps for each in results)
    if task.goal is not None and score >= task.goal and steps <= (task.goal_steps or task.budget):
        return "goal"
    if task.floor is not None and score >= task.floor:
        return "floor"
    return "" if task.floor is None and task.goal is None else "no"


def _agent(row: Row, results: Sequence[Result]) -> str:
    name = "SB3's PPO" if row.agent == PEER else f"`{row.agent}`"
    wanted = len(row.task.seeds)
    lack = f" ({len(results)} of {wanted} seeds)" if len(results) < wanted else ""
    return name + (f", {row.label}" if row.label else "") + lack


def _spread(values: Sequence[float], text: Callable[[float], str]) -> str:
    """The median, and the range."""
    middle, low, high = (
        text(value) if math.isfinite(value) else "never"
        for value in (median(values), min(values), max(values))
    )
    return middle if low == high else f"{middle} ({low}–{high})"


def _short(steps: float) -> str:
    return f"{steps / 1e6:.3g}M" if steps >= 999_500 else f"{steps / 1e3:.0f}k"


def _seconds(seconds: float) -> str:
    return f"{seconds:.{(seconds < 10) + (seconds < 100)}f}"


def _markdown(lines: Sequence[Cells]) -> str:
    """Without the columns that are empty."""
    names = [name for name in max(lines, key=len) if any(line.get(name) for line in lines)]
    cells = [names, *([line.get(name, "") for name in names] for line in lines)]
    header, *body = ("| " + " | ".join(x.replace("|", r"\|") for x in row) + " |" for row in cells)
    return "\n".join([header, "|" + "---|" * len(names), *body])
