"""Output that suits any terminal or pipe."""

import codecs
import io
import logging
import os
import select
import sys
import unicodedata
from contextlib import suppress

_IN_ASCII = {"×": "x", "±": "+-", "−": "-", "–": "-", "—": "-", "→": "->", "≤": "<=", "≥": ">="}
_IN_ASCII |= {"°": "deg", "∇": "grad ", "·": "*", "∞": "inf", "≈": "~", "√": "sqrt ", "²": "^2"}


def show_messages() -> None:
    """Sends oppg's log to the terminal, and spells out what the terminal cannot encode."""
    codecs.register_error("oppg_spell_out", _spell_out)
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="oppg_spell_out")
    log = logging.getLogger("oppg")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [logging.StreamHandler()], False


def _spell_out(error: UnicodeError) -> tuple[str | bytes, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    character = error.object[error.start]
    if "\udc80" <= character <= "\udcff":  # a byte of a file's name, which must stay that name
        return os.fsencode(character), error.start + 1
    name = unicodedata.name(character, "")
    plain = unicodedata.normalize("NFKD", character).encode("ascii", "ignore").decode()
    if name.startswith("GREEK"):
        plain = name.split()[-1].lower().replace("lamda", "lambda")
    return _IN_ASCII.get(character) or plain or ascii(character)[1:-1], error.start + 1


def drop_unread_output() -> bool:
    """Discards the output whose reader has left, as `head` does. Returns whether one has."""
    outputs = select.poll()
    for descriptor in 1, 2:
        outputs.register(descriptor, select.POLLOUT)
    gone = select.POLLERR | select.POLLHUP
    unread = [descriptor for descriptor, events in outputs.poll(0) if events & gone]
    for descriptor in unread:
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    return bool(unread)


def flush_output() -> None:
    """Flushes now, as Python would complain of a closed pipe when it exits."""
    with suppress(BrokenPipeError):
        print(end="", flush=True)
        return
    drop_unread_output()
