"""What describes a compiled environment. Describing one does not import numba, which is slow."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

NO_LIMIT = 2**63 - 1
NEXT_DOUBLE = np.random.PCG64(0).ctypes.next_double
unregistered: list[Callable[..., Any]] = []  # `jitable` functions that numba has yet to hear of


class Dynamics(NamedTuple):
    """One environment's logic, as `jitable` functions of one module.

    `generator` is for `uniform`, and `steps` counts the episode's steps, this one included.
    """

    start: Callable[..., None]  # (state, settings, generator)
    advance: Callable[..., tuple[float, bool]]  # (state, settings, generator, action, steps)
    observe: Callable[..., None]  # (state, settings, observation)


class Task(NamedTuple):
    dynamics: Dynamics
    settings: object  # numbers and arrays, as the dynamics take them
    state: Array  # a blank one
    # Where upstream's Python must draw the starts: writes one, an episode ahead, for `take_spare`.
    draw_spare: Callable[[Array, np.random.Generator], None] | None = None
    limit: int = NO_LIMIT  # the step at which an episode is truncated


def jitable[Function: Callable[..., Any]](function: Function) -> Function:
    """Lets a kernel call `function`. Nothing is compiled until one does."""
    unregistered.append(function)
    return function


def uniform(generator: int) -> float:
    """`Generator.random()`, given the address of its state, which is far cheaper to pass."""
    return float(NEXT_DOUBLE(generator))


@jitable
def take_spare(state: Array, settings: object, generator: int) -> None:
    """The `start` of a task that keeps its next start ready in the second half of its state."""
    half = len(state) // 2
    for index in range(half):
        state[index] = state[half + index]
