"""The records that carry what happened in the environments.

Shapes: N environments, T steps, B = N · T rows, D numbers in an observation, A in an action.
"""

from dataclasses import field
from typing import Any

import torch
from torch import Tensor

from oppg.agents.networks.encoders import structured
from oppg.agents.networks.trunk import Inputs
from oppg.agents.operators import Distribution
from oppg.agents.operators.records import Record
from oppg.envs.observations import ObservationLayout


class Experience(Record):
    """Consecutive steps of N environments, on the run's device. Each tensor is [N, T, ...]."""

    layout: ObservationLayout
    flat_observations: Tensor
    flat_next_observations: Tensor  # an episode's last observation where it ends
    actions: Tensor  # as drawn, not as clipped; a choice is its index, and bounds are ±1
    outputs: Tensor  # the parameters of the distribution that acted
    memory: Tensor  # the acting policy's recurrent state, before each step
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    timesteps: Tensor  # each step's place in its episode, from 0
    valid: Tensor | None  # if present, false for the steps that are no transitions
    info: dict[str, Tensor]  # the keys that a part or `rollout.info` asked for

    @property
    def observations(self) -> Any:
        """The observations in the space's own structure: a tensor, or dictionaries and tuples."""
        return structured(self.layout, self.flat_observations)

    @property
    def next_observations(self) -> Any:
        """What each step led to, in the same structure."""
        return structured(self.layout, self.flat_next_observations)

    @property
    def ended(self) -> Tensor:
        """Whether each step was its episode's last, for either reason."""
        return self.terminated | self.truncated


class Batch(Experience):
    """Experience with its estimates, as B rows. Each environment's steps follow one another.

    A minibatch is a `Batch` too, of shuffled rows.
    """

    length: int  # T
    sequence_length: int  # how many rows in a row stay together in a minibatch
    behaviour: Distribution  # the policy that acted
    policy: Distribution  # π, which is the same unless the estimator is off-policy
    state_weight: Tensor  # [B]
    candidates: Tensor  # [B, K, A]: the action taken, or those that a Q critic is asked about
    log_mass: Tensor  # [B, K]: the candidates' weights in a mean under π
    values: Tensor  # [B]: the baseline
    advantages: Tensor  # [B], of the actions taken
    critic_memory: Tensor
    features: Tensor | None = None  # while the policy is fitted, its last hidden layer
    extras: dict[str, Tensor] = field(default_factory=dict)  # an estimator's own, each [B, ...]
    max_bootstraps: int | None = None  # if known, a bound on the rows that are truncated or last

    @property
    def returns(self) -> Tensor:
        return self.values + self.advantages

    @property
    def policy_inputs(self) -> Inputs:
        """What the policy network takes, to give its distribution at these rows."""
        starts = self.timesteps == 0
        return Inputs(self.flat_observations, self.memory, starts, self.sequence_length)

    @property
    def critic_inputs(self) -> Inputs:
        return self.policy_inputs.replace(memory=self.critic_memory)

    def by_env(self, rows: Tensor) -> Tensor:
        """Returns a view of a whole batch's rows, [B, ...], as [N, T, ...]."""
        return torch.unflatten(rows, 0, (-1, self.length))
