"""PPO-Lagrangian, which holds the mean of `info["cost"]` to a budget. From this folder:

    oppg train --config-dir conf agent=ppo env.id=road:Road-v0 critic.learner=lagrangian

The policy follows the advantage of reward − multiplier · cost, with a critic for each.
"""

from torch import Tensor

from oppg.parts import GAE, Batch, Report, Setup


class Lagrangian(GAE):
    """`budget` is for each step. The multiplier is proportional and integral in the excess."""

    info_keys = ("cost",)
    gives_q = False  # the combined advantage is known only for the action taken

    def __init__(self, budget: float = 0.25, rate: float = 0.5, damping: float = 2.0) -> None:
        super().__init__()
        self.budget, self.rate, self.damping = budget, rate, damping
        self.integral = self.multiplier = 0.0
        self.costs = GAE()

    def build_for(self, setup: Setup) -> None:
        super().build_for(setup)
        self.costs.build_for(setup)

    def estimate(self, batch: Batch) -> Batch:
        costs = self.costs.estimate(batch.replace(rewards=batch.info["cost"]))
        batch = super().estimate(batch)
        extras = {
            "reward_advantages": batch.advantages,
            "cost_advantages": costs.advantages,
            "cost_values": costs.values,
            "cost_memory": costs.critic_memory,
        }
        combined = batch.advantages - self.multiplier * costs.advantages
        return batch.replace(advantages=combined, extras=extras)

    def loss(self, batch: Batch) -> Tensor:
        """Fits each critic to its own returns."""
        extras = batch.extras
        rewards = batch.replace(advantages=extras["reward_advantages"])
        costs = batch.replace(
            advantages=extras["cost_advantages"],
            values=extras["cost_values"],
            critic_memory=extras["cost_memory"],
        )
        return super().loss(rewards) + self.costs.loss(costs)

    def end_iteration(self, report: Report) -> dict[str, float]:
        cost = report.batch.info["cost"].mean().item()
        self.integral = max(0.0, self.integral + self.rate * (cost - self.budget))
        self.multiplier = max(0.0, self.integral + self.damping * (cost - self.budget))
        return {"cost": cost, "multiplier": self.multiplier}
