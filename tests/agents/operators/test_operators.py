"""Each target and projection, against its definition written out with plain probabilities."""

import itertools
import math

import pytest
import torch
from torch.testing import assert_close

from oppg.agents.operators import (
    AlphaProjection,
    Categorical,
    Evaluation,
    ExponentialTarget,
    GreedyTarget,
    KLProjection,
    PolynomialTarget,
    RenyiProjection,
    ReverseKLProjection,
    SoftmaxTarget,
)
from oppg.agents.operators.distributions import IMPOSSIBLE
from oppg.agents.operators.pairs import needs_q_critic


def listed(logits, q, d):
    """The evaluation that lists every action."""
    log_probs = logits.log_softmax(-1)
    actions = torch.arange(q.shape[-1], dtype=q.dtype).expand_as(q).unsqueeze(-1)
    log_mass = log_probs.masked_fill(logits == IMPOSSIBLE, -math.inf)
    v = (log_probs.exp() * q).sum(-1)
    return Evaluation(Categorical(log_probs), d, actions, log_mass, log_probs, q, v)


def problem(seed=0, dtype=torch.float64):
    """π's logits, Q, d and z's logits, at five states with four actions."""
    random = torch.Generator().manual_seed(seed)
    logits, other = torch.randn(2, 5, 4, generator=random, dtype=dtype)
    q = torch.rand(5, 4, generator=random, dtype=dtype) + 0.1
    return logits, q, torch.rand(5, generator=random, dtype=dtype), other


def results(target, projection, evaluation, logits):
    """The loss, the divergence and the gradient at each state."""
    logits = logits.clone().requires_grad_()
    result = projection(target(evaluation), Categorical(logits.log_softmax(-1)))
    (gradient,) = torch.autograd.grad(result.loss.sum(), logits)
    return result.loss.detach(), result.diagnostics["divergence"].detach(), gradient


def polynomial(alpha):
    def define(pi, q):
        mu = pi * q ** (1 / alpha)
        return mu, mu.sum(-1) ** alpha, alpha

    return PolynomialTarget(alpha), define


def amari(alpha):
    def define(mu, z, pi, temperature):
        return (1 - (mu**alpha * z ** (1 - alpha)).sum(-1)) / (1 - alpha)

    return AlphaProjection(alpha), define


def renyi(alpha):
    def define(mu, z, pi, temperature):
        with_z, with_pi = ((mu**alpha * x ** (1 - alpha)).sum(-1) for x in (z, pi))
        return -with_pi * with_z.log() / (1 - alpha)

    return RenyiProjection(alpha), define


def kl(mu, z, pi, temperature):
    return (mu.xlogy(mu) - mu * z.log()).sum(-1)


# Each definition gives μ before it is normalised, the state's weight over d, and the temperature.
TARGETS = {
    "polynomial 1": polynomial(1.0),
    "polynomial 0.3": polynomial(0.3),
    "exponential": (ExponentialTarget(2.0), lambda pi, q: (pi * (2 * q).exp(), 1, 0.5)),
    "softmax": (SoftmaxTarget(2.0), lambda pi, q: ((2 * q).exp(), 1, 0.5)),
    "softmax inf": (SoftmaxTarget(), lambda pi, q: ((q == q.amax(-1, True)).double(), 1, 0)),
    "greedy": (GreedyTarget(), lambda pi, q: ((q == q.amax(-1, True)).double(), q.amax(-1), 0)),
}
PROJECTIONS = {
    "kl": (KLProjection(), kl),
    "alpha 1": (AlphaProjection(1.0), kl),
    "alpha 0.3": amari(0.3),
    "alpha 0.7": amari(0.7),
    "renyi 1": (RenyiProjection(1.0), kl),
    "renyi 0.3": renyi(0.3),
    "reverse_kl": (ReverseKLProjection(), lambda mu, z, pi, t: t * (z * (z / mu).log()).sum(-1)),
}
every_pair = pytest.mark.parametrize(
    ("target", "projection"),
    [
        pytest.param(TARGETS[first], PROJECTIONS[second], id=f"{first}, {second}")
        for first, second in itertools.product(TARGETS, PROJECTIONS)
    ],
)


@every_pair
def test_pair_is_its_definition(target, projection):
    (target, define_target), (projection, define_divergence) = target, projection
    logits, q, d, other = problem()
    evaluation, pi = listed(logits, q, d), logits.softmax(-1)
    mu, weight, temperature = define_target(pi, q)
    mu = mu / mu.sum(-1, keepdim=True)
    assert_close(target(evaluation).log_mass.exp(), mu)
    assert_close(target(evaluation).weight, d * weight)

    _, divergence, gradient = results(target, projection, evaluation, other)
    z = other.requires_grad_().softmax(-1)
    if temperature == 0 and isinstance(projection, ReverseKLProjection):
        expected = d * weight * (q.amax(-1) - (z * q).sum(-1))
    else:
        expected = d * weight * define_divergence(mu, z, pi, temperature)
    assert_close(divergence, expected)
    assert_close(gradient, torch.autograd.grad(expected.sum(), other)[0])


@every_pair
def test_a_masked_action_changes_nothing(target, projection):
    def padded(values, filler):
        return torch.nn.functional.pad(values, (0, 1), value=filler)

    logits, q, d, other = problem(dtype=torch.float32)
    plain = results(target[0], projection[0], listed(logits, q, d), other)
    wide = listed(padded(logits, IMPOSSIBLE), padded(q, 9.0), d)
    masked = results(target[0], projection[0], wide, padded(other, IMPOSSIBLE))
    assert_close(masked, (*plain[:2], padded(plain[2], 0.0)))


