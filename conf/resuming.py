"""The settings of a run that `resume=` names."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from oppg.agents.runs.folder import RunFolder
from oppg.agents.runs.settings import MAY_CHANGE
from oppg.conf.composition import put
from oppg.errors import UsageError


def refuse_changes(keys: Sequence[str], run: str) -> None:
    for key in keys:
        if key.partition(".")[0] not in ("resume", *MAY_CHANGE):
            raise UsageError(
                f"resume= keeps the stored {key}; it takes only {', '.join(MAY_CHANGE)}. "
                f"To change more, start a new run with init={run}."
            )


def resumed(changes: Mapping[str, Any]) -> dict[str, Any]:
    """The stored configuration of `changes["resume"]`, with the other changes laid over it."""
    folder = RunFolder(Path(changes["resume"]).expanduser())
    folder.config()  # refuses what is no run, before the slow import
    from oppg.conf.identity import stored_settings

    values = stored_settings(folder)
    for key, value in changes.items():
        put(values, key, value)
    return values | {"out": str(changes["resume"])}
