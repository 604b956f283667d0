"""The projection losses.

Each loss is its divergence less a term that does not depend on z. The `divergence` diagnostic
adds that term back.
"""

import math

import torch
from torch import Tensor

from oppg.agents.operators.distributions import Distribution
from oppg.agents.operators.interface import ImprovedPolicy, Projection, ProjectionLoss
from oppg.agents.operators.records import Scalar, same


class AlphaProjection(ProjectionLoss):
    """α times Amari's divergence: (1 − Σₐ μ^α z^(1−α)) / (1 − α)."""

    def __init__(self, alpha: float = 0.5) -> None:
        super().__init__()
        if not 0 < alpha <= 1:
            raise ValueError(f"alpha must be above 0 and at most 1, not {alpha}.")
        self.alpha: Scalar = alpha

    @property
    def power(self) -> Scalar:
        return self.alpha

    @property
    def least_at_target(self) -> bool:
        return True

    def forward(self, improved: ImprovedPolicy, fitted: Distribution) -> Projection:
        return _mass_covering(improved, fitted, self.alpha)


class KLProjection(ProjectionLoss):
    """KL(μ ‖ z)."""

    @property
    def power(self) -> Scalar:
        return 1.0

    @property
    def least_at_target(self) -> bool:
        return True

    def forward(self, improved: ImprovedPolicy, fitted: Distribution) -> Projection:
        return _mass_covering(improved, fitted, 1.0)


class ReverseKLProjection(ProjectionLoss):
    """The temperature times KL(z ‖ μ). With `clip`, ρ gains nothing beyond 1 ± clip."""

    def __init__(self, clip: float | None = None) -> None:
        super().__init__()
        if clip is not None and not 0 < clip < math.inf:
            raise ValueError(f"clip must be positive, or null for none, not {clip}.")
        self.clip: Scalar | None = clip

    @property
    def power(self) -> Scalar:
        return 0.0

    @property
    def least_at_target(self) -> bool:
        return self.clip is None

    def forward(self, improved: ImprovedPolicy, fitted: Distribution) -> Projection:
        evaluation, advantage = improved.evaluation, improved.advantage
        log_rho = evaluation.log_rho(fitted)  # [B, K]
        gain = (evaluation.log_mass + log_rho).exp() * advantage
        diagnostics = {}
        if self.clip is not None:
            clipped = log_rho.exp().clamp(1 - self.clip, 1 + self.clip)  # type: ignore[arg-type]
            outside = clipped != log_rho.exp()
            limit = evaluation.mass * clipped * advantage
            gain = torch.where(outside & (limit < gain), limit.detach(), gain)
            diagnostics["clip_fraction"] = (evaluation.mass * outside).sum(-1)
        loss = -gain.sum(-1)
        if same(improved.temperature, 0.0):
            constant = improved.best_advantage
        else:
            uniform = improved.prior == "uniform"
            from_prior = -fitted.entropy() if uniform else fitted.kl(evaluation.policy)
            loss = loss + improved.temperature * from_prior
            constant = improved.temperature * improved.log_normaliser
        weight = improved.weight
        return Projection(weight * loss, {"divergence": weight * (loss + constant), **diagnostics})


def _mass_covering(improved: ImprovedPolicy, fitted: Distribution, alpha: Scalar) -> Projection:
    """The α-divergence in control-variate form: −Â · u(ρ) + V · D(π ‖ z) for a matching target.

    (μ/π)^α is split at its baseline. Only the excess is weighted by sampled actions; the rest
    has a closed form, and no sampling noise.
    """
    evaluation = improved.evaluation
    log_rho = evaluation.log_rho(fitted)  # [B, K]
    log_mass, weight = evaluation.log_mass, improved.state_weight
    normaliser_cancels = same(improved.normaliser_power, alpha)
    if isinstance(alpha, Tensor):
        alpha = alpha.clamp(max=1 - 1e-4)  # a schedule may reach 1, where this form is 0/0
    if same(alpha, 1.0):
        from_policy = evaluation.policy.kl(fitted)
    else:
        from_policy = -evaluation.policy.log_overlap(fitted, alpha).expm1() / (1 - alpha)
    if not normaliser_cancels:
        log_left_over = (improved.normaliser_power - alpha) * improved.log_normaliser
        log_mass = log_mass + log_left_over.unsqueeze(-1)
        from_policy = from_policy * log_left_over.exp()
    excess = (log_mass + alpha * improved.log_tilt).exp() - log_mass.exp()
    loss = weight * (from_policy - (excess * _deformed_log(log_rho, alpha)).sum(-1))
    return Projection(loss, {"divergence": loss + _divergence_from_policy(improved, alpha)})


def _divergence_from_policy(improved: ImprovedPolicy, alpha: Scalar) -> Tensor:
    """The weighted divergence at z = π, as a sum of terms that are never negative."""
    mass, log_ratio = improved.evaluation.mass, improved.log_ratio
    tilted = (improved.evaluation.log_mass + alpha * log_ratio).exp()
    target_mass = improved.log_mass.exp()
    if same(alpha, 1.0):
        growth = target_mass * log_ratio.nan_to_num(neginf=0.0)
    else:
        growth = (target_mass - tilted) / (1 - alpha)
    return improved.weight * (growth - target_mass + mass).sum(-1)


def _deformed_log(log_x: Tensor, alpha: Scalar) -> Tensor:
    """u(x) = (x^(1−α) − 1) / (1 − α), which is log x at α = 1."""
    return log_x if same(alpha, 1.0) else ((1 - alpha) * log_x).expm1() / (1 - alpha)
