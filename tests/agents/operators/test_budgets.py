"""Practical MPO's operators and the transformed target, against their definitions."""

import numpy as np
import pytest
import torch
from scipy import optimize, special
from torch.testing import assert_close

from oppg.agents.exact.evaluation import Solution
from oppg.agents.operators import (
    BudgetedTarget,
    Evaluation,
    ExponentialTarget,
    Gaussian,
    PolynomialTarget,
    TopHalfTarget,
    TransformedTarget,
    TrustRegionProjection,
)
from tests.agents.exact.test_facts import KL, for_random, step, tabular


def dual_temperature(q, mass, share, budget):
    """The minimum of η ε + η Σₛ share · log Σₐ mass · exp(Q / η)."""

    def dual(log_eta):
        eta = np.exp(log_eta)
        return eta * (budget + share @ special.logsumexp(q / eta, -1, b=mass))

    return np.exp(optimize.minimize_scalar(dual, bounds=(-12, 12), method="bounded").x)


def drawn(states, count, q):
    """A standard Gaussian's evaluation, where Q is a function of the action."""
    actions = torch.randn(states, count, 1, generator=torch.Generator().manual_seed(0))
    policy, values = Gaussian(*torch.zeros(2, states, 1)), q(actions.squeeze(-1))
    log_mass, log_prob = torch.full_like(values, -np.log(count)), policy.log_prob(actions)
    v = values.mean().expand(states)
    return Evaluation(policy, torch.ones(states), actions, log_mass, log_prob, values, v)


@for_random(examples=5)
def test_the_temperature_minimises_the_dual_at_any_scale(task):
    known = Solution(task, tabular(task)()).evaluation()
    share = (known.state_weight / known.state_weight.sum()).numpy()
    expected = dual_temperature(known.q.numpy(), known.mass.numpy(), share, 0.05)
    for scale in 1e-6, 1e6:
        improved = BudgetedTarget(0.05)(known.replace(q=known.q * scale, v=known.v * scale))
        assert improved.temperature.item() == pytest.approx(expected * scale, rel=1e-3)


@for_random(examples=3)
def test_a_budget_that_cannot_be_spent_gives_greed_and_equal_values_give_no_change(task):
    known = Solution(task, tabular(task)()).evaluation()
    assert torch.equal(BudgetedTarget(50.0)(known).log_mass.argmax(-1), known.q.argmax(-1))
    flat = known.replace(q=known.v.unsqueeze(-1).expand_as(known.q))
    for target in BudgetedTarget(), TopHalfTarget():
        assert_close(target(flat).log_mass, known.log_mass)


def test_top_half_gives_v_mpos_weights():
    known = drawn(101, 1, lambda action: 5 + action**3)
    q = known.q.double().numpy().ravel()
    kept = q >= np.median(q)
    eta = dual_temperature(q[None, kept], 1 / kept.sum(), np.ones(1), 0.1)
    expected = special.softmax(np.where(kept, q / eta, -np.inf))
    improved = TopHalfTarget(0.1)(known)
    found = (improved.weight * improved.log_mass.exp().squeeze(-1)).numpy() / len(q)
    assert found == pytest.approx(expected, rel=2e-3, abs=1e-8)


@for_random(examples=1, horizons=(None,))
def test_a_tabular_trust_region_mixes_the_target_with_the_policy(task):
    policy, target = tabular(task), BudgetedTarget(0.1)
    known = Solution(task, policy()).evaluation()
    pi, mu, d = known.mass, target(known).log_mass.exp(), known.state_weight

    def excess(share):
        return float(d @ (pi * (pi / pi.lerp(mu, share)).log()).sum(-1) / d.sum()) - 0.004

    found = step(task, policy, target, TrustRegionProjection(0.004))
    assert found.diagnostics["policy/kl_moved"] == pytest.approx(0.004, rel=0.01)
    expected = pi.lerp(mu, optimize.brentq(excess, 0, 0.999))
    assert_close(policy().log_probs.exp(), expected, atol=1e-3, rtol=0)


def test_a_gaussians_mean_and_spread_are_each_held_to_their_own_budget():
    improved = BudgetedTarget(0.3)(drawn(8, 64, lambda action: 50 - (action - 1) ** 2))
    projection, z = TrustRegionProjection(0.02, 0.002), torch.zeros(2, requires_grad=True)
    descent = torch.optim.SGD([{"params": [z], "lr": 0.1}, {"params": [projection.duals]}], 0.3)
    for _ in range(200):
        descent.zero_grad()
        projection(improved, Gaussian(*z.view(2, 1, 1).expand(2, 8, 1))).loss.mean().backward()
        descent.step()
    mean, log_std = z.tolist()
    assert mean > 0 > log_std
    assert mean**2 / 2 == pytest.approx(0.02, rel=0.1)
    assert log_std + np.expm1(-2 * log_std) / 2 == pytest.approx(0.002, rel=0.1)


@for_random(examples=3)
def test_transformed_has_the_other_targets_as_cases(task):
    known = Solution(task, tabular(task)()).evaluation()
    for f, target in (torch.exp, ExponentialTarget(1.0)), (torch.square, PolynomialTarget(0.5)):
        improved = TransformedTarget(f)(known)
        assert_close(improved.log_mass, target(known).log_mass)
        assert_close(improved.weight, known.state_weight)


@for_random(examples=5, horizons=(None,))
def test_any_increasing_transform_raises_a_tables_return(task):
    policy = tabular(task)
    before = Solution(task, policy()).values.expected_return
    assert step(task, policy, TransformedTarget(), KL).expected_return > before
