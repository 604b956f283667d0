"""The compiled loop over environments: stepping, the time limit and restarting, for any task.

Shapes: N environments, S numbers in a state, D in an observation.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import llvmlite.binding  # type: ignore[import-untyped]
import numba
from numba.extending import overload, register_jitable

from oppg.envs.compiled import task
from oppg.envs.compiled.caching import compiled
from oppg.envs.compiled.task import Array, Dynamics

# Code that holds a function's address cannot be cached, so NumPy's is linked by a name.
llvmlite.binding.add_symbol("oppg_uniform", ctypes.cast(task.NEXT_DOUBLE, ctypes.c_void_p).value)
_next_double: Any = numba.types.ExternalFunction("oppg_uniform", numba.float64(numba.uintp))
overload(task.uniform)(lambda generator: lambda generator: _next_double(generator))

# No kernel allocates, so none needs reference counts. Nor does any divide by zero.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}


class Kernels(NamedTuple):
    begin: Callable[..., None]
    step: Callable[..., int]


@functools.cache
def kernels(dynamics: Dynamics) -> Kernels:
    while task.unregistered:
        register_jitable(**_OPTIONS)(task.unregistered.pop())
    start, advance, observe = dynamics

    def begin(observations: Array, states: Array, generators: Array, settings: object) -> None:
        for index in range(len(states)):
            start(states[index], settings, generators[index])
            observe(states[index], settings, observations[index])

    def step(
        actions: Array,  # [N, 1]
        next_observations: Array,
        rewards: Array,
        terminated: Array,
        truncated: Array,
        row: int,
        observations: Array,  # [N, D]
        states: Array,  # [N, S]
        generators: Array,  # [N]
        steps: Array,  # [N], taken in this episode
        restarted: Array,  # [N], of which the first few are filled: as many as is returned
        limit: int,
        settings: object,
    ) -> int:
        # Nothing below checks an index.
        fits = next_observations.shape[1:] == observations.shape and 0 <= row < len(rewards)
        if actions.shape != (len(states), 1) or not fits:
            raise ValueError("The actions, outcomes or row do not fit this batch.")
        count = 0
        for index in range(len(states)):
            state, generator, observation = states[index], generators[index], observations[index]
            steps[index] += 1
            reward, ends = advance(state, settings, generator, actions[index, 0], steps[index])
            observe(state, settings, observation)
            kept = next_observations[row, index]
            for place in range(len(observation)):
                kept[place] = observation[place]
            rewards[row, index] = reward
            terminated[row, index] = ends
            truncated[row, index] = steps[index] >= limit
            if ends or steps[index] >= limit:
                start(state, settings, generator)
                observe(state, settings, observation)
                steps[index] = 0
                restarted[count] = index
                count += 1
        return count

    helpers = advance, task.uniform
    return Kernels(compiled(begin, helpers, **_OPTIONS), compiled(step, helpers, **_OPTIONS))
