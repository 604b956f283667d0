"""Entropic proximal policy search: the target that an f-divergence penalty implies.

q is π's distribution over states and actions, and x the improved one.
"""

import math

import torch
from torch import Tensor

from oppg.agents.operators.interface import Evaluation, ImprovedPolicy, ImprovementTarget
from oppg.agents.operators.records import Scalar, same


class EntropicTarget(ImprovementTarget):
    """x = q · f*′(y), which maximises the reward less η Σ q f(x/q). Order 1 is REPS.

    Its critic is not π's value. It is the v and λ that minimise the dual, so that an evaluation's
    Q − V is r + Pv − v − λ. For another convex f, override `penalty` and `log_ratio`.
    """

    takes_returns = True
    critic_learner = "dual"

    def __init__(self, order: float = 0.5, eta: float = 1.0) -> None:
        super().__init__()
        if not math.isfinite(order):
            raise ValueError(f"order must be finite, not {order}.")
        if not 0 < eta < math.inf:
            raise ValueError(f"eta must be positive and finite, not {eta}.")
        self.order: Scalar = order
        self.eta: Scalar = eta

    def penalty(self, ratio: Tensor) -> Tensor:
        """f, with f(1) = f′(1) = 0."""
        if same(self.order, 1.0):
            return ratio.xlogy(ratio) - ratio + 1
        if same(self.order, 0.0):
            return ratio - 1 - ratio.log()
        bend = _off_zero(self.order - 1)
        order = _off_zero(bend + 1)
        return (ratio**order - 1 - order * (ratio - 1)) / (order * bend)

    def log_ratio(self, y: Tensor) -> Tensor:
        """log f*′(y + κ). It is −∞ where κ holds x at 0, and ∞ where y is past f*'s domain."""
        if same(self.order, 1.0):
            return y
        bend = _off_zero(self.order - 1)
        return (bend * y).clamp(min=-1).log1p() / bend

    def multiplier(self, y: Tensor, mass: Tensor) -> Tensor:
        """What to take from y so that x sums to 1: λ in units of η. `mass` is q; both are [B]."""
        y, total = torch.where(mass > 0, y, y.amin()), mass.sum()
        high = y.amax()
        width = high - y.amin()
        # Bisection, for as many rounds as a number has bits, as operators do not branch.
        for _ in range(round(-math.log2(torch.finfo(y.dtype).eps))):
            width = width / 2
            middle = high - width
            high = torch.where(mass @ self.log_ratio(y - middle).exp() <= total, middle, high)
        return high

    def forward(self, evaluation: Evaluation) -> ImprovedPolicy:
        log_ratio = self.log_ratio((evaluation.q - evaluation.v.unsqueeze(-1)) / self.eta)
        # Kept finite, so that μ = π at a state that x gives up altogether.
        limit = -math.log(torch.finfo(log_ratio.dtype).tiny)
        return ImprovedPolicy(
            evaluation,
            score=log_ratio.clamp(-limit, limit / 2),
            baseline=torch.zeros_like(evaluation.v),
            state_weight=evaluation.state_weight,
            normaliser_power=1.0,
        )


def _off_zero(value: Scalar) -> Scalar:
    """A scheduled order may pass through 0 and 1, where the general forms are 0/0."""
    return value.where(value.abs() > 1e-3, 1e-3) if isinstance(value, Tensor) else value
