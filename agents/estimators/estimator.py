"""The part that turns experience into the evaluation of π that a target reads.

Shapes: B rows, K candidate actions at each, A numbers in an action, W numbers of noise for one.
"""

import math

import torch
from torch import Tensor

from oppg.agents.experience import Batch, Experience
from oppg.agents.networks.moments import mean_of, root_mean_square
from oppg.agents.networks.policy import Policy
from oppg.agents.operators import Distribution, Evaluation
from oppg.agents.part import Part, Setup


class Estimator(Part):
    """A subclass writes `estimate`. If it has parameters, such as a critic's, it writes `loss`."""

    off_policy = False  # whether it evaluates the current policy from another's steps
    gives_q = False  # whether it can score other actions than the one taken
    draws = 0  # how many actions it wants drawn from π at each state

    def build_for(self, setup: Setup) -> None:
        self.settings = setup.settings

    def estimate(self, batch: Batch) -> Batch:
        """Returns the whole batch with its `values` and `advantages`, which arrive as zeros."""
        raise NotImplementedError(f"{type(self).__name__} must define estimate(self, batch).")

    def loss(self, batch: Batch) -> Tensor:
        """Returns the number that its parameters are fitted to lower, on a minibatch."""
        raise NotImplementedError(
            f"{type(self).__name__} has parameters: define loss(self, batch)."
        )

    def forward(
        self,
        experience: Experience,
        policy: Policy,
        noise: Tensor,
        max_bootstraps: int | None = None,
    ) -> Batch:
        """Returns the estimated batch. `noise` [B, draws, W] draws the candidate actions."""
        steps, length = experience.map(lambda x: x.flatten(0, 1)), experience.rewards.shape[1]
        behaviour = current = policy.distribution(steps.outputs)
        if self.off_policy:
            current = policy.given(steps.flat_observations)
        weight = torch.ones_like(steps.rewards)
        if self.settings.state_weighting == "discounted":
            weight = self.settings.gamma ** steps.timesteps.to(weight.dtype)
        candidates, log_mass = self.candidates(current, steps.actions, noise)
        batch = Batch(
            **vars(steps),
            length=length,
            sequence_length=self.settings.sequence_length(length),
            behaviour=behaviour,
            policy=current,
            state_weight=weight if steps.valid is None else weight * steps.valid,
            candidates=candidates,
            log_mass=log_mass,
            values=torch.zeros_like(weight),
            advantages=torch.zeros_like(weight),
            critic_memory=steps.memory,
            max_bootstraps=max_bootstraps,
        )
        batch = self.estimate(batch)
        advantages = batch.advantages if batch.valid is None else batch.advantages * batch.valid
        return batch.replace(advantages=advantages, max_bootstraps=None)

    def candidates(
        self, policy: Distribution, taken: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the actions to score, [B, K, A], and their log weights under π, [B, K]."""
        actions = policy.sample(noise) if self.draws else taken.unsqueeze(1)
        return actions, torch.full_like(actions[..., 0], -math.log(actions.shape[1]))

    def candidate_advantages(self, batch: Batch, taken: Tensor) -> Tensor:
        """Returns each candidate's advantage, [B, K]. `taken` are those of the actions taken."""
        return taken.unsqueeze(1)

    def return_std(self) -> Tensor | None:
        """Returns the running standard deviation of the returns, if it is kept."""
        return None

    def evaluate(self, batch: Batch) -> Evaluation:
        """Returns Q and V above the floor, in the unit that `advantage.scale` sets."""
        settings, taken, values = self.settings.advantage, batch.advantages, batch.values
        if settings.centre:
            # V moves by what Â loses, so Q, and with it the operator, stays as it was.
            lag = mean_of(taken, batch.valid)
            taken, values = taken - lag, values + lag
        # Where all advantages are equal, their round-off must not be blown up into a signal.
        scale = root_mean_square(taken, batch.valid) + 1e-5 * values.abs().mean() + 1e-8
        if settings.least_scale is not None and (std := self.return_std()) is not None:
            scale = torch.maximum(scale, settings.least_scale * std)
        advantages = self.candidate_advantages(batch, taken)
        if settings.floor is None:
            least = (values + advantages.amin(-1).clamp(max=0)).amin()
            v = values - least + settings.floor_margin * scale
        else:
            v = values - settings.floor
        if settings.scale == "spread":
            v, advantages = v / scale, advantages / scale
        return evaluation_of(batch, v.unsqueeze(1) + advantages, v)


def evaluation_of(batch: Batch, q: Tensor, v: Tensor) -> Evaluation:
    """Returns the evaluation with these values, [B, K] and [B], at the batch's candidates."""
    policy, actions = batch.policy, batch.candidates
    log_prob = policy.log_prob(actions)
    return Evaluation(policy, batch.state_weight, actions, batch.log_mass, log_prob, q, v)
