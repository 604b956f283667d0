"""Rewards that the agent gives itself. Shapes: N environments, T steps, D numbers observed."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oppg.agents.experience import Experience
from oppg.agents.networks.moments import RunningMoments
from oppg.agents.part import Part, Setup

# An episode's observations are hashed into a table of fixed size. Two that collide pass for one.
HASH_BITS = 14
_CELLS_IN_A_STD = 4


class IntrinsicReward(Part):
    """Is added to the rewards that are learnt from. No reported return holds it.

    The loop does not fit its parameters, so one that learns keeps a `torch.optim` optimiser.
    """

    def forward(self, experience: Experience) -> Tensor:
        """Returns a reward for each step of a new rollout, [N, T]."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(self, experience).")


class EpisodicBonus(IntrinsicReward):
    """Pays `bonus.weight` for the first sight of an observation in its episode."""

    traceable = False

    def build_for(self, setup: Setup) -> None:
        layout, self.settings = setup.observations, setup.settings
        # A bit generator's own stream, unlike a Generator's, is the same in every NumPy.
        self._multipliers = np.random.PCG64(0).random_raw(layout.size)
        self._is_number = np.hstack([np.full(p.size, p.kind == "numbers") for p in layout.parts])
        self.seen = np.zeros((setup.settings.rollout.num_envs, 1 << HASH_BITS), np.bool_)
        self.moments = None if layout.dtype == "uint8" else RunningMoments((layout.size,))

    def forward(self, experience: Experience) -> Tensor:
        cells = self._cells(experience.flat_next_observations)
        keys = np.einsum("ntd,d->tn", cells, self._multipliers, dtype=np.uint64, casting="unsafe")
        starts = experience.timesteps.numpy(force=True).T == 0
        envs, is_first = np.arange(len(self.seen)), np.empty(keys.shape, np.bool_)
        for step, places in enumerate(keys >> np.uint64(64 - HASH_BITS)):
            self.seen[starts[step]] = False
            is_first[step] = ~self.seen[envs, places]
            self.seen[envs, places] = True
        return torch.from_numpy(is_first.T).to(experience.rewards) * self.settings.bonus.weight

    def _cells(self, observations: Tensor) -> NDArray[Any]:
        """Real numbers never recur, so they are rounded to a share of their standard deviation."""
        exact = observations.numpy(force=True)
        if self.moments is None:
            return exact
        self.moments.observe(observations.flatten(0, 1))
        cells = (self.moments.standardise(observations) * _CELLS_IN_A_STD).round().long()
        return np.where(self._is_number, cells.numpy(force=True), exact.clip(0, 2**24).astype(int))
