"""NumPy's equivalents of torch's simplest operations, on the same memory.

On a few hundred numbers the cost is the call, and NumPy's is a third of torch's.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oppg.agents.programs.recording import Operation

_MOST_NUMBERS = 1024
_ELEMENTWISE: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.absolute,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "eq": np.equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def in_numpy(operation: Operation) -> list[Callable[[], Any]] | None:
    """Calls that together do the operation, or None to leave it to torch."""
    _, given, kwargs, result = operation
    if not (isinstance(result, Tensor) and all(map(_is_small, [result, *operation.inputs]))):
        return None
    name, out = operation.name.removesuffix("_"), result.numpy()
    args: list[Any] = [value.numpy() if isinstance(value, Tensor) else value for value in given]
    if name in ("copy", "clone", "_to_copy"):
        return [partial(out.__setitem__, ..., args[name == "copy"])]
    if kwargs:
        return None
    if name == "index_select" and args[2].ndim == 1:
        return [partial(args[0].take, args[2], args[1], out)]
    if name == "argmax" and args[2:] == [True]:
        return [partial(args[0].argmax, args[1], out, keepdims=True)]
    if not operation.inputs or any(t.dtype != torch.float32 for t in operation.inputs):
        return None
    if name in ("sum", "mean"):
        return _reduction(name, out, *args)
    operands = [np.array(x, np.float32) if isinstance(x, int | float) else x for x in args]
    if name == "clamp":
        limits = zip((np.maximum, np.minimum), operands[1:], strict=False)
        steps = [(function, limit) for function, limit in limits if limit is not None]
        sources = operands[0], out
        return [
            partial(f, x, limit, out=out) for (f, limit), x in zip(steps, sources, strict=False)
        ]
    function = _ELEMENTWISE.get(name)
    if function is None or function.nin != len(operands):
        return None
    return [partial(function, *operands, out=out)]


def _reduction(
    name: str, out: Any, values: Any, dims: list[int] | None = None, keep: bool = False
) -> list[Callable[[], Any]] | None:
    if out.size > 1 and out.size != values.size:
        return None  # NumPy is slow at many short sums
    axes = tuple(dims) if dims and values.ndim else None
    total = partial(np.add.reduce, values, axes, None, out, keep)
    count = np.array(values.size / out.size, np.float32)
    return [total] if name == "sum" else [total, partial(np.divide, out, count, out)]


def _is_small(tensor: Tensor) -> bool:
    is_plain = tensor.dtype in (torch.float32, torch.float64, torch.int64, torch.uint8, torch.bool)
    return tensor.is_cpu and is_plain and 0 < tensor.numel() <= _MOST_NUMBERS
