"""Integers drawn as NumPy draws them, and a memory of what each sequence of them has led to.

A small task has few layouts, so its generator seldom needs to run. The random stream is the same.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from oppg.envs.compiled.task import Array

# With no argument types, ctypes converts nothing; and this kind of function keeps the GIL.
_next_uint32 = ctypes.cast(
    np.random.PCG64(0).ctypes.next_uint32, ctypes.PYFUNCTYPE(ctypes.c_uint32)
)
MOST_BYTES, _BYTES_AN_ENTRY = 32_000_000, 250
# By the number drawn: the result, or the next draw's span and what follows from that.
Branches = dict[int, Any]


class Draws:
    """`make` fills an array, from nothing but `below` and `generator`."""

    def __init__(self, make: Callable[[Array], None]) -> None:
        self._make = make
        self._first: Branches = {}
        self._room = MOST_BYTES  # once it is used up, nothing is remembered
        self._repeats: list[int] = []
        self.place = self._first, 0  # in the tree, while `make` runs

    def fill(self, result: Array, generator: np.random.Generator) -> None:
        self._generator, self._state = generator, generator.bit_generator.ctypes.state
        drawn, known = [], self._first.get(0)
        while isinstance(known, tuple):
            span, branches = known
            drawn.append(number := self._draw(span))
            known = branches.get(number)
        if known is not None:
            result[:] = known
            return
        self._repeats, self.place = drawn[::-1], (self._first, 0)
        self._make(result)
        if self._room > 0:
            self._remember(result.copy())
            self._room -= result.nbytes
        else:
            self._first = {}

    def below(self, span: int) -> int:
        number = self._repeats.pop() if self._repeats else self._draw(span)
        if self._room > 0:
            self.place = self._remember((span, {}))[1], number
        return number

    def go_back(self, place: tuple[Branches, int]) -> None:
        """Says that the draws since `place` changed nothing, and will be made again."""
        if self._room > 0 and place is not self.place:
            self._remember(place[0][place[1]])

    @property
    def generator(self) -> np.random.Generator:
        """For any other kind of draw, which the tree cannot follow."""
        self._room = 0
        return self._generator

    def _remember(self, following: Any) -> Any:
        branches, number = self.place
        self._room -= _BYTES_AN_ENTRY * (number not in branches)
        return branches.setdefault(number, following)

    def _draw(self, span: int) -> int:
        """`Generator.integers`, draw for draw: Lemire's method on 32 bits."""
        while True:
            scaled: int = _next_uint32(self._state) * span
            if scaled & 0xFFFFFFFF >= 0x100000000 % span:
                return scaled >> 32
