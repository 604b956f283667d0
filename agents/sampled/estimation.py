"""From a rollout to an evaluation of π. All of it is written for one seed.

Shapes: N environments, T steps, B = N · T states, K actions at each, A numbers in an action.
"""

import math

import torch
from torch import Tensor

from oppg.agents.networks.critics import Critic, ListedAdvantages
from oppg.agents.networks.moments import mean_of
from oppg.agents.networks.trunk import Inputs
from oppg.agents.operators import Distribution, Evaluation
from oppg.agents.operators.distributions import IMPOSSIBLE
from oppg.agents.operators.records import Record, Scalar
from oppg.agents.sampled.agent import Agent
from oppg.agents.sampled.collector import Rollout
from oppg.agents.sampled.returns import generalised_advantages

# How many drawn actions centre A while it is fitted. Their noise shrinks A by a constant factor.
CENTRING_DRAWS = 4


class Batch(Record):
    """A rollout with its estimates. Each environment's steps follow one another."""

    observations: Tensor  # [B, D]
    policy_memory: Tensor
    critic_memory: Tensor
    starts: Tensor  # [B]
    span: int
    policy: Distribution
    actions: Tensor  # [B, A], those taken
    values: Tensor  # [B]
    advantages: Tensor  # [B], of the actions taken
    state_weight: Tensor  # [B]
    judged: Tensor  # [B, K, A]: the action taken, or those that a Q critic is asked about
    log_mass: Tensor  # [B, K]
    valid: Tensor | None = None  # [B], where some rows are no transitions
    features: Tensor | None = None  # where the critic shares the policy's trunk, what that gave

    @property
    def returns(self) -> Tensor:
        return self.values + self.advantages

    @property
    def policy_inputs(self) -> Inputs:
        return Inputs(self.observations, self.policy_memory, self.starts, self.span)

    @property
    def critic_inputs(self) -> Inputs:
        return Inputs(self.observations, self.critic_memory, self.starts, self.span)


def estimate(
    agent: Agent,
    rollout: Rollout,
    critic_memory: Tensor,
    noise: Tensor,
    *,
    gamma: Scalar,
    gae_lambda: Scalar,
    discount_states: bool,
    span: int,
) -> Batch:
    """`critic_memory` [N, size] is carried on in place. `noise` [B, K, W] draws judged actions."""
    shape = rollout.rewards.shape
    steps = rollout.map(lambda tensor: tensor.flatten(0, 1))
    critic, starts = agent.critic, steps.ages == 0

    first = critic_memory.repeat_interleave(shape[1], 0)
    features = critic.trunk(Inputs(steps.observations, first, starts, span=shape[1]))
    values = critic.value(features)
    after = critic.trunk.memory_in(features)
    if steps.cut_values is None:
        following = Inputs(steps.next_observations, after, torch.zeros_like(starts))
        next_values = critic.value(critic.trunk(following))
    else:
        cut, by_env = steps.cut_values.view(shape), values.view(shape)
        ahead = torch.cat([by_env[:, 1:], cut[:, -1:]], 1)
        next_values = torch.where(rollout.truncated, cut, ahead)
    memories = torch.cat([critic_memory.unsqueeze(1), after.unflatten(0, shape)], 1)
    if critic_memory.numel():
        critic_memory.copy_(memories[:, -1])

    advantages = generalised_advantages(
        rollout.rewards.to(values.dtype),
        values.view(shape),
        next_values.view(shape),
        rollout.terminated,
        rollout.truncated,
        gamma,
        gae_lambda,
    ).flatten()
    policy = agent.policy.distribution(steps.outputs)
    weight = gamma ** steps.ages.to(values.dtype) if discount_states else torch.ones_like(values)
    if steps.valid is not None:
        advantages, weight = advantages * steps.valid, weight * steps.valid
    return Batch(
        steps.observations,
        steps.memory,
        memories[:, :-1].flatten(0, 1),
        starts,
        span,
        policy,
        steps.actions,
        values,
        advantages,
        weight,
        *_judged_actions(critic, policy, steps.actions, noise),
        steps.valid,
    )


def update_normalisers(agent: Agent, batch: Batch) -> None:
    for trunk in dict.fromkeys([agent.policy.trunk, agent.critic.trunk]):
        trunk.encoder.observe(batch.observations, batch.valid)
    if agent.critic.returns is not None:
        agent.critic.returns.observe(batch.returns, batch.valid)


def _judged_actions(
    critic: Critic, policy: Distribution, taken: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    if isinstance(critic.advantages, ListedAdvantages):
        every = critic.advantages.every_action.expand(len(taken), -1, -1)
        log_prob = policy.log_prob(every)
        return every, log_prob.masked_fill(log_prob < IMPOSSIBLE / 2, -torch.inf)
    drawn = taken.unsqueeze(1) if critic.advantages is None else policy.sample(noise)
    return drawn, torch.full_like(drawn[..., 0], -math.log(drawn.shape[1]))


def critic_loss(critic: Critic, batch: Batch) -> Tensor:
    features = critic.trunk(batch.critic_inputs) if batch.features is None else batch.features
    squares = critic.squared(critic.value(features) - batch.returns)
    if critic.advantages is None:
        return mean_of(squares, batch.valid)
    others = None if isinstance(critic.advantages, ListedAdvantages) else CENTRING_DRAWS
    error = taken_advantage(critic, features, batch, others) - batch.advantages
    return mean_of(squares + critic.squared(error), batch.valid)


def taken_advantage(
    critic: Critic, features: Tensor, batch: Batch, others: int | None = None
) -> Tensor:
    """The critic's A of the actions taken, less its mean over the first `others` judged, [B]."""
    actions = torch.cat([batch.actions.unsqueeze(1), batch.judged[:, :others]], 1)
    taken, rest = critic.advantage(features, actions).split([1, actions.shape[1] - 1], 1)
    # Without the centring, the error in a state's value would drown the action's effect.
    centred: Tensor = taken.squeeze(1) - (batch.log_mass[:, :others].softmax(-1) * rest).sum(-1)
    return centred


def evaluate(
    critic: Critic,
    batch: Batch,
    *,
    floor_margin: Scalar,
    centre: bool = False,
    rescale: bool = True,
    floor: Scalar | None = None,
    least_scale: Scalar | None = None,
) -> Evaluation:
    """Q and V above the floor, in units of the advantage's spread if `rescale`."""
    sampled, values = batch.advantages, batch.values
    if centre:
        # V moves by what Â loses, so Q, and with it the operator, stays as it was.
        lag = mean_of(sampled, batch.valid)
        sampled, values = sampled - lag, values + lag
    # Where all advantages are equal, their round-off must not be blown up into a signal.
    spread = mean_of(sampled.square(), batch.valid).sqrt() + 1e-5 * values.abs().mean() + 1e-8
    if least_scale is not None and critic.returns is not None:
        spread = torch.maximum(spread, least_scale * critic.returns.spread)
    if critic.advantages is None:
        advantages = sampled.unsqueeze(1)
    else:
        advantages = critic.advantage(critic.trunk(batch.critic_inputs), batch.judged)
        advantages = advantages - (batch.log_mass.exp() * advantages).sum(-1, keepdim=True)
    if floor is None:
        least = (values + advantages.amin(-1).clamp(max=0)).amin()
        v = values - least + floor_margin * spread
    else:
        v = values - floor
    if rescale:
        v, advantages = v / spread, advantages / spread
    log_prob = batch.policy.log_prob(batch.judged)
    q = v.unsqueeze(1) + advantages
    return Evaluation(
        batch.policy, batch.state_weight, batch.judged, batch.log_mass, log_prob, q, v
    )
