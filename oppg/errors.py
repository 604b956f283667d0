"""Failures that the command line reports as a message, without a traceback."""


class OppgError(Exception):
    """A failure whose message names the cause and the fix."""


class UsageError(OppgError, ValueError):
    """What was asked for cannot be done. Raised before any training."""


class RunError(OppgError, RuntimeError):
    """A run cannot go on. What it had saved is intact."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended a run, which can go on from `saved_steps`."""

    def __init__(self, signal_number: int, saved_steps: int) -> None:
        super().__init__(signal_number, saved_steps)
        self.signal_number = signal_number
        self.saved_steps = saved_steps
