"""GAE's advantages, and what one odd number does to them."""

import gymnasium
import numpy as np
import pytest
import torch

from oppg.agents.networks.trunk import Inputs
from oppg.agents.operators import KLProjection, PolynomialTarget
from oppg.agents.training import loop
from oppg.agents.training.settings import LearningSettings
from oppg.agents.training.wiring import Method, build_learner
from oppg.envs.making import EnvSpec, make_batch
from oppg.errors import RunError
from tests.agents.estimators.test_returns import step_by_step
from tests.learners import learner_from
from tests.tiny_envs import ONLY_STATE, OneState


@pytest.mark.parametrize("limit", [1, 5, 20, 500])  # from every step truncated to none
def test_advantages_are_those_from_valuing_every_next_observation(limit):
    learner = learner_from(
        f"env.id=CartPole-v1 env.kwargs.max_episode_steps={limit} rollout.num_envs=3 "
        "rollout.length=37"
    )
    learner.reset()
    for _ in range(3):  # until its normalisers have seen a rollout, a critic says 0
        steps = loop.collect(learner)[0]
        with torch.no_grad():
            values, later = (
                learner.agent.estimator.critic(Inputs(x.flatten(0, 2))).view(3, 37)
                for x in (steps.flat_observations, steps.flat_next_observations)
            )
        found = loop.estimate(learner, steps).advantages.view(3, 37)
    assert limit == 1 or values.std() > 0.1
    for env in range(3):
        flags = steps.terminated[0, env], steps.truncated[0, env]
        expected = step_by_step(steps.rewards[0, env], values[env], later[env], *flags, 0.99, 0.9)
        assert found[env].numpy() == pytest.approx(expected, rel=1e-4, abs=1e-4)


def test_a_jackpot_counts_in_full_in_the_advantages_and_sets_the_scale_once_it_recurs():
    """Action 0 pays 1. Action 1 pays 2 or, once in 1,000 pulls, a million."""

    class Lottery(OneState):
        pulls = 0

        def step(self, action):
            self.pulls += int(action)
            reward = 1e6 if action and self.pulls % 1000 == 500 else 1.0 + action
            return ONLY_STATE, reward, True, False, {}

    settings = LearningSettings(rollout={"num_envs": 1, "length": 512}, advantage={"scale": "none"})
    with make_batch(EnvSpec(factory=Lottery), 1) as envs:
        learner = build_learner(Method(PolynomialTarget(), KLProjection()), settings, envs, [0])
        learner.population.weights["estimator"].zero_()  # so V is the returns' running mean
        learner.reset()
        advantages, values, stds = [], [], []
        for _ in range(32):
            batch = loop.estimate(learner, loop.collect(learner)[0])
            advantages += batch.advantages[batch.actions[..., 0] == 1].tolist()
            values += batch.values[batch.actions[..., 0] == 1].tolist()
            stds.append(learner.agent.estimator.critic.returns.std.item())
    q = 0.999 * 2 + 0.001 * 1e6
    assert np.mean(advantages[:4000]) == pytest.approx(q - np.mean(values[:4000]), rel=1e-6)
    assert stds[9] == pytest.approx(0.5, abs=0.02)  # after three jackpots
    assert stds[-1] > 100 * stds[9]  # after eight; it is on its way to 22,000


class Spike(gymnasium.Wrapper):
    def __init__(self, env, at, observation, reward):
        super().__init__(env)
        self.left, self.odd = at, (np.float32(observation), reward)

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.left -= 1
        is_odd = self.left == 0 and not Spike.is_spent
        Spike.is_spent |= is_odd
        return observation + is_odd * self.odd[0], reward + is_odd * self.odd[1], *rest


@pytest.mark.parametrize(
    ("at", "observation", "reward"), [(5, 1e20, 0), (5, 0, -1e9), (100, 0, 1e25)]
)
def test_one_odd_number_does_not_ruin_a_run(train, monkeypatch, at, observation, reward):
    monkeypatch.setattr(Spike, "is_spent", False, raising=False)
    run = train(
        lambda: Spike(gymnasium.make("CartPole-v1"), at, observation, reward), total_steps=25_000
    )
    assert Spike.is_spent and run.summary["return_mean"] > 150  # a random policy gets 22


def test_an_observation_that_overflows_a_network_with_no_normaliser_is_named(train, monkeypatch):
    monkeypatch.setattr(Spike, "is_spent", False, raising=False)
    with pytest.raises(RunError, match=r"One observation in its rollout held 3e\+38"):
        train(
            lambda: Spike(gymnasium.make("CartPole-v1"), 40, 3e38, 0),
            network={"encoder": "flatten", "activation": "relu"},
            total_steps=2048,
        )
