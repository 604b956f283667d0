"""Replay hands on what was played, and Retrace learns π's Q from it whoever played."""

import itertools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from oppg.agents.estimators.returns import ahead, discounted_sums, td_errors
from oppg.agents.networks.trunk import Inputs
from oppg.agents.operators import BudgetedTarget, KLProjection
from oppg.agents.training import loop
from oppg.agents.training.agent import Agent
from oppg.agents.training.settings import LearningSettings
from oppg.agents.training.wiring import Method, build_learner
from oppg.envs.making import EnvSpec, make_batch


class Clock(gymnasium.Env):
    """Shows a number of its own, and the time. Action 1 pays 1."""

    observation_space = spaces.Box(0, 1e6, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = np.float32([self.np_random.integers(1e6), 0])
        return self.shown, {}

    def step(self, action):
        self.shown = self.shown + np.float32([0, 1])
        return self.shown, float(action), False, False, {}


class Till(Clock):
    def step(self, action):
        return np.zeros(2, np.float32), float(action), False, False, {}


def learner_of(env, seeds, **settings):
    rollout = {"collector": "replay", "num_envs": 2, "length": 7}
    settings = {"rollout": rollout, "critic": {"learner": "retrace"}, **settings}
    envs = make_batch(EnvSpec(factory=env), 2 * len(seeds))
    method = Method(BudgetedTarget(), KLProjection())
    learner = build_learner(method, LearningSettings.model_validate(settings), envs, seeds)
    learner.reset()
    return learner


def draw(learner):
    """Plays a rollout, and returns what the collector then hands on."""
    [drawn] = learner.population.run(Agent.batches, loop.collect(learner)[0])
    return drawn


def test_sequences_are_unbroken_and_cover_just_the_newest_steps_of_their_own_seed():
    learner = learner_of(Clock, [0, 1], replay={"size": 40, "length": 3})
    owners = learner.rollouts.envs.observations[:, 0].reshape(2, 2).tolist()
    for played in range(7, 50, 7):
        drawn = draw(learner)
        owner, time = drawn.observations.unbind(-1)
        assert (time.diff() == 1).all() and (owner.diff() == 0).all()
        assert torch.equal(drawn.rewards.float(), drawn.actions.squeeze(-1))
        for seed in 0, 1:
            assert set(owner[seed].flatten().tolist()) == set(owners[seed])
            assert time[seed].unique().tolist() == list(range(max(0, played - 20), played))


def test_no_return_crosses_into_an_environment_that_began_anew():
    learner = learner_of(Clock, [0])
    draw(learner)
    learner.rollouts.reset([5, 6])
    drawn = draw(learner)
    breaks = drawn.observations[..., 1].diff() != 1
    assert breaks.any() and torch.equal(breaks, drawn.truncated[..., :-1])


def test_retrace_is_unbiased_at_the_true_q_and_contracts_towards_it():
    """One state, where action 1 pays 1. Every way to play three steps is listed."""
    pi, behaviour, gamma = torch.tensor([0.2, 0.8]), torch.tensor([0.7, 0.3]), 0.5
    true = torch.tensor([0.0, 1.0]) + gamma * pi[1] / (1 - gamma)
    plays = torch.tensor(list(itertools.product([0, 1], repeat=3)))
    chance, never = behaviour[plays[:, 1:]].prod(-1), torch.zeros_like(plays).bool()

    def expected(q):
        next_values, log_ratios = (pi @ q).expand(plays.shape), (pi / behaviour).log()[plays]
        errors = td_errors(plays.float(), q[plays], next_values, never, gamma)
        found = q[plays] + discounted_sums(
            errors, never, gamma * ahead(log_ratios.exp().clamp(max=1))
        )
        return (chance * found[:, 0]).view(2, -1).sum(-1)

    assert expected(true).tolist() == pytest.approx(true.tolist())
    # An even error is left where a trace is cut or ends. Each step keeps Σ min(π, b) = ½ of it.
    left = gamma * 0.5 + gamma**2 * 0.25 + gamma**3 * 0.25
    assert expected(true + 1).tolist() == pytest.approx((true + left).tolist())


def test_the_critic_learns_the_current_policys_value_from_anothers_steps():
    update = {"learning_rate": 0.0, "epochs": 4, "minibatches": 4}
    critic = {"learner": "retrace", "learning_rate": 3e-3}
    learner = learner_of(
        Till, [0], gamma=0.5, update=update, critic=critic, network={"hidden": [8]}
    )
    for _ in range(50):  # by the uniform policy, which is worth 1
        draw(learner)
    learner.agent.policy.head.bias.data.copy_(torch.tensor([0.1, 0.9]).log())
    loop.train(learner, 30 * learner.settings.rollout_steps)
    value = learner.agent.estimator.critic(Inputs(torch.zeros(1, 2)))
    assert value.item() == pytest.approx(0.9 / (1 - 0.5), abs=0.1)


def test_a_trace_is_cut_by_how_much_less_the_current_policy_takes_the_action():
    """With Q = 0 everywhere, a return is its rewards, each weighed by the trace before it."""
    learner = learner_of(Till, [0], gamma=0.5, advantage={"gae_lambda": 1}, replay={"length": 3})
    weights = learner.agent.state_dict()
    for name in weights:
        if ".head." in name:
            weights[name].zero_()
    drawn = draw(learner)  # by the uniform policy
    weights["policy.head.bias"].copy_(torch.tensor([0.1, 0.9]).log())
    found = loop.estimate(learner, drawn).returns.view(-1, 3)[:, 0]

    first, second, third = drawn.rewards[0].unbind(-1)
    assert ((second == 0) & (third == 1)).any()
    trace = torch.where(second == 1, 1.0, 0.1 / 0.5)
    expected = first + 0.5 * second + 0.25 * trace * third
    assert found.tolist() == pytest.approx(expected.tolist(), abs=1e-5)
