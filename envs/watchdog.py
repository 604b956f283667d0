"""Lets Ctrl-C and SIGTERM end a process whose environment does not return."""

import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

STOPS = signal.SIGINT, signal.SIGTERM
PATIENCE = 2.5  # seconds, before a step is interrupted and again before it is abandoned
_LOOK_SECONDS = 0.05


def outermost(package: str, frame: FrameType | None) -> FrameType | None:
    found = None
    while frame:
        name = frame.f_globals.get("__name__", "")
        if name.startswith(package) and name != __name__:
            found = frame
        frame = frame.f_back
    return found


class Watchdog:
    """Handles the two signals in the main thread, and watches from another that they take effect.

    Python runs a handler only between its own instructions, and so never in a blocked C call.
    """

    def __init__(self, stop: Callable[[int, bool], None], rescue: Callable[[], None]) -> None:
        """`stop` is given the signal and whether it may wait. `rescue` comes before an exit."""
        self.was_stuck = False  # whether a call to an environment was broken off
        self._stop, self._rescue = stop, rescue
        self._is_handled = self._is_prodding = self._is_over = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        heard, told = socket.socketpair()
        told.setblocking(False)
        listener = signal.set_wakeup_fd(told.fileno(), warn_on_full_buffer=False)
        before = {number: signal.signal(number, self._handle) for number in STOPS}
        run = outermost("oppg.agents.", sys._getframe())
        threading.Thread(target=self._listen, args=(heard, listener, run), daemon=True).start()
        try:
            yield
        finally:
            self._is_over = True
            for number, handler in before.items():
                signal.signal(number, handler)
            signal.set_wakeup_fd(listener)
            with told, suppress(OSError):
                told.shutdown(socket.SHUT_WR)  # as a forked child may hold it too

    def _handle(self, number: int, frame: FrameType | None) -> None:
        is_prod, self._is_prodding = self._is_prodding, False
        is_repeated, self._is_handled = self._is_handled, True
        is_inside = outermost("oppg.envs.", frame) is not None
        if is_inside or not is_prod:
            self.was_stuck |= is_inside and is_repeated
            self._stop(number, not is_repeated)

    def _listen(self, heard: socket.socket, listener: int, run: FrameType | None) -> None:
        with heard:
            while numbers := heard.recv(64):
                if listener >= 0:
                    with suppress(OSError):
                        os.write(listener, numbers)
                if stops := [number for number in numbers if number in STOPS]:
                    self._see_through(stops[0], run)

    def _see_through(self, number: int, run: FrameType | None) -> None:
        """Goes on while the environments are being closed, which may never return either."""
        main = threading.main_thread().ident or 0
        began, call = time.monotonic(), outermost("oppg.envs.", sys._current_frames().get(main))
        since = began
        while self._is_handled or not self._is_over:
            time.sleep(_LOOK_SECONDS)
            now, frame = time.monotonic(), sys._current_frames().get(main)
            if outermost("oppg.agents.", frame) is not run:
                return
            if (inside := outermost("oppg.envs.", frame)) is not call:
                call, since = inside, now
                if not self._is_handled:  # the signal was a forked child's
                    return
            # A sound simulator may take its time to close.
            limit = PATIENCE * (6 if self._is_over and not self.was_stuck else 2)
            if call and now - since > limit:
                self._abandon(number)
                return
            is_waiting = self._is_handled and not (self.was_stuck or self._is_over)
            if call and is_waiting and now - began > PATIENCE:
                self._is_prodding = True
                signal.pthread_kill(main, number)

    def _abandon(self, number: int) -> None:
        self.was_stuck = True
        try:
            self._rescue()
        finally:
            # Ctrl-C at a prompt or in a notebook must not cost the session.
            if number == signal.SIGTERM or not hasattr(sys, "ps1"):
                for child in multiprocessing.active_children():
                    if child.daemon:  # as an ordinary exit ends them
                        child.kill()
                with suppress(OSError, ValueError):
                    sys.stdout.flush()
                os._exit(128 + number)
