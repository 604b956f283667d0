import itertools

import pytest
import torch
from torch import distributions
from torch.testing import assert_close

from oppg.agents.operators import Categorical, Gaussian, Product
from oppg.agents.operators.distributions import IMPOSSIBLE


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_categorical_agrees_with_torch():
    p, q = (Categorical(normal(5, 4).log_softmax(-1)) for _ in range(2))
    first, second = (distributions.Categorical(logits=x.log_probs) for x in (p, q))
    actions = torch.randint(4, (5, 3))
    assert_close(p.log_prob(actions.unsqueeze(-1).double()), first.log_prob(actions.T).T)
    assert_close(p.entropy(), first.entropy())
    assert_close(p.kl(q), distributions.kl_divergence(first, second))
    assert_close(p.log_overlap(q, 0.3).exp(), (first.probs**0.3 * second.probs**0.7).sum(-1))


def test_impossible_actions_change_nothing():
    logits = normal(2, 5, 3)
    padded = torch.cat([logits, torch.full((2, 5, 1), IMPOSSIBLE)], -1)
    p, q = map(Categorical, logits.log_softmax(-1))
    wide_p, wide_q = map(Categorical, padded.log_softmax(-1))
    assert_close(wide_p.entropy(), p.entropy())
    assert_close(wide_p.kl(wide_q), p.kl(q))
    assert_close(wide_p.log_overlap(wide_q, 0.3), p.log_overlap(q, 0.3))


@pytest.mark.parametrize("alpha", [0.05, 0.5, 0.9])
def test_gaussian_agrees_with_quadrature(alpha):
    p, q = (Gaussian(normal(4, 1), normal(4, 1) / 2) for _ in range(2))
    x = torch.linspace(-40, 40, 8001, dtype=torch.float64)
    log_p, log_q = (distributions.Normal(g.mean, g.log_std.exp()).log_prob(x) for g in (p, q))
    assert_close(p.log_prob(x.expand(4, -1).unsqueeze(-1)), log_p)
    assert_close(p.entropy(), torch.trapezoid(-log_p.exp() * log_p, x))
    assert_close(p.kl(q), torch.trapezoid(log_p.exp() * (log_p - log_q), x))
    overlap = torch.trapezoid((alpha * log_p + (1 - alpha) * log_q).exp(), x)
    assert_close(p.log_overlap(q, alpha).exp(), overlap)


def test_product_is_the_joint_distribution():
    p, q = (Product([Categorical(normal(5, n).log_softmax(-1)) for n in (2, 3)]) for _ in range(2))
    joint_p, joint_q = (
        Categorical((x.parts[0].log_probs[:, :, None] + x.parts[1].log_probs[:, None]).flatten(1))
        for x in (p, q)
    )
    actions = torch.tensor(list(itertools.product(range(2), range(3)))).double().expand(5, -1, -1)
    assert_close(p.log_prob(actions), joint_p.log_probs)
    assert_close(p.entropy(), joint_p.entropy())
    assert_close(p.kl(q), joint_p.kl(joint_q))
    assert_close(p.log_overlap(q, 0.3), joint_p.log_overlap(joint_q, 0.3))


def test_samples_follow_the_distribution():
    chances = torch.tensor([[0.2, 0.5, 0.3]])
    mixed = Product(
        [Categorical(chances.log()), Gaussian(torch.tensor([[2.0]]), torch.tensor([[3.0]]).log())]
    )
    draws = 40_000
    gumbel = -torch.empty(1, draws, 3).exponential_().log()
    choice, number = mixed.sample(torch.cat([gumbel, torch.randn(1, draws, 1)], -1))[0].T
    assert_close(choice.long().bincount() / draws, chances[0], atol=0.01, rtol=0)
    assert (number.mean().item(), number.std().item()) == pytest.approx((2, 3), abs=0.06)
    assert mixed.sample(torch.zeros(1, 1, 4)).tolist() == [[[1.0, 2.0]]]
