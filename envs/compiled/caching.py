"""Compiles with numba, once for each machine where that can be stored."""

import hashlib
import inspect
import pickle
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.serialize import dumps


def compiled[Function: Callable[..., Any]](
    function: Function, helpers: Sequence[Callable[..., Any]], **options: Any
) -> Function:
    """`helpers` has a function from each other file that `function` draws on."""
    # numba names cache files and symbols after the function, and notices edits to its file only.
    sources = b"".join(Path(inspect.getfile(helper)).read_bytes() for helper in helpers)
    digest = hashlib.sha256(sources).hexdigest()[:12]
    function.__qualname__ = f"{function.__name__}{helpers[0].__name__}_{digest}"
    try:
        dispatcher: Any = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache is writable
        return cast(Function, numba.njit(**options)(function))
    with suppress(AttributeError):  # numba is switched off, or has rearranged its cache
        dispatcher._cache._cache_file = _CheckedFiles(dispatcher._cache._cache_file)
    return cast(Function, dispatcher)


class _CheckedFiles:
    """Stands before numba's cache files, so that a damaged one only costs compiling again."""

    def __init__(self, files: Any) -> None:
        self._files = files

    def load(self, key: object) -> Any:
        try:
            if (stored := self._files.load(key)) is None:
                return None
            checksum, data = stored
            if zlib.crc32(data) == checksum:  # damaged machine code would crash the process
                return pickle.loads(data)
        except Exception:  # unpickling damaged bytes can raise anything
            self.flush()
        return None

    def save(self, key: object, compiled: object) -> None:
        data = dumps(compiled)
        with suppress(OSError):  # as on a full disk
            self._files.save(key, (zlib.crc32(data), data))

    def flush(self) -> None:
        with suppress(OSError):
            self._files.flush()
