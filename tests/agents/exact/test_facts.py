"""What the theory promises of the operators, on random MDPs."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.testing import assert_close

from oppg.agents.exact.evaluation import Solution, policy_gradient
from oppg.agents.exact.iteration import iterate
from oppg.agents.exact.policies import NetworkPolicy, TablePolicy
from oppg.agents.exact.projecting import project
from oppg.agents.exact.task import Task
from oppg.agents.operators import (
    AlphaProjection,
    Categorical,
    ExponentialTarget,
    GreedyTarget,
    KLProjection,
    PolynomialTarget,
    RenyiProjection,
    ReverseKLProjection,
    SoftmaxTarget,
)
from oppg.agents.solvers.convergence import minimise
from oppg.agents.solvers.line_search import LineSearch, gain
from oppg.envs.finite.tasks import four_rooms, random_mdp

KL = KLProjection()
SOUND_PAIRS = [
    (PolynomialTarget(1.0), KL),
    (PolynomialTarget(0.3), AlphaProjection(0.3)),
    (PolynomialTarget(0.3), RenyiProjection(0.3)),
    (SoftmaxTarget(), ReverseKLProjection()),
]


@st.composite
def tasks(draw, horizons=(None, 6), lowest=(0.0, -0.7)):
    """Each also seeds torch, for the test's random policies."""
    seed = draw(st.integers(0, 10_000))
    torch.manual_seed(seed)
    model = random_mdp(draw(st.integers(3, 7)), draw(st.integers(2, 4)), seed=seed).model
    model = replace(model, reward=model.reward + draw(st.sampled_from(lowest)))
    return Task(model, draw(st.sampled_from([0.5, 0.95])), draw(st.sampled_from(horizons)))


def for_random(examples=15, **options):
    seeded = settings(max_examples=examples, derandomize=True, deadline=None, database=None)
    return lambda test: seeded(given(tasks(**options))(test))


def tabular(task, spread=1.0):
    policy = TablePolicy.tabular(task.model)
    torch.nn.init.normal_(policy.table, std=spread)
    return policy


def linear(task):
    features = torch.randn(task.model.states, 2)
    return NetworkPolicy(task.model, features, torch.nn.Linear(2, task.model.actions, bias=False))


def expected_return(task, distribution):
    return Solution(task, distribution).values.expected_return


def loss_gradient(task, policy, target, projection):
    loss = projection(target(Solution(task, policy()).evaluation()), policy()).loss.sum()
    return parameters_to_vector(torch.autograd.grad(loss, list(policy.parameters())))


def step(task, policy, target, projection, solver=None):
    return list(iterate(task, policy, target, projection, 1, solver))[-1]


@for_random()
def test_policy_gradient_is_the_slope_of_the_return(task):
    policy = linear(task)
    gradient = parameters_to_vector(policy_gradient(task, policy))
    point, direction = parameters_to_vector(policy.parameters()), torch.randn_like(gradient)
    ends = []
    for size in 1e-5, -1e-5:
        vector_to_parameters(point + size * direction, policy.parameters())
        ends.append(expected_return(task, policy()))
    assert (gradient @ direction).item() == pytest.approx((ends[0] - ends[1]) / 2e-5, abs=1e-7)


@for_random()
def test_sound_pairs_start_along_the_policy_gradient_and_the_others_do_not(task):
    policy = linear(task)
    ascent = parameters_to_vector(policy_gradient(task, policy))
    for pair in SOUND_PAIRS:
        assert_close(loss_gradient(task, policy, *pair), -ascent, atol=1e-10, rtol=1e-8)
    for target in PolynomialTarget(0.3), ExponentialTarget(3.0):
        assert (
            torch.cosine_similarity(loss_gradient(task, policy, target, KL), -ascent, 0) < 1 - 1e-10
        )


