"""Finds the runs under a folder, and how each one ended."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from oppg.agents.analysis.intervals import Floats
from oppg.agents.runs.folder import FROM_PYTHON, RunFolder, flattened
from oppg.agents.runs.progress import read_progress
from oppg.errors import UsageError

Status = Literal["finished", "unfinished", "failed", "unreadable", "repeated", "not training"]
AXES = "steps", "seconds"


@dataclass(frozen=True, eq=False)
class FoundRun:
    path: Path
    status: Status
    remark: str = ""
    settings: dict[str, Any] = field(default_factory=dict)  # by dotted key; empty if unknown
    evaluation: float | None = None
    # Steps, seconds and the mean training return, in each row that has a return.
    curve: Floats = field(default_factory=lambda: np.empty((0, 3)))
    content: dict[str, Any] | None = None  # of its code and objects, unless known only by name

    def along(self, axis: str) -> tuple[Floats, Floats]:
        return self.curve[:, AXES.index(axis)], self.curve[:, -1]


def find_runs(root: Path) -> list[FoundRun]:
    found: list[FoundRun] = []
    seen = set()
    for place, folders, _ in os.walk(root, followlinks=True):
        folder = RunFolder(Path(place))
        if (real := folder.path.resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted((name for name in folders if name[0] != "."), key=natural)
        try:
            found += _runs_in(folder)
        except UsageError as error:
            found.append(FoundRun(folder.path, "unreadable", str(error)))
        except (OSError, ValueError, LookupError, TypeError) as error:
            found.append(FoundRun(folder.path, "unreadable", f"{type(error).__name__}: {error}"))
    return found


def natural(name: str) -> list[str | float]:
    """A key that sorts seed_2 before seed_10."""
    pieces = re.split(r"(\d+(?:\.\d+)?(?:e-\d+)?)", name)
    return [float(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def _runs_in(folder: RunFolder) -> Iterator[FoundRun]:
    if not folder.config_file.exists():
        if folder.job_file.exists():
            yield _incomplete(folder, {}, "not started")
        elif folder.progress_file.exists() or folder.summary_file.exists():
            yield FoundRun(folder.path, "unreadable", f"it has no {folder.config_file.name}")
        return
    settings = flattened(folder.config())
    identity = folder.identity()
    content = identity and identity["arguments"] | identity["others"]
    is_named = re.fullmatch(r"[\w:.<>]+", str(settings.get("env.id", "")))
    if content and "env.id" in content and not is_named:  # its description may show its state
        settings["env.id"] = f"{FROM_PYTHON}{content['env.id']}"
    if not {"total_steps", "seed", "env.id"} <= settings.keys():
        yield FoundRun(folder.path, "not training")
    elif settings.get("seeds"):
        for seed in range(settings["seed"], settings["seed"] + settings["seeds"]):
            if not RunFolder(path := folder.path / f"seed_{seed}").config_file.exists():
                own = settings | {"seed": seed}
                yield FoundRun(path, "unfinished", "not started", own, content=content)
    else:
        yield replace(_read(folder, settings), content=content)


def _read(folder: RunFolder, settings: dict[str, Any]) -> FoundRun:
    summary, (curve, logged_steps) = folder.summary(), _curve(folder)
    if not summary or summary["steps"] < settings["total_steps"] or folder.error_file.exists():
        where = f"at step {logged_steps:,} of {settings['total_steps']:,}"
        return replace(_incomplete(folder, settings, where), curve=curve)
    evaluation = summary.get("eval_return_mean")
    if evaluation is not None and not math.isfinite(evaluation):
        return FoundRun(folder.path, "failed", f"its evaluation is {evaluation}", settings)
    return FoundRun(folder.path, "finished", "", settings, evaluation, curve)


def _incomplete(folder: RunFolder, settings: dict[str, Any], where: str) -> FoundRun:
    # A study's job is the folder above its seeds.
    job = RunFolder(folder.path.parent) if folder.path.name.startswith("seed_") else folder
    for file in folder.error_file, job.job_file:
        if file.exists() and (cause := file.read_text("utf-8", "replace").strip()):
            return FoundRun(folder.path, "failed", cause, settings)
    return FoundRun(folder.path, "unfinished", where, settings)


def _curve(folder: RunFolder) -> tuple[Floats, int]:
    """Also the last step that was logged."""
    wanted = [*AXES, "return_mean"]
    rows = [
        [row[k] or "nan" for k in wanted] for row in read_progress(folder.progress_file, wanted)
    ]
    table = np.array(rows, float).reshape(-1, 3)
    return table[np.isfinite(table).all(-1)], int(table[:, 0].max(initial=0))
