"""Messages between two processes, with a hand-off of microseconds."""

import os
import pickle
import select
from multiprocessing.connection import Connection
from time import perf_counter
from typing import Any

# Waking a sleeping process costs as much as a few cheap steps, so a reader first spins.
_SPIN_SECONDS = 1e-3
_LONGEST_BACKOFF = 256
_BARE, _WITH_MESSAGE = b"b", b"m"


class Channel:
    """One end of a socket pair. Sending or receiving raises EOFError once the other has gone."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._descriptor = descriptor
        self._connection = Connection(descriptor)
        self._poller = select.poll()
        self._poller.register(descriptor, select.POLLIN)
        self._backoff = self._sleeps_left = 0

    def send(self, message: Any = None) -> None:
        """None costs a single byte."""
        payload = None if message is None else pickle.dumps(message)
        try:
            os.write(self._descriptor, _WITH_MESSAGE if payload else _BARE)
            if payload:
                self._connection.send_bytes(payload)
        except ConnectionError:
            raise EOFError from None

    def wait(self, seconds: float) -> bool:
        """Whether there is now something to receive."""
        if self._sleeps_left:
            self._sleeps_left -= 1
        else:
            deadline = perf_counter() + _SPIN_SECONDS
            while perf_counter() < deadline:
                if self._poller.poll(0):
                    self._backoff //= 2
                    return True
            # On a busy machine, spinning takes the core from the very process that we wait for.
            self._sleeps_left = self._backoff
            self._backoff = min(4 * self._backoff + 1, _LONGEST_BACKOFF)
        return bool(self._poller.poll(1000 * seconds))

    def receive(self) -> Any:
        try:
            kind = os.read(self._descriptor, 1)
            return None if kind == _BARE else self._connection.recv()
        except ConnectionError:
            raise EOFError from None

    def close(self) -> None:
        self._connection.close()
