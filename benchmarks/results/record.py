"""The CSV file that holds a line for each finished run."""

import csv
import io
from pathlib import Path
from typing import NamedTuple

from benchmarks.results.rows import Row
from oppg.agents.runs.storage import write_atomically


class Result(NamedTuple):
    steps: int
    seconds: float
    score: float  # the return in evaluation; for a threshold, of the last 20 training episodes
    commit: str = ""


_NAMES = "table", "task", "agent", "label", "seed"


class Record:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._results = self._read()

    def get(self, row: Row, seed: int) -> Result | None:
        return self._results.get(_key(row, seed))

    def results(self, row: Row) -> list[Result]:
        """Of those of its seeds that have finished, in their order."""
        return [result for seed in row.task.seeds if (result := self.get(row, seed))]

    def add(self, row: Row, seed: int, result: Result) -> None:
        """Reads again, as the file may have been edited during a long command."""
        self._results = self._read() | {_key(row, seed): result}
        text = io.StringIO()
        lines = [(*key, *each) for key, each in self._results.items()]
        csv.writer(text, lineterminator="\n").writerows([(*_NAMES, *Result._fields), *lines])
        write_atomically(self._file, text.getvalue().encode())

    def _read(self) -> dict[tuple[str, ...], Result]:
        text = self._file.read_text("utf-8-sig") if self._file.exists() else ""
        return {
            tuple(line[name] for name in _NAMES): Result(
                int(line["steps"]), float(line["seconds"]), float(line["score"]), line["commit"]
            )
            for line in csv.DictReader(text.splitlines())
        }


def _key(row: Row, seed: int) -> tuple[str, ...]:
    return row.table, row.task.name, row.agent, row.label, str(seed)
