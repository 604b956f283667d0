"""The improvement targets."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from oppg.agents.operators.interface import Evaluation, ImprovedPolicy, ImprovementTarget
from oppg.agents.operators.records import Scalar, checked_alpha


class PolynomialTarget(ImprovementTarget):
    """μ ∝ π · Q^(1/α), with states weighted by d · (Σₐ π Q^(1/α))^α."""

    takes_episodes = True

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self.alpha: Scalar = checked_alpha(alpha)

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


class GreedyTarget(ImprovementTarget):
    """μ is even over the actions whose Q is within the share `tolerance` of the best.

    States are weighted by d · max Q: this is the polynomial target as α tends to 0.
    """

    def __init__(self, tolerance: float = 1e-9) -> None:
        super().__init__()
        if not 0 <= tolerance < 1:
            raise ValueError(f"tolerance must be at least 0 and below 1, not {tolerance}.")
        self.tolerance: Scalar = tolerance

    def forward(self, evaluation: Evaluation) -> ImprovedPolicy:
        q = _positive(evaluation.q)
        best = q.masked_fill(evaluation.log_mass.isneginf(), 0.0).amax(-1, keepdim=True)
        score = torch.where(q >= best * (1 - self.tolerance), best, q)
        weight = evaluation.state_weight * best.squeeze(-1)
        return ImprovedPolicy(evaluation, score, evaluation.v, weight, 0.0, prior="uniform")


class ExponentialTarget(ImprovementTarget):
    """μ ∝ π · exp(βQ)."""

    takes_episodes = True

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


class TransformedTarget(ImprovementTarget):
    """μ ∝ π · f(Q), for an increasing `f` that is positive on Q above its floor."""

    takes_episodes = True

    def __init__(self, f: Callable[[Tensor], Tensor] = torch.log1p) -> None:
        super().__init__()
        q = torch.logspace(-1, 1, 20)
        try:
            found = f(q)
        except (TypeError, ValueError) as error:
            raise ValueError(f"f must take one tensor, as torch.sqrt does: {error}") from error
        if not (isinstance(found, Tensor) and found.shape == q.shape):
            raise ValueError(f"f must map a tensor to one of the same shape, and {f} does not.")
        if not (found[0] > 0 and found[-1] > found[0] and (found.diff() >= 0).all()):
            raise ValueError("f must be positive and increasing, and from 0.1 to 10 it is not.")
        self.f = f
        self._calls_user_code = getattr(torch, getattr(f, "__name__", ""), None) is not f

    def forward(self, evaluation: Evaluation) -> ImprovedPolicy:
        q, v = (_positive(self.f(_positive(x))).log() for x in (evaluation.q, evaluation.v))
        return ImprovedPolicy(evaluation, q, v, evaluation.state_weight)


class TeacherTarget(ImprovementTarget):
    """μ is the teacher, with the teacher's d. The teacher is the policy that is evaluated."""

    takes_returns = takes_episodes = needs_teacher = True  # it never reads Q

    def forward(self, evaluation: Evaluation) -> ImprovedPolicy:
        score, baseline = torch.zeros_like(evaluation.q), torch.zeros_like(evaluation.v)
        return ImprovedPolicy(evaluation, score, baseline, evaluation.state_weight)


def _positive(values: Tensor) -> Tensor:
    """Lifts zeros and round-off just enough for their logarithms and ratios to be finite."""
    return values.clamp(min=math.sqrt(torch.finfo(values.dtype).tiny))
