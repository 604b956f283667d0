"""Draws question 1: how bias, cosine and variance go as the sample grows."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from oppg.agents.analysis.validation.estimator import POINTS
from oppg.agents.analysis.validation.report import Report

_ROWS = "bias, with its interval", "1 − cosine", "variance of the mean"


def draw(report: Report, path: Path) -> None:
    figure = Figure((1 + 3 * len(report.findings), 7), layout="constrained")
    grid = figure.subplots(
        len(_ROWS), len(report.findings), sharex="col", sharey="row", squeeze=False
    )
    for found, (bias, cosine, variance) in zip(report.findings, grid.T, strict=True):
        steps = [look.steps for look in found.looks]
        for place, point in enumerate(POINTS):
            colour, series = f"C{place}", [look.comparisons[place] for look in found.looks]
            style = {"color": colour, "marker": "o", "markersize": 4}
            bias.plot(steps, [each.bias for each in series], label=point, **style)
            low, high = np.array([each.interval for each in series]).T
            bias.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
            cosine.plot(steps, [1 - each.cosine for each in series], **style)
            variance.plot(steps, [each.variance for each in series], **style)
            trained = found.as_trained[place]
            bias.axhline(trained.bias, color=colour, linestyle=":", label=f"{point}, as trained")
            cosine.axhline(1 - trained.cosine, color=colour, linestyle=":")
        bias.axhline(report.settings.tolerance, color="black", linewidth=1, label="tolerance")
        bias.set_title(f"{found.name}: {found.looks[-1].verdict}", fontsize=10, parse_math=False)
        for axes in bias, cosine, variance:
            axes.set(xscale="log", yscale="log")
        variance.set_xticks(steps, [f"{count / 1e6:.2g}" for count in steps])
        variance.tick_params("x", which="minor", labelbottom=False)
        variance.set_xlabel("million steps")
    for axes, label in zip(grid[:, 0], _ROWS, strict=True):
        axes.set_ylabel(label)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.suptitle("{} with {}: the sampled gradient beside the exact".format(*report.names))
    figure.savefig(path, dpi=110)
