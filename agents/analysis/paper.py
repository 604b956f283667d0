"""The paper's experiment: four rooms, with one softmax for all states, exact and from rollouts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize, special
from torch import Tensor, nn

from oppg.agents.analysis.truth import Truth
from oppg.agents.exact.evaluation import Solution
from oppg.agents.exact.iteration import iterate
from oppg.agents.exact.policies import TablePolicy
from oppg.agents.exact.task import Task
from oppg.agents.operators import Categorical, PolynomialTarget, ProjectionLoss
from oppg.agents.solvers.interface import Descent, Solver
from oppg.agents.training import loop
from oppg.agents.training.settings import LearningSettings
from oppg.agents.training.wiring import Method, build_learner
from oppg.envs.finite.finding import finite_model
from oppg.envs.finite.model import Floats
from oppg.envs.making import EnvSpec, make_batch

FOUR_ROOMS = EnvSpec("oppg/FourRooms-v0")
# Whole episodes, plain returns and no margin, so that one iteration estimates an exact one.
SAMPLING = {
    "state_weighting": "discounted",
    "rollout": {"num_envs": 64, "length": 500},
    "advantage": {"gae_lambda": 1.0, "floor_margin": 0.0},
    "update": {"epochs": 1, "minibatches": 48, "learning_rate": 0.02, "max_kl": None},
    "network": {"hidden": ()},
}


class Surrogates(NamedTuple):
    expected_return: Floats
    lower_bound: Floats
    cpi: Floats


def four_rooms() -> Task:
    return Task(finite_model(FOUR_ROOMS), gamma=0.99)


def best_shared_return(task: Task) -> float:
    """Found from J alone, so that it owes nothing to the operators that it judges."""

    def negative(logits: Floats) -> float:
        return -task.values(
            np.tile(special.softmax(logits), (task.model.states, 1))
        ).expected_return

    return -float(optimize.minimize(negative, np.zeros(task.model.actions), tol=1e-7).fun)


def exact_returns(
    task: Task,
    target: PolynomialTarget,
    projection: ProjectionLoss,
    iterations: int,
    solver: Solver | None = None,
) -> Floats:
    steps = iterate(task, TablePolicy.shared(task.model), target, projection, iterations, solver)
    return np.array([step.expected_return for step in steps])


def sampled_returns(
    task: Task,
    target: PolynomialTarget,
    projection: ProjectionLoss,
    iterations: int,
    seeds: Sequence[int],
    solver: Solver | None = None,
) -> Floats:
    """The true J after each iteration of the training loop, [iterations, seeds]."""
    settings = LearningSettings.model_validate({"gamma": task.gamma, **SAMPLING})
    method = Method(
        target, projection, lambda shapes: _Sight(task.model.states), solver or Descent()
    )
    returns = []

    def record(iteration: loop.Iteration) -> None:
        returns.append([metrics["truth/return"] for metrics in iteration.metrics])

    with make_batch(FOUR_ROOMS, len(seeds) * settings.rollout.num_envs) as envs:
        learner = build_learner(method, settings, envs, seeds)
        # The policy is blinded, which leaves its bias as the shared logits. The critic still sees.
        for agent in learner.agents:
            agent.get_buffer("policy.trunk.encoder.custom.features").zero_()
        learner.reset()
        truth = Truth(task.model, learner, settings.rollout_steps)
        loop.train(learner, iterations * settings.rollout_steps, [truth, record])
    return np.array(returns)


def along_segment(task: Task, current: float, others: Floats) -> Surrogates:
    """J and its two models, built at t = `current`, at each t of `others`."""

    def policy(t: float) -> Categorical:
        """Down, left, up and right, in every state."""
        chances = torch.tensor([0.1, 0.1, 0.8 * t, 0.8 * (1 - t)], dtype=torch.float64)
        return Categorical(chances.log().expand(task.model.states, -1))

    here = Solution(task, policy(current))
    rows = [
        (Solution(task, z).values.expected_return, here.lower_bound(z), here.cpi_surrogate(z))
        for z in map(policy, others)
    ]
    return Surrogates(*np.array(rows).T)


class _Sight(nn.Module):
    """An encoder that looks up each state's features, one-hot at first."""

    features: Tensor

    def __init__(self, states: int) -> None:
        super().__init__()
        self.register_buffer("features", torch.eye(states))

    def forward(self, parts: dict[str, Tensor]) -> Tensor:
        return self.features[parts["observation"].long().squeeze(-1)]
