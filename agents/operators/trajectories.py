"""The trajectory formulation: a batch is one state, and its episodes are that state's actions.

A batch keeps a row for each step, so that networks, minibatches and solvers need not change. An
episode's steps follow one another, and its last holds its return and its mass. A target reads
that as it is. A projection is shown the one state, by `project`.

Shapes: B steps, A numbers in an action.
"""

from typing import Self

import torch
from torch import Tensor

from oppg.agents.operators.distributions import Distribution
from oppg.agents.operators.interface import Evaluation, ImprovedPolicy, Projection, ProjectionLoss
from oppg.agents.operators.records import Scalar


class EpisodeEvaluation(Evaluation):
    """K is 1, and V is the same in every row. A step's `state_weight` is its episode's mass."""

    timesteps: Tensor  # [B]: each step's place in its episode

    @classmethod
    def of(cls, steps: Evaluation, timesteps: Tensor, mass: Tensor) -> Self:
        """`steps.q` is read only at an episode's end. `mass` [B] is that of each step's episode."""
        is_last = (timesteps.roll(-1, 0) == 0).unsqueeze(-1)
        weight = mass / mass.mean()
        log_mass = (weight.unsqueeze(-1) * is_last).log()
        q = torch.where(is_last, steps.q, steps.v.unsqueeze(-1))
        return cls(
            steps.policy, weight, steps.actions, log_mass, steps.log_prob, q, steps.v, timesteps
        )

    def project(
        self, projection: ProjectionLoss, improved: ImprovedPolicy, fitted: Distribution
    ) -> Projection:
        """Every row gets the whole batch's loss."""
        log_total = self.log_mass.logsumexp(0)
        share = self.state_weight / log_total.exp()
        each = self.log_rho(fitted).squeeze(-1)
        earlier = each.cumsum(0) - each
        first = torch.arange(len(each), device=each.device) - self.timesteps
        earlier = earlier - earlier.gather(0, first)
        zeros = torch.zeros_like(each)
        state = Evaluation(
            policy=_Episodes(self.policy, share, zeros, zeros),
            state_weight=torch.ones_like(self.v[:1]),
            actions=self.actions.transpose(0, 1),
            log_mass=(self.log_mass - log_total).T,
            log_prob=zeros.unsqueeze(0),
            q=self.q.T,
            v=self.v[:1],
        )
        improved = improved.replace(
            evaluation=state,
            score=improved.score.T,
            baseline=improved.baseline[:1],
            state_weight=improved.state_weight.sum(0, keepdim=True) / self.state_weight.sum(),
        )
        found: Projection = projection(improved, _Episodes(fitted, share, earlier, each))
        return found.map(lambda whole: whole.expand_as(each) if whole.shape == (1,) else whole)


class _Episodes(Distribution):
    """A policy's episodes, as a density with respect to π's, so that the dynamics cancel.

    A divergence between episodes has no closed form. Each step's has, and their sum is unbiased
    once each is weighted by the ratio of the steps before it. It has no noise at z = π.
    """

    steps: Distribution
    share: Tensor  # [B]: the mass of each step's episode under π
    log_earlier: Tensor  # [B]: the log ratio to π of the episode's earlier steps
    log_own: Tensor  # [B]: and of this step

    @property
    def widths(self) -> tuple[int, int]:
        return self.steps.widths

    def log_prob(self, actions: Tensor) -> Tensor:
        return (self.log_earlier + self.log_own).unsqueeze(0)

    def entropy(self) -> Tensor:
        """Of the actions alone."""
        return self._sum(self.log_earlier, self.steps.entropy())

    def kl(self, other: Self) -> Tensor:
        return self._sum(self.log_earlier, self.steps.kl(other.steps))

    def log_overlap(self, other: Self, alpha: Scalar) -> Tensor:
        log_earlier = alpha * self.log_earlier + (1 - alpha) * other.log_earlier
        change = self._sum(log_earlier, self.steps.log_overlap(other.steps, alpha).expm1())
        # Far from π, a sample can lose more than all of the overlap.
        return change.clamp(min=torch.finfo(change.dtype).eps - 1).log1p()

    def sample(self, noise: Tensor) -> Tensor:
        raise NotImplementedError("Only an environment can draw an episode.")

    def _sum(self, log_weight: Tensor, of_steps: Tensor) -> Tensor:
        return (self.share * log_weight.exp() * of_steps).sum(0, keepdim=True)
