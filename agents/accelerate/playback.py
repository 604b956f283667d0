"""Repeats recorded steps one kernel at a time, in tensors that stay in place.

As no tensor is made anew, views, constants, autograd and the modules' Python all drop out. Common
operations run in the interpreter, and the rest are calls to torch from Python.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

from oppg.agents.accelerate.instructions import Block, Instruction


class Step(NamedTuple):
    action: list[Instruction] | Callable[[], Any]
    reads: list[Tensor]
    makes: list[Tensor]
    writes: list[Tensor]  # in place
    is_island: bool = False

    def try_out(self) -> None:
        (self.action if callable(self.action) else Block(self.action))()


class Playback:
    def __init__(self, steps: Sequence[Step], lasting: Sequence[Tensor], made: set[int]) -> None:
        """`lasting` are the results and the changed state. `made` is the memory that steps made."""
        kept = set(map(memory_of, lasting))
        steps = list(_varying(list(_needed(steps, kept))[::-1], made))
        _reuse_memory(steps, kept)
        self.work = sum(tensor.numel() for step in steps for tensor in step.makes)
        self.calls: list[Callable[[], Any]] = []
        for is_python, run in groupby((step.action for step in steps), callable):
            actions: list[Any] = list(run)
            self.calls += actions if is_python else [Block([x for some in actions for x in some])]
        self.uses_python = [type(call) for call in self.calls] != [Block]

    def __call__(self) -> None:
        for call in self.calls:
            call()


def memory_of(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _needed(steps: Sequence[Step], kept: set[int]) -> Iterator[Step]:
    """Yields, last first, the islands and the steps on which they or a lasting tensor depend."""
    wanted = set(kept)
    for step in reversed(steps):
        if step.is_island or wanted.intersection(map(memory_of, step.makes + step.writes)):
            wanted.update(map(memory_of, step.reads))
            yield step


def _varying(steps: Sequence[Step], made: set[int]) -> Iterator[Step]:
    """Yields all but the steps that make a constant."""
    written = {memory_of(tensor) for step in steps for tensor in step.writes}
    constant = made - written
    for step in steps:
        memories = set(map(memory_of, step.reads + step.makes + step.writes))
        if step.is_island or not memories <= constant:
            constant -= set(map(memory_of, step.makes))
            yield step


def _reuse_memory(steps: Sequence[Step], kept: set[int]) -> None:
    """Moves each result to the buffer that was last freed, which is likely still in the cache."""
    tensors = [
        [*step.reads, *step.makes, *step.writes]
        + ([] if callable(step.action) else [x for each in step.action for x in each.tensors])
        for step in steps
    ]
    memories = [[memory_of(tensor) for tensor in some] for some in tensors]
    last_use = {memory: place for place, some in enumerate(memories) for memory in some}
    buffers: dict[int, torch.UntypedStorage] = {}
    free: dict[Hashable, list[torch.UntypedStorage]] = defaultdict(list)
    for place, step in enumerate(steps):
        for result in step.makes:
            if (memory := memory_of(result)) not in kept and memory not in buffers:
                own = result.untyped_storage()
                spare = free[own.device, own.nbytes()]
                buffers[memory] = spare.pop() if spare else own
        for tensor, memory in zip(tensors[place], memories[place], strict=True):
            if memory in buffers:
                tensor.set_(buffers[memory], tensor.storage_offset(), tensor.shape, tensor.stride())
        for memory in dict.fromkeys(memories[place]):
            if last_use[memory] == place and (buffer := buffers.pop(memory, None)) is not None:
                free[buffer.device, buffer.nbytes()].append(buffer)
