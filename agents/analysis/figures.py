"""Draws the paper's Figure 1 and Figure F.2."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oppg.agents.analysis import paper
from oppg.agents.exact.task import Task
from oppg.agents.operators import AlphaProjection, KLProjection, PolynomialTarget
from oppg.agents.solvers.line_search import LineSearch
from oppg.envs.finite.model import Floats

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_BLUE, _GREEN, _ORANGE, _RED, _PURPLE = "#0072B2", "#009E73", "#E69F00", "#D55E00", "#CC79A7"
_COLOURS = {1.0: _BLUE, 0.5: _GREEN, 0.25: _ORANGE, 0.1: _RED}
_SAMPLED = 1.0, 0.25


def draw(out: Path, iterations: int, seeds: Sequence[int]) -> Iterator[Path]:
    task = paper.four_rooms()
    figures = {"figure_1": learning(task, iterations, seeds), "figure_f2": surrogates(task)}
    for name, figure in figures.items():
        path = out / f"{name}.png"
        figure.savefig(path, dpi=110)
        yield path


def learning(task: Task, iterations: int, seeds: Sequence[int]) -> Figure:
    """J by iteration, and below it the gap to the best shared policy, where the pairs part."""
    figure = Figure((12, 6.4), layout="constrained")
    above, below = figure.subplots(2, 3, sharex=True, sharey="row", height_ratios=(3, 2))
    best = paper.best_shared_return(task)

    @cache
    def returns(
        alpha: float, power: float, solver: LineSearch | None = None
    ) -> tuple[Floats, Floats | None]:
        pair = PolynomialTarget(alpha), AlphaProjection(power) if power < 1 else KLProjection()
        exact = paper.exact_returns(task, *pair, iterations, solver)
        if seeds and alpha in _SAMPLED:
            return exact, paper.sampled_returns(task, *pair, iterations, seeds, solver)
        return exact, None

    def plot(panel: int, label: str, colour: str, exact: Floats, sampled: Floats | None) -> None:
        above[panel].plot(exact, color=colour, label=label)
        below[panel].semilogy(np.maximum(best - exact, 1e-12), color=colour)
        if sampled is not None:
            steps = np.arange(1, iterations + 1)
            above[panel].plot(steps, sampled, ".", color=colour, alpha=0.55, markersize=5)

    for alpha, colour in _COLOURS.items():
        label = f"α = {alpha:g}" + (" (Op-Reinforce)" if alpha == 1 else "")
        plot(0, label, colour, *returns(alpha, 1.0))
        plot(1, label, colour, *returns(alpha, alpha))
    plot(2, "α = 1 (Op-Reinforce)", _BLUE, *returns(1.0, 1.0))
    plot(2, "line search", _PURPLE, *returns(1.0, 1.0, LineSearch()))

    titles = "KL projection", "α-divergence projection", "KL projection, α by line search"
    for top, bottom, title in zip(above, below, titles, strict=True):
        top.axhline(best, color="grey", linestyle="--", linewidth=1, label="best shared policy")
        if seeds:
            top.plot([], ".", color="grey", label=f"from rollouts, {len(seeds)} seeds")
        top.set_title(title)
        top.legend(loc="lower right", frameon=False)
        bottom.set_xlabel("iteration")
    above[0].set(ylabel="J", ylim=(0, 1.05 * best))
    below[0].set(ylabel="gap to the best shared", ylim=(1e-6, 1))
    return figure


def surrogates(task: Task) -> Figure:
    figure = Figure((12, 4.2), layout="constrained")
    whole, near = figure.subplots(1, 2)
    for current, colour in (0.15, _GREEN), (0.3, _ORANGE), (0.75, _PURPLE):
        _plot_surrogates(whole, task, current, np.linspace(0.005, 0.995, 100), colour)
    _plot_surrogates(near, task, 0.3, np.linspace(0.26, 0.36, 51), _ORANGE)
    whole.set(title="Built at three policies", ylabel="J", ylim=(0, 0.22))
    near.set(title="Around t = 0.3")
    near.legend(frameon=False)
    return figure


def _plot_surrogates(axes: Axes, task: Task, current: float, others: Floats, colour: str) -> None:
    curves = paper.along_segment(task, current, others)
    axes.plot(others, curves.expected_return, color="black", label="J")
    axes.plot(others, curves.lower_bound, color=colour, label="lower bound")
    axes.plot(others, curves.cpi, "--", color=colour, label="CPI surrogate")
    touching = paper.along_segment(task, current, np.array([current])).expected_return
    axes.plot(current, touching, "o", color=colour, label="current policy")
    axes.set_xlabel("t, in down, left, up, right = 0.1, 0.1, 0.8t, 0.8(1 − t)")
