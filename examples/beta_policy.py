"""A Beta policy, whose actions never leave their bounds. From this folder:

oppg train agent=ppo env=pendulum network.distribution=beta_policy.BetaActions
"""

import math
from typing import Self

import torch
from scipy.special import betaincinv
from torch import Tensor, distributions, nn

from oppg.agents.operators import Distribution
from oppg.parts import ActionDistribution, Spaces


class Beta(Distribution):
    """Independent Beta distributions, stretched from (0, 1) to the actions' (−1, 1)."""

    a: Tensor  # [states, numbers in an action]
    b: Tensor

    @property
    def widths(self) -> tuple[int, int]:
        return self.a.shape[-1], self.a.shape[-1]

    def log_prob(self, actions: Tensor) -> Tensor:
        a, b, x = self.a[:, None], self.b[:, None], (1 + actions) / 2
        return ((a - 1) * x.log() + (b - 1) * (1 - x).log() - log_area(a, b)).sum(-1)

    def entropy(self) -> Tensor:
        a, b = self.a, self.b
        terms = (a - 1) * a.digamma() + (b - 1) * b.digamma() - (a + b - 2) * (a + b).digamma()
        return (log_area(a, b) - terms).sum(-1)

    def kl(self, other: Self) -> Tensor:
        p, q = (distributions.Beta(x.a, x.b, validate_args=False) for x in (self, other))
        return distributions.kl_divergence(p, q).sum(-1)

    def log_overlap(self, other: Self, alpha: float | Tensor) -> Tensor:
        apart = alpha * log_area(self.a, self.b) + (1 - alpha) * log_area(other.a, other.b)
        return (log_area(other.a.lerp(self.a, alpha), other.b.lerp(self.b, alpha)) - apart).sum(-1)

    def sample(self, noise: Tensor) -> Tensor:
        """Takes the quantile of the standard normal `noise`, so zero noise gives the median."""
        given = self.a[:, None], self.b[:, None], torch.special.ndtr(noise)
        x = torch.from_numpy(betaincinv(*(each.numpy(force=True) for each in given))).to(noise)
        return 2 * x.clamp(1e-6, 1 - 1e-6) - 1


def log_area(a: Tensor, b: Tensor) -> Tensor:
    return a.lgamma() + b.lgamma() - (a + b).lgamma() + math.log(2)


class BetaActions(ActionDistribution):
    def build_for(self, setup: Spaces) -> None:
        self.size = 2 * setup.actions.size

    def forward(self, outputs: Tensor) -> Beta:
        return Beta(*(1 + nn.functional.softplus(outputs)).chunk(2, -1))  # above 1: one peak
