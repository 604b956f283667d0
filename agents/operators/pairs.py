"""What a target and a projection need from rollouts, taken together."""

from oppg.agents.operators.interface import ImprovementTarget, ProjectionLoss
from oppg.agents.operators.records import same


def needs_q_critic(target: ImprovementTarget, projection: ProjectionLoss) -> bool:
    """One sampled action and V are enough only where the loss is linear in Q.

    Anywhere else a noisy return would pass through a curve, and the agent would seek luck.
    """
    if target.takes_returns:
        return False
    linear_power, power = target.linear_power, projection.power
    return linear_power is None or power is None or not same(linear_power, power)
