"""A policy's distribution over actions, with the closed forms that the operators need.

Shapes: B states, K actions at each, A numbers in an action, W numbers of noise to draw one.
An action is always a vector of floats; a categorical choice is its index.
"""

import math
from abc import ABC, abstractmethod
from typing import Self

import torch
from torch import Tensor

from oppg.agents.operators.records import Record, Scalar

# The logit of an action that cannot be taken. Unlike −∞, it keeps 0 · log 0 at 0.
IMPOSSIBLE = -1e9


class Distribution(Record, ABC):
    @property
    @abstractmethod
    def widths(self) -> tuple[int, int]:
        """A and W."""

    @abstractmethod
    def log_prob(self, actions: Tensor) -> Tensor:
        """[B, K, A] → [B, K], of the whole action."""

    @abstractmethod
    def entropy(self) -> Tensor:
        """[B]"""

    @abstractmethod
    def kl(self, other: Self) -> Tensor:
        """KL(self ‖ other), [B]."""

    @abstractmethod
    def log_overlap(self, other: Self, alpha: Scalar) -> Tensor:
        """log Σₐ self^α other^(1−α), [B]."""

    @abstractmethod
    def sample(self, noise: Tensor) -> Tensor:
        """[B, K, W] → [B, K, A]. Zero noise gives the most likely action."""

    def decoupled(self, other: Self) -> tuple[Self, Self]:
        """Returns `other` and this one with their standard deviations swapped, if they have any."""
        return other, self


class Categorical(Distribution):
    log_probs: Tensor  # [B, choices], normalised

    @property
    def widths(self) -> tuple[int, int]:
        return 1, self.log_probs.shape[-1]

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.log_probs.gather(-1, actions.squeeze(-1).long())

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def kl(self, other: Self) -> Tensor:
        return (self.log_probs.exp() * (self.log_probs - other.log_probs)).sum(-1)

    def log_overlap(self, other: Self, alpha: Scalar) -> Tensor:
        return (alpha * self.log_probs + (1 - alpha) * other.log_probs).logsumexp(-1)

    def sample(self, noise: Tensor) -> Tensor:
        """`noise` is standard Gumbel."""
        return (self.log_probs.unsqueeze(-2) + noise).argmax(-1, keepdim=True).to(noise.dtype)


class Gaussian(Distribution):
    mean: Tensor  # [B, A]
    log_std: Tensor  # [B, A]

    @property
    def widths(self) -> tuple[int, int]:
        return self.mean.shape[-1], self.mean.shape[-1]

    def log_prob(self, actions: Tensor) -> Tensor:
        log_std = self.log_std.unsqueeze(-2)
        standard = (actions - self.mean.unsqueeze(-2)) * (-log_std).exp()
        return -(standard.square() / 2 + log_std + math.log(2 * math.pi) / 2).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + math.log(2 * math.pi * math.e) / 2).sum(-1)

    def kl(self, other: Self) -> Tensor:
        log_ratio, distance = self._relative_to(other)
        return ((log_ratio.expm1() - log_ratio + distance) / 2).sum(-1)

    def log_overlap(self, other: Self, alpha: Scalar) -> Tensor:
        log_ratio, distance = self._relative_to(other)
        excess = (1 - alpha) * log_ratio.expm1()  # the blended variance over other's, less 1
        shift = alpha * (1 - alpha) * distance / (1 + excess)
        return (((1 - alpha) * log_ratio - excess.log1p() - shift) / 2).sum(-1)

    def sample(self, noise: Tensor) -> Tensor:
        """`noise` is standard normal."""
        return self.mean.unsqueeze(-2) + self.log_std.exp().unsqueeze(-2) * noise

    def decoupled(self, other: Self) -> tuple[Self, Self]:
        return other.replace(log_std=self.log_std), self.replace(log_std=other.log_std)

    def _relative_to(self, other: Self) -> tuple[Tensor, Tensor]:
        """The log ratio of the variances, and the squared gap in `other`'s deviations."""
        gap = (self.mean - other.mean) * (-other.log_std).exp()
        return 2 * (self.log_std - other.log_std), gap.square()


class Product(Distribution):
    """Independent parts of one action, side by side in its vector."""

    parts: list[Distribution]

    @property
    def widths(self) -> tuple[int, int]:
        actions, noises = zip(*(part.widths for part in self.parts), strict=True)
        return sum(actions), sum(noises)

    def log_prob(self, actions: Tensor) -> Tensor:
        pieces = actions.split([part.widths[0] for part in self.parts], -1)
        return _total([p.log_prob(piece) for p, piece in zip(self.parts, pieces, strict=True)])

    def entropy(self) -> Tensor:
        return _total([part.entropy() for part in self.parts])

    def kl(self, other: Self) -> Tensor:
        return _total([p.kl(q) for p, q in zip(self.parts, other.parts, strict=True)])

    def log_overlap(self, other: Self, alpha: Scalar) -> Tensor:
        pairs = zip(self.parts, other.parts, strict=True)
        return _total([p.log_overlap(q, alpha) for p, q in pairs])

    def sample(self, noise: Tensor) -> Tensor:
        pieces = noise.split([part.widths[1] for part in self.parts], -1)
        return torch.cat([p.sample(piece) for p, piece in zip(self.parts, pieces, strict=True)], -1)

    def decoupled(self, other: Self) -> tuple[Self, Self]:
        pairs = [p.decoupled(q) for p, q in zip(self.parts, other.parts, strict=True)]
        first, second = (self.replace(parts=list(parts)) for parts in zip(*pairs, strict=True))
        return first, second


def _total(terms: list[Tensor]) -> Tensor:
    return torch.stack(terms).sum(0)