def test_the_best_shared_policy_is_a_fixed_point_of_the_sound_pairs_only():
    task = Task(four_rooms().model, 0.99)
    policy = TablePolicy.shared(task.model)

    def negative(logits):
        policy.table.data[0] = torch.from_numpy(logits)
        return -expected_return(task, policy()), -policy_gradient(task, policy)[0][0].numpy()

    negative(optimize.minimize(negative, np.zeros(4), jac=True, tol=1e-10).x)
    assert expected_return(task, policy()) == pytest.approx(0.18201356, abs=1e-8)
    for pair in SOUND_PAIRS:
        assert loss_gradient(task, policy, *pair).norm() < 1e-7
    for target in PolynomialTarget(0.25), ExponentialTarget(10.0):
        assert loss_gradient(task, policy, target, KL).norm() > 1e-3


@for_random()
def test_the_lower_bound_holds_and_both_surrogates_touch_the_return(task):
    policy = tabular(task)
    solution = Solution(task, policy())
    for spread in 0.01, 0.3, 3.0:
        other = Categorical((policy.table + tabular(task, spread).table).log_softmax(-1))
        assert solution.lower_bound(other) <= expected_return(task, other) + 1e-12
    for surrogate in solution.lower_bound, solution.cpi_surrogate:
        value = surrogate(policy())
        assert value.item() == pytest.approx(solution.values.expected_return)
        assert_close(torch.autograd.grad(value, policy.table), policy_gradient(task, policy))


@for_random()
def test_gain_is_its_definition(task):
    solution, other = Solution(task, tabular(task)()), tabular(task)().log_probs.detach()
    _, _, q, d = solution.values
    pi = solution.probabilities
    literal = d @ (pi * (q + 3) * (other.numpy() - np.log(pi))).sum(-1)
    assert gain(solution.evaluation(floor=-3), Categorical(other)).item() == pytest.approx(literal)


def test_the_cpi_surrogate_is_no_bound():
    task = Task(four_rooms().model, 0.99)
    current, other = (
        Categorical(torch.tensor([0.1, 0.1, up, 0.8 - up]).log().expand(104, -1))
        for up in (0.2, 0.7)
    )
    assert Solution(task, current).cpi_surrogate(other) > expected_return(task, other) + 0.05


@for_random(lowest=(0.0,))
def test_any_step_that_lowers_op_reinforces_divergence_raises_the_return(task):
    policy = tabular(task)
    solution = Solution(task, policy())
    improved, descent = PolynomialTarget()(solution.evaluation()), policy_gradient(task, policy)[0]
    lowered = 0
    for size in 0.01, 0.1, 1, 10:
        noisy = descent * (0.1 + torch.rand_like(descent))
        other = Categorical((policy.table + size * noisy).log_softmax(-1))
        fall = KL(improved, policy()).loss.sum() - KL(improved, other).loss.sum()
        assert expected_return(task, other) - solution.values.expected_return >= fall - 1e-12
        lowered += fall > 0
    assert lowered


@for_random(examples=8)
def test_line_search_takes_the_least_alpha_with_half_the_gain(task):
    evaluation = Solution(task, TablePolicy.shared(task.model)()).evaluation()
    gains, returns = {}, {}
    for alpha in 0.1, 0.55, 0.7, 1.0:
        policy = TablePolicy.shared(task.model)
        returns[alpha] = step(task, policy, PolynomialTarget(alpha), KL).expected_return
        gains[alpha] = gain(evaluation, policy())
    expected = min(alpha for alpha in gains if gains[alpha] >= gains[1.0] / 2)
    found = step(
        task, TablePolicy.shared(task.model), PolynomialTarget(), KL, LineSearch([0.7, 0.55, 0.1])
    )
    assert (found.diagnostics["target/alpha"], found.expected_return) == (
        expected,
        returns[expected],
    )


def test_line_search_takes_one_when_no_alpha_gains_enough():
    task = Task(random_mdp().model, 0.9)
    evaluation, worse = Solution(task, tabular(task)()).evaluation(), tabular(task, 10.0)()
    stuck = Mock(map=lambda function, *args: function(worse, *args))
    assert LineSearch([0.5])(stuck, PolynomialTarget()(evaluation)).improved.temperature == 1


