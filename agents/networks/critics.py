"""Networks that estimate V, and Q where a pair needs it. Both answer in the rewards' units."""

import itertools
import math

import torch
from torch import Tensor, nn

from oppg.agents.networks.layers import ACTIVATIONS, joined, linear, one_hots
from oppg.agents.networks.moments import RunningMoments
from oppg.agents.networks.trunk import Inputs, Trunk
from oppg.agents.part import Part, Spaces
from oppg.envs.actions import ActionLayout

# Up to this many discrete actions are all listed; from more, some are drawn.
MOST_LISTED = 64


def can_list(actions: ActionLayout) -> bool:
    return not actions.bounded and math.prod(actions.counts) <= MOST_LISTED


class ValueHead(Part):
    """The critic's last layer. Its values are returns less their running mean, over their std."""

    def forward(self, features: Tensor) -> Tensor:
        """Returns a value for each row of `features`, [B, F] → [B]."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(self, features).")

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        """Returns each row's loss, [B], which here is the squared error."""
        errors: Tensor = self(features) - targets
        return errors.square()


class LinearHead(ValueHead):
    def build_for(self, setup: Spaces) -> None:
        layer = linear(setup.features, 1, gain=1.0)
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.linear(features, self.weight, self.bias).squeeze(-1)


class Critic(nn.Module):
    """V, and with `advantages` also A, for Q = V + A − the mean of A under π."""

    def __init__(
        self,
        trunk: Trunk,
        head: ValueHead,
        advantages: nn.Module | None,
        normalise: bool,
        shares_trunk: bool = False,
    ) -> None:
        super().__init__()
        self.trunk, self.head, self.advantages = trunk, head, advantages
        self.returns = RunningMoments(()) if normalise else None
        self._shares_trunk = shares_trunk

    def forward(self, inputs: Inputs) -> Tensor:
        """Returns V, [B]."""
        return self.value(self.trunk(inputs))

    def value(self, features: Tensor) -> Tensor:
        standard: Tensor = self.head(features)
        return standard if self.returns is None else self.returns.restore(standard)

    def value_loss(self, features: Tensor, returns: Tensor) -> Tensor:
        """Returns each row's loss, [B], in units that do not depend on the rewards'."""
        targets = returns if self.returns is None else self.returns.standardise(returns)
        return self.head.loss(features, targets)

    def advantage(self, features: Tensor, actions: Tensor) -> Tensor:
        """[B, K, A] → [B, K], not yet centred."""
        assert self.advantages is not None
        standard: Tensor = self.advantages(features, actions)
        return standard if self.returns is None else standard * self.returns.std

    def squared(self, error: Tensor) -> Tensor:
        """Returns an error's square in the same units as `value_loss`."""
        standard = error if self.returns is None else error * self.returns.inverse_std
        return standard.square()

    def observe(self, observations: Tensor, returns: Tensor, valid: Tensor | None) -> None:
        """Updates the normalisers, but for those of a trunk that is the policy's."""
        if not self._shares_trunk:
            self.trunk.encoder.observe(observations, valid)
        if self.returns is not None:
            self.returns.observe(returns, valid)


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
        tensors = [one_hots(choices, self._counts)] if self._counts else []
        if len(self._limit):
            tensors.append(numbers.clamp(-self._limit, self._limit))
        hidden = self.from_state(features).unsqueeze(-2) + self.from_action(joined(tensors))
        advantages: Tensor = self.head(self.activation(hidden))
        return advantages.squeeze(-1)
