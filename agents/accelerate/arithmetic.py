"""The interpreter's codes, and its loops over adjacent numbers in float32."""

import math
from collections.abc import Callable
from enum import IntEnum, auto
from typing import Any

import numpy as np
from numba.extending import register_jitable


class Code(IntEnum):
    COPY = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    LESS = auto()
    AT_MOST = auto()
    EQUAL = auto()
    WHERE = auto()
    ADD_PRODUCT = auto()
    ADD_QUOTIENT = auto()
    LERP = auto()
    SQRT = auto()
    EXP = auto()
    SIGMOID = auto()
    LOG = auto()
    TANH = auto()
    TANH_BACKWARD = auto()
    RELU_BACKWARD = auto()
    # These fold the inner loop into one number. The first two start from their first argument.
    SUM = auto()
    LARGEST = auto()
    ARGMAX = auto()
    # The last argument of these is an index, which moves the source or the result.
    TAKE = auto()
    ADD_AT = auto()
    # A product of small matrices, as sums over the inner loop.
    DOT = auto()
    # The header holds a function of torch's C interface, and the operands' addresses are handles.
    PRODUCT = auto()
    BIASED_PRODUCT = auto()


OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "fastmath": {"contract"}}
_ZERO, _ONE, TANH_LIMIT = np.float32(0), np.float32(1), np.float32(8)
# A minimax fit up to the limit, within 4e-7 of tanh in float32, and ten times as fast as torch's.
_ABOVE = tuple(np.array([0.134467948, 3.57431273e-3, 2.19391145e-5, 1.5292447e-8], np.float32))
_BELOW = tuple(np.array([0.467801241, 2.61748016e-2, 3.41571764e-4, 8.54768877e-7], np.float32))
_SERIES = tuple(np.float32(1 / math.factorial(power)) for power in range(7, -1, -1))
_ROUNDER = np.float32(1.5 * 2**23)  # adding it leaves the nearest integer in the lowest bits
_LOG_2 = np.float32(355 / 512), np.float32(math.log(2) - 355 / 512)  # the first multiplies exactly


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    register_jitable(forceinline=True, **OPTIONS)(function)
    return function


@inlined
def rational_tanh(x: Any) -> Any:
    """Of a number or a tensor, within ±`TANH_LIMIT`."""
    s = x * x
    above = (((s * _ABOVE[3] + _ABOVE[2]) * s + _ABOVE[1]) * s + _ABOVE[0]) * s + _ONE
    below = (((s * _BELOW[3] + _BELOW[2]) * s + _BELOW[1]) * s + _BELOW[0]) * s + _ONE
    return x * above / below


@inlined
def _exp(x: Any) -> Any:
    """2ⁿ times a series in what is left. Unlike the C library's, it can be vectorised."""
    x = _within(x, np.float32(105))
    rounded = np.float32(x * np.float32(1 / math.log(2)) + _ROUNDER)
    whole, n = rounded - _ROUNDER, rounded.view(np.int32) - np.float32(_ROUNDER).view(np.int32)
    rest, series = x - whole * _LOG_2[0] - whole * _LOG_2[1], _ZERO
    for term in _SERIES:
        series = series * rest + term
    # In two halves, so that it overflows and underflows as it should.
    return series * _two_to_the(n >> 1) * _two_to_the(n - (n >> 1))


@inlined
def _two_to_the(n: Any) -> Any:
    return np.int32((n + 127) << 23).view(np.float32)


@inlined
def _within(x: Any, limit: Any) -> Any:
    x = -limit if x < -limit else x
    return limit if x > limit else x


@inlined
def compute(code: int, count: int, out: Any, a: Any, b: Any, c: Any) -> None:
    """Each code has a loop of its own, so that it is vectorised. NaN spreads as in torch."""
    if code == Code.ADD:
        for i in range(count):
            out[i] = a[i] + b[i]
    elif code == Code.SUBTRACT:
        for i in range(count):
            out[i] = a[i] - b[i]
    elif code == Code.MULTIPLY:
        for i in range(count):
            out[i] = a[i] * b[i]
    elif code == Code.DIVIDE:
        for i in range(count):
            out[i] = a[i] / b[i]
    elif code == Code.MAXIMUM:
        for i in range(count):
            out[i] = _larger(a[i], b[i])
    elif code == Code.MINIMUM:
        for i in range(count):
            out[i] = -_larger(-a[i], -b[i])
    elif code == Code.LESS:
        for i in range(count):
            out[i] = a[i] < b[i]
    elif code == Code.AT_MOST:
        for i in range(count):
            out[i] = a[i] <= b[i]
    elif code == Code.EQUAL:
        for i in range(count):
            out[i] = a[i] == b[i]
    elif code == Code.WHERE:
        for i in range(count):
            yes, no = b[i], c[i]
            out[i] = yes if a[i] else no
    elif code == Code.ADD_PRODUCT:
        for i in range(count):
            out[i] = a[i] + b[i] * c[i]
    elif code == Code.ADD_QUOTIENT:
        for i in range(count):
            out[i] = a[i] + b[i] / c[i]
    elif code == Code.LERP:
        for i in range(count):
            start, end, share, gap = a[i], b[i], c[i], b[i] - a[i]
            out[i] = start + share * gap if share + share < _ONE else end - (_ONE - share) * gap
    elif code == Code.SQRT:
        for i in range(count):
            out[i] = math.sqrt(a[i])
    elif code == Code.EXP:
        for i in range(count):
            out[i] = _exp(a[i])
    elif code == Code.SIGMOID:
        for i in range(count):
            out[i] = _ONE / (_ONE + _exp(-a[i]))
    elif code == Code.LOG:
        for i in range(count):
            out[i] = math.log(a[i])
    elif code == Code.TANH:
        for i in range(count):
            out[i] = rational_tanh(_within(a[i], TANH_LIMIT))
    elif code == Code.TANH_BACKWARD:
        for i in range(count):
            out[i] = a[i] * (_ONE - b[i] * b[i])
    elif code == Code.RELU_BACKWARD:
        for i in range(count):
            slope = a[i]
            out[i] = _ZERO if b[i] <= c[i] else slope
    elif code == Code.SUM:
        out[0] = a[0] + _sum(count, b)
    else:
        best = 0
        for i in range(count):
            if b[best] == b[best] and not b[i] <= b[best]:
                best = i
        out[0] = best if code == Code.ARGMAX else _larger(a[0], b[best])


@inlined
def _larger(a: float, b: float) -> float:
    return a if (a > b) | (a != a) else b


@register_jitable(**OPTIONS | {"fastmath": {"reassoc"}})
def _sum(count: int, values: Any) -> Any:
    total = _ZERO
    for i in range(count):
        total += values[i]
    return total


@register_jitable(**OPTIONS | {"fastmath": {"reassoc", "contract"}})
def dot(count: int, a: Any, b: Any) -> Any:
    total = _ZERO
    for i in range(count):
        total += a[i] * b[i]
    return total
