"""Saving a learner's state as a run goes, and finding the newest state that can be used."""

import logging
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from oppg.agents.runs.folder import RunFolder
from oppg.agents.runs.progress import read_progress
from oppg.agents.runs.storage import DamagedFileError, read_arrays, write_arrays
from oppg.agents.training.learner import State
from oppg.agents.training.loop import Iteration
from oppg.envs.watchdog import Watchdog
from oppg.errors import Interrupted, UsageError

log = logging.getLogger(__name__)
MOST_SECONDS_APART = 60.0
# A signal waits for the end of an iteration that is quicker than this.
_MOMENT = 0.3
# Lies among the checkpoints from before the first policy is written until the first one is whole.
_BEGUN = ".first"


def newest_states(folders: Sequence[RunFolder]) -> list[State] | None:
    """From the last step at which every folder has a whole checkpoint."""
    listed = [_by_step(folder) for folder in folders]
    common = sorted(set.intersection(*map(set, listed)), reverse=True)
    for step in common:
        try:
            return [State(*read_arrays(files[step])) for files in listed]
        except DamagedFileError as error:
            if step == common[-1]:
                raise UsageError(
                    f"{error} No older one is left. Start a new run from its policy, "
                    f"with init={folders[0].path}."
                ) from None
            log.warning("%s Going back to the checkpoint before it.", error)
    return None


def have_parted(folders: Sequence[RunFolder]) -> bool:
    """Whether some seeds have gone on without the others, so that no step is common to all."""
    listed = [set(_by_step(folder)) for folder in folders]
    # A first checkpoint that reached only some of them is not worth parting for.
    barely_begun = len(set.union(*listed)) <= 1 and not any(folder.summary() for folder in folders)
    return not (barely_begun or set.intersection(*listed))


def check_resumable(folders: Sequence[RunFolder]) -> None:
    """Refuses seeds that could go on together only by losing what they have stored."""
    starts_again = not any(map(last_step, folders))
    for folder in folders:
        read_progress(folder.progress_file, ["steps"])
        has_policy = folder.policy_file().exists() and not (folder.checkpoints / _BEGUN).exists()
        if starts_again and has_policy:
            raise UsageError(
                f"{folder.path} has a policy but no checkpoint, so it cannot be resumed. Start a "
                f"new run from its policy, with init={folder.path} and another out."
            )


def last_step(folder: RunFolder) -> int:
    return max(_by_step(folder), default=0)


def _by_step(folder: RunFolder) -> dict[int, Path]:
    files = (path for path in folder.checkpoints.glob("step_*") if path.is_file())
    names = {path: re.fullmatch(r"step_([1-9][0-9]*)\.safetensors", path.name) for path in files}
    return {int(name[1]): path for path, name in names.items() if name}


class Checkpointer:
    """An observer that saves now and then, at the end, and on Ctrl-C or SIGTERM."""

    def __init__(
        self,
        folders: Sequence[RunFolder],
        every_steps: int,
        steps: int,
        states: Callable[[bool], list[State]],
        alongside: Callable[[list[State]], None],
    ) -> None:
        """`states` is told whether to ask the environments for theirs.

        `alongside` stores whatever must be no older than a checkpoint.
        """
        self._folders = folders
        self._every_steps = every_steps
        self._states = states
        self._alongside = alongside
        self._saved_steps = steps
        self._saved_at = self._seen_at = time.monotonic()
        self._held: list[State] = []  # the newest that were taken
        self._held_until = 0.0
        self._is_current = False  # whether they are the last iteration's
        self._can_wait = False
        self._signal: int | None = None
        self._watchdog, self._saving = Watchdog(self._on_signal, self._rescue), threading.RLock()

    def __call__(self, iteration: Iteration) -> None:
        now = time.monotonic()
        is_quick, self._can_wait = now - self._seen_at < _MOMENT, True
        overdue = (
            iteration.learner.steps - self._saved_steps >= self._every_steps
            or now - self._saved_at > MOST_SECONDS_APART
        )
        saves = iteration.is_last or self._signal or (overdue and self._every_steps)
        self._is_current = False
        if saves or not is_quick or now > self._held_until:
            self._held, self._is_current = self._states(True), True
            self._held_until = now + 200 * (time.monotonic() - now)  # at 0.5% of the time
        if saves:
            with self._saving:
                self._save(self._held)
        self._can_wait, self._seen_at = is_quick and not iteration.is_last, time.monotonic()
        if self._signal and (saves or self._is_current):
            raise self._interrupted()

    @contextmanager
    def saving_on_signals(self) -> Iterator[None]:
        with self._watchdog.watching():
            try:
                yield
            except Interrupted:
                self._rescue()
                raise self._interrupted() from None

    def _on_signal(self, number: int, may_wait: bool) -> None:
        self._signal = number
        # A scheduler may repeat SIGTERM. Only a repeated Ctrl-C means to give up a save.
        must_wait = self._saving.locked() and (may_wait or number == signal.SIGTERM)
        if not (must_wait or (may_wait and self._can_wait)):
            raise self._interrupted()

    def _rescue(self) -> None:
        """Saves the last finished iteration from within the next."""
        with self._saving:
            states, self._held = self._held, []
            if states and self._watchdog.was_stuck and not self._is_current:
                # Acting has changed no weights. But stuck environments cannot be asked for their
                # state, so their episodes go on from a moment ago.
                for old, new in zip(states, self._states(False), strict=True):
                    old.arrays.update(x for x in new.arrays.items() if "episodes/" not in x[0])
                    old.notes.update(new.notes)
            if states and states[0].notes["steps"] > self._saved_steps:
                self._save(states)
            if states and self._watchdog.was_stuck:
                log.warning("A step was broken off. Saved at step %d.", states[0].notes["steps"])

    def _interrupted(self) -> Interrupted:
        return Interrupted(
            self._signal or signal.SIGINT, self._saved_steps if self._every_steps else 0
        )

    def _save(self, states: list[State]) -> None:
        for folder in self._folders if self._every_steps and not self._saved_steps else ():
            folder.checkpoints.mkdir(exist_ok=True)
            (folder.checkpoints / _BEGUN).touch()
        self._alongside(states)
        if self._every_steps:
            steps = states[0].notes["steps"]
            for folder, state in zip(self._folders, states, strict=True):
                folder.checkpoints.mkdir(exist_ok=True)
                write_arrays(folder.checkpoints / f"step_{steps}.safetensors", *state)
            # Only once every seed has the new one. The one before stays, in case of damage.
            for folder in self._folders:
                (folder.checkpoints / _BEGUN).unlink(missing_ok=True)
                for step, path in _by_step(folder).items():
                    if step not in (steps, self._saved_steps):
                        path.unlink()
            self._saved_steps, self._saved_at = steps, time.monotonic()
