"""An exploration bonus, for the first sight of an observation in its episode.

Shapes: T steps, S seeds, N environments of all seeds, D numbers in an observation.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oppg.agents.networks.moments import RunningMoments
from oppg.envs.observations import ObservationLayout

# An episode's observations are hashed into a table of fixed size. Two that collide pass for one.
_HASH_BITS = 14
_CELLS_IN_A_SPREAD = 4


class EpisodicBonus:
    def __init__(self, weight: Tensor, layout: ObservationLayout, seeds: int, count: int) -> None:
        self._weight = weight
        self._seeds = seeds
        # A bit generator's own stream, unlike a Generator's, is the same in every NumPy.
        self._multipliers = np.random.PCG64(0).random_raw(layout.size)
        self._seen = np.zeros((count, 1 << _HASH_BITS), np.bool_)
        self._moments = None if layout.dtype == "uint8" else RunningMoments((seeds, layout.size))
        self._is_number = np.hstack([np.full(p.size, p.kind == "numbers") for p in layout.parts])

    def state(self) -> dict[str, Tensor]:
        """Views of the numbers that a checkpoint must hold, with S in front."""
        state = {"bonus/seen": torch.from_numpy(self._seen).view(self._seeds, -1)}
        for name, tensor in self._moments.named_buffers() if self._moments else ():
            state[f"bonus/{name}"] = tensor if tensor.dim() else tensor.expand(self._seeds)
        return state

    def earned(self, reached: NDArray[Any], ages: NDArray[np.int64]) -> NDArray[np.float64]:
        """For the observations [T, N, D] that steps of these ages led to, [T, N]."""
        keys = np.einsum(
            "tnd,d->tn", self._cells(reached), self._multipliers, dtype=np.uint64, casting="unsafe"
        )
        envs, is_first = np.arange(len(self._seen)), np.empty(keys.shape, np.bool_)
        for step, places in enumerate(keys >> np.uint64(64 - _HASH_BITS)):
            self._seen[ages[step] == 0] = False
            is_first[step] = ~self._seen[envs, places]
            self._seen[envs, places] = True
        return np.where(is_first, self._weight.item(), 0.0)

    def _cells(self, observations: NDArray[Any]) -> NDArray[Any]:
        """Real numbers never recur, so they are rounded to a share of their running spread."""
        if self._moments is None:
            return observations
        by_seed = torch.from_numpy(observations).unflatten(1, (self._seeds, -1)).transpose(1, 2)
        self._moments.observe(by_seed.flatten(0, 1))
        cells = (self._moments.standardise(by_seed) * _CELLS_IN_A_SPREAD).round().long()
        rounded = cells.transpose(1, 2).flatten(1, 2).numpy()
        return np.where(self._is_number, rounded, observations).astype(np.int64)
