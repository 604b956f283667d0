"""Installs each peer into a virtual environment of its own, and runs things as processes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
OPPG = str(Path(sys.executable).with_name("oppg"))
_PACKAGES = {
    "sb3": [
        "stable-baselines3",
        "sb3-contrib",
        "gymnasium[mujoco]",
        "imageio",
        "minigrid",
    ],
    "rejax": ["rejax", "jax>=0.12", "gymnax", "navix"],
}


class Finished(NamedTuple):
    output: str
    seconds: float  # from start to exit
    peak_megabytes: float

    @property
    def report(self) -> dict[str, Any]:
        """What a peer printed last."""
        report: dict[str, Any] = json.loads(self.output.splitlines()[-1])
        return report


def run(command: Sequence[str], variables: Mapping[str, str] | None = None) -> Finished:
    """From examples/, so that its environment can be named as a plug-in."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        environment = {**os.environ, **(variables or {})}
        process = subprocess.Popen(
            command, stdout=output, stderr=errors, cwd=ROOT / "examples", env=environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, status
        output.seek(0)
        errors.seek(0)
        if status:
            raise RuntimeError(f"{' '.join(command)} failed:\n{errors.read()}")
        return Finished(output.read(), seconds, usage.ru_maxrss / 1024)


def run_peer(name: str, script: str, job: Mapping[str, Any]) -> Finished:
    folder = ROOT / f".venv-{name}"
    python, ready = str(folder / "bin" / "python"), folder / "ready"
    if not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *_PACKAGES[name]], check=True)
        ready.touch()
    command = [python, str(ROOT / "benchmarks" / script), json.dumps(job)]
    return run(command, {"PYTHONPATH": str(ROOT / "examples")})


def train(
    settings: Sequence[str], variables: Mapping[str, str] | None = None
) -> tuple[Finished, list[dict[str, Any]]]:
    """`oppg train`, and each seed's summary."""
    with tempfile.TemporaryDirectory() as out:
        finished = run(
            [OPPG, "train", *settings, f"out={out}"], {"PYTHONPATH": str(ROOT), **(variables or {})}
        )
        return finished, [json.loads(path.read_text()) for path in Path(out).rglob("summary.json")]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|" + "---|" * len(names))
