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
from functools import cache
from multiprocessing import forkserver
from multiprocessing.connection import Connection, wait
from multiprocessing.context import ForkServerContext, SpawnContext
from pathlib import Path
from typing import Any

import yaml
from tqdm import tqdm

from oppg.agents.runs.folder import RunFolder
from oppg.conf.composition import Request
from oppg.errors import Interrupted, OppgError
from oppg.scripts.terminal import flush_output, show_messages

STOPPED = 128 + signal.SIGINT
_PREEMPTED = 128 + signal.SIGTERM, -signal.SIGTERM
STOPS = signal.SIGINT, signal.SIGTERM
_WARNINGS = signal.SIGUSR1, signal.SIGUSR2  # from Slurm, of a time-out or a pre-emption
_SIGTERM_SECONDS = 1  # Slurm's own may follow its warning, and a second would cut the saving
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
        # A pool's worker has a start method of its own, which a job's process would not know.
        multiprocessing.set_start_method("forkserver", force=True)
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
        # submitit requeues on these, and Slurm then kills the job. So it hears after the save.
        deferred = [number for number in _WARNINGS if callable(signal.getsignal(number))]
        warnings: list[int] = []
        leash, handle = multiprocessing.Pipe(duplex=False)
        with handling(lambda number, _: warnings.append(number), deferred):
            # Slurm and the terminal signal every process. The job's inherit this, and live on.
            with handling(signal.SIG_IGN, [*STOPS, *deferred]):
                context = _context()
                process = context.Process(target=self._work, args=(ticket, leash))
                if context.get_start_method() == "spawn":
                    process.start()
            if process.pid is None:  # this waits for the server's imports, and so stays stoppable
                process.start()
            try:
                while process.is_alive() and is_wanted() and not warnings:
                    process.join(_LOOK_SECONDS)
                if warnings:
                    process.join(_SIGTERM_SECONDS)
            finally:
                handle.close()
                process.join()
        for number in warnings[:1]:
            signal.raise_signal(number)
        return process.exitcode or 0

    def _work(self, ticket: Ticket, leash: Connection) -> None:
        gc.freeze()
        sys.path += [folder for folder in self.module_folders if folder not in sys.path]
        show_messages()
        tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed job would leak
        status = 1
        try:
            try:
                _stop_when_let_go(leash)
                status = importlib.import_module(f"oppg.scripts.{self.command}").run(ticket.request)
            finally:
                _ignore_stops()
        except KeyboardInterrupt as stop:
            status = 128 + stop.signal_number if isinstance(stop, Interrupted) else STOPPED
        except OppgError as error:
            ticket.note_failure(str(error))
        except Exception as error:
            traceback.print_exc()
            ticket.note_failure(f"{type(error).__name__}: {error}")
        flush_output()
        # Libraries' exit handlers are still to run, and would print a KeyboardInterrupt.
        for number in STOPS:
            signal.signal(number, lambda *_: os._exit(status))
        sys.exit(status)


def _context() -> ForkServerContext | SpawnContext:
    """Returns the quickest way to start a process that has this one's environment variables."""
    if _variables_of_server() != os.environ:  # libraries read many of them as they are imported
        return multiprocessing.get_context("spawn")
    # A server that has imported torch forks each job in milliseconds.
    multiprocessing.set_forkserver_preload(["oppg.agents.runs.training", "oppg.conf.objects"])
    forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


@cache
def _variables_of_server() -> dict[str, str]:
    """Returns the variables as they were for the first job, which started the server."""
    return dict(os.environ)


def _ignore_stops() -> None:
    for number in STOPS:
        signal.signal(number, signal.SIG_IGN)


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

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPS)
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def handling(handler: Any, numbers: Sequence[int]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
