"""Sorts runs into methods and tasks, by the settings that differ."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from oppg.agents.analysis.report.finding import FoundRun

_OF_THE_TASK = "env", "evaluation.kwargs"
# These change how a run is carried out or watched, not what is being compared.
_INCIDENTAL = (
    *("method", "seed", "seeds", "out", "resume", "device", "threads", "compile", "checkpoint"),
    *("logging", "env.backend", "evaluation.episodes", "evaluation.every_steps"),
)
_MOST_IN_A_NAME = 3


@dataclass(frozen=True)
class Entry:
    run: FoundRun
    method: str = ""  # empty where the run's settings are unknown
    task: str = ""
    variant: str = ""  # what sets the method apart from others of its name


def grouped(runs: Sequence[FoundRun]) -> list[Entry]:
    known = [run for run in runs if run.settings]
    tasks = _task_names(known)
    by_name = defaultdict(list)
    for run in known:
        by_name[str(run.settings.get("method"))].append(run)
    entries = {run: Entry(run) for run in runs}
    for name, family in by_name.items():
        variants = _variants(family, tasks)
        numbers = {variant: n for n, variant in enumerate(dict.fromkeys(variants.values()), 1)}
        for run, variant in variants.items():
            shown = variant if len(variant) <= _MOST_IN_A_NAME else [f"#{numbers[variant]}"]
            entries[run] = Entry(run, printable([name, *shown]), tasks[run], printable(variant))
    return _without_repeats(entries.values())


def printable(words: Iterable[str]) -> str:
    """On one line, and with nothing that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(words))


def _task_names(runs: Sequence[FoundRun]) -> dict[FoundRun, str]:
    by_id = defaultdict(list)
    for run in runs:
        by_id[str(run.settings["env.id"])].append(run)
    names = {}
    for env_id, family in by_id.items():
        keys = [key for key in _differing(family) if _is_under(key, _OF_THE_TASK)]
        for run in family:
            words = (word.removeprefix("env.kwargs.") for word in _words(run.settings, keys))
            names[run] = printable([env_id, *words])
    return names


def _variants(
    family: Sequence[FoundRun], tasks: Mapping[FoundRun, str]
) -> dict[FoundRun, tuple[str, ...]]:
    """Only what differs within a task counts: from task to task, presets differ anyway."""
    by_task = defaultdict(list)
    for run in family:
        by_task[tasks[run]].append(run)
    keys = dict.fromkeys(key for runs in by_task.values() for key in _differing(runs))
    own = [key for key in keys if not _follows_the_target(key, family)]
    return {run: _words(run.settings, own) for run in family}


def _differing(runs: Sequence[FoundRun]) -> list[str]:
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    first = runs[0].settings
    return [
        key
        for key in keys
        if not _is_under(key, _INCIDENTAL)
        and any(run.settings.get(key) != first.get(key) for run in runs)
    ]


def _follows_the_target(key: str, runs: Sequence[FoundRun]) -> bool:
    leader = key.replace("projection.", "target.", 1)
    return leader != key and all(run.settings.get(key) == run.settings.get(leader) for run in runs)


def _is_under(key: str, groups: Iterable[str]) -> bool:
    return any(f"{key}.".startswith(f"{group}.") for group in groups)


def _words(settings: Mapping[str, Any], keys: Iterable[str]) -> tuple[str, ...]:
    return tuple(f"{key}={_text(settings[key])}" for key in keys if key in settings)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)


def _without_repeats(entries: Iterable[Entry]) -> list[Entry]:
    """The same settings and seed give the same run, which is no further evidence."""
    firsts: dict[tuple[str, str, str], FoundRun] = {}
    result = []
    for entry in entries:
        if entry.run.status == "finished":
            key = entry.method, entry.task, str(entry.run.settings["seed"])
            if (first := firsts.setdefault(key, entry.run)) is not entry.run:
                remark = f"the settings and seed of {first.path}"
                entry = replace(entry, run=replace(entry.run, status="repeated", remark=remark))
        result.append(entry)
    return result
