"""The trajectory formulation, on MDPs whose episodes can all be listed."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from oppg.agents.exact.evaluation import Solution, policy_gradient
from oppg.agents.exact.iteration import iterate
from oppg.agents.exact.policies import TablePolicy
from oppg.agents.exact.task import Task
from oppg.agents.exact.trajectories import AtSteps, Trajectories
from oppg.agents.operators import (
    AlphaProjection,
    ExponentialTarget,
    KLProjection,
    PolynomialTarget,
    RenyiProjection,
    ReverseKLProjection,
    TransformedTarget,
)
from oppg.envs.finite.grids import grid_model
from oppg.envs.finite.tasks import random_mdp

KL = KLProjection()


class Case:
    """A random task, its policy π, and another policy z."""

    def __init__(self, seed, lowest=0.0):
        model = random_mdp(3, 2, outcomes=2, termination=0.3, seed=seed).model
        mask = np.array([[True, True], [True, True], [seed % 2, True]], bool)
        model = replace(model, reward=model.reward + lowest, mask=mask)
        self.task = Task(model, gamma=0.8, horizon=4)
        self.listed = Trajectories(self.task)
        torch.manual_seed(seed)
        self.policy, self.other = TablePolicy.tabular(model), TablePolicy.tabular(model)
        for each in self.policy, self.other:
            torch.nn.init.normal_(each.table)
        self.solution = Solution(self.task, self.policy())
        self.value = self.solution.values.expected_return
        self.chances = self.listed.probabilities(self.solution.policy)

    def projected(self, target, projection, policy):
        improved = target(self.listed.evaluation(self.solution))
        return improved.projected(projection, AtSteps(self.task, policy, self.listed)())

    def improved_return(self, target):
        improved = target(self.listed.evaluation(self.solution))
        return float((improved.log_mass.softmax(0) * improved.evaluation.q).sum())


def for_random(lowest=(0.0,)):
    cases = st.builds(Case, st.integers(0, 10_000), st.sampled_from(lowest))
    return lambda test: settings(max_examples=5)(given(cases)(test))


@for_random(lowest=(0.0, -0.7))
def test_the_list_agrees_with_dynamic_programming(case):
    returns, chances = case.listed.returns, case.chances
    assert (chances.sum(), chances @ returns) == pytest.approx((1, case.value))
    variance = case.task.return_variance(case.solution.probabilities)
    assert chances @ (returns - case.value) ** 2 == pytest.approx(variance)


@for_random()
def test_an_increasing_transform_gains_the_covariance(case):
    returns, chances, value = case.listed.returns, case.chances, case.value
    variance = case.task.return_variance(case.solution.probabilities)
    found = case.improved_return(PolynomialTarget())
    assert found == pytest.approx(value * (1 + variance / value**2))
    for target, f in [
        (PolynomialTarget(0.25), returns**4),
        (ExponentialTarget(3.0), np.exp(3 * returns)),
        (TransformedTarget(torch.log1p), np.log1p(returns)),
    ]:
        gain = chances @ ((returns - value) * f) / (chances @ f)
        assert gain > 0 and case.improved_return(target) == pytest.approx(value + gain)


@for_random()
def test_each_divergence_is_that_between_whole_episodes(case):
    mu = case.chances * np.exp(2 * case.listed.returns)
    mu, z = mu / mu.sum(), case.listed.probabilities(Solution(case.task, case.other()).policy)
    overlap, at_policy = (mu**0.3 @ each**0.7 for each in (z, case.chances))
    for projection, expected in [
        (KL, mu @ np.log(mu / z)),
        (AlphaProjection(0.3), (1 - overlap) / 0.7),
        (RenyiProjection(0.3), -at_policy * np.log(overlap) / 0.7),
        (ReverseKLProjection(), z @ np.log(z / mu) / 2),
    ]:
        found = case.projected(ExponentialTarget(2.0), projection, case.other)
        assert found.diagnostics["divergence"].mean().item() == pytest.approx(expected)


@for_random(lowest=(0.0, -0.7))
def test_matching_pairs_have_the_policy_gradient(case):
    (expected,) = policy_gradient(case.task, case.policy)
    for alpha, projection in (1.0, KL), (0.3, AlphaProjection(0.3)), (0.3, RenyiProjection(0.3)):
        loss = case.projected(PolynomialTarget(alpha), projection, case.policy).loss.mean()
        assert_close(-torch.autograd.grad(loss, case.policy.table)[0], expected)


@for_random(lowest=(0.0, -0.7))
def test_op_reinforces_loss_bounds_the_return_and_so_raises_it(case):
    loss = case.projected(PolynomialTarget(), KL, case.other).loss.mean().item()
    assert Solution(case.task, case.other()).values.expected_return >= case.value - loss
    steps = iterate(case.task, case.policy, PolynomialTarget(), KL, 2, trajectories=case.listed)
    assert (np.diff([step.expected_return for step in steps]) > 0).all()


def test_the_forms_take_one_step_only_where_the_last_reward_is_the_only_one():
    def gap(task):
        policies = [TablePolicy.shared(task.model) for _ in range(2)]
        for policy, listed in zip(policies, [None, Trajectories(task)], strict=True):
            list(iterate(task, policy, PolynomialTarget(), KL, 1, trajectories=listed))
        return (policies[0]().log_probs - policies[1]().log_probs).abs().max()

    assert gap(Task(grid_model("#####\n#..G#\n#S..#\n#####"), gamma=0.9, horizon=5)) < 1e-6
    assert gap(Case(0).task) > 1e-3
