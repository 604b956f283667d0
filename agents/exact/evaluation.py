"""From exact values to the record that operators read, and to ∇J and its surrogates."""

import numpy as np
import torch
from torch import Tensor

from oppg.agents.exact.policies import ExactPolicy
from oppg.agents.exact.task import Task, Values
from oppg.agents.operators import Categorical, Evaluation
from oppg.agents.solvers.line_search import gain
from oppg.envs.finite.model import Floats

_FLOOR_MARGIN = 0.1  # as a share of Q's range


def floor_under(q: Floats) -> float:
    """0 if that is low enough. Otherwise below every Q, as an action at the floor is lost."""
    if q.min() >= -1e-12 * q.max():
        return 0.0
    return float(q.min() - _FLOOR_MARGIN * (np.ptp(q) or -q.min()))


class Solution:
    """All that is known of one policy on a task."""

    def __init__(self, task: Task, policy: Categorical) -> None:
        self.task = task
        # Normalised again, since a float32 policy sums to 1 only roughly.
        self.policy = Categorical(policy.log_probs.detach().double().log_softmax(-1))
        self.probabilities = self.policy.log_probs.exp().numpy()
        self.values: Values = task.values(self.probabilities)

    @property
    def floor(self) -> float:
        return floor_under(self.values.q[self.task.model.allowed])

    def evaluation(self, floor: float | None = None, time_limit: int | None = None) -> Evaluation:
        """Every state and action. A `time_limit` cuts d short, as rollouts do, but not Q."""
        _, v, q, d = self.values
        floor = self.floor if floor is None else floor
        if time_limit is not None:
            d = self.task.visits(self.probabilities, time_limit).sum(0)
        log_probs, model = self.policy.log_probs, self.task.model
        actions = torch.arange(model.actions, dtype=torch.float64)
        return Evaluation(
            policy=self.policy,
            state_weight=torch.from_numpy(d),
            actions=actions.expand(model.states, -1).unsqueeze(-1),
            log_mass=log_probs.masked_fill(torch.from_numpy(~model.allowed), -torch.inf),
            log_prob=log_probs,
            q=torch.from_numpy(np.where(model.allowed, q, v[:, None]) - floor),
            v=torch.from_numpy(v - floor),
        )

    def lower_bound(self, other: Categorical) -> Tensor:
        """J(π) + G(other), which the other policy's J is never below."""
        return self.values.expected_return + gain(self.evaluation(self.task.safe_floor), other)

    def cpi_surrogate(self, other: Categorical) -> Tensor:
        """The first-order model of J(other) that TRPO and PPO climb. It is no bound."""
        expected_return, v, q, d = self.values
        weighted_advantage = torch.from_numpy(d[:, None] * (q - v[:, None]))
        return expected_return + (other.log_probs.exp() * weighted_advantage).sum()


def policy_gradient(task: Task, policy: ExactPolicy) -> tuple[Tensor, ...]:
    """∇J, with a tensor for each of the policy's parameters."""
    current = policy()
    surrogate = Solution(task, current).cpi_surrogate(current)
    return torch.autograd.grad(surrogate, list(policy.parameters()), materialize_grads=True)
