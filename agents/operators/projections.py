"""The projection losses.

Each loss is its divergence less a term that does not depend on z. The `divergence` diagnostic
adds that term back.
"""

import math

import torch
from torch import Tensor

from oppg.agents.operators.distributions import Distribution
from oppg.agents.operators.interface import Evaluation, ImprovedPolicy, Projection, ProjectionLoss
from oppg.agents.operators.records import Scalar, checked_alpha, same


class AlphaProjection(ProjectionLoss):
    """α times Amari's divergence: (1 − Σₐ μ^α z^(1−α)) / (1 − α)."""

    def __init__(self, alpha: float = 0.5) -> None:
        super().__init__()
        self.alpha: Scalar = checked_alpha(alpha)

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


class RenyiProjection(ProjectionLoss):
    """−log(Σₐ μ^α z^(1−α)) / (1 − α), with each state's weight times Σₐ μ^α π^(1−α)."""

    def __init__(self, alpha: float = 0.5) -> None:
        super().__init__()
        self.alpha: Scalar = checked_alpha(alpha)

    @property
    def power(self) -> Scalar | None:
        return 1.0 if same(self.alpha, 1.0) else None

    @property
    def least_at_target(self) -> bool:
        return True

    def forward(self, improved: ImprovedPolicy, fitted: Distribution) -> Projection:
        if same(self.alpha, 1.0):
            return _mass_covering(improved, fitted, 1.0)
        alpha, evaluation = _short_of_one(self.alpha), improved.evaluation
        log_tilt, rest = improved.log_tilt, 1 - alpha
        log_normaliser = improved.normalise(log_tilt)
        log_total = improved.normalise(alpha * log_tilt)
        log_overlap = log_total - alpha * log_normaliser  # of μ with π
        # The share of that overlap which z loses. A sample can put it above 1.
        lost = rest * _change(evaluation, fitted, alpha, log_tilt, -log_total)
        log_kept = (-lost.clamp(max=1 - torch.finfo(lost.dtype).eps)).log1p()
        weight = improved.weigh(log_normaliser) * log_overlap.exp() / -rest
        return Projection(weight * log_kept, {"divergence": weight * (log_kept + log_overlap)})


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
        diagnostics = {}
        if self.clip is None:
            gain = (evaluation.log_mass + log_rho).exp() * advantage
        else:
            rho, mass = log_rho.exp(), evaluation.mass
            clipped = rho.clamp(1 - self.clip, 1 + self.clip)  # type: ignore[arg-type]
            gain = mass * torch.minimum(rho * advantage, clipped * advantage)
            diagnostics["clip_fraction"] = (mass * (clipped != rho)).sum(-1)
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
    """The α-divergence in control-variate form: −Â · u(ρ) + V · D(π ‖ z) for a matching target."""
    log_mass, log_tilt = improved.evaluation.log_mass, improved.log_tilt
    log_normaliser = improved.normalise(log_tilt)
    log_left_over = None
    if not same(improved.normaliser_power, alpha):
        log_left_over = (improved.normaliser_power - alpha) * log_normaliser
    alpha = _short_of_one(alpha)
    change = _change(improved.evaluation, fitted, alpha, log_tilt, log_left_over)

    # The divergence at z = π, as a sum of terms that are never negative.
    log_ratio = log_tilt - log_normaliser.unsqueeze(-1)
    target_mass = (log_mass + log_ratio).exp()
    if same(alpha, 1.0):
        growth = target_mass * log_ratio.nan_to_num(neginf=0.0)
    else:
        growth = (target_mass - (log_mass + alpha * log_ratio).exp()) / (1 - alpha)
    at_policy = (growth - target_mass + log_mass.exp()).sum(-1)

    loss = improved.state_weight * change
    return Projection(loss, {"divergence": loss + improved.weigh(log_normaliser) * at_policy})


def _change(
    evaluation: Evaluation,
    fitted: Distribution,
    alpha: Scalar,
    log_tilt: Tensor,
    log_scale: Tensor | None,
) -> Tensor:
    """−scale · Σₐ π tilt^α u(ρ), [B], which is 0 at z = π.

    tilt^α is split at its baseline, 1. Only the excess is weighted by sampled actions; the rest
    has a closed form, and no sampling noise. The scale is applied in logs, where it cancels a
    tilt that would overflow.
    """
    log_mass, log_rho = evaluation.log_mass, evaluation.log_rho(fitted)
    if same(alpha, 1.0):
        u, from_policy = log_rho, evaluation.policy.kl(fitted)
    else:
        rest, log_tilt = 1 - alpha, alpha * log_tilt
        u = (rest * log_rho).expm1() / rest
        from_policy = evaluation.policy.log_overlap(fitted, alpha).expm1() / -rest
    if log_scale is not None:
        log_mass, from_policy = log_mass + log_scale.unsqueeze(-1), from_policy * log_scale.exp()
    excess = (log_mass + log_tilt).exp() - log_mass.exp()
    return from_policy - (excess * u).sum(-1)


def _short_of_one(alpha: Scalar) -> Scalar:
    """A schedule may reach 1, where the forms for α < 1 are 0/0."""
    return alpha.clamp(max=1 - 1e-4) if isinstance(alpha, Tensor) else alpha
