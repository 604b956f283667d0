"""Failures that the command line reports as a message, without a traceback."""

import importlib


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


def require(module: str, extra: str) -> None:
    """Imports a module that only an extra installs."""
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"This needs {error.name}, from the extra {extra}. In oppg's folder, run: "
            f"pip install '.[{extra}]'"
        ) from None
