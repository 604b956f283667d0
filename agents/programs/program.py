"""Functions on tensors that stay in place, run in the fastest way that the settings allow."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, TypeVar

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from oppg.agents.programs.native import build
from oppg.agents.programs.population import Population
from oppg.agents.programs.recording import Recorder
from oppg.agents.programs.replay import replay

Mode = Literal["plain", "replay", "native"]
Result = TypeVar("Result")
log = logging.getLogger(__name__)


@dataclass
class Runtime:
    """The weights that a run's programs share, and how those programs run."""

    population: Population
    mode: Mode


class Program(Generic[Result]):
    """Calls `function`, or does what it did the first time to what its tensors hold now.

    So every call must be given the same objects, and its result is overwritten by the next call.
    Only a `hot` program is worth compiling.
    """

    def __init__(self, runtime: Runtime, function: Callable[..., Result], hot: bool = True) -> None:
        self._runtime = runtime
        self._function = function
        self._hot = hot
        self._recorded: Callable[[], Any] | None = None
        self._args: tuple[Any, ...] = ()
        self.is_native = False

    def __call__(self, *args: Any) -> Result:
        result = self.bind(*args)()
        return result if self._recorded is None else self._result

    def bind(self, *args: Any) -> Callable[[], Any]:
        """The bare call, for tight loops that need only its effects."""
        if self._recorded is None and self._runtime.mode != "plain":
            self._record(args)
        if self._recorded is None:
            return partial(self._function, *args)
        if any(new is not old for new, old in zip(args, self._args, strict=True)):
            raise ValueError("A recorded program was given other objects than at its first call.")
        return self._recorded

    def _record(self, args: tuple[Any, ...]) -> None:
        recorder = Recorder()
        state = _python_state(self._runtime.population.module)
        result = recorder.watch(partial(self._function, *args))
        with torch.no_grad():
            self._result: Result = pytree.tree_map_only(Tensor, _room_for, result)
            if result is not None:
                recorder.watch(lambda: pytree.tree_map(Tensor.copy_, self._result, result))
            recorder.undo()
        for attributes, before in state:
            for name, value in before.items():
                if attributes[name] != value:
                    recorder.obstacle = f"the attribute {name} changes between calls"
                    attributes[name] = value
        if recorder.obstacle:
            log.warning("Running as plain PyTorch, which is slower: %s.", recorder.obstacle)
            self._runtime.mode = "plain"  # later programs may be fed by this one
            return
        recording = recorder.recording()
        native = build(recording) if self._hot and self._runtime.mode == "native" else None
        self._recorded, self._args = native or replay(recording), args
        self.is_native = native is not None


def _room_for(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)


def _python_state(module: nn.Module) -> list[tuple[dict[str, Any], dict[str, float]]]:
    """Each submodule's attributes, with a copy of those that are plain numbers."""
    return [
        (vars(part), {name: x for name, x in vars(part).items() if isinstance(x, int | float)})
        for part in module.modules()
    ]
