"""Runs a compiled step through AOTInductor's C interface, many times over without the GIL.

Its Python binding keeps the GIL, which would stop the policy and the critic learning side by side.
"""

import ctypes
import weakref
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from oppg.agents.programs.pointers import address_of, call, handles_of
from oppg.envs.compiled.caching import compiled


class Library:
    def __init__(self, path: Path, tensors: list[Tensor]) -> None:
        library, container = ctypes.CDLL(str(path)), ctypes.c_void_p()
        create = library.AOTInductorModelContainerCreateWithDevice
        _check(create(ctypes.byref(container), ctypes.c_size_t(1), b"cpu", None))
        weakref.finalize(self, library.AOTInductorModelContainerDelete, container)
        functions = (
            library.AOTInductorModelContainerRunSingleThreaded,
            library.aoti_torch_new_tensor_handle,
        )
        addresses = map(address_of, (*functions, container))
        handles = handles_of(tensors, self)
        self._words = np.array([*addresses, *handles, *handles], np.int64)

    def __call__(self, times: int = 1) -> None:
        _check(_run(self._words, times))


def _check(status: int) -> None:
    if status:
        raise RuntimeError("A compiled training step failed. Run with compile=false to see why.")


def _repeat(words: NDArray[np.int64], times: int) -> int:
    """`words`: two functions, the model, a handle to each tensor, and room for as many again."""
    run, new_handle, model, count = words[0], words[1], words[2], (len(words) - 3) // 2
    room = np.int64(words.ctypes.data) + 8 * (3 + count)
    for _ in range(times):
        for place in range(count):  # each run uses up the handles that it is given
            call(new_handle, (words[3 + place], room + 8 * place))
        if call(run, (model, room, count, room, 0, 0, 0)):
            return 1
    return 0


_run = compiled(_repeat, [address_of], nogil=True)
