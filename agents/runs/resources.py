"""What a run asks of the machine: a device, threads, memory and a compiler."""

import logging
import math
import os
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import torch

from oppg.agents.programs.native import compiler_found
from oppg.agents.programs.program import Mode
from oppg.agents.runs.settings import TrainingSettings
from oppg.envs.observations import ObservationLayout
from oppg.errors import UsageError

log = logging.getLogger(__name__)
# From this many steps over all seeds, compiling repays its time even with a cold cache.
COMPILE_FROM_STEPS = 50_000_000


def choose_mode(settings: TrainingSettings, stored: Mode | None) -> Mode:
    """From the settings, never from timing or the cache, as it changes the last bits."""
    if settings.compile is False:
        return "plain"
    is_long = settings.total_steps * (settings.seeds or 1) >= COMPILE_FROM_STEPS
    wanted = settings.compile is True or (settings.compile == "auto" and is_long)
    if not (stored == "native" if stored else wanted) or settings.device != "cpu":
        return "replay"
    if not compiler_found():
        log.warning("No C++ compiler was found, so this run is not compiled.")
        return "replay"
    return "native"


def check_device(name: str) -> None:
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise UsageError(f"device={name} cannot be used: {cause}. Try device=cpu.") from None


def check_memory(settings: TrainingSettings, layout: ObservationLayout) -> None:
    """A low estimate of what a rollout and its passes through the networks hold."""
    seeds = settings.seeds or 1
    steps = max(settings.rollout_steps, math.prod(settings.batch_shape)) * seeds
    units = sum(settings.network.hidden) + settings.network.memory
    needed = steps * 4 * (8 * layout.size + 8 * units + 32)
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > installed:
        raise UsageError(
            f"A rollout of {steps:,} steps needs about {needed / 1e9:,.0f} GB; this machine has "
            f"{installed / 1e9:.0f} GB. Lower rollout.num_envs, rollout.length or network.hidden."
        )
    # Twice, as a checkpoint copies it.
    kept = (
        2 * seeds * settings.replay.size * (2 * layout.size * np.dtype(layout.dtype).itemsize + 32)
    )
    if settings.rollout.collector == "replay" and needed + kept > installed:
        raise UsageError(
            f"Replay needs about {kept / 1e9:,.0f} GB; this machine has {installed / 1e9:.0f} GB. "
            "Lower replay.size."
        )


@contextmanager
def using_threads(count: int) -> Iterator[Executor | None]:
    """Gives the critic's thread. Unlike torch's own threads, it never spins on a busy machine."""
    before = torch.get_num_threads()
    each = max(1, count // 2)
    torch.set_num_threads(each)
    # Once it has freed a block this large, glibc stops handing smaller ones back to the system,
    # to be faulted in again by the next step.
    np.empty(30 << 20, np.uint8)
    try:
        with ThreadPoolExecutor(
            1, initializer=torch.set_num_threads, initargs=(each,)
        ) as second_thread:
            yield second_thread if count > 1 else None
    finally:
        torch.set_num_threads(before)
