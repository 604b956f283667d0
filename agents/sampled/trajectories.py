"""The trajectory formulation from rollouts: whole episodes, their returns, and no critic.

Shapes: N environments, T steps, B = N · T.
"""

from dataclasses import field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oppg.agents.operators import Evaluation
from oppg.agents.operators.trajectories import EpisodeEvaluation
from oppg.agents.sampled.collector import Collector, Rollout
from oppg.agents.sampled.critic_learner import CriticLearner
from oppg.agents.sampled.episodes import Episodes
from oppg.agents.sampled.estimation import Batch
from oppg.agents.sampled.parts import Shared
from oppg.agents.sampled.returns import generalised_advantages
from oppg.errors import RunError


class EpisodeCollector(Collector):
    """Starts each rollout afresh, so that one policy plays all of an episode."""

    def collect(self) -> Episodes:
        count = len(self.memory) // len(self._generators)
        generators = [rng for rng in self._generators if rng is not None]
        self.reset(
            [seed for rng in generators for seed in rng.integers(2**32, size=count).tolist()]
        )
        episodes = super().collect()
        if len(np.unique(episodes.envs)) < len(self.memory):
            length = self.rollout.rewards.shape[-1]
            raise RunError(
                f"formulation=trajectory needs whole episodes, but one outlasted rollout.length="
                f"{length}. Set that to the environment's time limit or more."
            )
        return episodes


class EpisodeBatch(Batch):
    """`values` is the episodes' mean return, and an episode's last step holds its advantage."""

    ages: Tensor = field(kw_only=True)  # [B]
    is_last: Tensor = field(kw_only=True)  # [B]
    mass: Tensor = field(kw_only=True)  # [B], of each step's episode


class EpisodeReturns(CriticLearner):
    learns_value = False

    def __init__(self, shared: Shared, rollout: Rollout) -> None:
        super().__init__(shared, rollout)
        self.solver = self.joint_loss = self._cut = None

    def evaluate(self, batch: Batch, **options: Any) -> Evaluation:
        assert isinstance(batch, EpisodeBatch)
        steps = super().evaluate(batch.replace(valid=batch.is_last), **options | {"centre": False})
        return EpisodeEvaluation.of(steps, batch.ages, batch.mass)

    def _estimate_seed(self, rollout: Rollout, memory: Tensor, noise: Tensor) -> Batch:
        ended = rollout.terminated | rollout.truncated  # [N, T]
        is_last = ended if rollout.valid is None else ended & rollout.valid
        # The episode that the rollout cuts off is dropped, and it tends to be a long one. Yet a
        # mean over the rest is unbiased: given their number, they are exchangeable with the first.
        counted = is_last.flip(-1).cumsum(-1).flip(-1) > 0
        counted = counted if rollout.valid is None else counted & rollout.valid
        mass = (counted / is_last.sum(-1, keepdim=True)).flatten()

        rewards = rollout.rewards.to(mass.dtype)
        zeros = torch.zeros_like(rewards)
        to_come = generalised_advantages(rewards, zeros, zeros, ended, ended, self._gamma, 1.0)
        returns = to_come.gather(-1, torch.arange(ended.shape[-1]).to(mass.device) - rollout.ages)
        is_last, returns = is_last.flatten(), returns.flatten()
        mean = (mass * is_last) @ returns / len(ended)

        steps = rollout.map(lambda tensor: tensor.flatten(0, 1))
        ones = torch.ones_like(mass)
        return EpisodeBatch(
            observations=steps.observations,
            policy_memory=steps.memory,
            critic_memory=steps.memory,
            starts=steps.ages == 0,
            span=ended.shape[-1],
            policy=self._agent.policy.distribution(steps.outputs),
            actions=steps.actions,
            values=mean * ones,
            advantages=(returns - mean) * is_last,
            state_weight=ones if steps.valid is None else ones * steps.valid,
            judged=steps.actions.unsqueeze(1),
            log_mass=zeros.reshape(-1, 1),
            valid=steps.valid,
            ages=steps.ages,
            is_last=is_last,
            mass=mass,
        )
