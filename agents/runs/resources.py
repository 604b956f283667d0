"""What a run asks of the machine: a device, threads and memory."""

import itertools
import math
import os
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch
from torch.nn.modules.module import register_module_forward_hook

from oppg.agents.operators.records import tensors_in
from oppg.agents.runs.settings import TrainingSettings
from oppg.agents.training.learner import Learner
from oppg.envs.observations import ObservationLayout
from oppg.errors import UsageError


def check_device(name: str) -> None:
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise UsageError(f"device={name} cannot be used: {cause}. Try device=cpu.") from None


def check_memory(
    settings: TrainingSettings, layout: ObservationLayout, learner: Learner | None = None
) -> None:
    """Refuses a run that would not fit. Without a `learner`, the networks' sizes are a guess."""
    seeds, hidden = settings.seeds or 1, [layout.size, *settings.network.hidden]
    units = sum(hidden[1:]) + 6 * settings.network.memory
    weights = 2 * sum(a * b for a, b in itertools.pairwise(hidden[1:]))
    if learner is not None:
        units = max(units, _largest_activations(learner))
        weights = sum(flat.shape[-1] for flat in learner.population.weights.values())
    steps = max(settings.rollout_steps, math.prod(settings.batch_shape)) * seeds
    # In floats: copies of each observation and activation, and of each weight for Adam's step.
    needed = 4 * (steps * (5 * layout.size + 4 * units + 32) + 14 * seeds * weights)
    installed = memory_limit()
    if needed > installed:
        raise UsageError(
            f"A rollout of {steps:,} steps and {seeds * weights:,} weights need about "
            f"{needed / 1e9:,.0f} GB; this machine has {installed / 1e9:.0f} GB. "
            "Lower rollout.num_envs, rollout.length or network.hidden."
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


def memory_limit() -> int:
    """Returns the machine's memory in bytes, or the less that a container or a job may use."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    with suppress(OSError):
        group = Path(
            "/sys/fs/cgroup", Path("/proc/self/cgroup").read_text().split(":/")[-1].strip()
        )
        files = (folder / "memory.max" for folder in (group, *group.parents))
        limits += [
            int(text) for x in files if x.exists() and (text := x.read_text().strip()).isdigit()
        ]
    return min(limits)


def _largest_activations(learner: Learner) -> int:
    """Returns how many numbers the policy's layers make for one observation."""
    trunk = learner.agent.policy.trunk
    sizes: list[int] = []
    inputs = torch.zeros(
        2, learner.rollouts.envs.observation_layout.size, device=learner.population.device
    )

    def count(module: torch.nn.Module, args: object, output: object) -> None:
        if not any(module.children()):
            sizes.extend(x.numel() // 2 for x in tensors_in(output))

    with learner.population.probing("policy"), torch.no_grad(), register_module_forward_hook(count):
        trunk.layers(trunk.encoder(inputs))
    return sum(sizes)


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
