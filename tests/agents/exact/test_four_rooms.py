"""The reference values come from an independent NumPy and CVXPY computation."""

import pytest

from oppg.agents.exact.iteration import iterate
from oppg.agents.exact.policies import TablePolicy
from oppg.agents.exact.task import Task
from oppg.agents.operators import (
    AlphaProjection,
    ExponentialTarget,
    KLProjection,
    PolynomialTarget,
    ReverseKLProjection,
    SoftmaxTarget,
)
from oppg.agents.solvers.line_search import LineSearch
from oppg.envs.finite.tasks import four_rooms

TASK = Task(four_rooms().model, gamma=0.99)
BEST = 0.18201356  # of the shared policies
KL = KLProjection()
# J after 1, 10 and 400 iterations, and the iterations to 99% of the best.
TABLE = {
    "op_reinforce": (PolynomialTarget(1), KL, 0.04970869, 0.16600409, 0.18201286, 21),
    "alpha 0.5": (PolynomialTarget(0.5), AlphaProjection(0.5), 0.085823, 0.1806642, 0.18201355, 10),
    "alpha 0.25": (PolynomialTarget(0.25), AlphaProjection(0.25), 0.1515133, 0.18196909, BEST, 4),
    "alpha 0.1": (PolynomialTarget(0.1), AlphaProjection(0.1), 0.14778621, 0.18199091, BEST, 2),
    "polynomial_kl 0.5": (PolynomialTarget(0.5), KL, 0.0861289, 0.18036271, 0.1819378, 10),
    "polynomial_kl 0.25": (PolynomialTarget(0.25), KL, 0.14862051, 0.18111927, 0.18117229, 5),
    "polynomial_kl 0.1": (PolynomialTarget(0.1), KL, 0.17699411, 0.17565297, 0.17565446, None),
    "line_search": (PolynomialTarget(), KL, 0.06134071, 0.17487841, 0.1820132, 16),
    "mpo": (ExponentialTarget(10), KL, 0.03328473, 0.17809203, 0.18064915, 14),
    "ppo": (SoftmaxTarget(10), ReverseKLProjection(), 0.03367064, 0.03952894, 0.039529, None),
}


def returns(policy, *method):
    return [step.expected_return for step in iterate(TASK, policy, *method)]


@pytest.mark.parametrize("agent", TABLE)
def test_table(agent):
    target, projection, *expected, to_99_percent = TABLE[agent]
    solver = LineSearch() if agent == "line_search" else None
    found = returns(TablePolicy.shared(TASK.model), target, projection, 400, solver)
    assert [found[0], found[1], found[10], found[400]] == pytest.approx(
        [0.02206083, *expected], abs=1e-6
    )
    assert next((i for i, j in enumerate(found) if j >= 0.99 * BEST), None) == to_99_percent


def test_best_policies():
    assert TASK.optimal_return() == pytest.approx(0.82616862, abs=1e-8)
    policy = TablePolicy.shared(TASK.model)
    returns(policy, PolynomialTarget(0.1), AlphaProjection(0.1), 200)
    best = [0.15349, 0.13831, 0.36043, 0.34777]
    assert policy().log_probs[0].exp().tolist() == pytest.approx(best, abs=2e-5)


def test_too_small_an_alpha_makes_the_optimum_unstable():
    oscillating, collapsing = (
        returns(TablePolicy.shared(TASK.model), PolynomialTarget(alpha), AlphaProjection(alpha), 40)
        for alpha in (0.08, 0.05)
    )
    assert 0.1 < min(oscillating[-2:]) < 0.99 * BEST
    assert abs(oscillating[-1] - oscillating[-2]) > 1e-4
    assert collapsing[-1] < 0.02
