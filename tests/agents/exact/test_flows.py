"""EPPS with nothing sampled. The reference values come from an independent convex solver."""

import numpy as np
import pytest
import torch

from oppg.agents.exact.average import AverageReward
from oppg.agents.exact.evaluation import Solution
from oppg.agents.exact.flows import Flows
from oppg.agents.exact.iteration import iterate
from oppg.agents.exact.policies import TablePolicy
from oppg.agents.exact.task import Task
from oppg.agents.operators import EntropicTarget, KLProjection
from oppg.envs.finite.finding import finite_model
from oppg.envs.finite.tasks import chain, random_mdp
from oppg.envs.making import EnvSpec
from oppg.errors import RunError

ORDERS = -1, 0, 0.5, 1, 2, 4
OBJECTIVES = {
    5: (1.729100, 1.633348, 1.566613, 1.513374, 1.456212, 1.411821),
    1: (2.551767, 2.668885, 2.682606, 2.589551, 2.019509, 1.623842),
}
TABLE = [
    (k, eta, each) for eta in OBJECTIVES for k, each in zip(ORDERS, OBJECTIVES[eta], strict=True)
]
CHAIN = AverageReward(chain().model)


def uniform(task):
    return Solution(task, TablePolicy.tabular(task.model)())


def test_the_chains_average_rewards():
    assert uniform(CHAIN).values.expected_return == pytest.approx(1.3125, abs=1e-12)
    assert CHAIN.optimal_return() == pytest.approx(3.6768, abs=1e-9)


@pytest.mark.parametrize(("order", "eta", "objective"), TABLE)
def test_primal_and_dual_match_the_table_and_iterate_to_the_optimum(order, eta, objective):
    flows, target = Flows(CHAIN), EntropicTarget(order, eta)
    primal, dual = flows.primal(uniform(CHAIN), target), flows.dual(uniform(CHAIN), target)
    assert (primal.objective, dual.objective) == pytest.approx((objective, objective), abs=1e-5)
    assert primal.x == pytest.approx(dual.x, abs=1e-5)
    steps = iterate(CHAIN, TablePolicy.tabular(CHAIN.model), target, KLProjection(), 100)
    assert any(abs(step.expected_return - 3.6768) < 1e-5 for step in steps)


def test_the_duals_variables_give_x_as_written():
    model, eta = CHAIN.model, 1.0
    dual = Flows(CHAIN).dual(uniform(CHAIN), EntropicTarget(2, eta))
    x, v, kappa = dual.x[:-1], dual.v[:-1], dual.kappa[:-1]
    q = np.array([[1 / 2], [1 / 4], [1 / 8], [1 / 16], [1 / 16]]) / 2
    reward, later = (
        np.bincount(model.pair, model.probability * each).reshape(5, 2)
        for each in (model.reward, v[model.next_state])
    )
    y = (reward + later - v[:, None] - dual.multiplier + kappa) / eta
    assert x == pytest.approx(q * (1 + y), abs=1e-9)
    assert (kappa > 0).any() and (kappa >= 0).all() and not x[kappa > 0].any()
    assert (reward * x).sum() == pytest.approx(x.sum(-1) @ v)


@pytest.mark.parametrize("order", [-1, 1, 3])
def test_with_a_discount_x_is_the_next_policys_own_distribution(order):
    task, target = Task(random_mdp(seed=3).model, gamma=0.9), EntropicTarget(order, 0.3)
    flows, policy = Flows(task), TablePolicy.tabular(task.model)
    dual = flows.dual(uniform(task), target)
    assert flows.primal(uniform(task), target).objective == pytest.approx(dual.objective, abs=1e-6)
    list(iterate(task, policy, target, KLProjection(), 1))
    after = Solution(task, policy())
    assert dual.x[:-1] == pytest.approx(
        0.1 * after.values.d[:, None] * after.probabilities, abs=1e-7
    )
    assert target(dual.evaluation).weight.numpy() == pytest.approx(after.values.d, abs=1e-6)


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalking-v1"])
def test_the_discounted_program_agrees_with_value_iteration(name):
    model, gamma = finite_model(EnvSpec(name)), 0.95
    v = np.zeros(model.states)
    for _ in range(700):
        outcomes = model.reward + gamma * v[model.next_state] * ~model.terminated
        v = np.bincount(model.pair, model.probability * outcomes).reshape(-1, 4).max(-1)
    found = Flows(Task(model, gamma)).best().objective / (1 - gamma)
    assert found == pytest.approx(model.start @ v, abs=1e-8)


def test_a_policy_that_splits_the_chain_has_no_average():
    stays_at_either_end = np.eye(2)[[1, 1, 1, 1, 0]]
    with pytest.raises(RunError, match="never meet"):
        AverageReward(chain(slip=0).model).values(stays_at_either_end)


@pytest.mark.parametrize("order", [0.0, 1.0, 2.0])
def test_a_scheduled_order_is_the_fixed_one(order):
    fixed, moving, y = EntropicTarget(order), EntropicTarget(), torch.linspace(-2, 0.5, 7).double()
    moving.order = torch.tensor(order).double()
    ratio = fixed.log_ratio(y).exp()
    torch.testing.assert_close(moving.log_ratio(y).exp(), ratio, atol=1e-2, rtol=0)
    torch.testing.assert_close(moving.penalty(ratio), fixed.penalty(ratio), atol=1e-2, rtol=0)
