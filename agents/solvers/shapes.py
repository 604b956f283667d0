"""Refusing an operator whose results would broadcast silently."""

from oppg.agents.operators import ImprovedPolicy, ImprovementTarget, ProjectionLoss
from oppg.errors import UsageError


def check_shapes(
    target: ImprovementTarget, projection: ProjectionLoss, improved: ImprovedPolicy
) -> None:
    """`improved` is what the target gave. The projection is tried at z = π."""
    try:
        improved.check_shapes()
    except ValueError as error:
        raise UsageError(f"{type(target).__name__}: {error}") from None
    states = len(improved.state_weight)
    shape = tuple(improved.projected(projection, improved.evaluation.policy).loss.shape)
    if shape != (states,):
        raise UsageError(
            f"{type(projection).__name__} gave a loss of shape {shape} for {states} states. "
            "Return one number for each state, and leave the mean to the solver."
        )
