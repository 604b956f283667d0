"""The solvers on the exact path, where each has an independent answer."""

import copy
from unittest.mock import Mock, patch

import pytest
import torch
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

from oppg.agents.exact.evaluation import Solution, policy_gradient
from oppg.agents.exact.policies import TablePolicy
from oppg.agents.operators import (
    AlphaProjection,
    Categorical,
    Evaluation,
    ExponentialTarget,
    Gaussian,
    PolynomialTarget,
    Product,
)
from oppg.agents.solvers.gradient import GradientStep, NaturalGradient
from oppg.agents.solvers.repeated_kl import RepeatedKL
from tests.agents.exact.test_facts import KL, SOUND_PAIRS, for_random, linear, step, tabular
from tests.scripts.test_exact import exact

REINFORCE = PolynomialTarget(), KL


def stepped(task, policy, *method):
    policy = copy.deepcopy(policy)
    step(task, policy, *method)
    return policy


def chances(policy):
    return policy().log_probs.exp()


@for_random(examples=5)
def test_reinforce_steps_along_the_policy_gradient(task):
    policy = linear(task)
    gradient = parameters_to_vector(policy_gradient(task, policy))
    visits = Solution(task, policy()).values.d.sum()
    for solver, expected in (
        (GradientStep(0.7, torch.inf), 0.7 * gradient / visits),
        (GradientStep(1e9, 0.2), 0.2 * gradient / gradient.norm()),
    ):
        after = stepped(task, policy, *REINFORCE, solver)
        moved = parameters_to_vector(after.parameters()) - parameters_to_vector(policy.parameters())
        assert_close(moved, expected)


@for_random(examples=5)
def test_an_undamped_natural_step_of_any_sound_pair_is_the_exponential_target(task):
    policy, solver = tabular(task), NaturalGradient(torch.inf, 1.5, damping=0, iterations=200)
    expected = chances(stepped(task, policy, ExponentialTarget(1.5), KL))
    for pair in SOUND_PAIRS:
        assert_close(chances(stepped(task, policy, *pair, solver)), expected, atol=1e-5, rtol=0)


@for_random(examples=5)
def test_a_small_natural_step_moves_by_its_budget(task):
    found = step(task, linear(task), *REINFORCE, NaturalGradient(1e-7, damping=0, iterations=50))
    assert found.diagnostics["policy/kl_moved"] == pytest.approx(1e-7, rel=0.01)


def test_the_search_holds_the_budget_where_the_bare_step_overshoots():
    overshot = []

    @for_random(examples=8)
    def check(task):
        policy, moved = tabular(task, 3.0), []
        for backtracks in 0, 10:
            solver = NaturalGradient(0.05, damping=1e-6, iterations=50, backtracks=backtracks)
            found = step(task, copy.deepcopy(policy), *REINFORCE, solver)
            moved.append(found.diagnostics["policy/kl_moved"])
        assert 0 < moved[1] <= 0.05
        overshot.append(moved[0] > 0.05)

    check()
    assert any(overshot)


@for_random(examples=3)
def test_the_search_undoes_a_step_that_never_fits(task):
    policy, solver = tabular(task), NaturalGradient(1e-3, damping=0, backtracks=2)
    # A direction that F did not shape is far too long for the size that is worked out for it.
    with patch("oppg.agents.solvers.gradient._conjugate_gradient", lambda _, g, steps: 1e9 * g):
        after = stepped(task, policy, *REINFORCE, solver)
    assert torch.equal(after.table, policy.table)


@for_random(examples=2)
def test_repeated_kl_projections_agree_with_the_alpha_projection(task):
    for policy, target in (
        (linear(task), PolynomialTarget(0.6)),
        (TablePolicy.shared(task.model), ExponentialTarget(3.0)),
    ):
        direct, once, repeated = (
            chances(stepped(task, policy, target, AlphaProjection(0.6), solver))
            for solver in (None, RepeatedKL(1), RepeatedKL(18))
        )
        assert_close(repeated, direct, atol=1e-5, rtol=0)
        assert (once - direct).abs().max() > 1e-4


def test_a_round_has_the_alpha_projections_gradient_on_one_drawn_hybrid_action():
    """So from rollouts the two ways share their fixed points, and their noise."""
    torch.manual_seed(0)

    def hybrid(x):
        return Product([Categorical(x[:, :3].log_softmax(-1)), Gaussian(x[:, 3:5], x[:, 5:])])

    pi, outputs = hybrid(torch.randn(6, 7).double()), torch.randn(6, 7).double().requires_grad_()
    actions, q = pi.sample(torch.randn(6, 1, 5).double()), 9 + torch.randn(6, 1).double()
    ones = torch.ones_like(q[:, 0])
    known = Evaluation(pi, ones, actions, 0 * q, pi.log_prob(actions), q, 9 * ones)
    improved, projection = PolynomialTarget(0.3)(known), AlphaProjection(0.3)
    fitting = Mock(projection=projection, map=lambda f, x: f(hybrid(outputs.detach()), x))
    RepeatedKL(1)(fitting, improved)
    losses = (
        KL(*fitting.descend.call_args.args, hybrid(outputs)),
        projection(improved, hybrid(outputs)),
    )
    assert_close(*(torch.autograd.grad(each.loss.sum(), outputs) for each in losses))


@pytest.mark.parametrize(
    "choice", ["reinforce", "npg", "trpo", "mpo_dual", "v_mpo", "alpha solver=repeated_kl"]
)
def test_each_agent_gains_on_the_exact_path(tmp_path, choice):
    before, after = exact(tmp_path, f"agent={choice} env=chain iterations=1")["returns"]
    assert after > before
