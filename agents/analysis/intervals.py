"""Estimates from a few runs on each of a few tasks, with 95% intervals.

Shapes: R resamples, N runs over all tasks. Each task weighs the same, however many runs it has.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

Floats = NDArray[np.float64]
_RESAMPLES = 2000
_UPPER = 0.975


class Estimate(NamedTuple):
    """Numbers, or arrays of them. The ends are NaN where a task has only one run."""

    value: Any
    low: Any
    high: Any

    def __str__(self) -> str:
        ends = "" if np.isnan(self.low) else f" [{rounded(self.low)}, {rounded(self.high)}]"
        return rounded(self.value) + ends

    def within(self, least: float, most: float) -> Estimate:
        return Estimate(*(np.clip(part, least, most) for part in self))


def rounded(number: float) -> str:
    return f"{number:.0f}" if abs(number) >= 1000 else f"{number:.{3 + (abs(number) >= 1)}g}"


def mean(*tasks: Floats) -> Estimate:
    """Each task's values are [runs] or [runs, points]."""
    return _bootstrap(np.matmul, tasks)


def interquartile_mean(*tasks: Floats) -> Estimate:
    """The mean of the middle half. A run that straddles a quartile counts in part."""

    def middle_half(weights: Floats, values: Floats) -> Floats:
        order = values.argsort()
        below = weights[:, order].cumsum(-1).clip(0.25, 0.75)
        means: Floats = 2 * np.diff(below, prepend=0.25) @ values[order]
        return means

    return _bootstrap(middle_half, tasks)


def probability_of_improvement(first: Sequence[Floats], second: Sequence[Floats]) -> Estimate:
    """The chance that a run of `first` beats one of `second` on a random task. A tie is half.

    A bootstrap would claim certainty from three wins in three. This is a score interval: every
    chance p from which the estimate is no further than the variance at p allows.
    """
    p = np.linspace(0, 1, 2001)
    overlap = (1 - p) / (2 - p) + p / (1 + p)  # the correlation of two games that share a run, ×2
    wins, variance = [], np.zeros_like(p)
    for ours, theirs in zip(first, second, strict=True):
        wins.append((1 + np.sign(ours[:, None] - theirs).mean()) / 2)
        others = (len(ours) + len(theirs)) / 2 - 1
        variance += p * (1 - p) * (1 + others * overlap) / (len(ours) * len(theirs))
    value = np.mean(wins)
    half_a_win = 0.5 / sum(len(a) * len(b) for a, b in zip(first, second, strict=True))
    allowed = p[abs(p - value) <= ndtri(_UPPER) * np.sqrt(variance) / len(wins) + half_a_win]
    return Estimate(value, allowed.min(), allowed.max())


def _bootstrap(statistic: Callable[[Floats, Floats], Floats], tasks: Sequence[Floats]) -> Estimate:
    """`statistic` takes weights [R, N] and the values. Runs are resampled within their task."""
    values, counts = np.concatenate(tasks), np.array([len(task) for task in tasks])
    shares = np.repeat(1 / counts / len(tasks), counts)
    [value] = statistic(shares[None], values)
    if counts.min() < 2:
        return Estimate(value, value * np.nan, value * np.nan)
    rng = np.random.default_rng(0)
    drawn = np.hstack([rng.multinomial(n, np.full(n, 1 / n), _RESAMPLES) for n in counts])
    ends = np.quantile(statistic(drawn * shares, values), [1 - _UPPER, _UPPER], axis=0)
    low, high = value + (ends - value) * _widening(tasks)
    return Estimate(value, low, high)


def _widening(tasks: Sequence[Floats]) -> float:
    """Percentiles are too narrow for few runs, by as much as z is narrower than Student's t."""
    counts = np.array([len(task) for task in tasks])
    errors = np.array([task.var(0, ddof=1).mean() for task in tasks]) / counts
    errors = errors / errors.sum() if errors.any() else np.full(len(tasks), 1 / len(tasks))
    freedom = 1 / (errors**2 / (counts - 1)).sum()  # Welch's: a steady task adds no evidence
    return float(stdtrit(freedom, _UPPER) / ndtri(_UPPER) / np.sqrt(errors @ (1 - 1 / counts)))
