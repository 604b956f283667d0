"""A batch spread over this process and workers, with the results that one process would give."""

import itertools
import os
import pickle
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from oppg.envs.batch import EnvBatch, Outcomes
from oppg.envs.channel import Channel
from oppg.envs.generators import global_digest
from oppg.envs.normalisers import Statistics
from oppg.envs.recipe import Recipe, Trial
from oppg.envs.serving import CLOSING_SECONDS, Board, Failure
from oppg.envs.spaces import Env
from oppg.errors import RunError, UsageError

# Unlike multiprocessing's, this start neither forks torch's threads nor reruns the user's script.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[4:]; "
    "from oppg.envs.serving import serve; serve(*map(int, sys.argv[1:4]))"
)


class WorkerBatch(EnvBatch):
    backend = "workers"

    def __init__(
        self, recipe: Recipe, first: Env, count: int, processes: int, trial: Trial | None = None
    ) -> None:
        if os.name != "posix":
            raise UsageError("Workers need Linux or macOS. Use env.backend=auto.")
        layout = self.observation_layout = recipe.observation_layout
        self.action_layout, self.member = recipe.action_layout, first
        self.info_keys = recipe.info_keys
        self.observations = np.zeros((count, layout.size), layout.dtype)
        processes = min(processes, count)
        edges = [count * index // processes for index in range(processes + 1)]
        own, *shares = itertools.starmap(range, itertools.pairwise(edges))
        self._own = slice(own.stop)
        self._workers: list[_Worker] = []
        try:
            self._workers.extend(_Worker(recipe, share, trial, self) for share in shares)
            for worker in self._workers:
                worker.begin()
            for worker in self._workers:
                worker.check_started()
            self._local = recipe.batch(own, first)
        except BaseException:
            self._stop_workers()
            raise
        self._outcomes = self._local.allocate(1)
        self.normalises_rewards = self._local.normalises_rewards
        unused = {"raw_rewards": not self.normalises_rewards, "info": not self.info_keys}
        self._fields = [at for at, name in enumerate(Outcomes._fields) if not unused.get(name)]

    def reset(self, seeds: Sequence[int]) -> None:
        self._call("reset", seeds)

    def step(self, actions: NDArray[np.float32], outcomes: Outcomes, row: int) -> None:
        for worker in self._workers:
            worker.board.actions[:] = actions[worker.rows]
            worker.ask(None)
        self._local.step(actions[self._own], self._outcomes, 0)
        self.observations[self._own] = self._local.observations
        for field in self._fields:
            outcomes[field][row, self._own] = self._outcomes[field][0]
        for worker in self._workers:
            worker.answer(self._local.steps)
            self.observations[worker.rows] = worker.board.observations
            for field in self._fields:
                outcomes[field][row, worker.rows] = worker.board.outcomes[field][0]

    def drain_infos(self) -> list[tuple[int, dict[str, float]]]:
        endings = itertools.chain(*self._call("drain_endings"))
        return [(index, info) for _, index, info in sorted(endings)]

    def unseen_info_keys(self) -> list[str]:
        shares = self._call("unseen_info_keys")
        return [key for key in self.info_keys if all(key in unseen for unseen in shares)]

    def statistics(self) -> list[Statistics]:
        return list(itertools.chain(*self._call("statistics")))

    def set_statistics(self, statistics: Sequence[Statistics]) -> None:
        self._call("set_statistics", statistics)

    def snapshot(self) -> list[dict[str, NDArray[Any]]]:
        return list(itertools.chain(*self._call("snapshot")))

    def restore(self, snapshot: Sequence[dict[str, NDArray[Any]]]) -> NDArray[np.bool_]:
        return np.concatenate(self._call("restore", snapshot))

    def close(self) -> None:
        self._stop_workers()
        self._local.close()

    def _stop_workers(self) -> None:
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.channel.close()
        for worker in workers:
            worker.reap()

    def _call(self, method: str, *arguments: Sequence[Any]) -> list[Any]:
        """Calls each share with its own rows of the arguments."""
        for worker in self._workers:
            worker.ask((method, tuple(rows[worker.rows] for rows in arguments)))
        results = [getattr(self._local, method)(*(rows[self._own] for rows in arguments))]
        self.observations[self._own] = self._local.observations
        for worker in self._workers:
            results.append(worker.answer(self._local.steps))
            self.observations[worker.rows] = worker.board.observations
        return results


class _Worker:
    def __init__(self, recipe: Recipe, share: range, trial: Trial | None, batch: EnvBatch) -> None:
        self.rows = slice(share.start, share.stop)
        self._name = f"{recipe.name}, environments {share[0]} to {share[-1]}"
        self._advice = f"Cannot make {recipe.name} in a worker. Use env.backend=gymnasium"
        try:
            self._recipe = cloudpickle.dumps(
                partial(recipe.batch_like, share, trial, global_digest())
            )
        except (pickle.PicklingError, TypeError) as error:
            raise UsageError(f"{self._advice}: {error}") from error
        ours, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile() as memory:
            self.board = Board(memory.fileno(), len(share), batch)
            descriptors = theirs.fileno(), memory.fileno()
            arguments = map(str, (*descriptors, os.getpid(), *sys.path))
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        self.channel = Channel(ours.detach())
        self._busy = False

    def begin(self) -> None:
        self.ask(self._recipe)

    def check_started(self) -> None:
        try:
            self.answer(0)
        except Exception as error:
            raise UsageError(f"{self._advice}: {type(error).__name__}: {error}") from error

    def ask(self, message: object) -> None:
        if self._busy:  # an exception in the parent left the last answer unread
            self._receive()
        self._busy = True
        with suppress(EOFError):  # `answer` reports it
            self.channel.send(message)

    def answer(self, step: int) -> Any:
        result = self._receive()
        if isinstance(result, Failure):
            raise result.rebuild()
        if result is EOFError:
            code = self.reap()
            cause = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            raise RunError(
                f"{self._name}, step {step}: their worker {cause}. "
                "To debug them in one process, use env.backend=gymnasium."
            )
        return result

    def reap(self) -> int:
        try:
            self._process.wait(CLOSING_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
        return self._process.wait()

    def _receive(self) -> Any:
        """EOFError, the class, if the worker is dead."""
        # A child that the environment forked can hold the channel open after the worker's death.
        while not self.channel.wait(1):
            if self._process.poll() is not None:
                return EOFError
        self._busy = False
        try:
            return self.channel.receive()
        except EOFError:
            return EOFError
