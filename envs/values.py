"""Numbers out of whatever an environment gives: tensors, objects, lists and scalars."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGEST = float(np.finfo(np.float32).max)


def as_array(value: Any) -> NDArray[Any]:
    """Its dtype is numeric wherever `value` is numbers. Ragged items raise ValueError."""
    if hasattr(value, "detach"):  # a tensor, told without importing torch
        value = value.detach().cpu()
        return np.asarray((value.double() if value.is_floating_point() else value).numpy())
    try:
        array = np.asarray(value)
    except TypeError, RuntimeError:  # it holds tensors that NumPy cannot read
        return np.array([as_array(item) for item in value])
    if array.dtype.kind not in "OV":
        return array
    if array.ndim:
        return np.array([as_array(item) for item in array])
    if hasattr(item := array.item(), "__float__"):
        with suppress(TypeError, OverflowError):
            return np.asarray(float(item))
    return array


def as_number(value: Any) -> float | None:
    """None unless `value` is one number."""
    if isinstance(value, float):
        return value
    with suppress(TypeError, ValueError):
        array = as_array(value)
        if array.size == 1 and array.dtype.kind in "fiub":
            return float(array.item())
    return None


def as_flag(value: Any) -> bool:
    return bool(as_number(value) if isinstance(value, list | tuple) else value)


def is_reset_result(result: Any) -> bool:
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    return is_pair and isinstance(result[1], Mapping | None)


def info_numbers(info: Mapping[str, Any] | None) -> dict[str, float]:
    """Those that a log can hold, which leaves out such things as a board in one huge integer."""
    numbers = {}
    for key, value in (info or {}).items():
        is_single = not isinstance(value, list | tuple) and all(
            length == 1 for length in getattr(value, "shape", None) or ()
        )
        if is_single and (number := as_number(value)) is not None and abs(number) <= LARGEST:
            numbers[str(key)] = number
    return numbers
