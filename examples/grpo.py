"""Group baselines in place of a critic, in the style of GRPO. From this folder:

    oppg train --config-dir conf agent=grpo env.id=CartPole-v1 rollout.length=500
    oppg validate --config-dir conf agent=grpo

The environments of a group start alike, and each episode is compared with the group's others.
GRPO itself counts an episode in its own baseline and divides by the group's standard deviation.
Both bias the gradient, so they are left out.
"""

import numpy as np
import torch

from oppg.parts import Batch, EpisodeCollector, Estimator, Setup, discounted_sums

GROUP = 4


class Groups(EpisodeCollector):
    """Resets each group's environments with one seed before every rollout."""

    def build_for(self, setup: Setup) -> None:
        if setup.settings.rollout.num_envs % GROUP:
            raise ValueError(f"rollout.num_envs must be a multiple of {GROUP}.")

    def reset_seeds(self, rng: np.random.Generator, count: int) -> list[int]:
        return [seed for seed in super().reset_seeds(rng, count // GROUP) for _ in range(GROUP)]


class GroupBaseline(Estimator):
    """A step's baseline is the mean return of the group's other episodes from the same step."""

    def estimate(self, batch: Batch) -> Batch:
        # Only each environment's first episode is sure to be whole, and to start with its group.
        is_first = batch.by_env(batch.timesteps) == torch.arange(batch.length).to(batch.timesteps)
        rewards = batch.by_env(batch.rewards) * is_first
        returns = discounted_sums(rewards, batch.by_env(batch.ended), self.settings.gamma)
        returns = returns.unflatten(0, (-1, GROUP))  # [groups, GROUP, steps]
        baseline = (returns.sum(1, keepdim=True) - returns) / (GROUP - 1)
        return batch.replace(
            values=baseline.flatten(),
            advantages=(returns - baseline).flatten(),
            valid=is_first.flatten(),
            state_weight=batch.state_weight * is_first.flatten(),
        )
