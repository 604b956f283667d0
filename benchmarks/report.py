"""Times `oppg report` on made-up runs: python benchmarks/report.py METHODS TASKS SEEDS"""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml

from oppg.conf.schema import TrainConfig

ROWS, ROLLOUT = 400, 512
OTHER_COLUMNS = 11  # as many as training logs


def write_study(root: Path, methods: int, tasks: int, seeds: int) -> None:
    rng = np.random.default_rng(0)
    steps = np.arange(1, ROWS + 1) * ROLLOUT
    header = ",".join(["steps", "seconds", "return_mean", *"x" * OTHER_COLUMNS])
    config = TrainConfig(method="alpha").model_dump(mode="json")
    for method, task, seed in itertools.product(range(methods), range(tasks), range(seeds)):
        folder = root / f"{method}_{task}" / f"seed_{seed}"
        folder.mkdir(parents=True)
        config["env"]["id"], config["seed"] = f"Task{task}-v0", seed
        config["update"]["epochs"] = method + 1
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        pace = rng.lognormal(method / methods, 0.5) / 1e5
        returns = 100 * np.tanh(pace * steps) + rng.normal(0, 2, ROWS)
        table = np.c_[steps, steps / 5e4, returns, rng.random((ROWS, OTHER_COLUMNS))]
        np.savetxt(folder / "progress.csv", table, "%.16g", ",", header=header, comments="")
        summary = {"format_version": 1, "steps": ROWS * ROLLOUT, "eval_return_mean": returns[-1]}
        (folder / "summary.json").write_text(json.dumps(summary))


def main() -> None:
    methods, tasks, seeds = map(int, sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        write_study(Path(folder), methods, tasks, seeds)
        began = time.perf_counter()
        command = [sys.executable, "-m", "oppg", "report", folder]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        print(f"{methods * tasks * seeds:,} runs in {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    main()
