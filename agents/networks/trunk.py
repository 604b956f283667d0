"""The body of a policy or critic: an encoder, hidden layers and perhaps a memory."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from oppg.agents.networks.architecture import Architecture
from oppg.agents.networks.encoders import CustomEncoder, Encoder
from oppg.agents.networks.layers import ACTIVATIONS, GatedMemory, hidden_layer
from oppg.agents.operators.records import Record
from oppg.agents.part import Part, Spaces, enter_eval_mode
from oppg.agents.state import preserved
from oppg.errors import UsageError


class Inputs(Record):
    """B observations. With a memory, each `sequence_length` of them in a row is a sequence."""

    observations: Tensor  # [B, D]
    memory: Tensor | None = None  # [B, size], before each step; a sequence reads only its first
    starts: Tensor | None = None  # [B], true at an episode's first step
    sequence_length: int = 1


class Network(Part):
    """A user's own body for the policy or the critic, in place of the encoder and hidden layers."""

    def forward(self, observations: Any) -> Tensor:
        """Returns [batch, features], for observations in their space's own structure."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(self, observations).")


class Trunk(nn.Module):
    def __init__(
        self,
        spaces: Spaces,
        architecture: Architecture,
        encoder: CustomEncoder | None = None,
        network: Network | None = None,
    ) -> None:
        super().__init__()
        if network is not None:
            network.build_for(spaces)
        self.encoder = Encoder(spaces.observations, encoder or architecture.encoder, network)
        custom = [] if self.encoder.custom is None else [self.encoder.custom]
        for module in custom:
            enter_eval_mode(module)
        if any(map(is_lazy, self.encoder.parameters())):
            custom = []  # the first call is what makes a lazy layer's weights, so it must last
        with torch.no_grad(), preserved(custom):
            features = self.encoder(torch.zeros(2, spaces.observations.size))
        found = list(features.shape) if isinstance(features, Tensor) else type(features).__name__
        if found[:-1] != [2]:
            raise UsageError(
                f"The {'encoder' if network is None else 'network'} gave {found} for 2 "
                "observations. Return a tensor [batch, features]."
            )
        self.width: int = features.shape[-1]
        self.layers = nn.Sequential()
        for size in architecture.hidden if network is None else ():
            self.layers.extend(
                [hidden_layer(self.width, size), ACTIVATIONS[architecture.activation]()]
            )
            self.width = size
        self.memory_size = architecture.memory
        self.memory = GatedMemory(self.width, self.memory_size) if self.memory_size else None
        self.width += self.memory_size

    def forward(self, inputs: Inputs) -> Tensor:
        """Returns [B, width]: what is seen now, then the memory after this step."""
        seen: Tensor = self.layers(self.encoder(inputs.observations))
        if self.memory is None:
            return seen
        assert inputs.memory is not None and inputs.starts is not None
        length = inputs.sequence_length
        sequences, starts = (x.unflatten(0, (-1, length)) for x in (seen, inputs.starts))
        remembered = self.memory(sequences, inputs.memory[::length], starts)
        return torch.cat([seen, remembered.flatten(0, 1)], -1)

    def memory_in(self, features: Tensor) -> Tensor:
        return features[..., self.width - self.memory_size :]
