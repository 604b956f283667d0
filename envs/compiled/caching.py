"""Compiles with numba, once for each machine where that can be stored."""

from typing import Any, cast

import numba

from oppg.envs.compiled.task import Function


def compiled(function: Function, **options: Any) -> Function:
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # neither the package's folder nor the user's cache is writable
        return cast(Function, numba.njit(**options)(function))
