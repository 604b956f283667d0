"""Gives each run a fresh process."""

import multiprocessing
import signal
import sys
from collections.abc import Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from benchmarks.results.record import Result
from benchmarks.results.rows import Row
from oppg.errors import OppgError


class Job(NamedTuple):
    row: Row
    seed: int

    def __str__(self) -> str:
        words = self.row.task.name, self.row.agent, self.row.label, f"seed {self.seed}"
        return ", ".join(filter(None, words))


def outcomes(jobs: Sequence[Job], at_once: int) -> Generator[tuple[Job, Result | None]]:
    """As they end, with None for a failure. Closing this stops those that are running."""
    context, waiting = multiprocessing.get_context("spawn"), list(jobs)
    running: dict[Any, tuple[Job, BaseProcess]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                ours, theirs = context.Pipe(duplex=False)
                process = context.Process(target=_work, args=(waiting[0], theirs))
                process.start()
                running[ours] = waiting.pop(0), process
                theirs.close()
            ended: Any = wait(list(running))[0]
            result = None
            with suppress(EOFError), ended:
                result = ended.recv()
            job, finished = running.pop(ended)
            finished.join()
            yield job, result
    finally:
        for _, unfinished in running.values():
            unfinished.terminate()
            unfinished.join()


def _work(job: Job, answer: Connection) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its folder is removed
    with suppress(KeyboardInterrupt):
        from benchmarks.results.measuring import measure  # only these processes need torch

        try:
            answer.send(measure(job.row, job.seed))
        except OppgError as error:
            sys.exit(f"{job}: {error}")
