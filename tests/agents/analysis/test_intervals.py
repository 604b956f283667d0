import numpy as np
import pytest
from scipy import stats

from oppg.agents.analysis import intervals

STUDIES = 300  # so a true coverage of 95% is measured to ±1.3%


@pytest.fixture(autouse=True)
def fewer_resamples(monkeypatch):
    monkeypatch.setattr(intervals, "_RESAMPLES", 500)


def coverage(estimate, truth):
    rng = np.random.default_rng(1)
    _, low, high = np.array([estimate(rng) for _ in range(STUDIES)]).T
    return np.mean((low <= truth) & (truth <= high))


@pytest.mark.parametrize("seeds", [3, 10])
def test_the_mean_is_covered(seeds):
    assert 0.92 <= coverage(lambda rng: intervals.mean(rng.normal(2, 3, seeds)), 2) <= 0.98


def test_one_noisy_task_among_steady_ones_is_covered():
    def estimate(rng):
        return intervals.mean(*rng.normal([[0], [1], [5]], [[1], [0.01], [0.01]], (3, 4)))

    assert 0.92 <= coverage(estimate, 2) <= 0.98


@pytest.mark.parametrize("seeds", [5, 10])
def test_the_interquartile_mean_is_covered(seeds):
    # Together the tasks are uniform on [0, 3], and its square has the middle half [0.75², 2.25²].
    def estimate(rng):
        return intervals.interquartile_mean(*(rng.random((3, seeds)) + np.c_[:3]) ** 2)

    assert 0.92 <= coverage(estimate, (2.25**3 - 0.75**3) / 3 / 1.5) <= 0.99


@pytest.mark.parametrize(("seeds", "gaps"), [(3, [2]), (10, [0]), (5, [0, 0.5, 1])])
def test_the_probability_of_improvement_is_covered(seeds, gaps):
    def estimate(rng):
        first, second = rng.normal(size=(2, len(gaps), seeds))
        return intervals.probability_of_improvement(first + np.c_[gaps], second)

    assert 0.92 <= coverage(estimate, stats.norm.cdf(np.divide(gaps, 2**0.5)).mean()) <= 0.99


def test_estimates_agree_with_scipy():
    first, second = np.random.default_rng(0).integers(9, size=(2, 3, 8)).astype(float)
    assert intervals.interquartile_mean(*first).value == pytest.approx(
        stats.trim_mean(first, 0.25, axis=None)
    )
    assert intervals.probability_of_improvement(first, second).value == pytest.approx(
        stats.mannwhitneyu(first, second, axis=1).statistic.mean() / 64
    )


def test_each_task_weighs_the_same():
    assert intervals.mean(np.zeros(30), np.ones(2)).value == pytest.approx(0.5)
    assert intervals.interquartile_mean(np.zeros(30), np.ones(2)).value == pytest.approx(0.5)


def test_little_evidence_claims_little():
    assert str(intervals.mean(np.array([3.0]))) == "3"
    assert intervals.probability_of_improvement([np.ones(3)], [np.zeros(3)]).low < 0.5
