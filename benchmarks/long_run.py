"""Memory over a long run, and the share of its time that checkpoints take.

python -m benchmarks.long_run [steps]
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from benchmarks.peers import print_header, print_row
from benchmarks.throughput import WORKLOADS
from oppg.agents.runs.checkpoints import Checkpointer
from oppg.agents.training.loop import Iteration
from oppg.scripts.main import main as command


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def main(steps: int) -> None:
    observe, spent, memory = Checkpointer.__call__, [0.0], {}

    def timed(checkpointer: Checkpointer, iteration: Iteration) -> None:
        began = time.perf_counter()
        observe(checkpointer, iteration)
        spent[0] += time.perf_counter() - began
        if (tenth := iteration.learner.steps * 10 // steps) not in memory:
            memory[tenth] = resident_megabytes(), iteration.learner.seconds

    with tempfile.TemporaryDirectory() as out, mock.patch.object(Checkpointer, "__call__", timed):
        command(["train", *WORKLOADS["wide"].settings(steps=steps), f"out={out}"])
    print_header("steps", "resident memory")
    for tenth, (megabytes, _) in memory.items():
        print_row(f"{tenth * steps / 1e7:.0f}M", f"{megabytes:.0f} MB")
    print(f"\nCheckpoints took {spent[0] / memory[10][1]:.2%} of {memory[10][1]:.0f} s.")


if __name__ == "__main__":
    main(int(float(sys.argv[1])) if sys.argv[1:] else 20_000_000)
