"""Lets code that numba compiles reach torch's memory and call its C functions, by address."""

import ctypes
import weakref
from typing import Any

import numba
import torch
from llvmlite import ir  # type: ignore[import-untyped]
from numba.extending import intrinsic
from torch import Tensor

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def handles_of(tensors: list[Tensor], owner: object) -> list[int]:
    """The tensors as torch's C interface takes them. They last as long as `owner`."""
    capsules = torch._C._aoti.unsafe_alloc_void_ptrs_from_tensors(tensors)
    weakref.finalize(owner, torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs, capsules)
    return [_pointer_in(capsule, None) for capsule in capsules]


def address_of(pointer: Any) -> int:
    return ctypes.cast(pointer, ctypes.c_void_p).value or 0


def _call(context: Any, address: Any, arguments: Any) -> Any:
    """Calls a C function that takes a tuple's numbers and returns a status."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        words = numba.core.cgutils.unpack_tuple(builder, given[1])
        kind = ir.FunctionType(ir.IntType(32), [word.type for word in words])
        return builder.call(builder.inttoptr(given[0], kind.as_pointer()), words)

    return numba.int32(address, arguments), generate


def _at(context: Any, address: Any, dtype: Any) -> Any:
    """The numbers that start at an address, indexed with no check."""
    pointer = numba.types.CPointer(dtype.dtype)

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.inttoptr(given[0], context.get_value_type(pointer))

    return pointer(address, dtype), generate


def _copy_bytes(context: Any, target: Any, source: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        to, start = (builder.inttoptr(end, ir.IntType(8).as_pointer()) for end in given[:2])
        numba.core.cgutils.raw_memcpy(builder, to, start, given[2], 1)

    return numba.void(target, source, count), generate


copy_bytes: Any = intrinsic(_copy_bytes)
call: Any = intrinsic(_call)
at: Any = intrinsic(_at)
