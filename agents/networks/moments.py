"""The running mean and spread behind observation and return normalisation."""

import torch
from torch import Tensor, nn


def mean_of(values: Tensor, valid: Tensor | None) -> Tensor:
    """Over the rows that `valid` marks, or over all."""
    if valid is None:
        return values.mean(0)
    return valid.to(values.dtype) @ values / valid.sum().clamp(min=1)


class RunningMoments(nn.Module):
    """Of everything observed so far. Before that, the spread and its inverse are both 0.

    So an untrained policy ignores its input and an untrained critic says 0, in any units.
    """

    count: Tensor
    mean: Tensor
    spread: Tensor
    inverse_spread: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        for name in "mean", "spread", "inverse_spread":
            self.register_buffer(name, torch.zeros(shape))

    def observe(self, batch: Tensor, valid: Tensor | None = None) -> None:
        count = len(batch) if valid is None else valid.sum()
        self.count.add_(count)
        share = count / self.count.clamp(min=1)
        mean = mean_of(batch, valid)
        gap = mean - self.mean
        within = torch.lerp(self.spread.square(), mean_of((batch - mean).square(), valid), share)
        self.spread.copy_((within + share * (1 - share) * gap.square()).sqrt())
        self.mean.add_(share * gap)
        # A spread near the mean's round-off is no signal, and must not be blown up into one.
        self.inverse_spread.copy_(1 / (self.spread + 1e-5 * self.mean.abs() + 1e-8))

    def standardise(self, values: Tensor) -> Tensor:
        return (values - self.mean) * self.inverse_spread

    def restore(self, standard: Tensor) -> Tensor:
        return standard * self.spread + self.mean
