"""How any process makes its share of a batch, and how many processes are worth having."""

import hashlib
import os
import pickle
import random
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

import numpy as np

from oppg.envs.actions import ActionLayout
from oppg.envs.local import LocalBatch
from oppg.envs.observations import ObservationLayout
from oppg.envs.spaces import Env
from oppg.errors import UsageError

# With less work than this in each step, a process costs more than it saves.
_SMALLEST_SHARE_SECONDS = 150e-6
_BATCH_OVERHEAD_SECONDS = 15e-6  # in each step, whatever the batch's size
_MOST_PROCESSES = 16
_TRIAL_STEPS = 10


class Trial(NamedTuple):
    """A few steps of a spare environment."""

    step_seconds: float
    digest: bytes  # of its observations and rewards


@dataclass(frozen=True)
class Recipe:
    make: Callable[[], Env]
    name: str
    observation_layout: ObservationLayout
    action_layout: ActionLayout
    masks: bool
    info_keys: tuple[str, ...] = ()

    def batch(self, share: range, *made: Env) -> LocalBatch:
        envs = [*made, *(self.make() for _ in share[len(made) :])]
        layouts = self.observation_layout, self.action_layout
        return LocalBatch(envs, self.name, *layouts, self.masks, share.start, self.info_keys)

    def batch_like(self, share: range, trial: Trial | None) -> LocalBatch:
        """A worker imports modules afresh, and so misses whatever its parent has set in them."""
        if trial is not None and self.trial().digest != trial.digest:
            raise UsageError(f"{self.name} behaves differently in another process.")
        return self.batch(share)

    def trial(self) -> Trial:
        times, digest = [], hashlib.sha256()
        counts = self.action_layout.counts
        actions = np.zeros((1, self.action_layout.size), np.float32)
        with self.batch(range(1)) as batch:
            outcomes = batch.allocate(1)
            batch.reset([0])
            for _ in range(_TRIAL_STEPS):
                if self.observation_layout.masked:
                    masks = np.split(batch.observations[0, -sum(counts) :], np.cumsum(counts)[:-1])
                    actions[0, : len(counts)] = [mask.argmax() for mask in masks]
                start = perf_counter()
                batch.step(actions, outcomes, 0)
                times.append(perf_counter() - start)
                digest.update(b"".join(array.tobytes() for array in outcomes))
        return Trial(statistics.median(times), digest.digest())


def usable_cores() -> int:
    return min(os.process_cpu_count() or 1, _MOST_PROCESSES)


def worthwhile_processes(recipe: Recipe, count: int) -> tuple[int, Trial | None]:
    """Also the trial that workers must match, so that the answer changes no result."""
    most = min(usable_cores(), count)
    if most == 1 or os.name != "posix":
        return 1, None
    shared_state = _global_generators()
    try:
        trial = recipe.trial()
    except Exception:  # if it happens in training, it is reported there with its true step
        return 1, None
    # In a worker, an environment that draws from these would get other numbers.
    if _global_generators() != shared_state:
        return 1, None
    seconds = count * (trial.step_seconds - _BATCH_OVERHEAD_SECONDS)
    return max(1, min(most, int(seconds / _SMALLEST_SHARE_SECONDS))), trial


def _global_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))
