"""Functions on tensors that stay in place, run in the fastest way that the settings allow."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from oppg.agents.programs.native import build
from oppg.agents.programs.population import Population
from oppg.agents.programs.recording import Recorder

Mode = Literal["plain", "replay", "native"]
log = logging.getLogger(__name__)


@dataclass
class Runtime:
    """The weights that a run's programs share, and how those programs run."""

    population: Population
    mode: Mode


class Program[Result]:
    """Calls `function`, or does what it did the first time to what its tensors hold now.

    So every call must be given the same objects, and its result is overwritten by the next call.
    Only a `hot` program is worth compiling.
    """

    def __init__(
        self, runtime: Runtime, function: Callable[..., Result], hot: bool = False
    ) -> None:
        self._runtime = runtime
        self._function = function
        self._hot = hot
        self._recorded: Callable[[int], None] | None = None
        self._args: tuple[Any, ...] = ()
        self.frees_the_gil = False

    @property
    def is_recorded(self) -> bool:
        return self._recorded is not None

    def __call__(self, *args: Any) -> Result:
        self.bind(*args)(1)
        return self._result

    def bind(self, *args: Any) -> Callable[[int], None]:
        """For tight loops that need only its effects: what runs it a given number of times."""
        if self._recorded is None and self._runtime.mode != "plain":
            self._record(args)
        if self._recorded is None:
            return partial(self._run_plainly, args)
        if any(new is not old for new, old in zip(args, self._args, strict=True)):
            raise ValueError("A recorded program was given other objects than at its first call.")
        return self._recorded

    def _run_plainly(self, args: tuple[Any, ...], times: int) -> None:
        for _ in range(times):
            self._result: Result = self._function(*args)

    def _record(self, args: tuple[Any, ...]) -> None:
        recorder = Recorder()
        state = [
            (vars(part), _plain_values(vars(part)))
            for part in self._runtime.population.module.modules()
        ]
        result = recorder.watch(partial(self._function, *args))
        with torch.no_grad():
            self._result = pytree.tree_map_only(Tensor, _room_for, result)
            if result is not None:
                recorder.watch(lambda: pytree.tree_map(Tensor.copy_, self._result, result))
            recorder.undo()
        for attributes, before in state:
            after = _plain_values(attributes)
            if changed := [name for name in after if _differs(before.get(name), after[name])]:
                recorder.obstacle = f"the attribute {changed[0]} changes between calls"
                for name in changed:
                    del attributes[name]
                attributes.update(before)
        if recorder.obstacle:
            log.warning("Running as plain PyTorch, which is slower: %s.", recorder.obstacle)
            self._runtime.mode = "plain"  # later programs may be fed by this one
            return
        from oppg.agents.programs.replay import Replay  # numba is slow to import

        recording = recorder.recording()
        native = build(recording) if self._hot and self._runtime.mode == "native" else None
        self._recorded, self._args = native or Replay(recording), args
        self.frees_the_gil = not (isinstance(self._recorded, Replay) and self._recorded.uses_python)


def _room_for(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)


def _plain_values(attributes: dict[str, Any]) -> dict[str, Any]:
    """The state that a module keeps in Python, where a recording cannot follow it."""
    return {
        name: list(value) if isinstance(value, list) else value
        for name, value in attributes.items()
        if isinstance(value, int | float | list | Tensor)
    }


def _differs(before: Any, after: Any) -> bool:
    if isinstance(before, list) and isinstance(after, list):
        return len(before) != len(after) or any(map(_differs, before, after, strict=False))
    return before != after if isinstance(before, int | float) else before is not after
