"""How any process makes its share of a batch, and how many processes are worth having."""

import hashlib
import os
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oppg.envs.actions import ActionLayout
from oppg.envs.generators import global_digest, global_state, seed_globals, set_global_state
from oppg.envs.local import LocalBatch
from oppg.envs.observations import ObservationLayout
from oppg.envs.replay import later_seed, pack, unpack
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


class WorkerShare(LocalBatch):
    """Alone in its process, so the global generators there are its own to seed and to save."""

    _undrawn: int | None = None  # their digest when they were seeded

    def reset(self, seeds: Sequence[int]) -> None:
        self._seed_globals(seeds)
        super().reset(seeds)

    def snapshot(self) -> list[dict[str, NDArray[Any]]]:
        records = super().snapshot()
        if global_digest() != self._undrawn:
            records[0]["global_generators"] = pack(global_state())
        return records

    def restore(self, snapshot: Sequence[dict[str, NDArray[Any]]]) -> NDArray[np.bool_]:
        origins = [unpack(record["origin"]) for record in snapshot]
        self._seed_globals([later_seed(origin["seed"], origin["steps"]) for origin in origins])
        exact = super().restore(snapshot)
        if "global_generators" in snapshot[0]:
            set_global_state(unpack(snapshot[0]["global_generators"]))
        return exact

    def _seed_globals(self, seeds: Sequence[int]) -> None:
        seed_globals(seeds)
        self._undrawn = global_digest()


@dataclass(frozen=True)
class Recipe:
    make: Callable[[], Env]
    name: str
    observation_layout: ObservationLayout
    action_layout: ActionLayout
    masks: bool
    info_keys: tuple[str, ...] = ()

    def batch(self, share: range, *made: Env, kind: type[LocalBatch] = LocalBatch) -> LocalBatch:
        envs = [*made, *(self.make() for _ in share[len(made) :])]
        layouts = self.observation_layout, self.action_layout
        return kind(envs, self.name, *layouts, self.masks, share.start, self.info_keys)

    def batch_like(self, share: range, trial: Trial | None, seed: int) -> LocalBatch:
        """A worker imports modules afresh, and so misses whatever its parent has set in them."""
        seed_globals([seed, share.start])  # for environments that draw as they are made
        if trial is not None and self.trial().digest != trial.digest:
            raise UsageError(f"{self.name} behaves differently in another process.")
        return self.batch(share, kind=WorkerShare)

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
    shared_state = global_digest()
    try:
        trial = recipe.trial()
    except Exception:  # if it happens in training, it is reported there with its true step
        return 1, None
    # In a worker, an environment that draws from these would get other numbers.
    if global_digest() != shared_state:
        return 1, None
    seconds = count * (trial.step_seconds - _BATCH_OVERHEAD_SECONDS)
    return max(1, min(most, int(seconds / _SMALLEST_SHARE_SECONDS))), trial
