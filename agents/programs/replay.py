"""Repeats a recording one kernel at a time, writing into the tensors that it first made.

As no tensor is made anew, views, constants, autograd and the modules' Python all drop out. This
needs no C++ compiler, and gives what the plain code gives, to rounding. Common operations
run in the interpreter, and the rest are calls to torch from Python.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from oppg.agents.programs.instructions import Block
from oppg.agents.programs.recording import Operation, Recording, memory_of, tensors_in
from oppg.agents.programs.translation import translated

# These read only their argument's shape.
_FILLS = "ones_like", "zeros_like", "full_like", "new_zeros", "new_ones", "new_full"


class Replay:
    def __init__(self, recording: Recording) -> None:
        steps = ((operation, translated(operation)) for operation in _varying(recording))
        self._calls: list[Callable[..., Any]] = []
        for is_torch, run in groupby(steps, lambda step: step[1] is None):
            if is_torch:
                self._calls += [_call(operation) for operation, _ in run]
            else:
                self._calls.append(Block([each for _, some in run for each in some or ()]))
        self.uses_python = [type(call) for call in self._calls] != [Block]

    def __call__(self, times: int) -> None:
        if self.uses_python:
            for call in self._calls * times:
                call()
        else:
            self._calls[0](times)


def _varying(recording: Recording) -> Iterator[Operation]:
    """All but views and constants."""
    varying = {memory_of(tensor) for tensor in recording.externals}
    varying.update(memory_of(t) for operation in recording.operations for t in operation.mutated)
    for operation in recording.operations:
        if operation.is_view or torch.Tag.inplace_view in operation.op.tags:
            continue
        results = tensors_in(operation.result)
        inputs = [] if operation.name in _FILLS else operation.inputs
        if any(memory_of(tensor) in varying for tensor in inputs + results):
            varying.update(memory_of(tensor) for tensor in results)
            yield operation


def _call(operation: Operation) -> Callable[[], Any]:
    op, args, kwargs, result = operation
    name = operation.name
    if name in ("clone", "_to_copy"):
        return partial(result.copy_, args[0])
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
