"""Saving a learner's state as a run goes, and finding the newest state that can be used."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from oppg.agents.runs.folder import RunFolder
from oppg.agents.runs.storage import DamagedFileError, read_arrays, write_arrays
from oppg.agents.sampled.learner import State
from oppg.agents.sampled.loop import Iteration
from oppg.errors import Interrupted, UsageError

log = logging.getLogger(__name__)
MOST_SECONDS_APART = 60.0
# A signal waits for the end of an iteration that is quicker than this.
_MOMENT = 0.3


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
                    f"{error} No older one is left: delete it to start again."
                ) from None
            log.warning("%s Going back to the checkpoint before it.", error)
    return None


def have_parted(folders: Sequence[RunFolder]) -> bool:
    """Whether some seeds have gone on without the others, so that no step is common to all."""
    listed = [set(_by_step(folder)) for folder in folders]
    # A first checkpoint that reached only some of them is not worth parting for.
    barely_begun = len(set.union(*listed)) <= 1 and not any(folder.summary() for folder in folders)
    return not (barely_begun or set.intersection(*listed))


def last_step(folder: RunFolder) -> int:
    return max(_by_step(folder), default=0)


def _by_step(folder: RunFolder) -> dict[int, Path]:
    files = folder.checkpoints.glob("step_[0-9]*.safetensors")
    return {int(path.stem.removeprefix("step_")): path for path in files}


class Checkpointer:
    """An observer that saves now and then, at the end, and on Ctrl-C or SIGTERM."""

    def __init__(
        self,
        folders: Sequence[RunFolder],
        every_steps: int,
        steps: int,
        states: Callable[[], list[State]],
        alongside: Callable[[list[State]], None],
    ) -> None:
        """`alongside` stores whatever must be no older than a checkpoint."""
        self._folders = folders
        self._every_steps = every_steps
        self._states = states
        self._alongside = alongside
        self._saved_steps = steps
        self._saved_at = self._seen_at = time.monotonic()
        self._held: list[State] | None = None  # the last iteration's, while iterations are slow
        self._can_wait = False
        self._signal: int | None = None

    def __call__(self, iteration: Iteration) -> None:
        now = time.monotonic()
        is_quick, self._can_wait = now - self._seen_at < _MOMENT, True
        overdue = (
            iteration.learner.steps - self._saved_steps >= self._every_steps
            or now - self._saved_at > MOST_SECONDS_APART
        )
        self._held = None
        if iteration.is_last or self._signal or (overdue and self._every_steps):
            self._save(self._states())
        elif not is_quick:
            self._held = self._states()
        self._can_wait, self._seen_at = is_quick and not iteration.is_last, time.monotonic()
        if self._signal:
            raise self._interrupted()

    @contextmanager
    def saving_on_signals(self) -> Iterator[None]:
        may_handle = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if may_handle else ()
        before = {number: signal.signal(number, self._on_signal) for number in numbers}
        try:
            yield
        except Interrupted:
            if self._held is not None:
                self._save(self._held)
            raise self._interrupted() from None
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        is_repeated, self._signal = self._signal is not None, number
        if is_repeated or not self._can_wait:
            raise self._interrupted()

    def _interrupted(self) -> Interrupted:
        return Interrupted(
            self._signal or signal.SIGINT, self._saved_steps if self._every_steps else 0
        )

    def _save(self, states: list[State]) -> None:
        self._alongside(states)
        if self._every_steps:
            steps = states[0].notes["steps"]
            for folder, state in zip(self._folders, states, strict=True):
                folder.checkpoints.mkdir(exist_ok=True)
                write_arrays(folder.checkpoints / f"step_{steps}.safetensors", *state)
            # Only once every seed has the new one. The one before stays, in case of damage.
            for folder in self._folders:
                for step, path in _by_step(folder).items():
                    if step not in (steps, self._saved_steps):
                        path.unlink()
            self._saved_steps, self._saved_at = steps, time.monotonic()
