"""A user's part inside a recorded function: it runs as plain PyTorch at every call.

The recording stops at the part's inputs, and goes on from its outputs. In the backward pass it
stops at their gradient, which autograd carries through the part. Shapes: S seeds.
"""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.autograd.graph import _engine_run_backward

from oppg.agents.accelerate.recording import BetterPlainError, Recorder
from oppg.agents.operators import Projection
from oppg.agents.operators.records import tensors_in, with_tensors
from oppg.agents.part import set_training


class _Owner(Protocol):
    recorder: Recorder | None

    def as_seed(self, seed: int) -> Any: ...


class Island(nn.Module):
    """Stands in a template for one part of every seed."""

    def __init__(self, parts: Sequence[nn.Module], owner: _Owner) -> None:
        super().__init__()
        vars(self).update(parts=list(parts), owner=owner, training=False)

    def __getattr__(self, name: str) -> Any:
        value = getattr(vars(self)["parts"][0], name)
        return partial(self._call, name) if inspect.ismethod(value) else value

    def forward(self, *args: Any) -> Any:
        return self._call("__call__", *args)

    def _call(self, method: str, *args: Any) -> Any:
        recorder = self.owner.recorder
        if not (
            recorder and recorder.hosts_islands
        ):  # outside inner loops, results may take any form
            raise BetterPlainError
        call = _Call(self.parts, self.owner, recorder, method, args, self.training)
        if len(self.parts) > 1:
            outputs = _OutsideVmap.apply(call, *tensors_in(args))
        else:
            outputs = [
                x.squeeze(0) for x in call.record([x.unsqueeze(0) for x in tensors_in(args)])
            ]
        return with_tensors(call.result, outputs)


@dataclass
class _Call:
    """One place where a function calls a part. Its tensors have S in front."""

    parts: Sequence[nn.Module]
    owner: _Owner
    recorder: Recorder
    method: str
    args: tuple[Any, ...]
    training: bool
    needs_gradient: bool = field(default_factory=torch.is_grad_enabled)
    result: Any = None

    def record(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        self._tracked = [self.needs_gradient and x.requires_grad for x in inputs]
        self._weights = [[w for w in p.parameters() if w.is_floating_point()] for p in self.parts]
        weights = [weight for some in self._weights for weight in some]
        outputs: Sequence[Tensor] = _Recorded.apply(self, len(inputs), *inputs, *weights)
        return outputs

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        self._graphs: list[tuple[list[Tensor], list[Tensor]]] = []
        for seed, part in enumerate(self.parts):
            own = [x[seed].requires_grad_(t) for x, t in zip(inputs, self._tracked, strict=True)]
            if self.training:
                set_training(part, True)
            with self.owner.as_seed(seed), torch.set_grad_enabled(self.needs_gradient):
                # Copies, which the part may keep or change.
                self.result = getattr(part, self.method)(
                    *with_tensors(self.args, map(Tensor.clone, own))
                )
            if self.training:
                set_training(part, False)
            if isinstance(self.result, int | float):  # such as the 0.0 of a loss that is off
                self.result = inputs[0].new_full((), self.result, dtype=torch.float32)
            if isinstance(self.result, Projection):  # its diagnostics may vary, and are not needed
                self.result = Projection(self.result.loss)
            self._graphs.append(([x for x in own if x.requires_grad], tensors_in(self.result)))
        by_output = zip(*(outputs for _, outputs in self._graphs), strict=True)
        return [torch.stack([x.detach() for x in some]) for some in by_output]

    def backward(self, slopes: Sequence[Tensor]) -> list[Tensor]:
        """Returns the gradients of the tracked inputs, and then of every seed's weights."""
        of_inputs, of_weights = [], []
        for seed, (inputs, outputs) in enumerate(self._graphs):
            wanted, found = inputs + self._weights[seed], {}
            trained = [x for x in wanted if x.requires_grad]
            pairs = [
                (y, slope[seed])
                for y, slope in zip(outputs, slopes, strict=True)
                if y.requires_grad
            ]
            if pairs and trained:
                ends, given = zip(*pairs, strict=True)
                with self.owner.as_seed(seed):
                    # torch.autograd.grad would first check the shapes, and import SymPy for that.
                    gradients = _engine_run_backward(
                        ends, given, False, False, tuple(trained), True, accumulate_grad=False
                    )
                found = dict(zip(trained, gradients, strict=True))
            filled = [
                torch.zeros_like(x) if (g := found.get(x)) is None else g.to_dense() for x in wanted
            ]
            of_inputs.append(filled[: len(inputs)])
            of_weights += filled[len(inputs) :]
        return [*map(torch.stack, zip(*of_inputs, strict=True)), *of_weights]


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: _Call, count: int, *tensors: Tensor) -> tuple[Tensor, ...]:
        context.call, name = call, type(call.parts[0]).__name__
        return tuple(call.recorder.call_out(call.forward, tensors[:count], name))

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
        call = context.call
        found = iter(call.recorder.call_out(call.backward, slopes, "A gradient"))
        return None, None, *[next(found) if each else None for each in call._tracked], *found


class _OutsideVmap(torch.autograd.Function):
    """Is only ever called under vmap, whose rule here sees every seed's tensors at once."""

    @staticmethod
    def forward(*args: Any) -> Any:
        raise BetterPlainError

    @staticmethod
    def setup_context(*args: Any) -> None: ...

    @staticmethod
    def vmap(info: Any, dims: Sequence[int | None], call: _Call, *tensors: Tensor) -> Any:
        inputs = [
            x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)
            for x, dim in zip(tensors, dims[1:], strict=True)
        ]
        return tuple(call.record(inputs)), 0
