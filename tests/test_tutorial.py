"""Follows docs/tutorial.md, block by block."""

import csv
import os
import re
import subprocess
import sys
from pathlib import Path

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.md"


def test_the_tutorial(tmp_path):
    text = TUTORIAL.read_text("utf-8")
    for name, content in re.findall(r"^`(\S+)`\n\n```\w+\n(.*?)```", text, re.S | re.M):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content, "utf-8")
    variables = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    statuses = [
        subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=variables).returncode
        for script in re.findall(r"```sh\n(.*?)```", text, re.S)
    ]
    assert statuses == [1, 0, 0]
    with (tmp_path / "runs/spring/progress.csv").open() as file:
        last = list(csv.DictReader(file))[-1]
    assert float(last["return_mean"]) > 100  # a random policy gets 22
    assert float(last["projection/stretch_after"]) > 0
