"""Repeats a recording one kernel at a time, writing into the tensors that it first made.

As no tensor is made anew, views, constants, autograd and the modules' Python all drop out. This
needs no compiler, and gives what the plain code gives, to rounding.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oppg.agents.programs.recording import Operation, Recording, memory_of, tensors_in
from oppg.agents.programs.small_steps import in_numpy

# These read only their argument's shape.
_FILLS = "ones_like", "zeros_like", "full_like", "new_zeros", "new_ones", "new_full"
_ARITHMETIC = "add", "sub", "mul", "div", "eq", "ne", "lt", "le", "gt", "ge"


def replay(recording: Recording) -> Callable[[int], None]:
    varying = {memory_of(tensor) for tensor in recording.externals}
    varying.update(memory_of(t) for operation in recording.operations for t in operation.mutated)
    calls = []
    for operation in recording.operations:
        if operation.is_view or torch.Tag.inplace_view in operation.op.tags:
            continue
        results = tensors_in(operation.result)
        inputs = [] if operation.name in _FILLS else operation.inputs
        if any(memory_of(tensor) in varying for tensor in inputs + results):
            varying.update(memory_of(tensor) for tensor in results)
            calls += in_numpy(operation) or [_call(operation)]

    def run(times: int) -> None:
        with np.errstate(all="ignore"):  # as in torch, an infinity is a value like any other
            for call in calls * times:
                call()

    return run


def _call(operation: Operation) -> Callable[[], Any]:
    op, args, kwargs, result = operation
    name = operation.name
    if name in ("clone", "_to_copy"):
        return partial(result.copy_, args[0])
    if name.removesuffix("_") in _ARITHMETIC and _is_float_with_number(*args[:2]):
        # Wrapped once, where torch would wrap and cast the number on each call.
        args = args[0], torch.tensor(args[1], dtype=args[0].dtype), *args[2:]
    if operation.mutated:
        return partial(getattr(Tensor, name, op) if name.endswith("_") else op, *args, **kwargs)
    if isinstance(result, Tensor):
        # torch's direct bindings take half the time of `torch.ops`, but not all can write in place.
        forms = [
            (torch, name, "out"),
            (torch.linalg, name.partition("linalg_")[2], "out"),
            (op.overloadpacket, "grad_input", "grad_input"),
            (op.overloadpacket, "out", "out"),
        ]
        for holder, attribute, keyword in forms:
            with suppress(TypeError, RuntimeError, AttributeError):
                call = partial(getattr(holder, attribute), *args, **kwargs, **{keyword: result})
                call()
                return call
    targets = tensors_in(result)

    def compute_and_copy() -> None:
        for target, value in zip(targets, tensors_in(op(*operation.args, **kwargs)), strict=True):
            target.copy_(value)

    return compute_and_copy


def _is_float_with_number(first: Any, second: Any) -> bool:
    is_float = isinstance(first, Tensor) and first.is_floating_point()
    return is_float and isinstance(second, int | float)
