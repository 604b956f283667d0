"""Retrace (Munos et al., 2016), which learns π's Q from steps that other policies took."""

from torch import Tensor

from oppg.agents.estimators.gae import GAE
from oppg.agents.estimators.returns import ahead
from oppg.agents.experience import Batch
from oppg.agents.networks.moments import mean_of


class Retrace(GAE):
    """GAE's sum with Q in place of V, cut wherever π would less often have gone on that way.

    Returns are fixed for an update, so the critic as it began is the target network.
    """

    off_policy = True

    def baseline_and_trace(self, batch: Batch, features: Tensor) -> tuple[Tensor, Tensor]:
        taken = batch.actions.unsqueeze(1)
        log_ratios = (batch.policy.log_prob(taken) - batch.behaviour.log_prob(taken)).squeeze(1)
        traces = ahead(batch.by_env(log_ratios).clamp(max=0).exp())
        q = batch.values + self.taken_advantage(features, batch)
        return q, self.settings.advantage.gae_lambda * traces

    def loss(self, batch: Batch) -> Tensor:
        """It is on Q as a whole, since the mean return of other policies' actions is not π's V."""
        critic, features = self.critic, self.features(batch)
        value, advantage = critic.value(features), self.taken_advantage(features, batch)
        losses = critic.value_loss(features, batch.returns - advantage.detach())
        losses = losses + critic.squared(value.detach() + advantage - batch.returns)
        return self.settings.critic.weight * mean_of(losses, batch.valid)
