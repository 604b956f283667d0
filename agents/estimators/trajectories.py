"""The trajectory formulation from rollouts: whole episodes, their returns, and no critic.

Shapes: N environments, T steps, B = N · T.
"""

import torch
from torch import Tensor

from oppg.agents.estimators.estimator import Estimator
from oppg.agents.estimators.returns import discounted_sums
from oppg.agents.experience import Batch
from oppg.agents.networks.moments import RunningMoments
from oppg.agents.operators import Evaluation
from oppg.agents.operators.trajectories import EpisodeEvaluation
from oppg.agents.part import Setup


class EpisodeReturns(Estimator):
    """`values` is the episodes' mean return, and an episode's last step holds its advantage."""

    def build_for(self, setup: Setup) -> None:
        uncentred = setup.settings.advantage.model_copy(update={"centre": False})
        changes = {"advantage": uncentred, "state_weighting": "even"}
        self.settings = setup.settings.model_copy(update=changes)
        self.returns = RunningMoments(()) if setup.settings.critic.normalise else None

    def estimate(self, batch: Batch) -> Batch:
        ended, valid = batch.by_env(batch.ended), batch.by_env(batch.state_weight > 0)
        is_last = ended & valid
        # The episode that the rollout cuts off is dropped, and it tends to be a long one. Yet a
        # mean over the rest is unbiased: given their number, they are exchangeable with the first.
        counted = (is_last.flip(-1).cumsum(-1).flip(-1) > 0) & valid
        mass = (counted / is_last.sum(-1, keepdim=True)).flatten()

        to_go = discounted_sums(batch.by_env(batch.rewards), ended, self.settings.gamma)
        firsts = torch.arange(batch.length, device=mass.device) - batch.by_env(batch.timesteps)
        is_last, returns = is_last.flatten(), to_go.gather(-1, firsts).flatten()
        mean = (mass * is_last) @ returns / len(ended)
        batch = batch.replace(
            values=mean * torch.ones_like(mass),
            advantages=(returns - mean) * is_last,
            extras={"is_last": is_last, "mass": mass},
        )
        if self.returns is not None:
            self.returns.observe(batch.returns, batch.valid)
        return batch

    def return_std(self) -> Tensor | None:
        return None if self.returns is None else self.returns.std

    def evaluate(self, batch: Batch) -> Evaluation:
        steps = super().evaluate(batch.replace(valid=batch.extras["is_last"]))
        return EpisodeEvaluation.of(steps, batch.timesteps, batch.extras["mass"])
