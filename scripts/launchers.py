"""Hands a sweep's jobs to an engine: one of Hydra's launchers, or Ray."""

import logging
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from hydra.types import RunMode
from omegaconf import OmegaConf

from oppg.conf.composition import Composer, explained, key_of, quoted
from oppg.conf.hydra_internals import multirun
from oppg.conf.schema import RaySettings, validated
from oppg.errors import RunError, UsageError, require
from oppg.scripts.jobs import Worker

# The module that each shipped preset needs, and the extra that brings it.
_NEEDS = {
    "joblib": ("hydra_plugins.hydra_joblib_launcher", "joblib"),
    "slurm": ("hydra_plugins.hydra_submitit_launcher", "submitit"),
    "submitit_local": ("hydra_plugins.hydra_submitit_launcher", "submitit"),
    "ray": ("ray", "ray"),
}


def is_for_launcher(override: str) -> bool:
    return key_of(override).replace("/", ".").partition(".")[0] in ("launcher", "hydra")


class Launcher:
    """Hydra sweeps only over the jobs' numbers, so workers need no configuration folders."""

    def __init__(self, composer: Composer, overrides: Sequence[str]) -> None:
        self._loader = composer.loader
        self._overrides = [composer.prepared(override) for override in overrides]
        for override in overrides:
            if needed := _NEEDS.get(override.partition("=")[2]):
                require(*needed)
        with explained():
            config = composer.loader.load_configuration("sweep", self._overrides, RunMode.MULTIRUN)
        self._ray = None
        is_basic = config.hydra.runtime.choices["hydra/launcher"] == "basic"
        self.is_parallel = "launcher" in config or not is_basic
        if "launcher" in config:
            own: Any = OmegaConf.to_container(config.launcher)
            if "address" not in own or not is_basic:
                raise UsageError("launcher.KEY is for Ray. For the others, set hydra.launcher.KEY.")
            self._ray = validated(RaySettings, own)

    def launch(self, worker: Worker, count: int, logs: Path) -> list[int]:
        """Each job's exit status."""
        if self._ray:
            return _on_ray(self._ray, worker, count)
        place = "hydra.sweep.dir=" + quoted(str(logs).replace("${", "\\${"))
        with explained(), _sparing_children_ctrl_c() if self.is_parallel else nullcontext():
            overrides = [place, *self._overrides, f"job=range({count})"]
            return multirun(self._loader, "sweep", worker, overrides)


@contextmanager
def _sparing_children_ctrl_c() -> Iterator[None]:
    """A launcher's workers inherit a blocked SIGINT, so that they live to report on their jobs."""
    is_over = threading.Event()
    threading.Thread(target=is_over.wait, daemon=True).start()  # it takes the signal meanwhile
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        is_over.set()


def _on_ray(settings: RaySettings, worker: Worker, count: int) -> list[int]:
    # Hydra's own Ray launcher pins cloudpickle below 3, and oppg needs 3.
    import ray

    try:
        connection = ray.init(settings.address, logging_level=logging.WARNING)
    except ConnectionError:
        raise UsageError(
            f"There is no Ray cluster at launcher.address={settings.address}. "
            "Start one with: ray start --head"
        ) from None
    with connection:
        wanted = {"num_cpus": settings.cpus, "num_gpus": settings.gpus}
        task: Any = ray.remote(lambda job: worker({"job": job}))
        jobs = [task.options(**wanted, max_retries=-1).remote(job) for job in range(count)]
        ray.wait(jobs, num_returns=count)  # so that one lost job does not end the others
        try:
            return list(ray.get(jobs))
        except ray.exceptions.RayError as error:
            raise RunError(f"Ray could not run a job: {error}") from None
