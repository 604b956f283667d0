"""A study's figures, as wide as a paper's text or one of its two columns."""

import math
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from oppg.agents.analysis.intervals import Estimate, Floats
from oppg.agents.analysis.report.results import LEVELS, Cell, Results

NAMES = "curves_steps", "curves_seconds", "threshold", "iqm", "profiles", "improvement"
_PAGE, _COLUMN = 6.75, 3.3  # inches
_MOST_PANELS = 24
# The colours stay apart for colour-blind readers, and the dashes in grey print.
_COLOURS = "#0072B2 #D55E00 #009E73 #CC79A7 #E69F00 #56B4E9 #000000 #882255 #999933 #777777"
_DASHES = "-", (0, (4, 1.2)), (0, (4, 1, 1, 1)), (0, (2, 0.8))
_STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "lines.linewidth": 1.3,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a name with $ in it stays text
}
Look = dict[str, Any]


class Drawing(NamedTuple):
    name: str
    caption: str
    figure: Figure


def style() -> AbstractContextManager[None]:
    """To draw and save in."""
    return matplotlib.style.context(["default", _STYLE])


def drawings(results: Results) -> Iterator[Drawing]:
    looks: dict[str, Look] = {
        method: {"color": colour, "linestyle": _DASHES[place % len(_DASHES)]}
        for place, (method, colour) in enumerate(zip(results.drawn, _COLOURS.split(), strict=False))
    }
    if not results.tasks:
        return
    panels = partial(_panels, results, looks)
    cut = f" Only the first {_MOST_PANELS} tasks." * (len(results.tasks) > _MOST_PANELS)
    yield Drawing(
        "curves_steps",
        "Training return against steps: the mean over finished runs, with a 95% band. The grey "
        "line is the threshold. A run that is unfinished or failed is a thin dotted line." + cut,
        panels("steps", "return", _learning_curve),
    )
    yield Drawing(
        "curves_seconds",
        "The same against seconds. Seeds that trained in one process share one clock." + cut,
        panels("seconds", "return", _learning_curve),
    )
    if not results.iqm:
        return
    yield Drawing(
        "threshold",
        "The share of finished runs whose training return has reached the threshold." + cut,
        panels("steps", "share at threshold", _arrivals),
    )
    best = {method: results.iqm[method] for method in results.profiles}
    yield Drawing(
        "iqm",
        "The interquartile mean over all tasks, with a 95% stratified bootstrap interval.",
        _ranges(best, [looks[method]["color"] for method in best], "IQM of normalised scores"),
    )
    if pairs := results.improvements:
        figure = _ranges(
            {f"{one} > {other}": estimate for (one, other), estimate in pairs.items()},
            [looks[one]["color"] for one, _ in pairs],
            "probability of improvement",
        )
        figure.axes[0].axvline(0.5, color="0.4", linewidth=0.7, zorder=1)
        figure.axes[0].set_xlim(0, 1)
        caption = "The chance that a run of one method beats a run of another, on a random task."
        yield Drawing("improvement", caption, figure)
    yield Drawing(
        "profiles",
        "Performance profiles: the share of runs that score at least τ, with 95% bands.",
        _profiles(results, looks),
    )


