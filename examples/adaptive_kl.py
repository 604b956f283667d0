"""PPO with an adaptive KL penalty in place of the clip (Schulman et al., 2017). From this folder:

    oppg train --config-dir conf agent=ppo projection=adaptive_kl env=cartpole

The penalty's weight changes after each update, so that `projection/kl` stays near `target_kl`.
"""

from oppg.agents.operators import Distribution, ImprovedPolicy, Projection, ProjectionLoss
from oppg.parts import Report


class AdaptiveKL(ProjectionLoss):
    """Minimises −ρ · advantage + weight · KL(π ‖ z), where ρ = z / π."""

    def __init__(self, target_kl: float = 0.003, weight: float = 1.0) -> None:
        super().__init__()
        if not (target_kl > 0 and weight > 0):
            raise ValueError(f"target_kl and weight must be positive, not {target_kl}, {weight}.")
        self.target_kl, self.weight = target_kl, weight  # attributes are checkpointed

    @property
    def power(self) -> float:
        """The loss is linear in log μ, so one sampled action serves and no Q critic is needed."""
        return 0.0

    def forward(self, improved: ImprovedPolicy, fitted: Distribution) -> Projection:
        evaluation = improved.evaluation
        rho = evaluation.log_rho(fitted).exp()  # [states, actions]
        gain = (evaluation.mass * rho * improved.advantage).sum(-1)
        return Projection(improved.weight * (self.weight * evaluation.policy.kl(fitted) - gain))

    def end_iteration(self, report: Report) -> dict[str, float]:
        kl = report.batch.policy.kl(report.fitted).mean().item()
        if kl > 1.5 * self.target_kl:
            self.weight *= 2
        elif kl < self.target_kl / 1.5:
            self.weight = max(self.weight / 2, 1e-3)  # from near 0 it could not recover in time
        return {"kl": kl, "weight": self.weight}
