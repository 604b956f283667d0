"""The α-projection, as a series of KL projections."""

from functools import partial

import torch

from oppg.agents.operators import (
    AlphaProjection,
    Distribution,
    ImprovedPolicy,
    ImprovementTarget,
    KLProjection,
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
    evaluation, weight = improved.evaluation, improved.state_weight
    if not same(improved.normaliser_power, alpha):
        weight = weight * ((improved.normaliser_power - alpha) * improved.log_normaliser).exp()
    score = alpha * improved.log_tilt + (1 - alpha) * evaluation.log_rho(z)
    return ImprovedPolicy(evaluation, score, torch.zeros_like(weight), weight, normaliser_power=1.0)
