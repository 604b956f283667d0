"""Networks that estimate V, and Q where a pair needs it. Both answer in the rewards' units."""

import itertools
import math

import torch
from torch import Tensor, nn

from oppg.agents.networks.layers import ACTIVATIONS, joined, linear, one_hots
from oppg.agents.networks.moments import RunningMoments
from oppg.agents.networks.trunk import Trunk
from oppg.envs.actions import ActionLayout

# Up to this many discrete actions are all listed; from more, some are drawn.
MOST_LISTED = 64


def can_list(actions: ActionLayout) -> bool:
    return not actions.bounded and math.prod(actions.counts) <= MOST_LISTED


class Critic(nn.Module):
    """V, and with `advantages` also A, for Q = V + A − the mean of A under π."""

    def __init__(self, trunk: Trunk, advantages: nn.Module | None, normalise: bool) -> None:
        super().__init__()
        self.trunk = trunk
        self.head = linear(trunk.width, 1, gain=1.0)
        self.advantages = advantages
        self.returns = RunningMoments(()) if normalise else None

    def value(self, features: Tensor) -> Tensor:
        standard: Tensor = self.head(features).squeeze(-1)
        return standard if self.returns is None else self.returns.restore(standard)

    def advantage(self, features: Tensor, actions: Tensor) -> Tensor:
        """[B, K, A] → [B, K], not yet centred."""
        assert self.advantages is not None
        standard: Tensor = self.advantages(features, actions)
        return standard if self.returns is None else standard * self.returns.spread

    def squared(self, error: Tensor) -> Tensor:
        """In units that do not depend on the rewards'."""
        standard = error if self.returns is None else error * self.returns.inverse_spread
        return standard.square()


class ListedAdvantages(nn.Module):
    """An output for each action."""

    every_action: Tensor  # [K, A]
    _strides: Tensor

    def __init__(self, width: int, actions: ActionLayout) -> None:
        super().__init__()
        counts = actions.counts
        listed = torch.tensor(list(itertools.product(*map(range, counts)))).float()
        strides = torch.tensor([math.prod(counts[place + 1 :]) for place in range(len(counts))])
        self.register_buffer("every_action", listed, persistent=False)
        self.register_buffer("_strides", strides, persistent=False)
        self.head = linear(width, len(listed), gain=0.01)

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        every: Tensor = self.head(features)
        return every.gather(-1, (actions.long() * self._strides).sum(-1))


class DrawnAdvantages(nn.Module):
    """A hidden layer that sees the state's features and one action."""

    _limit: Tensor

    def __init__(self, width: int, actions: ActionLayout, activation: str, size: int = 64) -> None:
        super().__init__()
        self._counts = actions.counts
        # The environment clips a bounded number, so beyond its bounds nothing changes.
        limit = torch.tensor([1.0 if bounded else math.inf for bounded in actions.bounded])
        self.register_buffer("_limit", limit, persistent=False)
        self.from_state = linear(width, size, gain=1.0)
        self.from_action = nn.Linear(sum(actions.counts) + len(limit), size, bias=False)
        self.activation = ACTIVATIONS[activation]()
        self.head = linear(size, 1, gain=0.01)

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        choices, numbers = actions.split([len(self._counts), len(self._limit)], -1)
        pieces = [one_hots(choices, self._counts)] if self._counts else []
        if len(self._limit):
            pieces.append(numbers.clamp(-self._limit, self._limit))
        hidden = self.from_state(features).unsqueeze(-2) + self.from_action(joined(pieces))
        advantages: Tensor = self.head(self.activation(hidden))
        return advantages.squeeze(-1)
