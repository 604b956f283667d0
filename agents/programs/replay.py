"""Repeats a recording with torch's own kernels, writing into the tensors that it first made.

As no tensor is made anew, views, constants, autograd and the modules' Python all drop out. This
needs no compiler, and gives what the plain code gives.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from oppg.agents.programs.recording import Operation, Recording, memory_of, tensors_in

# Where torch keeps its direct Python bindings, which take half the time of `torch.ops`.
_BINDINGS = torch._C._VariableFunctions, torch._C._nn


def replay(recording: Recording) -> Callable[[], None]:
    varying = {memory_of(tensor) for tensor in recording.externals}
    varying.update(memory_of(t) for operation in recording.operations for t in operation.mutated)
    calls = []
    for operation in recording.operations:
        results = tensors_in(operation.result)
        if operation.is_view or torch.Tag.inplace_view in operation.op.tags:
            continue
        if any(memory_of(tensor) in varying for tensor in operation.inputs + results):
            varying.update(memory_of(tensor) for tensor in results)
            calls.append(_call(_with_tensor_operands(operation)))

    def run() -> None:
        with torch.inference_mode():
            for call in calls:
                call()

    return run


def _call(operation: Operation) -> Callable[[], Any]:
    op, args, kwargs, result = operation
    name = op.overloadpacket.__name__
    if operation.mutated:
        method = getattr(Tensor, name, op) if name.endswith("_") else op
        return partial(method, *args, **kwargs)
    if name in ("clone", "_to_copy"):
        return partial(result.copy_, args[0])
    for bindings in _BINDINGS:
        for key in "out", "grad_input":
            if hasattr(bindings, name) and isinstance(result, Tensor):
                direct = partial(getattr(bindings, name), *args, **kwargs, **{key: result})
                try:
                    direct()
                except TypeError:
                    continue  # the binding has no form that writes into a given tensor
                return direct
    targets = tensors_in(result)

    def compute_and_copy() -> None:
        computed = op(*args, **kwargs)
        values = [computed] if isinstance(computed, Tensor) else tensors_in(computed)
        for target, value in zip(targets, values, strict=True):
            target.copy_(value)

    return compute_and_copy


def _with_tensor_operands(operation: Operation) -> Operation:
    """Wraps a Python number once, where torch would wrap and cast it on each call."""
    op, args, _, result = operation
    if not (isinstance(result, Tensor) and result.is_floating_point()):
        return operation
    wrapped = [
        torch.tensor(value, dtype=result.dtype)
        if isinstance(value, int | float) and isinstance(argument.type, torch.TensorType)
        else value
        for value, argument in zip(args, op._schema.arguments, strict=False)
    ]
    return operation._replace(args=tuple(wrapped))
