"""Layers that policies and critics share."""

import math

import torch
from torch import Tensor, nn

ACTIVATIONS: dict[str, type[nn.Module]] = {
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "silu": nn.SiLU,
}


def linear(inputs: int, outputs: int, gain: float = math.sqrt(2)) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def hidden_layer(inputs: int, outputs: int) -> nn.Linear:
    layer = linear(inputs, outputs)
    # With no bias, a constant observation, which is normalised to 0, would leave ReLUs dead.
    nn.init.uniform_(layer.bias, -0.1, 0.1)
    return layer


def one_hot(indices: Tensor, count: int) -> Tensor:
    """Unlike torch's own, this never reads the indices back to check them."""
    choices = torch.arange(count, device=indices.device, dtype=torch.float32)
    return (indices.float().unsqueeze(-1) == choices).float()


def one_hots(indices: Tensor, counts: tuple[int, ...]) -> Tensor:
    """[..., len(counts)] → [..., sum(counts)]"""
    if len(set(counts)) == 1:
        return one_hot(indices, counts[0]).flatten(-2)
    return joined([one_hot(indices[..., place], count) for place, count in enumerate(counts)])


def joined(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, -1)


class GatedMemory(nn.Module):
    """A GRU that forgets at each episode's start. `nn.GRU` can do neither that nor be vmapped."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.from_input = linear(inputs, 3 * size, gain=1.0)
        self.from_memory = linear(size, 3 * size, gain=1.0)

    def forward(self, inputs: Tensor, memory: Tensor, starts: Tensor) -> Tensor:
        """Sequences [n, L, inputs], from `memory` [n, size] → the memory after each step."""
        size = memory.shape[-1]
        steps = zip(self.from_input(inputs).unbind(1), (~starts).float().unbind(1), strict=True)
        memories = []
        for driven, kept in steps:
            memory = memory * kept.unsqueeze(-1)
            gates, content = driven.split([2 * size, size], -1)
            old_gates, old_content = self.from_memory(memory).split([2 * size, size], -1)
            recall, hold = (gates + old_gates).sigmoid().chunk(2, -1)
            fresh = (content + recall * old_content).tanh()
            memory = fresh + hold * (memory - fresh)
            memories.append(memory)
        return torch.stack(memories, 1)