def _panels(
    results: Results,
    looks: Mapping[str, Look],
    axis: str,
    quantity: str,
    draw: Callable[[Axes, Cell, str, Look], None],
) -> Figure:
    tasks = [*results.tasks][:_MOST_PANELS]
    columns = len(tasks) if len(tasks) <= 4 else 3 if len(tasks) in (5, 6, 9) else 4
    rows = math.ceil(len(tasks) / columns)
    figure = _with_legend(_PAGE if columns > 1 else _COLUMN, 0.2 + 1.75 * rows, looks)
    for place, task in enumerate(tasks):
        axes = figure.add_subplot(rows, columns, place + 1)
        for method, look in looks.items():
            if cell := results.cells.get((method, task)):
                draw(axes, cell, axis, look)
        if quantity == "return":
            _show_only_returns_seen(
                axes, [c for c in results.cells.values() if c.task.name == task]
            )
        axes.set_title(textwrap.fill(task, 96 // max(columns, 2)))
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        if axis == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlabel(axis if place + columns >= len(tasks) else "")
        axes.set_ylabel(quantity if place % columns == 0 else "")
    return figure


def _show_only_returns_seen(axes: Axes, cells: list[Cell]) -> None:
    """With few seeds, a band reaches far beyond what the task can pay."""
    returns = np.concatenate([run.curve[:, -1] for cell in cells for run in cell.runs])
    if len(returns) and (margin := 0.04 * np.ptp(returns)):
        bottom, top = axes.get_ylim()
        axes.set_ylim(max(bottom, returns.min() - margin), min(top, returns.max() + margin))


def _learning_curve(axes: Axes, cell: Cell, axis: str, look: Look) -> None:
    if axis in cell.curves:
        _band(axes, *cell.curves[axis], look)
        axes.axhline(cell.task.threshold, color="0.6", linewidth=0.6, zorder=1)
    for run in cell.runs:
        if run.status in ("unfinished", "failed"):
            axes.plot(*run.along(axis), color=look["color"], linestyle=":", linewidth=0.6)


def _arrivals(axes: Axes, cell: Cell, axis: str, look: Look) -> None:
    if cell.finished:
        arrivals = np.sort(cell.to_threshold(axis))
        end = max(run.curve[:, 0].max(initial=0) for run in cell.finished)
        points = np.r_[0, arrivals[np.isfinite(arrivals)], end]
        shares = arrivals.searchsorted(points, "right") / len(arrivals)
        axes.step(points, shares, where="post", **look)
    axes.set_ylim(-0.03, 1.03)


def _profiles(results: Results, looks: Mapping[str, Look]) -> Figure:
    figure = _with_legend(_COLUMN, 2.1, {m: x for m, x in looks.items() if m in results.profiles})
    axes = figure.add_subplot(xlim=(0, 1), ylim=(-0.03, 1.03))
    for method, estimate in results.profiles.items():
        _band(axes, LEVELS, estimate, looks[method])
    axes.set(xlabel="normalised score τ", ylabel="share of runs ≥ τ")
    return figure


def _ranges(estimates: Mapping[str, Estimate], colours: list[str], quantity: str) -> Figure:
    is_wide = max(map(len, estimates)) > 26
    labels = [textwrap.fill(label, 64) for label in estimates]
    row_height = 0.08 + 0.13 * max(len(label.splitlines()) for label in labels)
    figure = Figure((_PAGE if is_wide else _COLUMN, 0.55 + row_height * len(labels)))
    axes = figure.add_subplot(xlabel=quantity, ylim=(len(labels) - 0.5, -0.5))
    values, lows, highs = np.array([*estimates.values()]).T
    rows = np.arange(len(labels))
    axes.hlines(rows, lows, highs, colours, linewidth=7, alpha=0.4)
    axes.scatter(values, rows, 14, colours, clip_on=False, zorder=3)
    axes.set_yticks(rows, labels)
    axes.tick_params("y", length=0, grid_alpha=0)
    return figure


def _band(axes: Axes, points: Floats, estimate: Estimate, look: Look) -> None:
    axes.fill_between(points, estimate.low, estimate.high, color=look["color"], alpha=0.15, lw=0)
    axes.plot(points, estimate.value, **look)


def _with_legend(width: float, height: float, looks: Mapping[str, Look]) -> Figure:
    """The legend adds to the height, so that long names never squeeze the plots."""
    labels = [textwrap.fill(method, int(13 * width)) for method in looks]
    longest = max(len(line) for label in labels for line in label.splitlines())
    rows = math.ceil(len(labels) / max(1, int(width / (0.6 + 0.06 * longest))))
    lines = rows * max(len(label.splitlines()) for label in labels)
    figure = Figure((width, height + 0.1 + 0.17 * lines))
    handles = [Line2D([], [], **look) for look in looks.values()]
    figure.legend(handles, labels, loc="outside upper center", ncols=math.ceil(len(labels) / rows))
    return figure
