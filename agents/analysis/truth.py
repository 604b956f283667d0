"""Logs exact quantities of the policy that is being trained on a finite environment."""

from contextlib import suppress
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from torch import Tensor

from oppg.agents.estimators.gae import GAE
from oppg.agents.estimators.retrace import Retrace
from oppg.agents.networks.trunk import Inputs
from oppg.agents.operators import Categorical
from oppg.agents.training.agent import Agent
from oppg.agents.training.learner import Learner
from oppg.agents.training.loop import Iteration
from oppg.envs.finite.finding import finite_model
from oppg.envs.finite.model import FiniteModel
from oppg.envs.making import EnvSpec
from oppg.errors import UsageError

if TYPE_CHECKING:
    from oppg.agents.exact.evaluation import Solution

# Unasked, the truth is logged only while it takes a small share of the run.
_MOST_STATES_UNASKED = 600
_MEASUREMENTS = 50
_LEAST_STEPS_BETWEEN = 4096


def watch_truth(
    spec: EnvSpec, wanted: bool | Literal["auto"], total_steps: int, learner: Learner
) -> Truth | None:
    every_steps = max(total_steps // _MEASUREMENTS, _LEAST_STEPS_BETWEEN)
    envs = learner.rollouts.envs
    actions, env = envs.action_layout, envs.only_member
    if wanted != "auto":
        return Truth(finite_model(spec, env=env), learner, every_steps) if wanted else None
    if actions.counts and actions.size == 1 and envs.backend != "vector":
        with suppress(UsageError):
            model = finite_model(spec, max_states=0, env=env)  # so nothing is enumerated
            if model.states <= _MOST_STATES_UNASKED:
                return Truth(model, learner, every_steps)
    return None


class Truth:
    """Measures the first and the last policy, and one every so many steps."""

    def __init__(self, model: FiniteModel, learner: Learner, every_steps: int) -> None:
        from oppg.agents.exact.task import Task  # SciPy is slow to import

        settings = learner.settings
        if settings.network.memory:
            raise UsageError("A policy with a memory has no exact values. Set logging.truth=false.")
        self._learner, self._every_steps = learner, every_steps
        self._task = Task(model, settings.gamma, model.time_limit if settings.gamma == 1 else None)
        self._optimum = self._task.optimal_return()
        self._inputs = Inputs(torch.from_numpy(model.views[0]).to(learner.population.device))
        self._previous: list[Solution] = []
        agent = learner.agent
        learns_another = agent.actor is not agent.policy or agent.rewards
        self._critic_learns_v = type(agent.estimator) in (GAE, Retrace) and not learns_another

    def __call__(self, iteration: Iteration) -> None:
        steps, stride = self._learner.steps, self._learner.settings.rollout_steps
        is_due = steps == stride or iteration.is_last or steps % self._every_steps < stride
        # The slack is that of one update, so the policy before it is needed too.
        is_next = (steps + stride) % self._every_steps < stride
        measured = self._solve() if is_due or is_next else []
        for seed, (solution, critic) in enumerate(measured if is_due else []):
            expected_return, v, _, d = solution.values
            metrics = iteration.metrics[seed]
            metrics["truth/return"] = expected_return
            metrics["truth/gap_to_optimum"] = self._optimum - expected_return
            if self._critic_learns_v:
                squares = (critic.numpy() - v) ** 2
                metrics["truth/critic_error"] = float(np.sqrt(d @ squares / d.sum()))
            if self._previous:
                bound = self._previous[seed].lower_bound(solution.policy).item()
                metrics["truth/bound_slack"] = expected_return - bound
        self._previous = [solution for solution, _ in measured]
        iteration.is_detailed |= is_due

    @torch.no_grad()
    def _solve(self) -> list[tuple[Solution, Tensor]]:
        """For each seed, the solved policy and the critic's V at every state."""
        from oppg.agents.exact.evaluation import Solution

        rows = torch.from_numpy(self._task.model.views[1])
        with self._learner.population.probing("policy", "estimator"):
            outputs = self._learner.population.each(self._outputs)
        log_probs, values = (torch.stack(x).cpu()[:, rows] for x in zip(*outputs, strict=True))
        solutions = (Solution(self._task, Categorical(each)) for each in log_probs)
        return list(zip(solutions, values, strict=True))

    def _outputs(self, agent: Agent) -> tuple[Tensor, Tensor]:
        actions = torch.arange(self._task.model.actions).to(self._inputs.observations.device)
        every = actions.float().expand(len(self._inputs.observations), -1).unsqueeze(-1)
        log_probs = agent.policy(self._inputs).log_prob(every)
        critic = getattr(agent.estimator, "critic", None) if self._critic_learns_v else None
        return log_probs, log_probs[:, 0] if critic is None else critic(self._inputs)
