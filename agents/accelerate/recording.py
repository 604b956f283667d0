"""Records the tensor operations that a function performs, those of autograd included.

Each operation is done by torch and then by the step that will repeat it, and the two are compared.
The step's result stands, so a recorded call gives the very bits that its playback would.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from oppg.agents.accelerate.playback import Playback, Step, memory_of
from oppg.agents.accelerate.rewrites import REWRITES
from oppg.agents.accelerate.translation import Operation, step_for
from oppg.agents.operators.records import map_tensors, tensors_in
from oppg.errors import RunError

_UNREPEATABLE = {
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.nondeterministic_seeded,
}
# A recording holds every tensor that it makes. Beyond this for each seed, the cost of calls is
# nothing beside the arithmetic anyway.
_MOST_BYTES = 1 << 28
_READS_ONLY_A_SHAPE = "ones_like", "zeros_like", "full_like", "new_zeros", "new_ones", "new_full"


class BetterPlainError(Exception):
    """A function is undone and runs plainly from now on, at no great cost."""


class Recorder(TorchDispatchMode):
    """Inside `with`, code runs as usual and is noted down."""

    def __init__(
        self, give_up: Callable[[str], None] = print, hosts_islands: bool = False, seeds: int = 1
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.give_up, self.hosts_islands = give_up, hosts_islands
        self.failure: str | None = None  # why repeating the steps would not repeat the code
        self.is_void = self.has_islands = False
        self._steps: list[Step] = []
        self._operations: list[Operation] = []
        self._made: set[int] = set()
        self._overwritten: list[tuple[Tensor, Tensor]] = []  # what it found, and the old values
        self._is_checking, self._bytes_left = False, seeds * _MOST_BYTES

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # shielding the mode from torch.compile would cost a second of imports

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if op in REWRITES and not self.failure:
            with self:
                if (rewritten := REWRITES[op](*args, **kwargs)) is not None:
                    return rewritten
        if op.is_view or torch.Tag.inplace_view in op.tags:
            if op is torch.ops.aten.lift_fresh.default:
                self._operations.append(Operation(op, (args[0].tolist(),), {}, None))
                with self:  # a literal: every repeat starts from its first value
                    return args[0].clone()
            return op(*args, **kwargs)
        written = [(x.detach(), x.clone()) for x in Operation(op, args, kwargs, None).written]
        self._overwritten += [pair for pair in written if memory_of(pair[0]) not in self._made]
        result = op(*args, **kwargs)
        self._bytes_left -= (
            0 if self.failure else sum(x.numel() * x.itemsize for x in tensors_in(result))
        )
        if self._bytes_left < 0 and not self.has_islands:
            self._bytes_left = math.inf  # type: ignore[assignment]
            raise BetterPlainError
        if self._bytes_left < 0:
            self.failure, self._steps, self._operations = (
                "its tensors are too large to gain",
                [],
                [],
            )
        try:
            self.failure = self.failure or self._note(Operation(op, args, kwargs, result), written)
        except Exception as error:  # such as from a change in torch's internals
            self.failure = f"{op} could not be recorded ({error!r})"
        return result

    def _note(self, operation: Operation, written: list[tuple[Tensor, Tensor]]) -> str | None:
        """Adds the step that repeats an operation which torch has just done, or says why not."""
        op, tensors = operation.op, tensors_in(operation[1:])
        if any(x.layout != torch.strided or x._is_zerotensor() or x.is_complex() for x in tensors):
            return f"{op} has a tensor that is not dense and real"
        if op is torch.ops.aten.index.Tensor:
            if any(index.dtype == torch.bool for index in tensors_in(operation.args[1])):
                return "a mask is used as an index"
        elif _UNREPEATABLE.intersection(op.tags):
            return f"{op} depends on values or random numbers"
        if "batch_norm" in operation.name and any(each is True for each in operation.args):
            return f"{op} changes its running statistics"
        # Detached, as later in-place view operations may change a tensor's shape.
        operation = map_tensors(Tensor.detach, operation)
        reads, writes = tensors_in(operation[1:3]), [tensor for tensor, _ in written]
        sources = set(map(memory_of, reads))
        makes = [x for x in tensors_in(operation.result) if memory_of(x) not in sources]
        self._made.update(map(memory_of, makes))
        self._operations.append(operation)
        if "empty" in operation.name or not any(x.numel() for x in makes + writes):
            return None
        expected = [tensor.clone() for tensor in makes + writes]
        reads = [] if operation.name in _READS_ONLY_A_SHAPE else reads
        is_close = False
        try:
            step = Step(step_for(operation), reads, makes, writes)
            for tensor, before in written:
                tensor.copy_(before)
            step.try_out()
            is_close = all(
                map(_is_close, makes + writes, expected, [reads] * len(expected), strict=True)
            )
        finally:
            for tensor, right in zip(makes + writes, expected, strict=True) if not is_close else ():
                tensor.copy_(right)
        self._steps.append(step)
        return None if is_close else f"its result for {op} differs from plain PyTorch's"

    def call_out(
        self, function: Callable[[list[Tensor]], list[Tensor]], inputs: Sequence[Tensor], name: str
    ) -> list[Tensor]:
        """Returns `function(inputs)`, which is not recorded but is called in each playback."""
        self.has_islands = True
        with _disable_current_modes():
            reads = [tensor.data for tensor in inputs]
            first = function(reads)
            results = [x.clone(memory_format=torch.contiguous_format) for x in first]
            makes = [result.data for result in results]

        def call_again() -> None:
            found = first if self._is_checking else function(reads)
            if [x.shape for x in found] != [x.shape for x in makes]:
                raise RunError(f"{name} gave a result of another shape than at its first call.")
            for place, tensor in zip(makes, found, strict=True):
                place.copy_(tensor)

        self._made.update(map(memory_of, makes))
        self._steps.append(Step(call_again, reads, makes, [], is_island=True))
        return results

    def undo(self) -> None:
        """Puts back what the recorded call overwrote."""
        for tensor, before in reversed(self._overwritten):
            tensor.copy_(before)

    def text(self) -> str:
        """Returns what is equal for calls that did the same, whatever their tensors held."""
        return repr(map_tensors(lambda x: (x.shape, x.dtype), [x[:3] for x in self._operations]))

    def checked_playback(self, results: list[Tensor]) -> Playback | None:
        """Returns the playback, once it has repeated the recorded call with the same outcome."""
        lasting = [x.detach() for x in results] + [tensor for tensor, _ in self._overwritten]
        lasting = [x for x in lasting if memory_of(x) in self._made] + lasting[len(results) :]
        expected, self._is_checking = [tensor.clone() for tensor in lasting], True
        try:
            playback = Playback(self._steps, lasting, self._made)
            self.undo()
            playback()
            if all(map(_is_close, lasting, expected, [[]] * len(lasting), strict=True)):
                return playback
            self.failure = "its playback differs from plain PyTorch"
        except Exception as error:
            self.failure = f"its playback failed ({error!r})"
        finally:
            self._is_checking, self._steps, self._operations, self._overwritten = False, [], [], []
        for tensor, right in zip(lasting, expected, strict=True):
            # A dimension that is expanded cannot be written to, so its first row stands for all.
            once = tuple(slice(None if stride else 1) for stride in tensor.stride())
            tensor[once] = right[once]
        return None


def _is_close(found: Tensor, expected: Tensor, inputs: list[Tensor]) -> bool:
    """Tells whether they differ only by the round-off of arithmetic on numbers like the inputs."""
    if torch.equal(found, expected):
        return True
    if not found.is_floating_point():
        return False
    if torch.allclose(found, expected, rtol=1e-3, atol=1e-30, equal_nan=True):
        return True
    sizes = [
        x.nan_to_num(0, 0, 0).abs().max().item()
        for x in [expected, *inputs]
        if x.is_floating_point() and x.numel()
    ]
    return torch.allclose(found, expected, rtol=1e-3, atol=1e-4 * max(sizes), equal_nan=True)
