"""A collector that keeps what it plays, and hands on pieces of the past.

Shapes: S seeds, N environments for each, C steps kept of each, M pieces of L steps.
"""

from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from oppg.agents.sampled.collector import Collector, Rollout
from oppg.agents.sampled.episodes import Episodes
from oppg.agents.sampled.parts import Shared
from oppg.envs.batch import EnvBatch


class ReplayCollector(Collector):
    """Its `rollout` is [S, M, L], drawn evenly. The outputs in it are of the policy that acted."""

    _fresh: Rollout  # [S, N, T]
    _past: Rollout  # [S, N, C], a ring
    _written: Tensor  # [S], the steps of each environment so far

    @classmethod
    def for_training(cls, shared: Shared, envs: EnvBatch) -> Self:
        self, settings = super().for_training(shared, envs), shared.settings
        seeds, count, length = self.rollout.rewards.shape

        def room(*shape: int) -> Rollout:
            return self._fresh.map(lambda like: like.new_zeros(seeds, *shape, *like.shape[3:]))

        self._fresh = self.rollout
        self._past = room(count, max(settings.replay.size // count, length))
        self._written = torch.zeros(seeds, dtype=torch.int64)
        self.rollout = room(*settings.batch_shape)
        return self

    def state(self) -> dict[str, Tensor]:
        past = {f"replay/{name}": t for name, t in vars(self._past).items() if torch.is_tensor(t)}
        return super().state() | past | {"replay/written": self._written}

    def collect(self) -> Episodes:
        episodes = super().collect()
        seeds, count, capacity = self._past.rewards.shape
        written, length = int(self._written[0]), self._fresh.rewards.shape[-1]
        places = torch.arange(written, written + length) % capacity
        self._written += length
        rows = self._draw(count, capacity, written + length)
        rows += torch.arange(seeds).view(-1, 1, 1) * count * capacity
        stages = map(pytree.tree_leaves, (self._fresh, self._past, self.rollout))
        for fresh, past, drawn in zip(*stages, strict=True):
            past.index_copy_(2, places, fresh)
            drawn.copy_(past.flatten(0, 2).index_select(0, rows.flatten()).view_as(drawn))
        # An environment that resuming could not restore began anew, with no flag before it.
        self.rollout.truncated[..., :-1] |= self.rollout.ages[..., 1:] == 0
        return episodes

    def _draw(self, count: int, capacity: int, written: int) -> Tensor:
        """Places among a seed's N · C steps, [S, M, L]. No piece spans the ring's seam."""
        _, pieces, length = self.rollout.rewards.shape
        bounds = (0, max(0, written - capacity)), (count, written - length + 1)
        drawn = np.stack([rng.integers(*bounds, (pieces, 2)) for rng in self._generators if rng])
        envs, firsts = torch.from_numpy(drawn).split(1, -1)
        places: Tensor = envs * capacity + (firsts + torch.arange(length)) % capacity
        return places
