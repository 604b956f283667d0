"""The α-projection, as a series of KL projections."""

from functools import partial

import torch

from oppg.agents.operators import (
    AlphaProjection,
    Categorical,
    Distribution,
    Gaussian,
    ImprovedPolicy,
    ImprovementTarget,
    KLProjection,
    Product,
    ProjectionLoss,
)
from oppg.agents.operators.records import Scalar, same
from oppg.agents.solvers.interface import Fitting, Solved, Solver, check_count
from oppg.errors import UsageError


class RepeatedKL(Solver):
    """Each round fits z to μ^α z^(1−α), left unnormalised, with the z of the round before."""

    stand_in = KLProjection()

    def __init__(self, rounds: int = 3) -> None:
        self.rounds = check_count("rounds", rounds, 1)

    def check(self, target: ImprovementTarget, projection: ProjectionLoss) -> None:
        if type(projection) is not AlphaProjection:
            raise UsageError(
                f"Repeated KL projections solve projection=alpha, not {type(projection).__name__}. "
                "Use that, or solver=adam."
            )

    def __call__(self, fitting: Fitting, improved: ImprovedPolicy) -> Solved:
        assert isinstance(fitting.projection, AlphaProjection)
        blend = partial(_blended, fitting.projection.alpha)
        for _ in range(self.rounds):
            fitting.descend(fitting.map(blend, improved))
        return Solved(improved)


def _blended(alpha: Scalar, z: Distribution, improved: ImprovedPolicy) -> ImprovedPolicy:
    """μ^α z^(1−α), as a tilt of the policy ∝ π^α z^(1−α).

    As a tilt of π it would be as right, but the control variate would no longer take out V.
    """
    known, log_scale = improved.evaluation, improved.evaluation.policy.log_overlap(z, alpha)
    if not same(improved.normaliser_power, alpha):
        log_scale = log_scale + (improved.normaliser_power - alpha) * improved.log_normaliser
    policy = _between(known.policy, z, alpha)
    log_ratio = known.log_rho(policy)
    return ImprovedPolicy(
        known.replace(
            policy=policy, log_mass=known.log_mass + log_ratio, log_prob=known.log_prob + log_ratio
        ),
        score=alpha * improved.log_tilt,
        baseline=torch.zeros_like(log_scale),
        state_weight=improved.state_weight * log_scale.exp(),
        normaliser_power=1.0,
    )


def _between(first: Distribution, second: Distribution, alpha: Scalar) -> Distribution:
    """∝ first^α second^(1−α)"""
    match first, second:
        case Categorical(one), Categorical(other):
            return Categorical((alpha * one + (1 - alpha) * other).log_softmax(-1))
        case Gaussian(mean, log_std), Gaussian(other_mean, other_log_std):
            pull = (1 - alpha) * (-2 * other_log_std).exp()
            precision = alpha * (-2 * log_std).exp() + pull
            return Gaussian(mean.lerp(other_mean, pull / precision), precision.log() / -2)
        case Product(ones), Product(others):
            return Product([_between(p, q, alpha) for p, q in zip(ones, others, strict=True)])
    raise TypeError(f"Cannot blend {type(first).__name__} with {type(second).__name__}.")
