"""The improvement targets."""

import math

import torch
from torch import Tensor

from oppg.agents.operators.interface import Evaluation, ImprovedPolicy, ImprovementTarget
from oppg.agents.operators.records import Scalar


class PolynomialTarget(ImprovementTarget):
    """μ ∝ π · Q^(1/α), with states weighted by d · (Σₐ π Q^(1/α))^α."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        if not 0 < alpha <= 1:
            raise ValueError(f"alpha must be above 0 and at most 1, not {alpha}.")
        self.alpha: Scalar = alpha

    @property
    def linear_power(self) -> Scalar:
        return self.alpha

    def forward(self, evaluation: Evaluation) -> ImprovedPolicy:
        v = _positive(evaluation.v)
        return ImprovedPolicy(
            evaluation,
            score=_positive(evaluation.q).log(),
            baseline=v.log(),
            state_weight=evaluation.state_weight * v,
            temperature=self.alpha,
            normaliser_power=self.alpha,
        )


class ExponentialTarget(ImprovementTarget):
    """μ ∝ π · exp(βQ)."""

    def __init__(self, beta: float = 1.0) -> None:
        super().__init__()
        if not 0 < beta < math.inf:
            raise ValueError(f"beta must be positive and finite, not {beta}.")
        self.beta: Scalar = beta

    @property
    def linear_power(self) -> Scalar:
        return 0.0

    def forward(self, evaluation: Evaluation) -> ImprovedPolicy:
        return ImprovedPolicy(
            evaluation, evaluation.q, evaluation.v, evaluation.state_weight, 1 / self.beta
        )


class SoftmaxTarget(ImprovementTarget):
    """μ ∝ exp(βQ), whatever π is. 1/β acts as an entropy bonus, and β = ∞ has none."""

    def __init__(self, beta: float = math.inf) -> None:
        super().__init__()
        if not beta > 0:
            raise ValueError(f"beta must be positive (inf is allowed), not {beta}.")
        self.beta: Scalar = beta

    @property
    def linear_power(self) -> Scalar:
        return 0.0

    def forward(self, evaluation: Evaluation) -> ImprovedPolicy:
        q, v, weight = evaluation.q, evaluation.v, evaluation.state_weight
        return ImprovedPolicy(evaluation, q, v, weight, 1 / self.beta, prior="uniform")


def _positive(values: Tensor) -> Tensor:
    """Lifts zeros and round-off just enough for their logarithms and ratios to be finite."""
    return values.clamp(min=math.sqrt(torch.finfo(values.dtype).tiny))
