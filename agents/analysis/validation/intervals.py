"""How far the mean of sampled vectors is from an exact one, with a confidence interval."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import fdtri

from oppg.envs.finite.model import Floats


class Comparison(NamedTuple):
    """Lengths are shares of the exact vector's, so bias covers size as well as direction."""

    bias: float  # the length of the mean's error
    margin: float  # the true bias is within this of `bias`
    cosine: float
    variance: float  # of the mean, summed over its entries

    @property
    def interval(self) -> tuple[float, float]:
        return max(0.0, self.bias - self.margin), self.bias + self.margin


def compare(replicates: Floats, exact: Floats, miss: float) -> Comparison:
    """`replicates` are independent and near normal. The interval misses with chance below `miss`.

    The mean's squared noise is Σ λᵢ χ²₁ over the covariance's eigenvalues. Its tail is heaviest
    if all of Σλ sits in equal parts of the largest, which makes it Σλ / max λ degrees of χ².
    Estimating Σλ turns that χ² into an F.
    """
    if not np.isfinite(replicates).all():
        return Comparison(math.inf, 0.0, math.nan, math.nan)
    count, length = len(replicates), np.linalg.norm(exact)
    samples, exact = replicates.reshape(count, -1) / length, exact.ravel() / length
    mean = samples.mean(0)
    spreads = np.linalg.eigvalsh((samples - mean) @ (samples - mean).T) / (count - 1)
    variance = float(spreads.sum() / count)
    degrees = spreads.sum() / spreads[-1] if variance else 1.0
    margin = math.sqrt(variance * fdtri(degrees, degrees * (count - 1), 1 - miss))
    cosine = float(mean @ exact / (np.linalg.norm(mean) or 1.0))
    return Comparison(float(np.linalg.norm(mean - exact)), margin, cosine, variance)
