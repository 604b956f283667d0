"""Runs a validation from its settings, for the command and for Python alike."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from oppg.agents.runs.folder import RunFolder
from oppg.conf.schema import FOR_RUNS, EnvSettings, ValidateConfig
from oppg.errors import UsageError

if TYPE_CHECKING:
    from oppg.agents.analysis.validation.report import Report


def refuse_run_settings(typed: Iterable[str]) -> None:
    for key in typed:
        if key.partition(".")[0] in FOR_RUNS:
            raise UsageError(f"{key} is a setting of oppg train. oppg validate --help has its own.")


def examine(config: ValidateConfig) -> Report:
    if config.out:
        RunFolder(Path(config.out).expanduser()).check_free_for(_stored(config))
    from oppg.agents.analysis.validation.probes import PROBES, Problem
    from oppg.agents.analysis.validation.report import validate
    from oppg.agents.runs.resources import using_threads
    from oppg.conf import objects
    from oppg.envs.generators import forked_generators

    method = objects.method(config)
    problems = list(PROBES)
    if config.env != EnvSettings():
        spec = config.env.spec()
        problems.append(Problem(spec.name, spec, config.gamma))
    with using_threads(1), forked_generators(config.seed):
        return validate(method, config, problems)


def write(config: ValidateConfig, report: Report) -> Path:
    """Gives the plot's path."""
    from oppg.agents.analysis.validation.plot import draw

    if config.out:
        folder = RunFolder(Path(config.out).expanduser())
    else:
        folder = RunFolder.fresh(config.method or "", "validation")
    with folder.claimed(_stored(config)):
        (folder.path / "validation.txt").write_text(f"{report}\n", "utf-8")
        draw(report, plot := folder.path / "validation.png")
    return plot


def _stored(config: ValidateConfig) -> dict[str, object]:
    from oppg.conf.objects import described

    stored: dict[str, object] = described(config.model_dump() | {"out": None})
    return stored
