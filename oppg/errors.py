"""Failures that the command line reports as a message, without a traceback."""

import importlib
import sys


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


# These have no build for Python 3.15, so the extras leave them out there.
_ONLY_ON_3_14 = "envpool", "onnxruntime", "ray"


def require(module: str, extra: str) -> None:
    """Imports a module that only an extra installs, or says how to get it."""
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(f"This needs {error.name}, {how_to_install(module, extra)}") from None


def how_to_install(module: str, extra: str) -> str:
    """Returns the end of a sentence that has named a missing module."""
    command = f"pip install '.[{extra}]'"
    if module in _ONLY_ON_3_14 and sys.version_info >= (3, 15):
        return f"which has no build for this Python. With Python 3.14, run: {command}"
    if extra == "box2d":
        return (
            "which is built with SWIG and a C++ compiler. Install those (apt install swig g++, or "
            f"brew install swig), and then run in oppg's folder: {command}"
        )
    return f"from the extra {extra}. In oppg's folder, run: {command}"
