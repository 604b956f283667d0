"""Runs a compiled step through AOTInductor's C interface, many times over without the GIL.

Its Python binding keeps the GIL, which would stop the policy and the critic learning side by side.
"""

import ctypes
import weakref
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir  # type: ignore[import-untyped]
from numba.extending import intrinsic
from numpy.typing import NDArray
from torch import Tensor

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Library:
    def __init__(self, path: Path, tensors: list[Tensor]) -> None:
        library, container = ctypes.CDLL(str(path)), ctypes.c_void_p()
        create = library.AOTInductorModelContainerCreateWithDevice
        _check(create(ctypes.byref(container), ctypes.c_size_t(1), b"cpu", None))
        weakref.finalize(self, library.AOTInductorModelContainerDelete, container)
        capsules = torch._C._aoti.unsafe_alloc_void_ptrs_from_tensors(tensors)
        weakref.finalize(self, torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs, capsules)
        functions = (
            library.AOTInductorModelContainerRunSingleThreaded,
            library.aoti_torch_new_tensor_handle,
        )
        addresses = [ctypes.cast(each, ctypes.c_void_p).value for each in (*functions, container)]
        handles = [_pointer_in(capsule, None) for capsule in capsules]
        self._words = np.array([*addresses, *handles, *handles], np.int64)

    def __call__(self, times: int = 1) -> None:
        _check(_run(self._words, times))


def _check(status: int) -> None:
    if status:
        raise RuntimeError("A compiled training step failed. Run with compile=false to see why.")


def _typed_call(context: Any, address: Any, arguments: Any) -> Any:
    """Calls a C function that takes machine words and returns a status."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        words = numba.core.cgutils.unpack_tuple(builder, given[1])
        kind = ir.FunctionType(ir.IntType(32), [word.type for word in words])
        return builder.call(builder.inttoptr(given[0], kind.as_pointer()), words)

    return numba.int32(address, arguments), generate


_call: Any = intrinsic(_typed_call)


@numba.njit(cache=True, nogil=True)
def _run(words: NDArray[np.int64], times: int) -> int:
    """`words`: two functions, the model, a handle to each tensor, and room for as many again."""
    run, new_handle, model, count = words[0], words[1], words[2], (len(words) - 3) // 2
    room = np.int64(words.ctypes.data) + 8 * (3 + count)
    for _ in range(times):
        for place in range(count):  # each run uses up the handles that it is given
            _call(new_handle, (words[3 + place], room + 8 * place))
        if _call(run, (model, room, count, room, 0, 0, 0)):
            return 1
    return 0
