"""Learns EPPS's critic: the v that minimises the dual on a rollout's transitions.

One next state stands for Pv inside f*, so where outcomes are random the agent seeks luck.
"""

from dataclasses import replace

import torch
from torch import Tensor

from oppg.agents.estimators.estimator import evaluation_of
from oppg.agents.estimators.gae import GAE
from oppg.agents.estimators.returns import td_errors
from oppg.agents.experience import Batch
from oppg.agents.networks.moments import root_mean_square
from oppg.agents.networks.trunk import Inputs
from oppg.agents.operators import EntropicTarget, Evaluation
from oppg.agents.part import Setup


class DualEstimator(GAE):
    """GAE's returns only give v its scale."""

    def build_for(self, setup: Setup) -> None:
        super().build_for(replace(setup, needs_q=False))
        assert isinstance(setup.target, EntropicTarget)
        self.target = setup.target

    def evaluate(self, batch: Batch) -> Evaluation:
        """Q − V is r + γv′ − v − λ, which neither a floor nor centring may move."""
        q = self._less_multiplier(batch, self._residuals(batch))
        return evaluation_of(batch, q.unsqueeze(-1), torch.zeros_like(q))

    def loss(self, batch: Batch) -> Tensor:
        """Has the dual's slope, Σ (x − q) ∇(γv′ − v).

        The part in q stands for the restarts. Its mean is theirs, and unlike a sum over episodes'
        first states it keeps q itself in balance on any sample, and across a rollout's ends.
        """
        residuals = self._residuals(batch)
        y = self._less_multiplier(batch, residuals.detach()) / self.target.eta
        excess = batch.state_weight * self.target.log_ratio(y).expm1()
        return self.settings.critic.weight * (excess * residuals).mean()

    def _residuals(self, batch: Batch) -> Tensor:
        """Returns r + γv′ − v, in η's unit."""
        critic, features = self.critic, self.features(batch)
        memory, starts = critic.trunk.memory_in(features), torch.zeros_like(batch.terminated)
        values = critic.value(features)
        later = critic(Inputs(batch.flat_next_observations, memory, starts))
        residuals = td_errors(batch.rewards, values, later, batch.terminated, self.settings.gamma)
        if batch.valid is not None:
            residuals = residuals * batch.valid
        if self.settings.advantage.scale == "none":
            return residuals
        scale = root_mean_square(residuals, batch.valid) + 1e-5 * values.abs().mean()
        return residuals / (scale.detach() + 1e-8)

    def _less_multiplier(self, batch: Batch, residuals: Tensor) -> Tensor:
        # An episode that ends waits for the restart in a state whose residual is 0.
        ending = (batch.state_weight * batch.terminated).sum(0, keepdim=True)
        gamma, eta = torch.ones_like(ending) * self.settings.gamma, self.target.eta
        mass = torch.cat([batch.state_weight, gamma / (1 - gamma).clamp(min=1e-6) * ending])
        y = torch.nn.functional.pad(residuals / eta, (0, 1))
        return residuals - eta * self.target.multiplier(y, mass)
