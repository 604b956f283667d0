"""The running mean and standard deviation behind observation and return normalisation."""

import torch
from torch import Tensor, nn

# An outlier lies this many times as far out as both the running standard deviation and all but
# one in a hundred of its batch. So a scale that has really changed is followed at once.
_OUTLIER_RATIO, _ROWS_FOR_AN_OUTLIER = 1000.0, 100


def mean_of(values: Tensor, valid: Tensor | None) -> Tensor:
    """Returns the mean over the rows that `valid` marks, or over all."""
    if valid is None:
        return values.mean(0)
    return valid.to(values.dtype) @ values / valid.sum().clamp(min=1)


def root_mean_square(values: Tensor, valid: Tensor | None) -> Tensor:
    """Returns that of the valid rows, [B] → [], even where their squares would overflow."""
    unit = (values.detach().abs().amax() * 1e-12).clamp(min=1)
    return mean_of((values / unit).square(), valid).sqrt() * unit


def outlier_limit(distance: Tensor, std: Tensor | None) -> Tensor:
    """Returns, for each column of a batch's distances from its centre, where outliers begin."""
    rank = min(len(distance), 2 + len(distance) // _ROWS_FOR_AN_OUTLIER)
    usual = distance.topk(rank, dim=0)[0][-1]
    usual = usual if std is None else torch.maximum(usual, std)
    # With nothing to compare it with, the first value that differs sets the scale, if its square
    # is a float32.
    return torch.where(usual > 0, _OUTLIER_RATIO * usual, 1e18)


class RunningMoments(nn.Module):
    """Of everything observed so far but outliers. Before that, `std` and its inverse are both 0.

    So an untrained policy ignores its input and an untrained critic says 0, in any units.
    """

    count: Tensor
    mean: Tensor
    std: Tensor
    inverse_std: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        for name in "mean", "std", "inverse_std":
            self.register_buffer(name, torch.zeros(shape))

    def observe(self, batch: Tensor, valid: Tensor | None = None) -> None:
        first, middle, last = batch[0], batch[len(batch) // 2], batch[-1]
        median = last.maximum(first.minimum(middle)).minimum(first.maximum(middle))  # of the three
        distance = (batch - median).abs()
        batch = torch.where(distance > outlier_limit(distance, self.std), median, batch)
        count = len(batch) if valid is None else valid.sum()
        self.count.add_(count)
        share = count / self.count.clamp(min=1)
        mean = mean_of(batch, valid)
        gap = mean - self.mean
        within = torch.lerp(self.std.square(), mean_of((batch - mean).square(), valid), share)
        self.std.copy_((within + share * (1 - share) * gap.square()).sqrt())
        self.mean.add_(share * gap)
        # A deviation near the mean's round-off is no signal, and must not be blown up into one.
        self.inverse_std.copy_(1 / (self.std + 1e-5 * self.mean.abs() + 1e-8))

    def standardise(self, values: Tensor) -> Tensor:
        return (values - self.mean) * self.inverse_std

    def restore(self, standard: Tensor) -> Tensor:
        return standard * self.std + self.mean
