"""The policy network."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from oppg.agents.networks.architecture import Architecture
from oppg.agents.networks.encoders import CustomEncoder
from oppg.agents.networks.layers import joined, linear
from oppg.agents.networks.trunk import Inputs, Trunk
from oppg.agents.operators.distributions import (
    IMPOSSIBLE,
    Categorical,
    Distribution,
    Gaussian,
    Product,
)
from oppg.envs.actions import ActionLayout
from oppg.envs.observations import ObservationLayout


class Policy(nn.Module):
    """A categorical for each choice and a Gaussian for the numbers, all independent."""

    _bounds: Tensor

    def __init__(
        self,
        observations: ObservationLayout,
        actions: ActionLayout,
        architecture: Architecture,
        encoder: CustomEncoder | None = None,
    ) -> None:
        super().__init__()
        self.observation_layout = observations
        self.action_layout = actions
        self.architecture = architecture
        self._choices, self._numbers = sum(actions.counts), len(actions.bounded)
        self._masked = observations.masked
        self.trunk = Trunk(observations, architecture, encoder)
        self.head = linear(self.trunk.width, self._choices + self._numbers, gain=0.01)
        log_std = torch.full((self._numbers,), math.log(architecture.initial_std))
        self.log_std = nn.Parameter(log_std) if self._numbers else None
        bounds = [1.0 if bounded else math.inf for bounded in actions.bounded]
        self.register_buffer("_bounds", torch.tensor(bounds), persistent=False)

    @property
    def output_size(self) -> int:
        return self._choices + 2 * self._numbers

    def forward(self, inputs: Inputs) -> Distribution:
        return self.distribution(self.outputs(inputs))

    def outputs(self, inputs: Inputs) -> Tensor:
        return self.outputs_from(self.trunk(inputs), inputs)

    def act(self, inputs: Inputs, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The actions, the outputs that they were drawn from, and the memory after this step."""
        features = self.trunk(inputs)
        outputs = self.outputs_from(features, inputs)
        actions = self.distribution(outputs).sample(noise.unsqueeze(-2)).squeeze(-2)
        return actions, outputs, self.trunk.memory_in(features)

    def distribution(self, outputs: Tensor) -> Distribution:
        """From logits, means and log deviations, side by side."""
        counts = self.action_layout.counts
        sizes = [*counts, self._numbers, self._numbers] if self._numbers else [*counts]
        pieces = outputs.split(sizes, -1) if len(sizes) > 1 else [outputs]
        parts: list[Distribution] = [Categorical(x.log_softmax(-1)) for x in pieces[: len(counts)]]
        if self._numbers:
            parts.append(Gaussian(*pieces[len(counts) :]))
        return parts[0] if len(parts) == 1 else Product(parts)

    def overshoot(self, distribution: Distribution) -> Tensor:
        """The squared distance of the means beyond their bounds, [B].

        Out there every draw is clipped to one action, and no reward can lead the mean back.
        """
        gaussian = distribution.parts[-1] if isinstance(distribution, Product) else distribution
        assert isinstance(gaussian, Gaussian)
        return (gaussian.mean.abs() - self._bounds).relu().square().sum(-1)

    def noise(self, rng: np.random.Generator | None, *shape: int) -> NDArray[Any]:
        """What turns distributions into draws; with no generator, into their likeliest actions."""
        noise = np.zeros((*shape, self._choices + self._numbers), np.float32)
        if rng is not None:
            waits = rng.standard_exponential((*shape, self._choices), np.float32)
            noise[..., : self._choices] = -np.log(waits + math.exp(-80))  # Gumbel
            noise[..., self._choices :] = rng.standard_normal((*shape, self._numbers), np.float32)
        return noise

    def outputs_from(self, features: Tensor, inputs: Inputs) -> Tensor:
        outputs: Tensor = self.head(features)
        if self._masked:
            forbidden = inputs.observations[..., -self._choices :] == 0
            outputs = outputs.masked_fill(
                nn.functional.pad(forbidden, (0, self._numbers)), IMPOSSIBLE
            )
        spread = [] if self.log_std is None else [self.log_std.expand(outputs.shape[0], -1)]
        return joined([outputs, *spread])
