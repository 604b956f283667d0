"""The trajectory formulation with nothing sampled: every episode of a small task, listed.

Shapes: N episodes, B steps in all of them, S states, A actions.
"""

import numpy as np
import torch
from torch import Tensor

from oppg.agents.exact.evaluation import Solution, floor_under
from oppg.agents.exact.policies import ExactPolicy
from oppg.agents.exact.task import Task
from oppg.agents.operators import Categorical, Evaluation
from oppg.agents.operators.trajectories import EpisodeEvaluation
from oppg.envs.finite.model import Floats, Indices
from oppg.errors import UsageError

_MOST_STEPS = 500_000


class Trajectories:
    def __init__(self, task: Task) -> None:
        model = task.model
        outcomes = _every_episode(task)
        self._episode, self._timesteps = np.nonzero(outcomes >= 0)  # [B]
        outcome = outcomes[self._episode, self._timesteps]
        self.states, self._actions = np.divmod(model.pair[outcome], model.actions)  # [B]
        chances = model.probability[outcome] * np.where(
            self._timesteps, 1, model.start[self.states]
        )
        self._log_chance = np.bincount(self._episode, np.log(chances))
        scale = 1.0 if model.reward_scale is None else model.reward_scale[self._timesteps]
        rewards = task.gamma**self._timesteps * scale * model.reward[outcome]
        self.returns = np.bincount(self._episode, rewards).astype(float)  # [N]

    def probabilities(self, policy: Categorical) -> Floats:
        """[N]"""
        log_probs = policy.log_probs.numpy()[self.states, self._actions]
        chances: Floats = np.exp(self._log_chance + np.bincount(self._episode, log_probs))
        return chances

    def evaluation(self, solution: Solution, floor: float | None = None) -> EpisodeEvaluation:
        floor = floor_under(self.returns) if floor is None else floor
        policy = Categorical(solution.policy.log_probs[self.states])
        actions = torch.from_numpy(self._actions).double().view(-1, 1, 1)
        q = torch.from_numpy(self.returns[self._episode, None] - floor)
        v = torch.full_like(q[:, 0], solution.values.expected_return - floor)
        steps = Evaluation(
            policy, torch.ones_like(v), actions, 0 * q, policy.log_prob(actions), q, v
        )
        mass = self.probabilities(solution.policy)[self._episode]
        return EpisodeEvaluation.of(
            steps, torch.from_numpy(self._timesteps), torch.from_numpy(mass)
        )


class AtSteps(ExactPolicy):
    """A policy with a row for each listed step, in place of one for each state."""

    def __init__(self, task: Task, policy: ExactPolicy, trajectories: Trajectories) -> None:
        super().__init__(task.model)
        self.policy, self.states = policy, torch.from_numpy(trajectories.states)
        self.barred = self.barred[self.states]

    def logits(self) -> Tensor:
        return self.policy.logits().index_select(0, self.states)


def _every_episode(task: Task) -> Indices:
    """Each one's outcomes, and −1 after its end, [N, horizon]."""
    model, horizon = task.model, task.horizon
    if horizon is None:
        raise UsageError("formulation=trajectory lists every episode, so set a short horizon=.")
    possible = np.flatnonzero(model.allowed.ravel()[model.pair])
    bounds = np.searchsorted(model.pair[possible] // model.actions, np.arange(model.states + 1))
    states = np.flatnonzero(model.start)
    going = np.full((len(states), horizon), -1)
    ended: list[Indices] = []
    for step in range(horizon):
        counts = np.diff(bounds)[states]
        if (counts.sum() + sum(map(len, ended))) * horizon > _MOST_STEPS:
            raise UsageError(
                f"formulation=trajectory lists every episode, and at horizon={horizon} they pass "
                f"{_MOST_STEPS:,} steps in all. Lower the horizon, or use oppg train."
            )
        going = going.repeat(counts, 0)
        firsts = (bounds[states] - counts.cumsum() + counts).repeat(counts)
        going[:, step] = outcome = possible[firsts + np.arange(len(going))]
        over = model.terminated[outcome]
        ended.append(going[over])
        going, states = going[~over], model.next_state[outcome[~over]]
    return np.concatenate([*ended, going])
