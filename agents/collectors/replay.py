"""A replay buffer. Shapes: N environments, C steps kept of each, M sequences of L steps."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from oppg.agents.collectors.collector import Collector
from oppg.agents.experience import Experience
from oppg.agents.operators.records import tensors_in, with_tensors
from oppg.agents.part import Setup


class ReplayCollector(Collector):
    """Keeps the newest steps, and hands on sequences [M, L] that are drawn evenly from them."""

    traceable = False

    def build_for(self, setup: Setup) -> None:
        rollout, size = setup.settings.rollout, setup.settings.replay.size
        self.capacity = max(size // rollout.num_envs, rollout.length)
        self.sequences, self.length = setup.settings.batch_shape
        self.stored: list[Tensor] = []  # a ring [N, C, ...] for each tensor of the experience
        self.written = 0  # the steps of each environment so far

    def batches(self, experience: Experience, rng: np.random.Generator) -> Iterable[Experience]:
        fresh, (count, steps) = tensors_in(experience), experience.rewards.shape
        self.stored = self.stored or [
            x.new_zeros(count, self.capacity, *x.shape[2:]) for x in fresh
        ]
        device = experience.rewards.device
        places = torch.arange(self.written, self.written + steps, device=device) % self.capacity
        self.written += steps
        # No sequence spans the ring's seam.
        bounds = (0, max(0, self.written - self.capacity)), (count, self.written - self.length + 1)
        envs, firsts = np.hsplit(rng.integers(*bounds, (self.sequences, 2)), 2)
        rows = envs * self.capacity + (firsts + np.arange(self.length)) % self.capacity
        chosen = torch.from_numpy(rows).to(device).flatten()
        sequences = [
            ring.index_copy_(1, places, new).flatten(0, 1).index_select(0, chosen)
            for ring, new in zip(self.stored, fresh, strict=True)
        ]
        drawn = with_tensors(experience, (x.unflatten(0, rows.shape) for x in sequences))
        # An environment that resuming could not restore began anew, with no flag before it.
        drawn.truncated[:, :-1] |= drawn.timesteps[:, 1:] == 0
        return [drawn]
