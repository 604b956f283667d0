"""Generalised advantage estimation (Schulman et al., 2016), with a Q critic where one is needed.

Shapes: N environments, T steps, B = N · T rows, K candidate actions at each.
"""

import torch
from torch import Tensor

from oppg.agents.estimators.estimator import Estimator
from oppg.agents.estimators.returns import discounted_sums, td_errors
from oppg.agents.experience import Batch
from oppg.agents.networks.critics import DrawnAdvantages, ListedAdvantages
from oppg.agents.networks.moments import mean_of, outlier_limit
from oppg.agents.networks.trunk import Inputs
from oppg.agents.operators import Distribution
from oppg.agents.operators.distributions import IMPOSSIBLE
from oppg.agents.operators.records import Scalar
from oppg.agents.part import Setup

# How many drawn actions centre A while it is fitted. Their noise shrinks A by a constant factor.
CENTRING_DRAWS = 4
_OUTLIERS_DROPPED = 3


class GAE(Estimator):
    """Owns a critic, estimates each batch with it, and then fits it to that batch's returns."""

    gives_q = True
    memory: Tensor  # [N, size]: the critic's recurrent state, carried between rollouts
    batches_with_outliers: Tensor

    def build_for(self, setup: Setup) -> None:
        super().build_for(setup)
        settings = setup.settings
        self.register_buffer("batches_with_outliers", torch.zeros(()))
        self.critic = setup.make_critic(setup.needs_q or self.off_policy)
        self.draws = settings.critic.actions * isinstance(self.critic.advantages, DrawnAdvantages)
        self.register_buffer(
            "memory", torch.zeros(settings.batch_shape[0], settings.network.memory)
        )

    def estimate(self, batch: Batch) -> Batch:
        batch, features, next_values = self._with_values(batch)
        baseline, trace = self.baseline_and_trace(batch, features)
        gamma = self.settings.gamma
        errors = td_errors(batch.rewards, baseline, next_values, batch.terminated, gamma)
        # The returns keep every reward. Only the running statistics are spared an outlier.
        usual = self._without_outliers(errors)
        both = torch.stack([batch.by_env(errors), batch.by_env(usual)])
        sums = discounted_sums(both, batch.by_env(batch.ended), gamma * trace).flatten(1)
        # Only now, so that V is that of the critic as it was last fitted.
        self.critic.observe(batch.flat_observations, baseline + sums[1], batch.valid)
        return batch.replace(advantages=sums[0] + (baseline - batch.values))

    def baseline_and_trace(self, batch: Batch, features: Tensor) -> tuple[Tensor, Scalar]:
        """Returns what the TD errors are measured from, [B], and the λ that sums them."""
        return batch.values, self.settings.advantage.gae_lambda

    def loss(self, batch: Batch) -> Tensor:
        critic, features = self.critic, self.features(batch)
        losses = critic.value_loss(features, batch.returns)
        if critic.advantages is not None:
            taken = self.taken_advantage(features, batch, CENTRING_DRAWS if self.draws else None)
            losses = losses + critic.squared(taken - batch.advantages)
        return self.settings.critic.weight * mean_of(losses, batch.valid)

    def features(self, batch: Batch) -> Tensor:
        """Returns the critic's last hidden layer, which a shared trunk may have computed."""
        if self.settings.network.shared and batch.features is not None:
            return batch.features
        features: Tensor = self.critic.trunk(batch.critic_inputs)
        return features

    def taken_advantage(self, features: Tensor, batch: Batch, count: int | None = None) -> Tensor:
        """Returns A of the actions taken, less its mean over the first `count` candidates."""
        actions = torch.cat([batch.actions.unsqueeze(1), batch.candidates[:, :count]], 1)
        taken, rest = self.critic.advantage(features, actions).split([1, actions.shape[1] - 1], 1)
        # Without the centring, the error in a state's value would drown the action's effect.
        centred: Tensor = taken.squeeze(1) - (batch.log_mass[:, :count].softmax(-1) * rest).sum(-1)
        return centred

    def candidates(
        self, policy: Distribution, taken: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        if not isinstance(self.critic.advantages, ListedAdvantages):
            return super().candidates(policy, taken, noise)
        every = self.critic.advantages.every_action.expand(len(taken), -1, -1)
        log_prob = policy.log_prob(every)
        return every, log_prob.masked_fill(log_prob < IMPOSSIBLE / 2, -torch.inf)

    def candidate_advantages(self, batch: Batch, taken: Tensor) -> Tensor:
        if self.critic.advantages is None:
            return super().candidate_advantages(batch, taken)
        advantages = self.critic.advantage(self.features(batch), batch.candidates)
        return advantages - (batch.log_mass.exp() * advantages).sum(-1, keepdim=True)

    def return_std(self) -> Tensor | None:
        return None if self.critic.returns is None else self.critic.returns.std

    def _without_outliers(self, errors: Tensor) -> Tensor:
        """Drops the first few. Later ones are rare rewards, and raise the scale by steps."""
        limit = outlier_limit(errors.abs(), self.return_std())
        is_outlier = errors.abs() > limit
        self.batches_with_outliers.add_(is_outlier.float().amax())
        # At half the limit, the running statistics do not take it for an outlier again.
        share = 0.5 * (self.batches_with_outliers > _OUTLIERS_DROPPED).float()
        return torch.where(is_outlier, share * errors.clamp(-limit, limit), errors)

    def _with_values(self, batch: Batch) -> tuple[Batch, Tensor, Tensor]:
        """Returns the batch with V and the critic's memories, the critic's features, and V′."""
        critic, following = self.critic, batch.flat_next_observations
        inputs = Inputs(batch.flat_observations)
        if critic.trunk.memory_size:
            first = self.memory.repeat_interleave(batch.length, 0)
            inputs = batch.critic_inputs.replace(memory=first, sequence_length=batch.length)
        features = critic.trunk(inputs)
        values, after = critic.value(features), critic.trunk.memory_in(features)
        before = after
        if critic.trunk.memory_size:
            memories = torch.cat([self.memory.unsqueeze(1), batch.by_env(after)], 1)
            before = memories[:, :-1].flatten(0, 1)
            self.memory.copy_(memories[:, -1])
        if critic.trunk.memory_size or batch.max_bootstraps is None:
            next_values = critic(Inputs(following, after, torch.zeros_like(batch.terminated)))
        else:
            # V′ is the next row's V, but at a truncation and at the rollout's end.
            truncated = batch.by_env(batch.truncated)[:, :-1].float()
            rows = (
                torch.nn.functional.pad(truncated, (0, 1), value=1)
                .flatten()
                .topk(batch.max_bootstraps)[1]
            )
            bootstrap_values = critic(Inputs(following.index_select(0, rows)))
            next_values = torch.cat([values[1:], values[:1]]).scatter(0, rows, bootstrap_values)
        return batch.replace(values=values, critic_memory=before), features, next_values
