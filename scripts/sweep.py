"""`-m`: a job for each combination of values, run by one of Hydra's launchers."""

import importlib
import re
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hydra._internal.hydra import Hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig

from oppg.agents.runs.folder import RunFolder
from oppg.conf.composition import Composer, explained, key_of, quoted, request_from
from oppg.errors import OppgError
from oppg.scripts.main import show_messages


@dataclass(frozen=True)
class Job:
    """What a launcher calls, perhaps in another process. A failure is returned, not raised."""

    command: str
    parent: Path
    swept: Sequence[str]

    def __call__(self, config: DictConfig) -> int:
        show_messages()
        hydra = HydraConfig.get()
        chosen = [each.lstrip("+") for each in hydra.overrides.task if key_of(each) in self.swept]
        name = re.sub(r"[^\w.,=+-]+", "_", ",".join(sorted(chosen))) or "run"
        try:
            request = request_from(config, hydra)  # type: ignore[arg-type]
            if "out" in request.values:
                request.values["out"] = str(self.parent / name)
            status: int = importlib.import_module(f"oppg.scripts.{self.command}").run(request)
        except Exception as error:
            cause = error if isinstance(error, OppgError) else traceback.format_exc()
            print(f"oppg: {name} failed: {cause}", file=sys.stderr)
            return 1
        return status


def sweep(command: str, composer: Composer, overrides: Sequence[str]) -> int:
    prepared = [composer.prepared(override) for override in overrides]
    with explained():
        parsed = OverridesParser.create(composer.loader).parse_overrides(prepared)
        swept = [each.key_or_group for each in parsed if each.is_sweep_override()]
        out = [each.partition("=")[2] for each in overrides if key_of(each) == "out"]
        parent = Path(out[-1]) if out else RunFolder.fresh("sweep").path
        quiet = "hydra/job_logging=none", "hydra/hydra_logging=none", "hydra.output_subdir=null"
        places = (
            f"hydra.sweep.dir={quoted(str(parent))}",
            "hydra.sweep.subdir=.",
            "hydra.job.chdir=false",
        )
        batches = Hydra(command, composer.loader).multirun(
            composer.primary, Job(command, parent, swept), [*quiet, *places, *prepared], False
        )
    statuses = [job.return_value for batch in batches for job in batch]
    failed = sum(map(bool, statuses))
    print(f"{len(statuses) - failed} of {len(statuses)} jobs succeeded, in {parent}")
    return int(failed > 0)
