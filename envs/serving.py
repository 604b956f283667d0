"""A process that steps a share of a batch, and the memory that it has in common with its parent."""

import mmap
import os
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import cloudpickle
import numpy as np

from oppg.envs.batch import EnvBatch, Outcomes
from oppg.envs.channel import Channel
from oppg.errors import OppgError, RunError

CLOSING_SECONDS = 2.0  # that a worker has for closing its environments


class Board:
    """One step's arrays for `count` environments, in a file that both processes map."""

    def __init__(self, descriptor: int, count: int, like: EnvBatch) -> None:
        rows = like.observations.dtype, (count, like.observation_layout.size)
        fields = [
            ("actions", np.float32, (count, like.action_layout.size)),
            ("observations", *rows),
            ("next_observations", *rows),
            ("rewards", np.float64, (count,)),
            ("terminated", np.bool_, (count,)),
            ("truncated", np.bool_, (count,)),
            ("raw_rewards", np.float64, (count,)),
            ("info", np.float32, (count, len(like.info_keys))),
        ]
        dtype = np.dtype(fields, align=True)
        os.ftruncate(descriptor, dtype.itemsize)
        record = np.frombuffer(mmap.mmap(descriptor, dtype.itemsize), dtype)
        self.actions, self.observations = record["actions"][0], record["observations"][0]
        self.outcomes = Outcomes(*(record[name] for name in Outcomes._fields))  # of one step


class Failure(NamedTuple):
    """An exception on its way from a worker."""

    pickled: bytes
    trace: str

    def rebuild(self) -> BaseException:
        try:
            error: BaseException = pickle.loads(self.pickled)
        except Exception:  # not every exception survives pickling
            error = RuntimeError(self.trace.splitlines()[-1])
        if not isinstance(error, OppgError):
            error.__cause__ = RunError(f"in a worker process:\n{self.trace}")
        return error


def serve(channel_descriptor: int, board_descriptor: int, parent: int) -> None:
    """Makes a batch, and then steps it (None) or calls it (name, arguments) for each message."""
    # The parent decides when to stop, as it may first want a snapshot.
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_exit_after, args=[parent], daemon=True).start()
    channel = Channel(channel_descriptor)
    with suppress(EOFError):
        recipe = channel.receive()
        try:
            make: Callable[[], EnvBatch] = pickle.loads(recipe)
            batch = make()
        except Exception as error:
            channel.send(_failure(error))
            return
        with batch:
            board = Board(board_descriptor, len(batch.observations), batch)
            channel.send()
            while True:
                if channel.wait(60):
                    channel.send(_answer(channel.receive(), batch, board))


def _answer(call: tuple[str, tuple[object, ...]] | None, batch: EnvBatch, board: Board) -> object:
    try:
        if call is None:
            batch.step(board.actions, board.outcomes, 0)
            result = None
        else:
            result = getattr(batch, call[0])(*call[1])
    except Exception as error:
        return _failure(error)
    board.observations[:] = batch.observations
    return result


def _failure(error: Exception) -> Failure:
    pickled = b""
    with suppress(Exception):
        pickled = cloudpickle.dumps(error)
    return Failure(pickled, "".join(traceback.format_exception(error)).strip())


def _exit_after(parent: int) -> None:
    """For a worker that is stuck in an environment, and so never sees its channel close."""
    while os.getppid() == parent:
        time.sleep(0.25)
    time.sleep(CLOSING_SECONDS)
    os._exit(1)
