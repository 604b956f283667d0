"""Sums of rewards along the last dimension, which is time."""

import torch
from torch import Tensor

from oppg.agents.operators.records import Scalar


def discounted_sums(rewards: Tensor, ended: Tensor, discount: Scalar) -> Tensor:
    """Returns each step's reward plus the discounted ones after it, up to its episode's end."""
    sums, carried = rewards, discount * (~ended).to(rewards.dtype)
    # Each round doubles the number of steps that a sum covers: log T rounds, not T.
    reach = 1
    while reach < sums.shape[-1]:
        sums = torch.addcmul(sums, carried, ahead(sums, reach))
        carried = carried * ahead(carried, reach)
        reach *= 2
    return sums


def td_errors(
    rewards: Tensor, values: Tensor, next_values: Tensor, terminated: Tensor, gamma: Scalar
) -> Tensor:
    """Returns r + γV′ − V. A truncated episode is continued by V′, and a terminated one is not."""
    return rewards + gamma * next_values.masked_fill(terminated, 0) - values


def ahead(values: Tensor, steps: int = 1) -> Tensor:
    """Returns the values of `steps` later, with zeros beyond the end."""
    return torch.cat([values[..., steps:], torch.zeros_like(values[..., :steps])], -1)
