"""Runs a list of simple tensor instructions with neither Python nor the GIL.

On small tensors the cost of torch is the call. This is compiled once, for all networks and shapes.
An instruction is a table with a row for its header, one for its result and one for each argument:

    header    code, number of arguments, 3 sizes, and for an index its bound and bytes a step
    operand   address, kind, 3 strides, bytes a number

The last size is that of the inner loop. Arithmetic is in float32, a chunk of that loop at a time.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oppg.agents.accelerate.arithmetic import OPTIONS, Code, compute, dot, inlined
from oppg.agents.accelerate.pointers import address_of, at, call, copy_bytes
from oppg.envs.compiled.caching import compiled

Words = NDArray[np.int64]
CHUNK = 1024
FLOAT, BOOL, BYTE, LONG, DOUBLE = range(5)


@inlined
def _convert(count: int, target: Any, target_stride: int, source: Any, stride: int) -> None:
    for i in range(count):
        target[i * target_stride] = source[i * stride]


@inlined
def _load(count: int, address: int, kind: int, stride: int, scratch: int) -> int:
    """The address of the numbers as adjacent floats: where they are, or else in `scratch`."""
    floats = at(scratch, np.float32)
    if kind == FLOAT and stride == 1:
        return address
    if kind == FLOAT and stride == 0:
        value = at(address, np.float32)[0]
        for i in range(count):
            floats[i] = value
    elif kind == FLOAT:
        _convert(count, floats, 1, at(address, np.float32), stride)
    elif kind == LONG:
        _convert(count, floats, 1, at(address, np.int64), stride)
    elif kind == DOUBLE:
        _convert(count, floats, 1, at(address, np.float64), stride)
    else:
        _convert(count, floats, 1, at(address, np.uint8), stride)
    return scratch


@inlined
def _store(count: int, address: int, kind: int, stride: int, floats: Any) -> None:
    if kind == FLOAT:
        _convert(count, at(address, np.float32), stride, floats, 1)
    elif kind == LONG:
        _convert(count, at(address, np.int64), stride, floats, 1)
    else:
        for i in range(count):
            at(address, np.uint8)[i * stride] = floats[i] != 0


@inlined
def _place(table: Words, row: int, i: int, j: int, k: int) -> int:
    offset = i * table[row, 2] + j * table[row, 3] + k * table[row, 4]
    return table[row, 0] + offset * table[row, 5]  # type: ignore[no-any-return]


@inlined
def _chunk(table: Words, i: int, j: int, k: int, scratch: int) -> None:
    code, arguments, count = table[0, 0], table[0, 1], min(CHUNK, table[0, 4] - k)
    a = b = c = 0
    for row in range(1 + arguments, 1, -1):
        place, spare = _place(table, row, i, j, k), scratch + 4 * CHUNK * (row - 1)
        a, b, c = _load(count, place, table[row, 1], table[row, 4], spare), a, b
    target, kind, stride, out = _place(table, 1, i, j, k), table[1, 1], table[1, 4], a
    if code != Code.COPY:
        # A loop that writes where it reads would not be vectorised.
        is_direct = kind == FLOAT and stride == 1 and target not in (a, b, c)
        out, real = target if is_direct else scratch, np.float32
        compute(code, count, at(out, real), at(a, real), at(b, real), at(c, real))
    if out != target:
        _store(count if stride else 1, target, kind, stride, at(out, np.float32))


@inlined
def _indexed(table: Words, i: int, j: int) -> bool:
    """Whether every index was within its bound."""
    code, count, bound, jump, width = (
        table[0, 0],
        table[0, 4],
        table[0, 5],
        table[0, 6],
        table[1, 5],
    )
    out, source = _place(table, 1, i, j, 0), _place(table, 2, i, j, 0)
    indices = at(_place(table, 3, i, j, 0), np.int64)
    out_step, source_step, index_stride = table[1, 4] * width, table[2, 4] * width, table[3, 4]
    if code == Code.TAKE and index_stride == 0 and out_step == source_step == width:
        count, width = 1, count * width  # a whole row at once
    for k in range(count):
        index = indices[k * index_stride]
        if not 0 <= index < bound:
            return False
        target, place, moved = out + k * out_step, source + k * source_step, index * jump
        if code == Code.ADD_AT:
            at(target + moved, np.float32)[0] += at(place, np.float32)[0]
        elif width == 4:
            copy_bytes(target, place + moved, 4)  # a known size needs no call
        else:
            copy_bytes(target, place + moved, width)
    return True


@inlined
def _dots(table: Words) -> None:
    real, count = np.float32, table[0, 4]
    for i in range(table[0, 2]):
        out, row = at(_place(table, 1, i, 0, 0), real), at(_place(table, 2, i, 0, 0), real)
        first, step, stride = table[3, 0], 4 * table[3, 3], table[1, 3]
        for j in range(table[0, 3]):
            out[j * stride] = dot(count, row, at(first + j * step, real))


def _run(tables: Words, scratch: int, times: int, place: int, rows: int, size: int) -> bool:
    """Tells whether all went well. `scratch` is the address of four chunks of floats.

    Before each of the `times`, the next `size` bytes at `rows` are copied to `place`.
    """
    for step in range(times * len(tables)):
        time, line = divmod(step, len(tables))
        if size and not line:
            copy_bytes(place, rows + time * size, size)
        table = tables[line]
        code, function, handles = table[0, 0], table[0, 2], (table[1, 0], table[2, 0], table[3, 0])
        if code == Code.PRODUCT:
            if call(function, handles):
                return False
        elif code == Code.BIASED_PRODUCT:
            if call(function, (*handles, table[4, 0], 1.0, 1.0)):
                return False
        elif code == Code.DOT:
            _dots(table)
        else:
            for i in range(table[0, 2]):
                for j in range(table[0, 3]):
                    if code < Code.TAKE:
                        for k in range(0, table[0, 4], CHUNK):
                            _chunk(table, i, j, k, scratch)
                    elif not _indexed(table, i, j):
                        return False
    return True


run = compiled(_run, [compute, address_of], nogil=True, **OPTIONS)
