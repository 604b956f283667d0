"""V(s′) where the next row of a rollout does not hold s′: at truncated steps, and at the last.

Shapes: S seeds, N environments, T steps.
"""

import numpy as np
import torch
from torch import Tensor

from oppg.agents.networks.critics import Critic
from oppg.agents.networks.trunk import Inputs
from oppg.agents.programs.program import Program, Runtime
from oppg.agents.sampled.collector import Rollout


class CutValues:
    """For a critic with no memory. A program has one shape, so it takes the rows in lots."""

    def __init__(self, runtime: Runtime, critic: Critic, rollout: Rollout) -> None:
        seeds, count, length, size = rollout.next_observations.shape
        lot = count * (1 + length // 16)
        self.values = torch.zeros(seeds, count, length, device=runtime.population.device)
        self._population, self._critic = runtime.population, critic
        self._rows = torch.zeros(seeds, lot, dtype=torch.int64)
        self._observations = rollout.next_observations.new_zeros(seeds, lot, size)
        self._value_lot = Program(runtime, self._value_rows)

    def update(self, rollout: Rollout) -> None:
        cut = rollout.truncated.numpy().copy()
        cut[..., -1] = True
        (seeds, lot), length = self._rows.shape, cut.shape[-1]
        cut_first = np.argsort(~cut.reshape(seeds, -1), kind="stable")
        for start in range(0, cut.sum((1, 2)).max(), lot):
            rows = cut_first.take(np.arange(start, start + lot), axis=1, mode="clip")
            places = np.arange(seeds)[:, None], rows // length, rows % length
            self._rows.numpy()[:] = rows
            self._observations.numpy()[:] = rollout.next_observations.numpy()[places]
            self._value_lot()

    @torch.no_grad()
    def _value_rows(self) -> None:
        device = self._population.device
        values = self._population.map(self._value_seed, self._observations.to(device))
        self.values.flatten(1).scatter_(1, self._rows.to(device), values)

    def _value_seed(self, observations: Tensor) -> Tensor:
        return self._critic.value(self._critic.trunk(Inputs(observations)))
