"""Learns EPPS's critic: the v that minimises the dual on a rollout's transitions.

One next state stands for Pv inside f*, so where outcomes are random the agent seeks luck.
"""

from dataclasses import field
from typing import Any

import torch
from torch import Tensor

from oppg.agents.networks.moments import mean_of
from oppg.agents.networks.trunk import Inputs
from oppg.agents.operators import EntropicTarget, Evaluation
from oppg.agents.sampled.collector import Rollout
from oppg.agents.sampled.critic_learner import CriticLearner
from oppg.agents.sampled.estimation import Batch
from oppg.agents.sampled.parts import Shared


class Transitions(Batch):
    rewards: Tensor = field(kw_only=True)  # [B]
    next_observations: Tensor = field(kw_only=True)  # [B, D]
    terminated: Tensor = field(kw_only=True)  # [B]


class DualLearner(CriticLearner):
    learns_value = False

    def __init__(self, shared: Shared, rollout: Rollout) -> None:
        # The target waits for this critic, so it cannot learn beside the policy.
        super().__init__(shared._replace(second_thread=None), rollout)
        assert isinstance(shared.agent.target, EntropicTarget)
        self._target = shared.agent.target

    def evaluate(self, batch: Batch, **options: Any) -> Evaluation:
        """Q − V is r + γv′ − v − λ, which neither a floor nor centring may move."""
        q = self._less_multiplier(batch, self._residuals(batch)).unsqueeze(-1)
        policy, actions = batch.policy, batch.judged
        return Evaluation(
            policy,
            batch.state_weight,
            actions,
            batch.log_mass,
            policy.log_prob(actions),
            q,
            torch.zeros_like(batch.values),
        )

    def loss(self, batch: Batch) -> Tensor:
        """Has the dual's slope, Σ (x − q) ∇(γv′ − v).

        The part in q stands for the restarts. Its mean is theirs, and unlike a sum over episodes'
        first states it keeps q itself in balance on any sample, and across a rollout's ends.
        """
        residuals = self._residuals(batch)
        y = self._less_multiplier(batch, residuals.detach()) / self._target.eta
        excess = batch.state_weight * self._target.log_ratio(y).expm1()
        return self._weight * (excess * residuals).mean()

    def _residuals(self, batch: Batch) -> Tensor:
        """r + γv′ − v, in η's unit."""
        assert isinstance(batch, Transitions)
        critic = self._agent.critic
        features = critic.trunk(batch.critic_inputs)
        memory, starts = critic.trunk.memory_in(features), torch.zeros_like(batch.starts)
        later = critic.value(critic.trunk(Inputs(batch.next_observations, memory, starts)))
        values = critic.value(features)
        residuals = batch.rewards + self._gamma * later.masked_fill(batch.terminated, 0) - values
        if batch.valid is not None:
            residuals = residuals * batch.valid
        if self._settings.advantage.scale == "none":
            return residuals
        spread = mean_of(residuals.square(), batch.valid).sqrt() + 1e-5 * values.abs().mean()
        return residuals / (spread.detach() + 1e-8)

    def _less_multiplier(self, batch: Batch, residuals: Tensor) -> Tensor:
        assert isinstance(batch, Transitions)
        # An episode that ends waits for the restart in a state whose residual is 0.
        wait = self._gamma / (1 - self._gamma).clamp(min=1e-6)
        waiting = wait * (batch.state_weight * batch.terminated).sum(0, keepdim=True)
        eta = self._target.eta
        y = torch.nn.functional.pad(residuals / eta, (0, 1))
        return residuals - eta * self._target.multiplier(
            y, torch.cat([batch.state_weight, waiting])
        )

    def _estimate_seed(self, rollout: Rollout, memory: Tensor, noise: Tensor) -> Batch:
        """GAE's returns still give v its scale."""
        steps = rollout.map(lambda tensor: tensor.flatten(0, 1))
        batch = super()._estimate_seed(rollout, memory, noise)
        return Transitions(
            **vars(batch),
            rewards=steps.rewards.to(batch.values.dtype),
            next_observations=steps.next_observations,
            terminated=steps.terminated,
        )
