"""Times the exact path on an open square grid, and `oppg figures`."""

import argparse
import math
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from oppg.agents.exact.iteration import iterate
from oppg.agents.exact.policies import TablePolicy
from oppg.agents.exact.task import Task
from oppg.agents.operators import (
    AlphaProjection,
    PolynomialTarget,
    ReverseKLProjection,
    SoftmaxTarget,
)
from oppg.envs.finite.finding import finite_model
from oppg.envs.making import EnvSpec

PAIRS = {
    "alpha": (PolynomialTarget(0.25), AlphaProjection(0.25)),
    "ppo": (SoftmaxTarget(10.0), ReverseKLProjection()),
}


@contextmanager
def timed(name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts KiB
    print(f"{name:<32}{time.perf_counter() - start:7.2f} s    peak so far {peak:.2f} GB")


def time_grid(states: int) -> None:
    side = math.ceil(math.sqrt(states))
    rows = ["." * (side - 1) + "G", *["." * side] * (side - 2), "S" + "." * (side - 1)]
    with tempfile.TemporaryDirectory() as folder, timed(f"model of {side**2:,} states"):
        path = Path(folder, "grid.txt")
        path.write_text("\n".join(rows))
        task = Task(finite_model(EnvSpec("oppg/Grid-v0", kwargs={"path": path})), gamma=0.99)
    with timed("optimum"):
        best = task.optimal_return()
    assert math.isclose(best, 0.99 ** (2 * side - 3)), "the optimum is not the shortest path's"
    for kind in TablePolicy.tabular, TablePolicy.shared:
        for agent, pair in PAIRS.items():
            steps = iterate(task, kind(task.model), *pair, iterations=1)
            next(steps)
            with timed(f"one iteration, {kind.__name__} {agent}"):
                next(steps)


def time_figures() -> None:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        command = sys.executable, "-m", "oppg", "figures", f"out={folder}"
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        print(f"{'oppg figures, start to exit':<32}{time.perf_counter() - start:7.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=int, default=100_000)
    parser.add_argument("--no-figures", action="store_true")
    options = parser.parse_args()
    time_grid(options.states)
    if not options.no_figures:
        time_figures()
