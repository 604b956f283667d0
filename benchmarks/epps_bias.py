"""The bias of EPPS from rollouts: one step from the uniform policy, beside the exact step.

    python -m benchmarks.epps_bias

The critic is a table, fitted by training's own learner. The figures are distances between two
distributions over states and actions, in total variation, with q standing for the uniform policy's.
"""

from typing import NamedTuple

import numpy as np
import torch

from benchmarks.peers import print_header, print_row
from oppg.agents.exact.evaluation import Solution
from oppg.agents.exact.flows import Flows
from oppg.agents.exact.policies import TablePolicy
from oppg.agents.exact.task import Task
from oppg.agents.operators import EntropicTarget, KLProjection
from oppg.agents.training import loop
from oppg.agents.training.agent import Agent
from oppg.agents.training.settings import LearningSettings
from oppg.agents.training.wiring import Method, build_learner
from oppg.envs.finite.finding import finite_model
from oppg.envs.making import EnvSpec, make_batch

GAMMA = 0.8
SETTINGS = {
    "gamma": GAMMA,
    "state_weighting": "discounted",
    "rollout": {"num_envs": 512, "length": 25},
    "advantage": {"scale": "none"},
    "update": {"epochs": 300, "minibatches": 1, "learning_rate": 0.2},
    "network": {"hidden": ()},
}


class Distances(NamedTuple):
    step: float  # from q to the exact x
    error: float  # from the sampled x to the exact x


def distances(spec: EnvSpec, target: EntropicTarget, seed: int = 0) -> Distances:
    task = Task(finite_model(spec), GAMMA)
    uniform = Solution(task, TablePolicy.tabular(task.model)())
    exact = Flows(task).dual(uniform, target).x[:-1]
    q = (1 - GAMMA) * uniform.values.d[:, None] * uniform.probabilities

    settings = LearningSettings.model_validate(SETTINGS)
    with make_batch(spec, settings.rollout.num_envs) as envs:
        learner = build_learner(Method(target, KLProjection()), settings, envs, [seed])
        learner.population.weights["policy"].zero_()
        learner.reset()
        batch = loop.estimate(learner, loop.collect(learner)[0])
        assert learner.critic_optimiser is not None
        learner.critic_optimiser.fit(loop.shuffle(learner, batch), batch)
        improved, _ = learner.population.run(Agent.improve, batch)
    pairs = (batch.flat_observations * task.model.actions + batch.actions).flatten().long()
    weight = batch.state_weight.flatten()
    # Each pair's mean x/q, which leaves out the noise in how often it was drawn.
    ratio = torch.bincount(pairs, weight * improved.score.flatten().exp()) / pairs.bincount(weight)
    sampled = q * ratio.view(q.shape).numpy()
    return Distances(*(float(np.abs(each - exact).sum() / 2) for each in (q, sampled)))


def main() -> None:
    print_header("chain's slip", "η", "k", "the exact step", "error", "error ÷ step")
    for slip, eta in (0.0, 5.0), (0.2, 5.0), (0.0, 1.0), (0.2, 1.0):
        for order in 0.5, 1.0:
            spec = EnvSpec("oppg/Chain-v0", kwargs={"slip": slip})
            step, error = distances(spec, EntropicTarget(order, eta))
            cells = f"{step:.3f}", f"{error:.3f}", f"{error / step:.0%}"
            print_row(f"{slip:g}", f"{eta:g}", f"{order:g}", *cells)


if __name__ == "__main__":
    main()
