"""Makes the runs that the CSV file lacks, and writes their tables into docs/learning.md.

The thresholds table's runs are timed one at a time, so give them an idle machine. With another
--csv, everything is run afresh and the page is left alone.
"""

import argparse
import signal
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from benchmarks.peers import ROOT
from benchmarks.results.processes import Job, outcomes
from benchmarks.results.record import Record
from benchmarks.results.rows import Row
from benchmarks.results.tables import filled, tables
from benchmarks.results.tasks import all_rows

CSV, PAGE = Path(__file__).with_name("runs.csv"), ROOT / "docs" / "learning.md"


def missing(rows: Sequence[Row], record: Record) -> list[Job]:
    """Seed by seed, so that a part of the results covers every task."""
    jobs = [Job(row, seed) for row in rows for seed in row.task.seeds if not record.get(row, seed)]
    return sorted(jobs, key=lambda job: job.seed)


def complete(rows: Sequence[Row], record: Record, at_once: int) -> None:
    timed = [row for row in rows if row.is_timed]
    for part, count in (timed, 1), ([row for row in rows if row not in timed], at_once):
        with closing(outcomes(missing(part, record), count)) as finished:
            for job, result in finished:
                if result:
                    record.add(job.row, job.seed, result)
                print(f"{job}: {result or 'failed'}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    rows = all_rows()
    names = [*dict.fromkeys([*(row.table for row in rows), *(row.task.name for row in rows)])]
    agents = [*dict.fromkeys(row.agent for row in rows)]
    parser = argparse.ArgumentParser("python -m benchmarks.results", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="table or task", help=", ".join(names))
    parser.add_argument("--agents", nargs="+", default=agents, choices=agents)
    parser.add_argument("--jobs", type=int, default=2, help="other runs at a time")
    parser.add_argument("--csv", type=Path, default=CSV)
    parser.add_argument("--print", action="store_true", help="only print the tables")
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - set(names):
        parser.error(f"There is no {min(unknown)}. Choose from {', '.join(names)}.")
    if options.jobs < 1 or not options.csv.parent.is_dir():
        parser.error("--jobs must be at least 1, and --csv in a folder that exists.")
    chosen = [
        row
        for row in rows
        if {row.table, row.task.name} & set(options.names or names) and row.agent in options.agents
    ]
    record = Record(options.csv)
    if not options.print:
        with suppress(KeyboardInterrupt):
            complete(chosen, record, options.jobs)
    texts = tables(rows, record)
    for name in dict.fromkeys(row.table for row in chosen):
        print(f"## {name}\n\n{texts[name] or 'No runs yet.'}\n")
    if options.print:
        return 0
    if options.csv == CSV and PAGE.exists():
        PAGE.write_text(filled(PAGE.read_text("utf-8"), texts), "utf-8")
    if left := missing(chosen, record):
        print(f"{len(left)} runs are missing. The same command goes on.", file=sys.stderr)
    return int(bool(left))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
