"""A run's folder: who may write to it, and its configuration and summary."""

import itertools
import json
import platform
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from filelock import FileLock, Timeout

from oppg.agents.runs.migrations import migrate_settings
from oppg.agents.runs.storage import (
    FORMAT_VERSION,
    DamagedFileError,
    check_version,
    write_atomically,
)
from oppg.agents.settings import Settings
from oppg.errors import UsageError

if TYPE_CHECKING:
    from oppg.conf.identity import Identity

# Stands in a stored configuration for an object that only Python code can give again.
FROM_PYTHON = "python:"
_LOCK = ".lock"
_CLAIMED: set[Path] = set()  # by this process


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def fresh(cls, *labels: str) -> RunFolder:
        """A new folder under runs/, even if another run starts in the same second."""
        stem = re.sub(r"[^\w.-]+", "-", "_".join([*labels, time.strftime("%Y%m%d-%H%M%S")]))
        for attempt in itertools.count(1):
            path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
            with suppress(FileExistsError), _usable(path.parent):
                path.mkdir(parents=True)
                return cls(path)
        raise AssertionError

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    @property
    def identity_file(self) -> Path:
        return self.path / "identity.json"

    @property
    def progress_file(self) -> Path:
        return self.path / "progress.csv"

    @property
    def summary_file(self) -> Path:
        return self.path / "summary.json"

    @property
    def error_file(self) -> Path:
        return self.path / "error.txt"

    @property
    def job_file(self) -> Path:
        """Marks a sweep's job from before it starts, and holds the cause if it failed."""
        return self.path / ".job"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def policy_file(self, best: bool = False) -> Path:
        return self.path / ("best_policy.safetensors" if best else "policy.safetensors")

    def config(self) -> dict[str, Any]:
        if not self.config_file.is_file():
            raise UsageError(f"{self.path} is not a run: it has no {self.config_file.name}.")
        try:
            config = yaml.load(self.config_file.read_bytes(), yaml.CSafeLoader)
        except yaml.YAMLError as error:
            cause = " ".join(str(error).split())
            raise UsageError(f"{self.config_file} is not valid YAML: {cause}") from None
        if not isinstance(config, dict):
            raise UsageError(f"{self.config_file} holds no settings.")
        migrate_settings(config)
        with suppress(KeyError, TypeError, ValueError):  # PyYAML reads a typed 1e6 as text
            if isinstance(config["total_steps"], str):
                config["total_steps"] = int(float(config["total_steps"]))
        return config

    def identity(self) -> dict[str, Any] | None:
        """None for a run whose code is known only by name."""
        return _read_json(self.identity_file, {"arguments": dict, "others": dict, "types": list})

    def summary(self) -> dict[str, Any] | None:
        """None until the run has ended."""
        if summary := _read_json(self.summary_file, {"format_version": int}):
            check_version(summary["format_version"], self.summary_file)
            results = {"returns": list} if "iterations" in summary else {"steps": int}
            _read_json(self.summary_file, results)
        return summary

    def check_free_for(
        self,
        config: Mapping[str, Any],
        may_change: Collection[str] = (),
        identity: Identity | None = None,
        defaults: Settings | None = None,
    ) -> None:
        """Refuses a folder that holds anything but the work of this configuration."""
        with _usable(self.path):
            names = {item.name for item in self.path.iterdir()} if self.path.exists() else set()
        if self.config_file.name not in names:
            if any(not name.startswith(".") for name in names):
                raise UsageError(f"{self.path} is not empty and is not a run. Choose another out.")
            return
        # A setting that is newer than the run was then as its default is now.
        newer = defaults.model_dump(mode="json", include=set(config)) if defaults else {}
        stored = flattened(self.config())
        for key, default in flattened(newer).items():
            # A part of the user's is a group of keys, where its default is one name.
            if not any(f"{other}.".startswith(f"{key}.") for other in stored):
                stored[key] = default
        content = identity and self.identity()
        changes = [
            f"{key} is {old}, not {new}"
            for key, (old, new) in differences(stored, config).items()
            if not any(key == free or key.startswith(f"{free}.") for free in may_change)
            and not (content and without_objects(old) == without_objects(new))
        ]
        if changes:
            raise UsageError(
                f"{self.path} holds another run: its {'; '.join(changes[:3])}. "
                "Choose another out, or delete that folder."
            )
        if identity and content:
            identity.check(self, content)

    @contextmanager
    def claimed(
        self,
        config: Mapping[str, Any],
        may_change: Collection[str] = (),
        identity: Identity | None = None,
        defaults: Settings | None = None,
    ) -> Iterator[None]:
        """For this process alone, with `config` stored. A failure inside is noted in the folder."""
        self.check_free_for(config, may_change, identity, defaults)
        with self._locked():
            self.check_free_for(config, may_change, identity, defaults)  # again, under the lock
            text = yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True)
            write_atomically(self.config_file, text.encode())
            if identity:
                write_atomically(self.identity_file, identity.to_json())
            self.error_file.unlink(missing_ok=True)
            try:
                yield
            except Exception as error:
                with suppress(OSError):
                    self.error_file.write_text(f"{type(error).__name__}: {error}\n", "utf-8")
                raise

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """A study's lock stands for its seeds', which could be more than a process may open."""
        path = self.path.resolve()
        is_seed = re.fullmatch(r"seed_\d+", path.name) and (path.parent / _LOCK).exists()
        with ExitStack() as held:
            with _usable(self.path):
                path.mkdir(parents=True, exist_ok=True)
                try:
                    held.enter_context(FileLock(path / _LOCK).acquire(blocking=False))
                    if is_seed and path.parent in _CLAIMED:
                        held.close()
                    elif is_seed:  # another seed's process may be taking the same look
                        with FileLock(path.parent / _LOCK, timeout=0.5):
                            pass
                except Timeout:
                    raise UsageError(f"Another process is writing to {self.path}.") from None
            _CLAIMED.add(path)
            held.callback(_CLAIMED.discard, path)
            yield

    def write_summary(self, results: Mapping[str, Any]) -> dict[str, Any]:
        summary = {"format_version": FORMAT_VERSION, **results, **_provenance()}
        write_atomically(self.summary_file, json.dumps(summary, indent=2).encode() + b"\n")
        return summary


