"""Failures that the command line reports as a message, without a traceback."""


class OppgError(Exception):
    """A failure whose message names the cause and the fix."""


class UsageError(OppgError, ValueError):
    """What was asked for cannot be done. Raised before any training."""


class RunError(OppgError, RuntimeError):
    """A run cannot go on. What it had saved is intact."""
