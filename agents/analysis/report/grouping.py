"""Sorts runs into methods and tasks, by the settings that differ."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from oppg.agents.analysis.report.finding import FoundRun
from oppg.agents.runs.folder import without_objects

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
        contents = _contents([family], of_the_task=True)
        for run in family:
            words = *_words(run.settings, keys), *contents[run]
            short = (word.removeprefix("env.kwargs.").removeprefix("env.id.") for word in words)
            names[run] = printable([env_id, *short])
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
    contents = _contents([*by_task.values()], of_the_task=False)
    return {run: (*_words(run.settings, own), *contents[run]) for run in family}


def _contents(
    groups: Sequence[Sequence[FoundRun]], of_the_task: bool
) -> dict[FoundRun, tuple[str, ...]]:
    """Words for the code and captured values that differ within some group."""
    parts = {
        run: {
            key: _text(value)
            for key, value in (run.content or {}).items()
            if _is_under(key, _OF_THE_TASK) == of_the_task
            and without_objects(run.settings.get(key, ...)) is ...  # or else it is a setting
            # A function that is handed the run's seed is the same task for every seed.
            and not (key.lower().endswith("seed") and value == run.settings["seed"])
        }
        for runs in groups
        for run in runs
    }
    keys: dict[str, None] = {}
    for runs in groups:
        known = [parts[run] for run in runs if run.content is not None]
        named = dict.fromkeys(key for each in known for key in each)
        keys |= {key: None for key in named if len({each.get(key) for each in known}) > 1}
    words = {}
    for run, own in parts.items():
        found = [f"{key}={own[key]}" for key in keys if key in own]
        found.sort(key=lambda word: "#" in word)  # values say more than digests
        if len(found) > _MOST_IN_A_NAME:
            rest = hashlib.sha256(" ".join(found).encode()).hexdigest()[:8]
            found = [*found[: _MOST_IN_A_NAME - 1], f"#{rest}"]
        words[run] = tuple(found)
    return words


def _differing(runs: Sequence[FoundRun]) -> list[str]:
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    by_name = any(run.content is None for run in runs)
    first, *others = (run.settings if by_name else without_objects(run.settings) for run in runs)
    return [
        key
        for key in keys
        if not _is_under(key, _INCIDENTAL)
        and any(other.get(key) != first.get(key) for other in others)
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
