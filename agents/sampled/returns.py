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


def retrace(
    rewards: Tensor,
    q: Tensor,
    next_values: Tensor,
    log_ratios: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: Scalar,
    trace: Scalar,
) -> Tensor:
    """π's Q of actions that another policy took. `log_ratios` are of π to that policy.

    It is GAE's sum with Q in place of V, cut wherever π would less often have gone on that way.
    """
    traces = trace * _ahead(log_ratios.clamp(max=0).exp(), 1)
    return q + generalised_advantages(rewards, q, next_values, terminated, truncated, gamma, traces)


def _ahead(values: Tensor, steps: int) -> Tensor:
    return torch.cat([values[..., steps:], torch.zeros_like(values[..., :steps])], -1)
