import numpy as np
import pytest
from matplotlib.image import imread

from oppg.agents.analysis import paper
from oppg.agents.operators import KLProjection, PolynomialTarget
from oppg.agents.solvers.interface import Solved
from oppg.agents.solvers.line_search import LineSearch
from oppg.scripts.main import main


def test_the_command_draws_both_figures(tmp_path):
    assert main(["figures", "seeds=0", "iterations=2", f"out={tmp_path}"]) == 0
    for name in "figure_1", "figure_f2":
        assert imread(tmp_path / f"{name}.png").std() > 0.05


def test_the_curves_have_their_reference_values():
    task = paper.four_rooms()
    assert paper.best_shared_return(task) == pytest.approx(0.18201356, abs=1e-8)
    curves = paper.along_segment(task, 0.3, np.linspace(0.1, 0.9, 9))
    assert (curves.expected_return.argmax(), round(curves.expected_return.max(), 3)) == (4, 0.144)
    assert (curves.lower_bound <= curves.expected_return + 1e-12).all()


def test_rollouts_follow_the_exact_curve():
    task, pair = paper.four_rooms(), (PolynomialTarget(), KLProjection())
    sampled = paper.sampled_returns(task, *pair, iterations=5, seeds=[7])
    assert sampled[-1, 0] == pytest.approx(paper.exact_returns(task, *pair, 5)[-1], abs=0.035)


def test_the_line_search_is_sampled_with_its_own_solver(monkeypatch):
    calls = []

    def search(solver, fitting, improved):
        calls.append(fitting)
        return Solved(improved)  # so the policy stays uniform

    monkeypatch.setattr(LineSearch, "__call__", search)
    pair = PolynomialTarget(), KLProjection()
    sampled = paper.sampled_returns(paper.four_rooms(), *pair, 1, [0], LineSearch())
    assert len(calls) == 1 and sampled.item() == pytest.approx(0.02206083, abs=1e-4)