def flattened(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """With dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        nested = isinstance(value, Mapping)
        flat |= flattened(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    old, new = flattened(first), flattened(second)
    pairs = {key: (old.get(key), new.get(key)) for key in old | new}
    return {key: (a, b) for key, (a, b) in pairs.items() if a != b and repr(a) != repr(b)}  # NaN


def without_objects(value: Any) -> Any:
    """An object's description may show its state, so it is compared by its identity instead."""
    if isinstance(value, dict):
        return {key: without_objects(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_objects(item) for item in value]
    return ... if isinstance(value, str) and value.startswith(FROM_PYTHON) else value


def _read_json(path: Path, needs: Mapping[str, Any]) -> dict[str, Any] | None:
    if not path.is_file():
        return None
    with suppress(ValueError):
        found = json.loads(path.read_bytes())
        if isinstance(found, dict) and all(isinstance(found.get(k), x) for k, x in needs.items()):
            return found
    raise DamagedFileError(f"{path} is damaged. Delete it, and resuming the run writes it again.")


@contextmanager
def _usable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, FileExistsError) and path.is_dir():
            raise
        raise UsageError(f"Cannot use {path} for a run: {error.strerror}.") from None


def _provenance() -> dict[str, Any]:
    commit = None
    with suppress(OSError):
        asked = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True)
        commit = asked.stdout.strip() if asked.returncode == 0 else None
    packages = "oppg", "torch", "gymnasium", "numpy"
    return {
        "versions": {
            "python": platform.python_version(),
            **{p: metadata.version(p) for p in packages},
        },
        "command": shlex.join([Path(sys.argv[0]).name, *sys.argv[1:]]),
        "git_commit": commit,  # of the working folder
    }
