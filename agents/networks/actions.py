"""The part that turns the policy network's outputs into a distribution over actions."""

import math

import torch
from torch import Tensor, nn

from oppg.agents.operators.distributions import Categorical, Distribution, Gaussian, Product
from oppg.agents.part import Part, Spaces


class ActionDistribution(Part):
    """A subclass sets `size` in `build_for`, and writes `forward`.

    The outputs must begin with a logit for each discrete choice, if there are any, for the masks.
    """

    size: int  # how many outputs the policy's last layer gives
    penalises_overshoot = False

    def forward(self, outputs: Tensor) -> Distribution:
        """Returns the distribution that `outputs`, [B, size], describe."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(self, outputs).")

    def with_parameters(self, outputs: Tensor) -> Tensor:
        """Returns the outputs, followed by any learnt numbers that are the same in every state."""
        return outputs


class CategoricalGaussian(ActionDistribution):
    """A categorical for each choice and a Gaussian for the numbers, all independent."""

    _bounds: Tensor

    def __init__(self, initial_std: float = 0.5) -> None:
        super().__init__()
        self.initial_std = initial_std

    def build_for(self, setup: Spaces) -> None:
        self._counts, self._numbers = setup.actions.counts, len(setup.actions.bounded)
        self.size = sum(self._counts) + self._numbers
        self.penalises_overshoot = any(setup.actions.bounded)
        log_std = torch.full((self._numbers,), math.log(self.initial_std))
        self.log_std = nn.Parameter(log_std) if self._numbers else None
        bounds = [1.0 if bounded else math.inf for bounded in setup.actions.bounded]
        self.register_buffer("_bounds", torch.tensor(bounds), persistent=False)

    def forward(self, outputs: Tensor) -> Distribution:
        """`outputs` are the logits, the means and the log standard deviations, side by side."""
        counts = self._counts
        sizes = [*counts, self._numbers, self._numbers] if self._numbers else [*counts]
        groups = outputs.split(sizes, -1) if len(sizes) > 1 else [outputs]
        parts: list[Distribution] = [Categorical(x.log_softmax(-1)) for x in groups[: len(counts)]]
        if self._numbers:
            parts.append(Gaussian(*groups[len(counts) :]))
        return parts[0] if len(parts) == 1 else Product(parts)

    def with_parameters(self, outputs: Tensor) -> Tensor:
        if self.log_std is None:
            return outputs
        return torch.cat([outputs, self.log_std.expand(outputs.shape[0], -1)], -1)

    def overshoot(self, distribution: Distribution) -> Tensor:
        """Returns the squared distance of the means beyond their bounds, [B].

        Out there every draw is clipped to one action, and no reward can lead the mean back.
        """
        gaussian = distribution.parts[-1] if isinstance(distribution, Product) else distribution
        assert isinstance(gaussian, Gaussian)
        return (gaussian.mean.abs() - self._bounds).relu().square().sum(-1)
