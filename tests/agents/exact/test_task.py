from dataclasses import replace

import gymnasium
import numpy as np
import pytest

from oppg.agents.exact import linear
from oppg.agents.exact.task import Task
from oppg.envs.finite.finding import finite_model
from oppg.envs.finite.grids import grid_model
from oppg.envs.finite.tasks import random_mdp
from oppg.envs.making import EnvSpec
from oppg.errors import UsageError


def random_policy(model):
    return np.random.default_rng(0).dirichlet(np.ones(model.actions), model.states)


def episodes(model, policy, gamma, state, step=0):
    """The probability, the return and the (state, action) pairs of every way to go on."""
    for outcome in np.flatnonzero(model.pair // model.actions == state):
        action = model.pair[outcome] % model.actions
        chance = policy[state, action] * model.probability[outcome]
        reward = model.reward[outcome] * model.reward_scale[step]
        rests = [(1, [], [])]
        if not model.terminated[outcome] and step + 1 < model.time_limit:
            rests = episodes(model, policy, gamma, model.next_state[outcome], step + 1)
        for p, returns, pairs in rests:
            yield (
                chance * p,
                [reward + gamma * sum(returns[:1]), *returns],
                [(state, action), *pairs],
            )


@pytest.mark.parametrize("gamma", [0.8, 1.0])
def test_a_horizon_agrees_with_listing_every_episode(gamma):
    model = random_mdp(3, 2, 2, termination=0.2).model
    model = replace(model, time_limit=4, reward_scale=np.array([1, 0.7, -0.5, 0.2]))
    policy, task = random_policy(model), Task(model, gamma)
    visits, earned, moments = np.zeros((3, 2)), np.zeros((3, 2)), np.zeros(2)
    for start in range(3):
        for chance, returns, pairs in episodes(model, policy, gamma, start):
            chance *= model.start[start]
            moments += chance * returns[0] ** np.array([1, 2])
            for step, pair in enumerate(pairs):
                visits[pair] += chance * gamma**step
                earned[pair] += chance * gamma**step * returns[step]
    values = task.values(policy)
    assert values.expected_return == pytest.approx(moments[0])
    assert values.d == pytest.approx(visits.sum(-1))
    assert values.q == pytest.approx(earned / visits)
    assert values.v == pytest.approx(earned.sum(-1) / visits.sum(-1))
    assert task.return_variance(policy) == pytest.approx(moments[1] - moments[0] ** 2)


@pytest.mark.parametrize("widest_band", [0, 1500], ids=["series", "factors"])
def test_no_horizon_is_the_limit_of_long_ones(widest_band, monkeypatch):
    monkeypatch.setattr(linear, "_WIDEST_BAND", widest_band)
    model = random_mdp().model
    policy, endless, long = random_policy(model), Task(model, 0.9), Task(model, 0.9, 400)
    for found, expected in zip(endless.values(policy), long.values(policy), strict=True):
        assert found == pytest.approx(expected, rel=1e-10)
    assert endless.return_variance(policy) == pytest.approx(long.return_variance(policy))
    assert endless.optimal_return() == pytest.approx(long.optimal_return())


def test_tiny_values_keep_their_relative_accuracy():
    forward = np.tile([0, 0, 0, 1.0], (202, 1))
    values = Task(grid_model("S" + "." * 200 + "G"), 0.5).values(forward)
    assert values.expected_return == pytest.approx(0.5**200, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        *(
            (name, {})
            for name, spec in gymnasium.registry.items()
            if "toy_text" in str(spec.entry_point) and "Blackjack" not in name
        ),
        ("Taxi-v4", {"is_rainy": True}),
    ],
)
def test_optimum_agrees_with_value_iteration_on_the_upstream_table(name, kwargs):
    env, gamma = gymnasium.make(name, **kwargs).unwrapped, 0.9
    rows = [(s, a, *outcome) for s in env.P for a in env.P[s] for outcome in env.P[s][a]]
    state, action, chance, following, reward, done = map(np.array, zip(*rows, strict=True))
    v = np.zeros(len(env.P))
    for _ in range(300):
        q = np.zeros((len(v), env.action_space.n))
        np.add.at(q, (state, action), chance * (reward + gamma * v[following] * ~done))
        v = q.max(-1)
    task = Task(finite_model(EnvSpec(name, kwargs=kwargs)), gamma)
    assert task.optimal_return() == pytest.approx(env.initial_state_distrib @ v, abs=1e-10)


def test_minigrid_optimum_is_the_shortest_path():
    task = Task(finite_model(EnvSpec("MiniGrid-Empty-5x5-v0")), 0.9)
    assert task.optimal_return() == pytest.approx(0.9**4 * (1 - 0.9 * 5 / 100))


@pytest.mark.parametrize(("gamma", "horizon"), [(1.0, None), (-0.1, 5), (0.9, 0), (0.9, 10**9)])
def test_bad_settings_are_refused(gamma, horizon):
    with pytest.raises(UsageError, match="must be"):
        Task(random_mdp().model, gamma, horizon)
