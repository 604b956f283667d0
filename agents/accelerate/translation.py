"""Writes torch's commonest operations as the interpreter's instructions."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from oppg.agents.accelerate.arithmetic import Code
from oppg.agents.accelerate.instructions import KINDS, Instruction, UnfitError, looped, product
from oppg.agents.accelerate.interpreter import CHUNK
from oppg.agents.operators.records import tensors_in

Value = Tensor | float
_EXACT = torch.float32, torch.bool  # what arithmetic in float32 gives torch's results on


class Operation(NamedTuple):
    op: Any  # an overload of torch.ops.aten
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any

    @property
    def name(self) -> str:
        return str(self.op.overloadpacket.__name__)

    @property
    def written(self) -> list[Tensor]:
        """The arguments that it changes in place."""
        if not self.op._schema.is_mutable:
            return []
        schema = self.op._schema.arguments
        given = dict(zip((item.name for item in schema), self.args, strict=False)) | self.kwargs
        names = [item.name for item in schema if item.alias_info and item.alias_info.is_write]
        return tensors_in([given.get(name) for name in names])


def step_for(operation: Operation) -> list[Instruction] | Callable[[], Any]:
    """Returns what repeats an operation into the same result: instructions, or a call to torch."""
    if instructions := _translated(operation):
        return instructions
    op, args, kwargs, result = operation
    name = operation.name
    if name in ("clone", "_to_copy"):
        return partial(result.copy_, args[0])
    if operation.written:
        return partial(getattr(Tensor, name, op) if name.endswith("_") else op, *args, **kwargs)
    if isinstance(result, Tensor) and (name in RULES or torch.Tag.pointwise in op.tags):
        # torch's direct bindings take half the time of `torch.ops`, but not all can write in place.
        forms = [(torch, name, "out"), *((op.overloadpacket, x, x) for x in ("grad_input", "out"))]
        for holder, attribute, keyword in forms:
            with suppress(TypeError, RuntimeError, AttributeError):
                call = partial(getattr(holder, attribute), *args, **kwargs, **{keyword: result})
                call()
                return call
    targets = tensors_in(result)

    def compute_and_copy() -> None:
        for target, value in zip(targets, tensors_in(op(*args, **kwargs)), strict=True):
            target.copy_(value)

    return compute_and_copy


def _translated(operation: Operation) -> list[Instruction] | None:
    _, args, kwargs, result = operation
    rule = RULES.get(operation.name.removesuffix("_"))
    if rule is None or not isinstance(result, Tensor):
        return None
    most = math.inf if torch.get_num_threads() == 1 else 2**15  # above it, torch uses its threads
    for tensor in result, *tensors_in([args, kwargs]):
        if not (tensor.is_cpu and tensor.dtype in KINDS and 0 < tensor.numel() <= most):
            return None
    writer = _Writer(result)
    try:
        rule(writer, *args, **kwargs)
    except UnfitError, TypeError:  # the second is an option that the rule does not take
        return None
    return writer.instructions


class _Writer:
    """Gathers the instructions that fill `out`."""

    def __init__(self, out: Tensor) -> None:
        self.out = out
        self.instructions: list[Instruction] = []

    def __call__(self, code: Code, *values: Value, out: Tensor | None = None) -> Tensor:
        out = self.out if out is None else out
        tensors = [out, *(_tensor(value).expand(out.shape) for value in values)]
        if any(tensor.dtype not in _EXACT for tensor in tensors):
            raise UnfitError
        self.instructions.append(looped(code, tensors))
        return out

    def new(self, code: Code, *values: Value) -> Tensor:
        like = torch.broadcast_tensors(*map(_tensor, values))[0]
        return self(code, *values, out=torch.empty(like.shape, dtype=torch.float32))

    def scaled(self, value: Value, factor: float) -> Value:
        return value if factor == 1 else self.new(Code.MULTIPLY, value, factor)

    def copy(self, value: Value, out: Tensor | None = None) -> None:
        out, source = self.out if out is None else out, _tensor(value)
        is_cast = out.dtype == torch.int64 and source is value and source.dtype in _EXACT
        may_underflow = (source.dtype, out.dtype) == (torch.float64, torch.bool)
        if may_underflow or not (is_cast or out.dtype in _EXACT):
            raise UnfitError
        self.instructions.append(looped(Code.COPY, [out, source.expand(out.shape)]))

    def fold(
        self, code: Code, x: Tensor, dims: Sequence[int] | None, fresh: bool = False
    ) -> Tensor:
        """The sum or maximum over `dims`, which are kept with a size of 1."""
        if x.dtype != torch.float32:
            raise UnfitError
        folded = {dim % max(x.ndim, 1) for dim in dims or range(x.ndim)}
        shape = [1 if dim in folded else size for dim, size in enumerate(x.shape)]
        out = torch.empty(shape, dtype=x.dtype) if fresh else self.out.view(shape)
        self.copy(0 if code == Code.ADD else -math.inf, out)
        self(code, out, x, out=out.expand(x.shape))
        return out

    def indexed(self, code: Code, x: Tensor, dim: int, index: Tensor) -> None:
        """`index` picks along `dim` of `x` to take, or of the result to add."""
        if index.dtype != torch.int64 or not x.ndim == index.ndim > 0:
            raise UnfitError
        moved, ends = (1 if code == Code.TAKE else 0), [self.out, x]
        strides = [list(end.stride()) for end in ends]
        bound, jump = ends[moved].shape[dim], strides[moved][dim] * x.element_size()
        strides[moved][dim] = 0
        ends = [
            end.as_strided(index.shape, steps) for end, steps in zip(ends, strides, strict=True)
        ]
        self.instructions.append(looped(code, [*ends, index], bound, jump))


def _tensor(value: Value) -> Tensor:
    return value if isinstance(value, Tensor) else torch.tensor(float(value), dtype=torch.float32)


def _clamp(w: _Writer, x: Tensor, min: Value | None = None, max: Value | None = None) -> None:
    raised = x if min is None else w.new(Code.MAXIMUM, x, min)
    w(Code.MINIMUM, raised, math.inf if max is None else max)


def _mean(w: _Writer, x: Tensor, dims: Sequence[int] | None = None, keep: bool = False) -> None:
    if dims and x.ndim > 1 and all(dim % x.ndim < x.ndim - 1 for dim in dims):
        raise UnfitError  # adding row after row rounds too much for a normaliser
    w.fold(Code.ADD, x, dims)
    w(Code.DIVIDE, w.out, x.numel() // w.out.numel())


def _norm(
    w: _Writer, x: Tensor, order: float = 2, dims: Sequence[int] | None = None, keep: bool = False
) -> None:
    if order != 2:
        raise UnfitError
    w.fold(Code.ADD, w.new(Code.MULTIPLY, x, x), dims)
    w(Code.SQRT, w.out)


def _argmax(w: _Writer, x: Tensor, dim: int, keep: bool = False) -> None:
    if dim is None or x.dtype not in _EXACT or not (x.ndim and 1 < x.shape[dim] <= CHUNK):
        raise UnfitError
    out = w.out if keep else w.out.unsqueeze(dim)
    w.instructions.append(looped(Code.ARGMAX, [out.expand(x.shape), x, x]))


def _exponentials(
    w: _Writer, x: Tensor, dims: Sequence[int], shift: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """x − `shift`, its exponentials, and their sums."""
    shifted = w.new(Code.SUBTRACT, x, shift)
    powers = w.new(Code.EXP, shifted)
    return shifted, powers, w.fold(Code.ADD, powers, dims, fresh=True)


def _log_softmax(w: _Writer, x: Tensor, dim: int, half_to_float: bool) -> None:
    shifted, _, total = _exponentials(w, x, [dim], w.fold(Code.MAXIMUM, x, [dim], fresh=True))
    w(Code.SUBTRACT, shifted, w.new(Code.LOG, total))


def _softmax(w: _Writer, x: Tensor, dim: int, half_to_float: bool) -> None:
    _, powers, total = _exponentials(w, x, [dim], w.fold(Code.MAXIMUM, x, [dim], fresh=True))
    w(Code.DIVIDE, powers, total)


def _logsumexp(w: _Writer, x: Tensor, dims: Sequence[int], keep: bool = False) -> None:
    largest, finite = w.fold(Code.MAXIMUM, x, dims, fresh=True), torch.finfo(torch.float32).max
    shift = w.new(Code.MINIMUM, w.new(Code.MAXIMUM, largest, -finite), finite)
    *_, total = _exponentials(w, x, dims, shift)
    w(Code.ADD, shift, w.new(Code.LOG, total), out=w.out.view(total.shape))


def _log_softmax_backward(w: _Writer, slope: Tensor, y: Tensor, dim: int, dtype: Any) -> None:
    total = w.fold(Code.ADD, slope, [dim], fresh=True)
    w(Code.ADD_PRODUCT, slope, w.new(Code.EXP, y), w.scaled(total, -1))


def _cat(w: _Writer, tensors: Sequence[Tensor], dim: int = 0) -> None:
    places = w.out.split([tensor.shape[dim] for tensor in tensors], dim)
    for tensor, place in zip(tensors, places, strict=True):
        w.copy(tensor, place)


def _index_select(w: _Writer, x: Tensor, dim: int, index: Tensor) -> None:
    shape = [-1 if place == dim % x.ndim else 1 for place in range(x.ndim)]
    w.indexed(Code.TAKE, x, dim, index.view(shape).expand(w.out.shape))


def _scatter_add(w: _Writer, x: Tensor, dim: int, index: Tensor, added: Tensor) -> None:
    if x.dtype != torch.float32:
        raise UnfitError
    w.copy(x)
    w.indexed(Code.ADD_AT, added, dim, index)


def _addmm(w: _Writer, bias: Tensor, x: Tensor, y: Tensor) -> None:
    is_in_place = w.out.data_ptr() == bias.data_ptr()
    if is_in_place or w.out.numel() > 4096 or w.out.dtype != torch.float32:
        w.instructions.append(product("addmm", w.out, bias, x, y))
    else:  # torch takes longer to lay out so small a bias than to multiply
        w.instructions.append(product("mm", w.out, x, y))
        w(Code.ADD, w.out, bias)


def _direct(code: Code) -> Callable[..., Any]:
    return lambda w, *values: w(code, *values)


# By torch's name. Each takes a writer, and then the operation's own arguments.
RULES: dict[str, Callable[..., Any]] = {
    "clone": lambda w, x, **layout: w.copy(x),
    "_to_copy": lambda w, x, **layout: w.copy(x),
    "copy": lambda w, _, x, non_blocking=False: w.copy(x),
    "new_zeros": lambda w, *_, **layout: w.copy(0),
    "cat": _cat,
    "stack": lambda w, tensors, dim=0: _cat(w, [tensor.unsqueeze(dim) for tensor in tensors], dim),
    "add": lambda w, x, y, alpha=1: w(Code.ADD, x, w.scaled(y, alpha)),
    "sub": lambda w, x, y, alpha=1: w(Code.SUBTRACT, x, w.scaled(y, alpha)),
    "rsub": lambda w, x, y: w(Code.SUBTRACT, y, x),
    "mul": _direct(Code.MULTIPLY),
    "div": _direct(Code.DIVIDE),
    "neg": lambda w, x: w(Code.MULTIPLY, x, -1),
    "reciprocal": lambda w, x: w(Code.DIVIDE, 1, x),
    "abs": lambda w, x: w(Code.MAXIMUM, x, w.new(Code.SUBTRACT, 0, x)),
    "addcmul": lambda w, x, y, z: w(Code.ADD_PRODUCT, x, y, z),
    "addcdiv": lambda w, x, y, z: w(Code.ADD_QUOTIENT, x, y, z),
    "lerp": _direct(Code.LERP),
    "sqrt": _direct(Code.SQRT),
    "exp": _direct(Code.EXP),
    "log": _direct(Code.LOG),
    "sigmoid": _direct(Code.SIGMOID),
    "sigmoid_backward": lambda w, slope, y: w(
        Code.MULTIPLY, w.new(Code.MULTIPLY, slope, y), w.new(Code.SUBTRACT, 1, y)
    ),
    "tanh": _direct(Code.TANH),
    "tanh_backward": _direct(Code.TANH_BACKWARD),
    "relu": lambda w, x: w(Code.MAXIMUM, x, 0),
    "threshold_backward": lambda w, slope, x, limit: w(Code.RELU_BACKWARD, slope, x, limit),
    "maximum": _direct(Code.MAXIMUM),
    "minimum": _direct(Code.MINIMUM),
    "clamp": _clamp,
    "eq": _direct(Code.EQUAL),
    "ne": lambda w, x, y: w(Code.EQUAL, w.new(Code.EQUAL, x, y), 0),
    "lt": _direct(Code.LESS),
    "le": _direct(Code.AT_MOST),
    "gt": lambda w, x, y: w(Code.LESS, y, x),
    "ge": lambda w, x, y: w(Code.AT_MOST, y, x),
    "logical_and": lambda w, x, y: w(Code.WHERE, x, w.new(Code.WHERE, y, 1, 0), 0),
    "bitwise_or": lambda w, x, y: w(Code.MAXIMUM, x, y),
    "bitwise_not": lambda w, x: w(Code.EQUAL, x, 0),
    "where": _direct(Code.WHERE),
    "masked_fill": lambda w, x, mask, value: w(Code.WHERE, mask, value, x),
    "sum": lambda w, x, dims=None, keep=False: w.fold(Code.ADD, x, dims),
    "amax": lambda w, x, dims=None, keep=False: w.fold(Code.MAXIMUM, x, dims),
    "mean": _mean,
    "linalg_vector_norm": _norm,
    "argmax": _argmax,
    "logsumexp": _logsumexp,
    "_softmax": _softmax,
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": _log_softmax_backward,
    "index_select": _index_select,
    "gather": lambda w, x, dim, index: w.indexed(Code.TAKE, x, dim, index),
    "scatter_add": _scatter_add,
    "mv": lambda w, x, y: w.instructions.append(product("mm", w.out[:, None], x, y[:, None])),
    "mm": lambda w, x, y: w.instructions.append(product("mm", w.out, x, y)),
    "bmm": lambda w, x, y: w.instructions.append(product("bmm", w.out, x, y)),
    "addmm": _addmm,
}
