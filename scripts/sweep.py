"""`-m`: a job for each combination of values."""

import importlib
import itertools
import re
import shutil
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from types import FrameType

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override

from oppg.agents.runs.folder import RunFolder
from oppg.conf.composition import Composer, Request, explained, key_of
from oppg.conf.kinds import checked
from oppg.errors import RunError, UsageError
from oppg.scripts.jobs import STOPPED, STOPS, Ticket, Worker, handling
from oppg.scripts.launchers import Launcher, is_for_launcher

_LONGEST_NAME = 120


def sweep(command: str, composer: Composer, overrides: Sequence[str]) -> int:
    launcher = Launcher(composer, [each for each in overrides if is_for_launcher(each)])
    requests = _requests(composer, [each for each in overrides if not is_for_launcher(each)])
    _refuse_if_none_can_run(command, [*requests.values()])
    out = next(iter(requests.values())).values.get("out")
    parent = Path(out).expanduser() if out else RunFolder.fresh("sweep").path
    try:
        (logs := parent.absolute() / ".sweep").mkdir(parents=True, exist_ok=True)
        tickets = Path(tempfile.mkdtemp(prefix="tickets_", dir=logs))
        for number, (name, request) in enumerate(requests.items()):
            _ticket(name, request, parent, launcher.is_parallel).write(tickets / str(number))
    except OSError as error:
        raise UsageError(f"Cannot use {parent} for a sweep: {error.strerror}.") from None

    signals: list[int] = []

    def stop(number: int, frame: FrameType | None) -> None:
        if signals:
            raise KeyboardInterrupt
        signals.append(number)
        print("Stopping, once the jobs have saved.", file=sys.stderr)
        shutil.rmtree(tickets, ignore_errors=True)

    print(f"Running {len(requests)} jobs in {parent}", flush=True)
    worker = Worker(command, tickets, Path.cwd(), sys.path.copy())
    try:
        with handling(stop, STOPS):
            statuses = launcher.launch(worker, len(requests), logs)
    except Exception as error:
        if isinstance(error, UsageError):
            shutil.rmtree(tickets, ignore_errors=True)
            raise
        # The tickets stay, as a cluster may still be running other jobs.
        if not signals:
            raise RunError(f"The launcher failed. The same command goes on.\n{error}") from None
    shutil.rmtree(tickets, ignore_errors=True)
    if signals:
        print("Stopped. " + ("The same command" if out else f"Adding out={parent}") + " goes on.")
        return 128 + signals[0]
    return _summarise(dict(zip(requests, statuses, strict=True)), parent)


def _requests(composer: Composer, overrides: Sequence[str]) -> dict[str, Request]:
    """By the name of each job's folder."""
    with explained():
        prepared = [composer.prepared(override) for override in overrides]
        parsed = OverridesParser.create(composer.loader).parse_overrides(prepared)
        last_of_each = {each.get_key_element(): each for each in parsed}
        jobs = [*itertools.product(*map(_alternatives, last_of_each.values()))]
    if not jobs:
        raise UsageError("That sweep has no jobs: one of its ranges is empty.")
    swept = [each.key_or_group for each in parsed if each.is_sweep_override()]
    chosen = {
        ",".join(sorted(each.lstrip("+") for each in job if key_of(each) in swept)): job
        for job in jobs
    }
    names = {text: re.sub(r"[^\w.,=+-]+", "_", text)[:_LONGEST_NAME] or "run" for text in chosen}
    uses = Counter(name.casefold() for name in names.values())
    requests = {}
    for text, name in names.items():
        mark = f"_{zlib.crc32(text.encode()):08x}" if uses[name.casefold()] > 1 else ""
        requests[name + mark] = composer.compose(chosen[text])
    return requests


def _alternatives(override: Override) -> list[str]:
    """Returns an override for each value that `override` sweeps over."""
    key = override.get_key_element()
    if not override.is_sweep_override():
        return [override.input_line or key]
    if not override.is_discrete_sweep():
        raise UsageError(
            f"-m cannot sweep {override.key_or_group} over an interval. List its values, or search "
            "with oppg tune."
        )
    return [f"{key}={value}" for value in override.sweep_string_iterator()]


def _refuse_if_none_can_run(command: str, requests: Sequence[Request]) -> None:
    schema = importlib.import_module(f"oppg.scripts.{command}").SCHEMA
    for request in requests:
        try:
            checked(schema, request)
        except UsageError:
            if request is requests[-1]:
                raise
        else:
            return


def _ticket(name: str, request: Request, parent: Path, is_parallel: bool) -> Ticket:
    values = request.values
    if is_parallel and "progress_bar" in values.get("logging", {}):
        values["logging"]["progress_bar"] = False
    if "out" not in values or values.get("resume"):
        return Ticket(name, request, None)
    folder = RunFolder(parent / name)
    folder.path.mkdir(exist_ok=True)
    folder.job_file.write_bytes(b"")
    values["out"] = str(folder.path)
    return Ticket(name, request, values["out"])


def _summarise(statuses: dict[str, int], parent: Path) -> int:
    for name, status in statuses.items():
        if status:
            file = RunFolder(parent / name).job_file
            cause = file.read_text("utf-8") if file.exists() else ""
            if not cause and status == STOPPED:
                cause = f"It was stopped, or its machine cannot see {parent}."
            elif not cause and file.exists():
                file.write_text(cause := f"It exited with status {status}.", "utf-8")
            print(f"Failed: {name}. {cause}", file=sys.stderr)
    failed = sum(map(bool, statuses.values()))
    print(f"{len(statuses) - failed} of {len(statuses)} jobs succeeded, in {parent}")
    return int(failed > 0)
