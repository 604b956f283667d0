"""Records the tensor operations that a function performs, those of autograd included."""

import hashlib
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


def _product(first: Tensor, second: Tensor) -> Tensor | None:
    """MKL makes results in blocks of 16 columns, and those left over up to 7 times as slowly."""
    *_, rows, terms = first.shape
    columns = second.shape[-1]
    if not first.is_cpu or terms < max(32, columns) or rows % 16 or columns % 16 == 0:
        return None
    multiply = torch.mm if first.ndim == 2 else torch.bmm
    flipped = multiply(second.transpose(-1, -2), first.transpose(-1, -2))
    return flipped.transpose(-1, -2).clone(memory_format=torch.contiguous_format)


def _biased_product(bias: Tensor, first: Tensor, second: Tensor, **factors: float) -> Tensor | None:
    product = None if factors else _product(first, second)
    return None if product is None else product + bias


def _sum_of_rows(
    x: Tensor, dims: list[int] | None, keep: bool = False, **options: Any
) -> Tensor | None:
    """As a product, a bias's gradient takes a quarter of the time."""
    is_matrix = x.is_cpu and x.dtype == torch.float32 and x.ndim in (2, 3) and x.shape[-1] >= 16
    if options or not is_matrix or dims != [x.ndim - 2]:
        return None
    multiply = torch.mm if x.ndim == 2 else torch.bmm
    total = multiply(x.new_ones(*x.shape[:-2], 1, x.shape[-2]), x)
    return total if keep else total.squeeze(-2)


def _power(x: Tensor, power: float) -> Tensor | None:
    if not x.is_floating_point():  # the result may be of another type
        return None
    return x * x if power == 2 else x.clone() if power == 1 else None


# What is recorded in an operation's place, unless it gives None.
_REWRITES: dict[Any, Callable[..., Tensor | None]] = {
    aten.lift_fresh.default: torch.clone,  # a literal: every repeat starts from its first value
    aten.mm.default: _product,
    aten.bmm.default: _product,
    aten.addmm.default: _biased_product,
    aten.sum.dim_IntList: _sum_of_rows,
    aten.pow.Tensor_Scalar: _power,
}


class Operation(NamedTuple):
    op: Any  # an overload of torch.ops.aten
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any

    @property
    def name(self) -> str:
        return str(self.op.overloadpacket.__name__)

    @property
    def inputs(self) -> list[Tensor]:
        return tensors_in([*self.args, *self.kwargs.values()])

    @property
    def mutated(self) -> list[Tensor]:
        if not self.op._schema.is_mutable:
            return []
        schema = self.op._schema.arguments
        given = dict(zip((item.name for item in schema), self.args, strict=False)) | self.kwargs
        written = [item.name for item in schema if item.alias_info and item.alias_info.is_write]
        return tensors_in([given.get(name) for name in written])

    @property
    def is_view(self) -> bool:
        sources = {memory_of(tensor) for tensor in self.inputs}
        results = tensors_in(self.result)
        return not self.mutated and all(memory_of(tensor) in sources for tensor in results)


@dataclass
class Recording:
    """A function's whole effect: operations that end in writes to tensors that outlive it."""

    operations: list[Operation]
    externals: list[Tensor]  # what it reads or writes without having made it

    def fingerprint(self) -> str:
        """Equal for recordings that compute the same, whatever their tensors hold."""
        numbers: dict[Hashable, int] = {}

        def name(tensor: Tensor) -> tuple[Any, ...]:
            number = numbers.setdefault(identity_of(tensor), len(numbers))
            return number, tensor.dtype, tuple(tensor.shape), tensor.stride()

        text = repr([pytree.tree_map_only(Tensor, name, tuple(item)) for item in self.operations])
        return hashlib.sha256(text.encode()).hexdigest()


class Recorder(TorchDispatchMode):
    """Inside `with`, code runs as usual and is noted down."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.obstacle: str | None = None  # why repeating the operations would not repeat the code
        self._operations: list[Operation] = []
        self._made: set[int] = set()
        self._overwritten: list[tuple[Tensor, Tensor]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # shielding the mode from torch.compile would cost a second of imports

    def watch(self, function: Callable[[], Any]) -> Any:
        with _LeavingTorch(self), self:
            return function()

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if op in _REWRITES:
            with self:
                if (rewritten := _REWRITES[op](*args, **(kwargs or {}))) is not None:
                    return rewritten
        operation = Operation(op, args, kwargs or {}, None)
        for tensor in operation.mutated:
            if memory_of(tensor) not in self._made:
                self._overwritten.append((tensor.detach(), tensor.detach().clone()))
        result = op(*args, **operation.kwargs)
        if _depends_on_values(operation):
            self.obstacle = f"{op} depends on values or random numbers"
        # Detached, as later in-place view operations may change a tensor's shape.
        operation = Operation(
            *pytree.tree_map_only(Tensor, Tensor.detach, (*operation[:3], result))
        )
        if not operation.is_view and not operation.mutated:
            self._made.update(memory_of(tensor) for tensor in tensors_in(result))
        self._operations.append(operation)
        return result

    def undo(self) -> None:
        """Puts back what the recorded run overwrote."""
        for tensor, before in reversed(self._overwritten):
            tensor.copy_(before)

    def recording(self) -> Recording:
        operations = list(self._needed())[::-1]
        seen: set[Hashable] = set()
        externals = []
        for operation in operations:
            for tensor in operation.inputs:
                if identity_of(tensor) not in seen:
                    seen.add(identity_of(tensor))
                    externals.append(tensor)
            seen.update(identity_of(tensor) for tensor in tensors_in(operation.result))
        return Recording(operations, externals)

    def _needed(self) -> Iterator[Operation]:
        """Last first, the operations on which a lasting write depends."""
        memory = {memory_of(tensor) for tensor, _ in self._overwritten}
        used: set[Hashable] = set()
        for operation in reversed(self._operations):
            results = tensors_in(operation.result)
            if operation.is_view or torch.Tag.inplace_view in operation.op.tags:
                needed = any(identity_of(tensor) in used for tensor in results)
            else:
                needed = any(memory_of(tensor) in memory for tensor in results + operation.mutated)
            if needed:
                memory.update(memory_of(tensor) for tensor in operation.inputs)
                used.update(identity_of(tensor) for tensor in operation.inputs)
                yield operation


class _LeavingTorch(TorchFunctionMode):
    """Notices values that are read without an operation, which a recorder would miss."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self,
        func: Any,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func in (Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__repr__):
            self._recorder.obstacle = f"{func.__name__} reads a tensor's values"
        return func(*args, **(kwargs or {}))


def _depends_on_values(operation: Operation) -> bool:
    if operation.op is aten.index.Tensor:
        return any(index.dtype == torch.bool for index in operation.inputs[1:])
    tags = torch.Tag
    unrepeatable = (
        tags.data_dependent_output,
        tags.dynamic_output_shape,
        tags.nondeterministic_seeded,
    )
    return any(tag in unrepeatable for tag in operation.op.tags)


def tensors_in(tree: Any) -> list[Tensor]:
    """In an operation's arguments or results, which nest only in lists and tuples."""
    if isinstance(tree, list | tuple):
        return [tensor for branch in tree for tensor in tensors_in(branch)]
    return [tree] if isinstance(tree, Tensor) else []


def memory_of(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def identity_of(tensor: Tensor) -> Hashable:
    """Equal for tensors that are the same view of the same memory."""
    return memory_of(tensor), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