@every_pair
def test_pair_maps_over_seeds_so_never_branches_on_a_value(target, projection):
    def loss(logits, q, d, other):
        return projection[0](
            target[0](listed(logits, q, d)), Categorical(other.log_softmax(-1))
        ).loss

    problems = problem(1), problem(2)
    together = torch.vmap(loss)(*map(torch.stack, zip(*problems, strict=True)))
    assert_close(together, torch.stack([loss(*one) for one in problems]))


@pytest.mark.parametrize(
    "projection", [KLProjection(), AlphaProjection(0.01), RenyiProjection(0.01)]
)
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_small_alpha_and_zeros_are_safe_in_float32(projection, scale):
    logits, q, d, other = problem(dtype=torch.float32)
    q[0], q[1, 0], q[2, 0] = 0.0, 0.0, -1e-9
    target = PolynomialTarget(0.01)
    single = results(target, projection, listed(logits, q * scale, d), other)
    double = results(target, projection, listed(logits.double(), q.double(), d), other.double())
    assert_close([x.double() / scale for x in single], list(double), atol=1e-4, rtol=1e-3)
    nothing_to_gain = target(listed(logits, q, d))
    assert_close(nothing_to_gain.log_mass[0], logits[0].log_softmax(-1))
    assert nothing_to_gain.weight[0] < 1e-15


def test_greedy_ties_share_within_the_tolerance():
    q = torch.tensor([[1.0, 1 - 1e-12, 1 - 1e-6], [0.0, -1e-17, 0.0]], dtype=torch.float64) * 1e-20
    improved = GreedyTarget()(listed(torch.tensor([[0.0, -50, 3]] * 2).double(), q, torch.ones(2)))
    assert_close(improved.log_mass.exp(), torch.tensor([[1 / 2, 1 / 2, 0], [1 / 3] * 3]).double())


@pytest.mark.parametrize("beta", [5.0, math.inf])
def test_ppo_has_the_gradient_of_the_clipped_surrogate(beta):
    logits, q, d, other = problem()
    evaluation, pi = listed(logits, q, d), logits.softmax(-1)
    nearby = logits + other / 4
    *_, gradient = results(SoftmaxTarget(beta), ReverseKLProjection(0.2), evaluation, nearby)
    z = nearby.requires_grad_().softmax(-1)
    rho, advantage = z / pi, q - evaluation.v[:, None]
    assert 0 < ((rho - 1).abs() > 0.2).sum() < rho.numel()
    kept = torch.where(advantage > 0, rho.clamp(max=1.2), rho.clamp(min=0.8))
    surrogate = d @ (pi * kept * advantage - z * z.log() / beta).sum(-1)
    assert_close(gradient, -torch.autograd.grad(surrogate, nearby)[0])


@every_pair
def test_one_noisy_action_is_unbiased_just_where_no_q_critic_is_asked_for(target, projection):
    target, projection = target[0], projection[0]
    logits, q, d, other = problem()
    whole = listed(logits, q, d)
    mean = 0
    for action, sign in itertools.product(range(4), (-1, 1)):
        pick = slice(action, action + 1)
        drawn = whole.replace(
            actions=whole.actions[:, pick],
            log_mass=torch.zeros(5, 1).double(),
            log_prob=whole.log_prob[:, pick],
            q=q[:, pick] + sign * 0.03 * action,
        )
        mean += whole.mass[:, pick] / 2 * results(target, projection, drawn, other)[2]
    unbiased = torch.allclose(mean, results(target, projection, whole, other)[2], atol=1e-12)
    assert unbiased != needs_q_critic(target, projection)


@pytest.mark.parametrize("kind", [AlphaProjection, RenyiProjection])
@pytest.mark.parametrize("alpha", [0.3, 1.0])
def test_a_scheduled_alpha_acts_as_a_fixed_one(kind, alpha):
    logits, q, d, other = problem()
    target, projection = PolynomialTarget(alpha), kind(alpha)
    fixed = results(target, projection, listed(logits, q, d), other)
    target.alpha = projection.alpha = torch.tensor(alpha, dtype=torch.float64)
    assert_close(results(target, projection, listed(logits, q, d), other), fixed, atol=1e-3, rtol=0)


def test_a_slice_of_the_target_gives_that_slice_of_the_loss():
    logits, q, d, other = problem()
    improved, fitted = (
        PolynomialTarget(0.3)(listed(logits, q, d)),
        Categorical(other.log_softmax(-1)),
    )
    part = KLProjection()(improved.map(lambda x: x[1:3]), fitted.map(lambda x: x[1:3]))
    assert_close(part.loss, KLProjection()(improved, fitted).loss[1:3])


def test_a_part_that_would_broadcast_is_refused():
    improved = ExponentialTarget()(listed(*problem()[:3]))
    with pytest.raises(ValueError, match=r"baseline has shape \(5, 1\)"):
        improved.replace(baseline=improved.baseline[:, None]).check_shapes()


@pytest.mark.parametrize(
    "kind",
    [
        PolynomialTarget,
        ExponentialTarget,
        SoftmaxTarget,
        GreedyTarget,
        AlphaProjection,
        RenyiProjection,
        ReverseKLProjection,
    ],
)
@pytest.mark.parametrize("setting", [-1.0, math.nan])
def test_settings_out_of_range_are_refused(kind, setting):
    with pytest.raises(ValueError, match="must be"):
        kind(setting)
