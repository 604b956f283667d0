"""The trajectory formulation from rollouts."""

import numpy as np
import pytest
import torch

import oppg
from oppg.agents.exact.evaluation import Solution
from oppg.agents.exact.policies import TablePolicy
from oppg.agents.exact.task import Task
from oppg.agents.exact.trajectories import AtSteps, Trajectories
from oppg.agents.operators import AlphaProjection, ExponentialTarget, KLProjection, PolynomialTarget
from oppg.agents.training import loop
from oppg.agents.training.agent import Agent
from oppg.agents.training.settings import LearningSettings
from oppg.agents.training.wiring import Method, build_learner
from oppg.envs.finite.finding import finite_model
from oppg.envs.making import EnvSpec, make_batch
from oppg.errors import RunError, UsageError
from tests.tiny_envs import Aim, Toll, share_of

SHORT = {"formulation": "trajectory", "rollout": {"num_envs": 16, "length": 32}}


@pytest.mark.parametrize(
    "pair", [(PolynomialTarget(0.5), AlphaProjection(0.5)), (ExponentialTarget(), KLProjection())]
)
def test_the_sampled_gradient_is_the_enumerated_one(pair):
    """Episodes last from 1 to 5 steps, so that most rollouts of 6 cut one off."""
    kwargs = {"states": 3, "actions": 2, "outcomes": 2, "termination": 0.4, "seed": 1}
    spec = EnvSpec("oppg/RandomMDP-v0", kwargs=kwargs | {"max_episode_steps": 5})
    task, logits = Task(finite_model(spec), gamma=0.8, horizon=5), torch.tensor([0.15, -0.15])
    listed, policy = Trajectories(task), TablePolicy.shared(task.model)
    improved = pair[0](listed.evaluation(Solution(task, policy()), floor=0.0))
    policy.load_state_dict({"table": logits[None]})
    loss = improved.projected(pair[1], AtSteps(task, policy, listed)()).loss.mean()
    expected = torch.autograd.grad(loss, policy.table)[0][0].numpy()

    settings = LearningSettings(
        gamma=0.8,
        formulation="trajectory",
        rollout={"num_envs": 2000, "length": 6},
        advantage={"floor": 0.0, "scale": "none"},
        update={"entropy": 0.0},
        network={"hidden": ()},
    )
    with make_batch(spec, 2000) as envs:
        learner, found = build_learner(Method(*pair), settings, envs, [0]), []
        population = learner.population
        for _ in range(10):
            population.weights["policy"].zero_()
            batch = loop.estimate(learner, loop.collect(learner)[0])
            learner.agent.policy.head.bias.data.copy_(logits)
            loss, _ = population.map(
                Agent.policy_loss, batch, population.run(Agent.improve, batch)[0]
            )
            found.append(population.gradients(loss, ["policy"])[0][0, -2:].numpy())
    assert np.mean(found, 0) == pytest.approx(expected, rel=0.03)  # over 3 standard errors


@pytest.mark.parametrize("target", ["polynomial", "exponential", "transformed"])
def test_it_finds_the_best_policy(train, target):
    policy = oppg.load(train(Toll, None, target, "kl", total_steps=6000, **SHORT).path)
    assert min(share_of(policy, state, 0) for state in range(3)) > 0.9


def test_it_takes_continuous_actions(train):
    policy = oppg.load(train(Aim, "alpha", total_steps=15_000, **SHORT).path)
    for shown in np.float32([[-0.7], [0.7]]):
        assert policy.act(shown, deterministic=True) == pytest.approx(3 + shown, abs=0.2)


def test_what_has_no_trajectory_form_is_refused(train):
    with pytest.raises(UsageError, match="SoftmaxTarget has no trajectory form"):
        train(Toll, "ppo", **SHORT)
    with pytest.raises(UsageError, match="only whole episodes"):
        train(Toll, "line_search", **SHORT)
    with pytest.raises(RunError, match="one outlasted rollout"):
        train(Toll, formulation="trajectory", rollout={"length": 2})
