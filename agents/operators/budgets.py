"""Practical MPO: targets and a projection that are set by how far they may move, in KL."""

import math

import torch
from torch import Tensor, nn

from oppg.agents.operators.distributions import Distribution
from oppg.agents.operators.interface import (
    Claim,
    Evaluation,
    ImprovedPolicy,
    ImprovementTarget,
    Projection,
    ProjectionLoss,
)
from oppg.agents.operators.projections import KLProjection
from oppg.agents.operators.records import Scalar

_BETA_RANGE = 1e-3, 1e4  # over the largest advantage
_BISECTIONS = 16
_DROPPED = -20.0  # the log tilt of an action outside the better half. Finite, so N is never 0.
# Adam ignores a gradient's size. So the multipliers' logs move this many times as fast as a
# weight, while their gradient is too small to count in the clipped norm.
_DUAL_SPEED, _DUAL_GRADIENT = 10.0, 0.01
_LEAST_LOG_MULTIPLIER = -5.0  # so that it can soon come back, after a time within the budget


class TrustRegionProjection(ProjectionLoss):
    """KL(μ ‖ z), with learnt multipliers that hold the mean KL(π ‖ z) within a budget.

    A Gaussian's mean and standard deviation are fitted apart, each with the other held at π's, and
    the standard deviation has a budget of its own.
    """

    def __init__(self, kl: float = 0.01, spread_kl: float = 1e-4) -> None:
        super().__init__()
        self.kl: Scalar = _checked("kl", kl)
        self.spread_kl: Scalar = _checked("spread_kl", spread_kl)
        self.duals = nn.Parameter(torch.zeros(2))
        self._fit = KLProjection()

    @property
    def power(self) -> Scalar:
        return 1.0

    def forward(self, improved: ImprovedPolicy, fitted: Distribution) -> Projection:
        policy, weight = improved.evaluation.policy, improved.evaluation.state_weight
        diagnostics, losses = self._fit(improved, fitted).diagnostics, []
        parts = policy.decoupled(fitted), (self.kl, self.spread_kl), ("", "spread_")
        for dual, z, budget, name in zip(self.duals.unbind(), *parts, strict=True):
            moved, log_multiplier = policy.kl(z), _DUAL_SPEED * dual.detach()
            mean = (weight * moved.detach()).sum() / weight.sum().clamp(min=1e-30)
            slack = 1 - mean / budget
            slack = slack * ((slack < 0) | (log_multiplier > _LEAST_LOG_MULTIPLIER))
            # The second term is 0, but its gradient raises the multiplier while slack is negative.
            penalty = log_multiplier.exp() * moved + _DUAL_GRADIENT * slack * (dual - dual.detach())
            losses.append(self._fit(improved, z).loss + weight * penalty)
            diagnostics |= {f"{name}kl": moved, f"{name}multiplier": log_multiplier.exp()}
        return Projection(losses[0] + losses[1], diagnostics)


class BudgetedTarget(ImprovementTarget):
    """μ ∝ π · exp(βQ), with the β at which KL(μ ‖ π) averages `epsilon` over the states."""

    claims = {TrustRegionProjection: Claim(follows_gradient=False)}  # noqa: RUF012

    def __init__(self, epsilon: float = 0.1) -> None:
        super().__init__()
        self.epsilon: Scalar = _checked("epsilon", epsilon)

    def forward(self, evaluation: Evaluation) -> ImprovedPolicy:
        q, v, weight = evaluation.q, evaluation.v, evaluation.state_weight
        beta, kl = _spend(
            self.epsilon, q - v.unsqueeze(-1), evaluation.log_mass, weight / weight.sum()
        )
        diagnostics = {"temperature": 1 / beta, "kl": kl}
        return ImprovedPolicy(evaluation, q, v, weight, 1 / beta, diagnostics=diagnostics)


class TopHalfTarget(ImprovementTarget):
    """V-MPO's: d · π · exp(βÂ) on the better half of all Â, normalised over states and actions.

    β is that at which its KL from the better half, untilted, is `epsilon`.
    """

    claims = {TrustRegionProjection: Claim(follows_gradient=False, biased=True)}  # noqa: RUF012
    takes_returns = True

    def __init__(self, epsilon: float = 0.1) -> None:
        super().__init__()
        self.epsilon: Scalar = _checked("epsilon", epsilon)

    def forward(self, evaluation: Evaluation) -> ImprovedPolicy:
        weight = evaluation.state_weight
        advantage = (evaluation.q - evaluation.v.unsqueeze(-1)).reshape(1, -1)
        mass = ((weight / weight.sum()).unsqueeze(-1) * evaluation.mass).reshape(1, -1)
        ordered, order = advantage.sort()
        median = ordered.masked_fill(mass.gather(-1, order).cumsum(-1) < 0.5, torch.inf).amin()
        kept = (advantage >= median) & (mass > 0)
        log_kept = (mass * kept).log()
        beta, kl = _spend(self.epsilon, advantage, log_kept.log_softmax(-1), 1.0)
        log_tilt = beta * advantage - (log_kept + beta * advantage).logsumexp(-1)
        return ImprovedPolicy(
            evaluation,
            score=log_tilt.masked_fill(~kept, _DROPPED).view_as(evaluation.q),
            baseline=torch.zeros_like(weight),
            state_weight=weight,
            normaliser_power=1.0,
            diagnostics={"temperature": 1 / beta, "kl": kl},
        )


def _spend(
    budget: Scalar, advantage: Tensor, log_mass: Tensor, share: Scalar
) -> tuple[Tensor, Tensor]:
    """The β that tilts rows [R, K] by `budget` in KL, on average by `share` [R]; and that KL.

    It minimises MPO's dual. Where even the greedy tilt is within the budget, it is the largest.
    """
    advantage = advantage.masked_fill(log_mass.isneginf(), 0.0)
    unit = advantage.abs().amax() + 1e-20

    def spent(log_beta: Tensor) -> Tensor:
        tilt = advantage * (log_beta.exp() / unit)
        log_ratio = tilt - (log_mass + tilt).logsumexp(-1, keepdim=True)
        return (share * ((log_mass + log_ratio).exp() * log_ratio).sum(-1)).sum()

    low, high = map(math.log, _BETA_RANGE)
    log_beta = torch.full_like(unit, low)
    for halvings in range(1, _BISECTIONS + 1):
        trial = log_beta + (high - low) / 2**halvings
        log_beta = torch.where(spent(trial) <= budget, trial, log_beta)
    return log_beta.exp() / unit, spent(log_beta)


def _checked(name: str, budget: float) -> float:
    if not 0 < budget < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {budget}.")
    return budget