@for_random(examples=8, horizons=(None,))
def test_projecting_the_best_policys_target_gives_it_from_anywhere(task):
    best, policy = tabular(task), tabular(task)
    list(iterate(task, best, GreedyTarget(), KL, 8))
    improved = PolynomialTarget()(Solution(task, best()).evaluation())
    emphasis = 1 / improved.weight
    minimise(lambda: KL(improved, policy()).loss @ emphasis, [policy.table])
    assert_close(policy().log_probs.exp(), best().log_probs.exp(), atol=1e-6, rtol=0)


@for_random(horizons=(None,))
def test_tabular_greedy_is_policy_iteration(task):
    policy = tabular(task)
    for _ in range(7):
        greedy = np.eye(task.model.actions)[Solution(task, policy()).values.q.argmax(-1)]
        reached = step(task, policy, GreedyTarget(), KL).expected_return
        assert Solution(task, policy()).probabilities == pytest.approx(greedy)
    assert reached == pytest.approx(task.optimal_return())


@for_random()
def test_tabular_polynomial_multiplies_by_every_q_so_far(task):
    policy = tabular(task)
    product = policy().log_probs.exp()
    for _ in range(3):
        q = Solution(task, policy()).evaluation().q
        assert (q > 0).all()
        product = product * q ** (1 / 0.4)
        step(task, policy, PolynomialTarget(0.4), AlphaProjection(0.4))
    assert_close(policy().log_probs.exp(), product / product.sum(-1, keepdim=True))


@for_random()
def test_exponential_ignores_the_floor(task):
    solution, target = Solution(task, tabular(task)()), ExponentialTarget(2.0)
    first, second = (target(solution.evaluation(floor)) for floor in (0.0, -1000.0))
    assert_close((first.log_mass, first.weight), (second.log_mass, second.weight))


@for_random()
def test_a_natural_gradient_step_is_the_exponential_target(task):
    policy, beta = tabular(task), 1.5
    solution = Solution(task, policy())
    pi, d = policy().log_probs.detach().exp(), torch.from_numpy(solution.values.d)
    fisher = d[:, None, None] * (pi.diag_embed() - pi[:, :, None] * pi[:, None, :])
    inverse = torch.linalg.pinv(fisher, rtol=1e-10, hermitian=True)
    natural = (inverse @ policy_gradient(task, policy)[0].unsqueeze(-1)).squeeze(-1)
    expected = (policy.table + beta * natural).softmax(-1)
    step(task, policy, ExponentialTarget(beta), KL)
    assert_close(policy().log_probs.exp(), expected)


@for_random()
def test_ppo_has_the_gradient_of_the_clipped_surrogate(task):
    solution, policy = Solution(task, tabular(task, 0.2)()), tabular(task, 0.2)
    _, v, q, d = solution.values
    pi, z = torch.from_numpy(solution.probabilities), policy().log_probs.exp()
    advantage = torch.from_numpy(q - v[:, None])
    clipped = torch.minimum(z / pi * advantage, (z / pi).clamp(0.8, 1.2) * advantage)
    surrogate = torch.from_numpy(d) @ (pi * clipped - z * z.log() / 7).sum(-1)
    loss = ReverseKLProjection(0.2)(SoftmaxTarget(7.0)(solution.evaluation()), policy()).loss.sum()
    assert_close(*(torch.autograd.grad(x, policy.table) for x in (loss, -surrogate)))


@for_random(examples=5)
def test_alpha_projection_is_repeated_kl_projection(task):
    policy, alpha = TablePolicy.shared(task.model), 0.4
    improved = PolynomialTarget(alpha)(Solution(task, policy()).evaluation())
    z = policy().log_probs[0].exp()
    for _ in range(60):
        z = improved.weight @ (improved.log_mass.exp() ** alpha * z ** (1 - alpha))
        z = z / z.sum()
    project(policy, improved, AlphaProjection(alpha))
    assert_close(policy().log_probs[0].exp(), z)
