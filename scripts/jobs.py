"""One job of a sweep. It has a process of its own, so that not even a crash harms the others."""

import gc
import importlib
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import forkserver
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import yaml

from oppg.agents.runs.folder import RunFolder
from oppg.conf.composition import Request
from oppg.errors import Interrupted, OppgError
from oppg.scripts.terminal import show_messages

STOPPED = 128 + signal.SIGINT
_PREEMPTED = 128 + signal.SIGTERM, -signal.SIGTERM
_MOST_ATTEMPTS = 100
_LOOK_SECONDS = 0.2


@dataclass(frozen=True)
class Ticket:
    """A job's work. Its file is there for as long as the job is wanted, wherever that runs."""

    name: str
    request: Request
    folder: str | None  # where it writes

    def write(self, file: Path) -> None:
        fields = self.name, vars(self.request), self.folder
        file.write_text(yaml.safe_dump(fields, sort_keys=False), "utf-8")

    @classmethod
    def read(cls, file: Path) -> Ticket:
        name, request, folder = yaml.safe_load(file.read_bytes())
        return cls(name, Request(**request), folder)

    def note_failure(self, cause: str) -> None:
        """Also for a job that failed before it became a run, so that reports show it."""
        print(f"oppg: {self.name} failed: {cause}", file=sys.stderr)
        if self.folder:
            RunFolder(Path(self.folder)).job_file.write_text(cause, "utf-8")


@dataclass(frozen=True)
class Worker:
    """What a launcher calls, perhaps on another machine. It gives the job's exit status."""

    command: str
    tickets: Path
    # As they were for the user's command, so that the same plug-ins are found.
    working_folder: Path
    module_folders: Sequence[str]

    def __call__(self, config: Any) -> int:
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # a pool's worker outlives its job
        os.chdir(self.working_folder)
        file = self.tickets / str(config["job"])
        for _ in range(_MOST_ATTEMPTS):
            try:
                ticket = Ticket.read(file)
            except FileNotFoundError:
                return STOPPED
            if (status := self._attempt(ticket, file.exists)) not in _PREEMPTED:
                break
        if status < 0:
            ticket.note_failure(f"Its process was killed by {signal.Signals(-status).name}.")
        return status

    def _attempt(self, ticket: Ticket, is_wanted: Callable[[], bool]) -> int:
        # A server that has imported torch forks each job in milliseconds.
        multiprocessing.set_start_method("forkserver", force=True)
        multiprocessing.set_forkserver_preload(["oppg.agents.runs.training", "oppg.conf.objects"])
        with handling_stops(signal.SIG_IGN):  # inherited, so that it lives to report the status
            forkserver.ensure_running()
        leash, handle = multiprocessing.Pipe(duplex=False)
        process = multiprocessing.Process(target=self._work, args=(ticket, leash))
        process.start()
        try:
            while process.is_alive() and is_wanted():
                process.join(_LOOK_SECONDS)
        finally:  # also where submitit exits, to requeue the job
            handle.close()
            process.join()
        return process.exitcode or 0

    def _work(self, ticket: Ticket, leash: Connection) -> None:
        gc.freeze()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        _stop_when_let_go(leash)
        sys.path += [folder for folder in self.module_folders if folder not in sys.path]
        show_messages()
        try:
            sys.exit(importlib.import_module(f"oppg.scripts.{self.command}").run(ticket.request))
        except KeyboardInterrupt as stop:
            sys.exit(128 + stop.signal_number if isinstance(stop, Interrupted) else STOPPED)
        except OppgError as error:
            ticket.note_failure(str(error))
        except Exception as error:
            traceback.print_exc()
            ticket.note_failure(f"{type(error).__name__}: {error}")
        sys.exit(1)


def _stop_when_let_go(leash: Connection) -> None:
    """Sends this process SIGTERM, unless it has had a signal: a second would cut its saving."""
    signalled, wake_up = os.pipe()
    os.set_blocking(wake_up, False)
    signal.set_wakeup_fd(wake_up)

    def watch() -> None:
        while signalled in wait([leash, signalled]):
            if {signal.SIGINT, signal.SIGTERM} & {*os.read(signalled, 64)}:
                return
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def handling_stops(handler: Any) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
