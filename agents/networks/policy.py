"""The policy network."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from oppg.agents.networks.actions import ActionDistribution, CategoricalGaussian
from oppg.agents.networks.architecture import Architecture
from oppg.agents.networks.encoders import CustomEncoder
from oppg.agents.networks.layers import linear
from oppg.agents.networks.trunk import Inputs, Network, Trunk
from oppg.agents.operators.distributions import IMPOSSIBLE, Distribution
from oppg.agents.part import Spaces, enter_eval_mode
from oppg.envs.actions import ActionLayout
from oppg.envs.observations import ObservationLayout


class Policy(nn.Module):
    """A trunk, a linear head, and the distribution that the head's outputs describe."""

    def __init__(
        self,
        observations: ObservationLayout,
        actions: ActionLayout,
        architecture: Architecture,
        encoder: CustomEncoder | None = None,
        network: Network | None = None,
        distribution: ActionDistribution | None = None,
    ) -> None:
        super().__init__()
        self.observation_layout, self.action_layout = observations, actions
        self.architecture = architecture
        self._choices, self._numbers = sum(actions.counts), len(actions.bounded)
        spaces = Spaces(observations, actions)
        self.distribution = distribution or CategoricalGaussian(architecture.initial_std)
        self.distribution.build_for(spaces)
        enter_eval_mode(self.distribution)
        self.trunk = Trunk(spaces, architecture, encoder, network)
        self.head = linear(self.trunk.width, self.distribution.size, gain=0.01)
        example = torch.zeros(1, self.distribution.size)
        self.output_size = self.distribution.with_parameters(example).shape[-1]

    def forward(self, inputs: Inputs) -> Distribution:
        distribution: Distribution = self.distribution(self.outputs(self.trunk(inputs), inputs))
        return distribution

    def given(self, flat_observations: Tensor) -> Distribution:
        """Returns the distribution of a policy that has no memory."""
        return self.forward(Inputs(flat_observations))

    def act(self, inputs: Inputs, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the actions, the outputs that they were drawn from, and the next memory."""
        features = self.trunk(inputs)
        outputs = self.outputs(features, inputs)
        actions = self.distribution(outputs).sample(noise.unsqueeze(-2)).squeeze(-2)
        return actions, outputs, self.trunk.memory_in(features)

    def outputs(self, features: Tensor, inputs: Inputs) -> Tensor:
        """Returns the distribution's parameters, with the masked choices made impossible."""
        outputs: Tensor = self.head(features)
        if self.observation_layout.masked:
            forbidden = inputs.observations[..., -self._choices :] == 0
            padded = nn.functional.pad(forbidden, (0, outputs.shape[-1] - self._choices))
            outputs = outputs.masked_fill(padded, IMPOSSIBLE)
        return self.distribution.with_parameters(outputs)

    def noise(self, rng: np.random.Generator | None, *shape: int) -> NDArray[Any]:
        """Returns Gumbel noise for each choice and normal noise for each number, or zeros.

        It turns distributions into draws; with no generator, into their likeliest actions.
        """
        noise = np.zeros((*shape, self._choices + self._numbers), np.float32)
        if rng is not None and noise.size:
            waits = rng.standard_exponential((*shape, self._choices), np.float32)
            noise[..., : self._choices] = -np.log(waits + math.exp(-80))
            noise[..., self._choices :] = rng.standard_normal((*shape, self._numbers), np.float32)
        return noise
