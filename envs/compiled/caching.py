"""Compiles with numba, once for each machine where that can be stored."""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import numba


def compiled[Function: Callable[..., Any]](
    function: Function, helpers: Sequence[Callable[..., Any]], **options: Any
) -> Function:
    """`helpers` has a function from each other file that `function` draws on."""
    # numba names cache files and symbols after the function, and notices edits to its file only.
    sources = b"".join(Path(inspect.getfile(helper)).read_bytes() for helper in helpers)
    digest = hashlib.sha256(sources).hexdigest()[:12]
    function.__qualname__ = f"{function.__name__}{helpers[0].__name__}_{digest}"
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # neither the package's folder nor the user's cache is writable
        return cast(Function, numba.njit(**options)(function))
