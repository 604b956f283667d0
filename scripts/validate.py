"""oppg validate"""

from typing import TYPE_CHECKING, Any

from oppg.conf.composition import Request
from oppg.conf.kinds import settled
from oppg.conf.schema import ValidateConfig, validated
from oppg.conf.validating import examine, refuse_run_settings, write

if TYPE_CHECKING:
    pass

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
