import numpy as np
import pytest

from oppg.agents.analysis.validation.intervals import compare

SPREADS = {
    "one direction": np.r_[1.0, np.zeros(5)],
    "even": np.ones(6),
    "one large among many": np.r_[4.0, np.ones(99)],
}


@pytest.mark.parametrize("spread", SPREADS.values(), ids=SPREADS)
@pytest.mark.parametrize("true_bias", [0.0, 0.5])
def test_the_interval_misses_no_more_often_than_stated(spread, true_bias):
    rng, exact, trials = np.random.default_rng(0), np.ones(len(spread)), 600
    misses = 0
    for _ in range(trials):
        noise = spread * rng.standard_normal((16, len(spread)))
        low, high = compare((1 + true_bias) * exact + noise, exact, miss=0.1).interval
        misses += not low <= true_bias <= high
    assert misses / trials < 0.1 + 2.5 * np.sqrt(0.1 * 0.9 / trials)


def test_with_one_number_it_is_students_interval():
    from scipy import stats

    samples = np.random.default_rng(0).normal(3.0, 1.0, (10, 1))
    low, high = stats.ttest_1samp(samples[:, 0], 0).confidence_interval(0.95)
    found = compare(samples, np.array([2.0]), miss=0.05)
    assert found.interval == pytest.approx(((low - 2) / 2, (high - 2) / 2))
    assert found.variance == pytest.approx(stats.sem(samples[:, 0] / 2) ** 2)


def test_a_wrong_size_is_a_bias_though_the_direction_is_right():
    found = compare(np.tile([6.0, 8.0], (4, 1)), np.array([3.0, 4.0]), miss=0.01)
    assert (found.bias, found.cosine, found.margin) == pytest.approx((1, 1, 0))


def test_a_gradient_that_is_not_a_number_is_infinitely_biased():
    assert compare(np.full((4, 2), np.nan), np.ones(2), miss=0.01).interval[0] == np.inf
