"""A function's recording for one form of its arguments, and the tensors that it reads them from."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from oppg.agents.accelerate.instructions import Block
from oppg.agents.accelerate.playback import Playback
from oppg.agents.accelerate.recording import Recorder
from oppg.agents.operators.records import Record, tensors_in, with_tensors

# A graph that calls torch from Python shares the GIL well only if it makes this many numbers.
_LEAST_WORK_FOR_A_THREAD = 1_000_000


class Graph:
    """Its first call is recorded, and later ones play that back and overwrite the same result."""

    def __init__(
        self,
        record: Callable[..., tuple[Recorder, Any]],
        plain: Callable[..., Any],
        signature: Any,
        is_doubted: bool,
    ) -> None:
        self.signature, self._record, self._plain = signature, record, plain
        self._is_doubted, self._first_text = is_doubted, ""
        self._given: tuple[Any, ...] | None = None
        self._inputs: list[Tensor] = []
        self._copied: set[int] = set()  # the places of those that are not the caller's own tensors
        self._fresh: list[Tensor] = []
        self._playback: Playback | None = None
        self._result: Any = None
        self._is_plain = self.merits_a_thread = False

    def is_given(self, args: tuple[Any, ...]) -> bool:
        """Tells at little cost whether these are the very objects that it reads."""
        given = self._given
        is_same = given is not None and all(a is b for a, b in zip(args, given, strict=True))
        return is_same and not self._copied

    def take(self, args: tuple[Any, ...]) -> None:
        """Makes `args` the arguments. A tensor that has always been the same is read in place."""
        tensors, self._given = tensors_in(args), args
        if self._is_plain:
            return
        self._inputs = self._inputs or tensors
        for place, tensor in enumerate(tensors):
            if place in self._copied:
                self._inputs[place].copy_(tensor)
            elif tensor is not self._inputs[place] and tensor.numel():
                self._inputs[place], self._playback = tensor.clone(), None
                self._copied.add(place)
                self.merits_a_thread = False

    def __call__(self, *fresh: Tensor) -> Any:
        """`fresh` are the function's first arguments, which are new at each call."""
        if self._playback is None:
            return self._first_call(fresh)
        if fresh:
            for place, tensor in zip(self._fresh, fresh, strict=True):
                place.copy_(tensor)
        for call in self._playback.calls:
            call()
        return self._result

    def repeat(self, tensors: Tensor) -> None:
        """Calls it with each row of `tensors`: in one call that frees the GIL, where it can."""
        if self._playback is None or self._playback.uses_python:
            for tensor in tensors:
                self(tensor)
        else:
            [block], [place] = self._playback.calls, self._fresh
            assert isinstance(block, Block) and tensors[0].shape == place.shape
            block.repeat(place, tensors.contiguous())

    def _first_call(self, fresh: tuple[Tensor, ...]) -> Any:
        assert self._given is not None
        if self._is_plain:
            return self._plain(*fresh, *self._given)
        self._fresh = [tensor.clone(memory_format=torch.contiguous_format) for tensor in fresh]
        recorder, result = self._record(*self._fresh, *with_tensors(self._given, self._inputs))
        if recorder.is_void:
            result = self._plain(*fresh, *self._given)
        elif self._is_doubted and not recorder.failure:
            first, self._first_text = self._first_text, recorder.text()
            if not first:
                return result
            if first != self._first_text:
                recorder.failure = "a traceable part did other operations at its second call"
        if not (recorder.is_void or recorder.failure):
            with torch.no_grad():
                self._playback = recorder.checked_playback(tensors_in(result))
        if self._playback is None:
            self._is_plain, self._copied = True, set()
            if recorder.failure:
                recorder.give_up(recorder.failure)
        elif not recorder.has_islands:
            is_large = self._playback.work >= _LEAST_WORK_FOR_A_THREAD
            self.merits_a_thread = is_large or not self._playback.uses_python
        self._result = result
        return result


def signature_of(nest: Any) -> Any:
    """Returns what a recording takes for granted of its arguments, or None if they hold code."""
    if isinstance(nest, Tensor):
        return nest.shape, nest.dtype
    if not isinstance(nest, Record | dict | list | tuple):
        return (nest,)
    kind = type(nest)
    if isinstance(nest, Record):
        if not vars(kind).get("traceable", kind.__module__.startswith("oppg.")):
            return None
        nest = vars(nest)
    inner = [signature_of(item) for item in (nest.values() if isinstance(nest, dict) else nest)]
    return None if None in inner else (kind, isinstance(nest, dict) and list(nest), inner)
