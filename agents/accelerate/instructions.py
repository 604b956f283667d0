"""Lays out loops over tensors as the tables that the interpreter runs."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from oppg.agents.accelerate import interpreter
from oppg.agents.accelerate.arithmetic import Code
from oppg.agents.accelerate.interpreter import CHUNK
from oppg.agents.accelerate.pointers import address_of, handles_of

KINDS = {
    torch.float32: interpreter.FLOAT,
    torch.bool: interpreter.BOOL,
    torch.uint8: interpreter.BYTE,
    torch.int64: interpreter.LONG,
    torch.float64: interpreter.DOUBLE,
}
_FOLDS = {Code.ADD: Code.SUM, Code.MAXIMUM: Code.LARGEST}
_MOST_DOTS = 256  # up to this many results, the call to torch costs more than a plain loop
_FAILURE = (
    "An accelerated step failed, perhaps on an index out of range. "
    "Run with compile=false to see where."
)
_TORCH = ctypes.CDLL(torch._C.__file__)


class UnfitError(Exception):
    """The interpreter cannot do this as torch would."""


class Instruction(NamedTuple):
    header: tuple[int, ...]
    tensors: list[Tensor]  # the result, then the arguments
    strides: Sequence[Sequence[int]] = ()  # for each tensor; a product has none


class _Loop(NamedTuple):
    size: int
    strides: tuple[int, ...]  # of each tensor

    def speed(self) -> tuple[int, int]:
        """The best inner loop is a long one that skips no numbers."""
        adjacent = sum(stride <= 1 for stride in self.strides)
        return (1 + adjacent if self.size >= 16 else 0), self.size


def looped(code: Code, tensors: list[Tensor], *indexing: int) -> Instruction:
    """The tensors have one shape. Along dimensions where the result is expanded, it accumulates."""
    loops: list[_Loop] = []
    for size, *steps in zip(tensors[0].shape, *(t.stride() for t in tensors), strict=True):
        if loops and loops[-1].strides == tuple(size * step for step in steps):
            size *= loops.pop().size  # two dimensions that one loop can cover
        if size > 1:
            loops.append(_Loop(size, tuple(steps)))
    if len(loops) > 3:
        raise UnfitError
    loops.sort(key=(lambda loop: loop.strides[0] == 0) if code == Code.ARGMAX else _Loop.speed)
    if loops and loops[-1].strides[0] == 0:
        code = _FOLDS.get(code, code)
    sizes, strides = zip(*[_Loop(1, (0,) * len(tensors))] * (3 - len(loops)), *loops, strict=True)
    header = code, len(tensors) - 1, *sizes, *indexing
    return Instruction(header, tensors, list(zip(*strides, strict=True)))


def product(name: str, *tensors: Tensor) -> Instruction:
    out, x, y = tensors[0], *tensors[-2:]
    is_dense = name == "mm" and out.dtype == torch.float32 and x.stride(1) == y.stride(0) == 1
    if is_dense and out.numel() <= _MOST_DOTS and x.shape[1] <= 256:
        strides = (*out.stride(), 0), (x.stride(0), 0, 1), (0, y.stride(1), 1)
        return Instruction((Code.DOT, 2, *out.shape, x.shape[1]), [out, x, y], strides)
    code = Code.BIASED_PRODUCT if name == "addmm" else Code.PRODUCT
    function = address_of(getattr(_TORCH, f"aoti_torch_cpu_{name}_out"))
    return Instruction((code, len(tensors) - 1, function), list(tensors))


class Block:
    """Instructions that run in one call."""

    def __init__(self, instructions: Sequence[Instruction]) -> None:
        self._kept = instructions, torch.empty(4, CHUNK, dtype=torch.float32)  # used by address
        self._scratch = self._kept[1].data_ptr()
        self._tables = np.zeros((len(instructions), 5, 7), np.int64)
        for table, (header, tensors, strides) in zip(self._tables, instructions, strict=True):
            table[0, : len(header)] = header
            if strides:
                table[1 : 1 + len(tensors), :6] = [
                    (tensor.data_ptr(), KINDS[tensor.dtype], *steps, tensor.element_size())
                    for tensor, steps in zip(tensors, strides, strict=True)
                ]
            else:
                table[1 : 1 + len(tensors), 0] = handles_of(tensors, self)

    def __call__(self) -> None:
        if not interpreter.run(self._tables, self._scratch, 1, 0, 0, 0):
            raise RuntimeError(_FAILURE)

    def repeat(self, place: Tensor, rows: Tensor) -> None:
        """Runs once for each of `rows`, which is first copied to `place`. Both are contiguous."""
        feed = len(rows), place.data_ptr(), rows.data_ptr(), place.nbytes
        if not interpreter.run(self._tables, self._scratch, *feed):
            raise RuntimeError(_FAILURE)
