"""What a pair of operators says of itself, for `oppg validate` to hold it to.

Either operator declares it, for each partner by name:

    class MyTarget(ImprovementTarget):
        claims = {KLProjection: Claim(follows_gradient=True)}

A claim binds exactly those two classes. It passes to no subclass and to no other partner.
"""

import math

from oppg.agents.operators import projections, targets
from oppg.agents.operators.interface import Claim, ImprovementTarget, ProjectionLoss


def claim_of(target: ImprovementTarget, projection: ProjectionLoss) -> Claim | None:
    """None where neither declares anything."""
    for operator, partner in (target, projection), (projection, target):
        declared = vars(type(operator)).get("claims", {}).get(type(partner))
        if declared is not None:
            claim: Claim = declared(operator, partner) if callable(declared) else declared
            return claim
    modules = type(target).__module__, type(projection).__module__
    if modules == (targets.__name__, projections.__name__):
        return Claim(_shipped_pair_follows(target, projection))
    return None


def _shipped_pair_follows(target: ImprovementTarget, projection: ProjectionLoss) -> bool:
    match target, projection:
        case targets.PolynomialTarget(), projections.KLProjection():
            return bool(target.alpha == 1)
        case (
            targets.PolynomialTarget(),
            projections.AlphaProjection() | projections.RenyiProjection(),
        ):
            return bool(target.alpha == projection.alpha)
        case targets.SoftmaxTarget(), projections.ReverseKLProjection():
            return bool(target.beta == math.inf)
        case targets.ExponentialTarget(), projections.ReverseKLProjection():
            return True
    return False
