"""The body of a policy or critic: an encoder, hidden layers and perhaps a memory."""

import torch
from torch import Tensor, nn

from oppg.agents.networks.architecture import Architecture
from oppg.agents.networks.encoders import CustomEncoder, Encoder
from oppg.agents.networks.layers import ACTIVATIONS, GatedMemory, hidden_layer
from oppg.agents.operators.records import Record
from oppg.envs.observations import ObservationLayout
from oppg.errors import UsageError


class Inputs(Record):
    """B observations. With a memory, each `span` of them in a row is a sequence."""

    observations: Tensor  # [B, D]
    memory: Tensor | None = None  # [B, size], before each step; a sequence reads only its first
    starts: Tensor | None = None  # [B], true at an episode's first step
    span: int = 1


class Trunk(nn.Module):
    def __init__(
        self,
        layout: ObservationLayout,
        architecture: Architecture,
        encoder: CustomEncoder | None = None,
    ) -> None:
        super().__init__()
        self.encoder = Encoder(layout, encoder or architecture.encoder).eval()
        with torch.no_grad():
            features = self.encoder(torch.zeros(2, layout.size))
        found = list(features.shape) if isinstance(features, Tensor) else type(features).__name__
        if found[:-1] != [2]:
            raise UsageError(
                f"The encoder gave {found} for 2 observations. Return a tensor [batch, features]."
            )
        self.width: int = features.shape[-1]
        self.layers = nn.Sequential()
        for size in architecture.hidden:
            self.layers.extend(
                [hidden_layer(self.width, size), ACTIVATIONS[architecture.activation]()]
            )
            self.width = size
        self.memory_size = architecture.memory
        self.memory = GatedMemory(self.width, self.memory_size) if self.memory_size else None
        self.width += self.memory_size

    def forward(self, inputs: Inputs) -> Tensor:
        """[B, width]: what is seen now, then the memory after this step."""
        seen: Tensor = self.layers(self.encoder(inputs.observations))
        if self.memory is None:
            return seen
        assert inputs.memory is not None and inputs.starts is not None
        sequences = seen.unflatten(0, (-1, inputs.span))
        starts = inputs.starts.unflatten(0, (-1, inputs.span))
        remembered = self.memory(sequences, inputs.memory[:: inputs.span], starts)
        return torch.cat([seen, remembered.flatten(0, 1)], -1)

    def memory_in(self, features: Tensor) -> Tensor:
        return features[..., self.width - self.memory_size :]
