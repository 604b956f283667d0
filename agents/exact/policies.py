"""Policies that are evaluated at every state of a finite model at once, in float64.

Shapes: S states, A actions.
"""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from oppg.agents.networks.architecture import Architecture
from oppg.agents.networks.policy import Policy
from oppg.agents.operators import Categorical
from oppg.agents.operators.distributions import IMPOSSIBLE
from oppg.envs.actions import ActionLayout
from oppg.envs.finite.model import FiniteModel, Indices
from oppg.errors import UsageError

_MOST_FEATURES = 30_000_000


class ExactPolicy(nn.Module, ABC):
    def __init__(self, model: FiniteModel) -> None:
        super().__init__()
        self.barred = torch.from_numpy(~model.allowed)

    @abstractmethod
    def logits(self) -> Tensor:
        """[S, A]"""

    def forward(self) -> Categorical:
        return Categorical(self.logits().masked_fill(self.barred, IMPOSSIBLE).log_softmax(-1))


class TablePolicy(ExactPolicy):
    """A softmax for each group of states. It starts uniform."""

    def __init__(self, model: FiniteModel, rows: Indices) -> None:
        super().__init__(model)
        self.rows = torch.from_numpy(rows)  # [S]
        shape = int(rows.max()) + 1, model.actions
        self.table = nn.Parameter(torch.zeros(shape, dtype=torch.float64))

    @classmethod
    def tabular(cls, model: FiniteModel) -> Self:
        """A row for each observation."""
        return cls(model, model.views[1])

    @classmethod
    def shared(cls, model: FiniteModel) -> Self:
        """One row for all states."""
        return cls(model, np.zeros(model.states, np.int64))

    def logits(self) -> Tensor:
        return self.table.index_select(0, self.rows)


class NetworkPolicy(ExactPolicy):
    """`network` maps `features`, which has a row for each distinct observation, to logits."""

    def __init__(self, model: FiniteModel, features: Tensor, network: nn.Module) -> None:
        super().__init__(model)
        self.features, self.network = features.double(), network.double()
        self.rows = torch.from_numpy(model.views[1])

    @classmethod
    def as_in_training(cls, model: FiniteModel, architecture: Architecture) -> Self:
        """The training network on a fixed encoder, starting uniform. With no layers, linear."""
        assert model.observation_layout is not None
        policy = Policy(model.observation_layout, ActionLayout((model.actions,), ()), architecture)
        encoder, seen = policy.trunk.encoder, torch.from_numpy(model.views[0])
        with torch.no_grad():
            if (size := len(seen) * encoder(seen[:1]).numel()) > _MOST_FEATURES:
                raise UsageError(
                    f"A network would need {size:,} input numbers for all {len(seen):,} "
                    f"observations, and {_MOST_FEATURES:,} is the limit. Use policy=tabular."
                )
            encoder.observe(seen)
            policy.head.weight.zero_()
            return cls(model, encoder(seen), nn.Sequential(policy.trunk.layers, policy.head))

    def logits(self) -> Tensor:
        logits: Tensor = self.network(self.features)
        return logits.index_select(0, self.rows)
