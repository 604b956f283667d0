"""The batch that holds a compiled task's states and calls its kernels."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from oppg.envs.actions import ActionLayout
from oppg.envs.batch import EnvBatch, Outcomes
from oppg.envs.compiled.kernels import kernels
from oppg.envs.compiled.task import Array, Task
from oppg.envs.observations import ObservationLayout
from oppg.envs.replay import pack, unpack


class CompiledBatch(EnvBatch):
    backend = "compiled"

    def __init__(
        self, task: Task, layouts: tuple[ObservationLayout, ActionLayout], count: int
    ) -> None:
        self.observation_layout, self.action_layout = layouts
        self.observations = np.zeros((count, layouts[0].size), layouts[0].dtype)
        self._task = task
        self._begin, self._step = kernels(task.dynamics)
        self._states = np.tile(task.state, (count, 2 if task.draw_spare else 1))
        self._spares = list(self._states[:, len(task.state) :])
        self._steps = np.zeros(count, np.int64)
        self._restarted = np.zeros(count, np.int64)
        # The kernels draw from these by address, so they are reseeded and never replaced.
        self._generators = [np.random.Generator(np.random.PCG64(0)) for _ in range(count)]
        self._addresses = np.array(
            [generator.bit_generator.ctypes.state_address for generator in self._generators],
            np.uintp,
        )

    def reset(self, seeds: Sequence[int]) -> None:
        for generator, seed in zip(self._generators, seeds, strict=True):
            generator.bit_generator.state = np.random.PCG64(seed).state
        self._steps[:] = 0
        self._draw_spares(range(len(seeds)))
        self._begin(self.observations, self._states, self._addresses, self._task.settings)
        self._draw_spares(range(len(seeds)))

    def step(self, actions: NDArray[np.float32], outcomes: Outcomes, row: int) -> None:
        next_observations, rewards, terminated, truncated, _, _ = outcomes
        task = self._task
        restarts = self._step(
            actions,
            next_observations,
            rewards,
            terminated,
            truncated,
            row,
            self.observations,
            self._states,
            self._addresses,
            self._steps,
            self._restarted,
            task.limit,
            task.settings,
        )
        if restarts and task.draw_spare:
            self._draw_spares(self._restarted[:restarts].tolist())

    def snapshot(self) -> list[dict[str, Array]]:
        return [
            {
                "state": self._states[index].copy(),
                "steps": self._steps[index : index + 1].copy(),
                "observation": self.observations[index].copy(),
                "generator": pack(generator.bit_generator.state),
            }
            for index, generator in enumerate(self._generators)
        ]

    def restore(self, snapshot: Sequence[dict[str, Array]]) -> NDArray[np.bool_]:
        for index, (generator, record) in enumerate(zip(self._generators, snapshot, strict=True)):
            self._states[index] = record["state"]
            self._steps[index] = record["steps"].item()
            self.observations[index] = record["observation"]
            generator.bit_generator.state = unpack(record["generator"])
        return np.ones(len(snapshot), np.bool_)

    def _draw_spares(self, indices: Iterable[int]) -> None:
        if draw := self._task.draw_spare:
            for index in indices:
                draw(self._spares[index], self._generators[index])
