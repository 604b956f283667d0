"""Repeats a recording one kernel at a time, in tensors that stay in place.

As no tensor is made anew, views, constants, autograd and the modules' Python all drop out. This
needs no C++ compiler, and gives what the plain code gives, to rounding. Common operations
run in the interpreter, and the rest are calls to torch from Python.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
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
        operations = _reusing_memory(list(_varying(recording)))
        steps: list[Any] = [translated(operation) or _call(operation) for operation in operations]
        self._calls: list[Callable[..., Any]] = []
        for is_torch, run in groupby(steps, callable):
            calls = list(run)
            self._calls += calls if is_torch else [Block([each for some in calls for each in some])]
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


def _reusing_memory(operations: list[Operation]) -> Iterator[Operation]:
    """Moves each result to the room that was last given up, which is likely still in the cache."""
    tensors = [[*each.inputs, *tensors_in(each.result)] for each in operations]
    memories = [[memory_of(tensor) for tensor in some] for some in tensors]
    last_use = {memory: place for place, some in enumerate(memories) for memory in some}
    rooms: dict[int, torch.UntypedStorage] = {}
    free: dict[Hashable, list[torch.UntypedStorage]] = defaultdict(list)
    for place, operation in enumerate(operations):
        for result in tensors_in(operation.result):
            if memory_of(result) not in map(memory_of, operation.inputs):
                own = result.untyped_storage()
                spare = free[own.device, own.nbytes()]
                # With its values, as `_call` tries the operation out.
                rooms[memory_of(result)] = spare.pop().copy_(own) if spare else own
        for tensor, memory in zip(tensors[place], memories[place], strict=True):
            if memory in rooms:
                tensor.set_(rooms[memory], tensor.storage_offset(), tensor.shape, tensor.stride())
        yield operation
        for memory in dict.fromkeys(memories[place]):
            if last_use[memory] == place and (room := rooms.pop(memory, None)) is not None:
                free[room.device, room.nbytes()].append(room)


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
