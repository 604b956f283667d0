"""oppg validate"""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oppg.agents.runs.folder import RunFolder
from oppg.conf.composition import Request
from oppg.conf.kinds import settled
from oppg.conf.schema import FOR_RUNS, EnvSettings, ValidateConfig, validated
from oppg.errors import UsageError

if TYPE_CHECKING:
    from oppg.agents.analysis.validation.report import Report

SCHEMA = ValidateConfig
EXAMPLES = """\
examples:
  oppg validate agent=alpha
  oppg validate agent=mpo env.id=FrozenLake-v1
  oppg validate --config-dir my_conf target=mine projection=kl env=four_rooms tolerance=0.05

It exits with 1 if the pair is not what it claims, and with 3 if the sample is too small to tell."""


def resolved(request: Request) -> dict[str, Any]:
    return settled(ValidateConfig, request).values


def run(request: Request) -> int:
    refuse_run_settings(request.typed)
    config = validated(ValidateConfig, resolved(request))
    report = examine(config)
    path = write(config, report)
    outcome = {0: "Passed", 1: "Failed", 3: "Undecided"}[report.exit_status]
    verdicts = f"estimator {report.estimator.verdict}, ∇J {report.direction.verdict}"
    print(f"{report}\n\n{outcome} ({verdicts}): {path}")
    return report.exit_status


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
    from oppg.agents.sampled.learner import Method
    from oppg.conf import objects

    encoder = objects.encoder(config.network.encoder)
    method = Method(*objects.operators(config), encoder, objects.solver(config))
    problems = list(PROBES)
    if config.env != EnvSettings():
        spec = config.env.spec()
        problems.append(Problem(spec.name, spec, config.gamma))
    with using_threads(1):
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
