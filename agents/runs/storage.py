"""Files that are whole or absent, whenever the process dies."""

import json
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from oppg.agents.runs.migrations import migrate_arrays
from oppg.errors import RunError, UsageError

FORMAT_VERSION = 2
Arrays = dict[str, NDArray[Any]]


class DamagedFileError(UsageError):
    pass


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise RunError(
            f"Cannot write {path}: {error.strerror}. Earlier files are intact."
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def write_arrays(path: Path, arrays: Arrays, notes: dict[str, Any]) -> None:
    """As safetensors, which holds no code. `notes` are JSON in its header."""
    arrays = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    text = json.dumps(notes)
    header = {"format_version": FORMAT_VERSION, "crc32": _checksum(arrays, text), "notes": text}
    # One key, as safetensors orders several at random and equal runs would give unequal files.
    write_atomically(path, safetensors.numpy.save(arrays, {"oppg": json.dumps(header)}))


def read_arrays(path: Path) -> tuple[Arrays, dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["oppg"])
            check_version(header["format_version"], path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["crc32"] == _checksum(arrays, header["notes"]):
            notes = json.loads(header["notes"])
            if header["format_version"] == 1:
                migrate_arrays(arrays, notes)
            return arrays, notes
    except safetensors.SafetensorError, KeyError, json.JSONDecodeError:
        pass
    raise DamagedFileError(f"{path} is damaged, or was not written by oppg.")


def check_version(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {version}, and this oppg reads up to {FORMAT_VERSION}. "
            "Upgrade oppg."
        )


def _checksum(arrays: Arrays, notes: str) -> int:
    checksum = zlib.crc32(notes.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].tobytes(), zlib.crc32(name.encode(), checksum))
    return checksum
