"""A custom operator. From this folder:

    oppg train --config-dir conf target=rank projection=kl env=cartpole

It prefers actions by their rank in Q, so it ignores the rewards' scale and their outliers.
"""

from oppg.agents.operators import Evaluation, ImprovedPolicy, ImprovementTarget


class RankTarget(ImprovementTarget):
    """μ ∝ π · exp(sharpness · rank), where an action's rank is the share of π that it beats.

    That is not linear in Q, so the loop learns a Q critic for it.
    """

    def __init__(self, sharpness: float = 1.0) -> None:
        super().__init__()
        if not sharpness > 0:
            raise ValueError(f"sharpness must be positive, not {sharpness}.")
        self.sharpness = sharpness

    def forward(self, evaluation: Evaluation) -> ImprovedPolicy:
        q, mass = evaluation.q, evaluation.mass  # [states, actions]
        beats = q.unsqueeze(-1) > q.unsqueeze(-2)
        rank = (beats * mass.unsqueeze(-2)).sum(-1)
        typical = (mass * rank).sum(-1)
        return ImprovedPolicy(
            evaluation,
            score=rank,
            baseline=typical,
            state_weight=evaluation.state_weight,
            temperature=1 / self.sharpness,
            diagnostics={"typical_rank": typical},  # logged as target/typical_rank
        )
