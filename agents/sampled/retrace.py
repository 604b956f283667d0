"""Learns π's Q from steps that other policies took."""

from torch import Tensor

from oppg.agents.networks.moments import mean_of
from oppg.agents.networks.trunk import Inputs
from oppg.agents.sampled.collector import Rollout
from oppg.agents.sampled.critic_learner import CriticLearner
from oppg.agents.sampled.estimation import Batch, taken_advantage
from oppg.agents.sampled.returns import retrace


class RetraceLearner(CriticLearner):
    """Returns are fixed for an iteration, so the critic as it began is the target network."""

    needs_q = True

    def loss(self, batch: Batch) -> Tensor:
        """On Q as a whole, since the mean return of other policies' actions is not π's V."""
        critic = self._agent.critic
        features = critic.trunk(batch.critic_inputs)
        q = critic.value(features) + taken_advantage(critic, features, batch)
        return self._weight * mean_of(critic.squared(q - batch.returns), batch.valid)

    def _estimate_seed(self, rollout: Rollout, memory: Tensor, noise: Tensor) -> Batch:
        critic, shape = self._agent.critic, rollout.rewards.shape
        steps = rollout.map(lambda tensor: tensor.flatten(0, 1))
        policy, inputs = self._agent.policy, Inputs(steps.observations)
        # π is the policy as it is now, and all but the advantages are as if it had acted.
        now = rollout.replace(outputs=policy.outputs(inputs).unflatten(0, shape))
        batch = super()._estimate_seed(now, memory, noise)
        q = batch.values + taken_advantage(critic, critic.trunk(inputs), batch)
        taken, acted = steps.actions.unsqueeze(1), policy.distribution(steps.outputs)
        returns = retrace(
            rollout.rewards.to(q.dtype),
            q.view(shape),
            critic.value(critic.trunk(Inputs(steps.next_observations))).view(shape),
            (batch.policy.log_prob(taken) - acted.log_prob(taken)).view(shape),
            rollout.terminated,
            rollout.truncated,
            self._gamma,
            self._lambda,
        )
        valid = 1.0 if steps.valid is None else steps.valid
        return batch.replace(advantages=(returns.flatten() - batch.values) * valid)
