"""Return estimators."""

import torch
from torch import Tensor

from oppg.agents.operators.records import Scalar


def generalised_advantages(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: Scalar,
    gae_lambda: Scalar,
) -> Tensor:
    """GAE along the last dimension. `next_values` are of an episode's last observation at its end.

    A truncated episode is continued by that value and a terminated one is not. No sum crosses
    either end.
    """
    sums = rewards + gamma * next_values.masked_fill(terminated, 0) - values
    carried = gamma * gae_lambda * (~(terminated | truncated)).to(sums.dtype)
    # Each round doubles the number of steps that a sum covers: log T rounds, not T.
    reach = 1
    while reach < sums.shape[-1]:
        sums = torch.addcmul(sums, carried, _ahead(sums, reach))
        carried = carried * _ahead(carried, reach)
        reach *= 2
    return sums


def _ahead(values: Tensor, steps: int) -> Tensor:
    return torch.nn.functional.pad(values[..., steps:], (0, steps))
