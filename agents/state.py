"""Copies, stores and restores the state of modules, which in a user's may be any attribute."""

import copy
import functools
import io
import itertools
import operator
import random
import types
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from oppg.agents.part import Spaces, is_ours, is_traceable, user_modules
from oppg.agents.settings import Settings
from oppg.envs.actions import ActionLayout
from oppg.envs.observations import ObservationLayout
from oppg.errors import UsageError

Arrays = dict[str, NDArray[Any]]
_OF_TORCH = vars(nn.Module()).keys() - {"_buffers"} | {"_stays_in_eval"}
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
# What training does not change, or what is stored in its own right.
_CODE = types.FunctionType, types.MethodType, types.BuiltinFunctionType, types.ModuleType, type
_FIXED = *_CODE, functools.partial, np.ufunc, weakref.ref, nn.Parameter, Settings, PurePath, range
_MISSING: Any = object()


def copied[Value](value: Value, shared: Iterable[Any] = ()) -> Value:
    """Returns a deep copy, in which `shared` and whatever has no copy, such as a file, stay."""
    memo = {id(each): each for each in shared}
    visited: dict[int, Any] = {}
    try:
        result = copy.deepcopy(value, copies := dict(memo))
    except TypeError, RuntimeError:
        _find_uncopyable(value, memo, visited)
        result = copy.deepcopy(value, copies := dict(memo))
    # A lambda that captured a module must follow it into the copy.
    for module in [x for key, x in copies.items() if isinstance(x, nn.Module) and key not in memo]:
        holders: list[Any] = [vars(module), module._forward_hooks, module._forward_pre_hooks]
        for holder in holders:
            functions = {k: x for k, x in holder.items() if isinstance(x, types.FunctionType)}
            holder.update({key: _rebound(function, copies) for key, function in functions.items()})
    return result


def _rebound(function: types.FunctionType, copies: dict[int, Any]) -> types.FunctionType:
    """Returns the function with the copies of the modules and parameters that it captured."""
    cells = [*(function.__closure__ or ())]
    for place, cell in enumerate(cells):
        with suppress(ValueError, KeyError):  # the cell is empty, or its content was not copied
            if isinstance(cell.cell_contents, nn.Module | nn.Parameter):
                cells[place] = types.CellType(copies[id(cell.cell_contents)])
    if all(map(operator.is_, cells, function.__closure__ or (), strict=True)):
        return function
    code, names, defaults = function.__code__, function.__globals__, function.__defaults__
    return types.FunctionType(code, names, None, defaults, tuple(cells), function.__kwdefaults__)


def _find_uncopyable(holder: Any, memo: dict[int, Any], visited: dict[int, Any]) -> None:
    """Fills `memo` with what is to stand for each value below `holder` that deepcopy refuses."""
    places = holder if isinstance(holder, dict | list | tuple | deque) else vars(holder)
    for key, value in list(places.items() if isinstance(places, dict) else enumerate(places)):
        if id(value) in memo or id(value) in visited:
            continue
        visited[id(value)] = value  # kept alive, so that no other object gets its id
        with suppress(TypeError, RuntimeError, NotImplementedError):
            copy.deepcopy(value, dict(memo))
            continue
        if isinstance(value, Tensor):  # it has a graph
            memo[id(value)] = value.detach().clone()
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            ours, theirs = itertools.tee(value)  # both give what the iterator would have
            with suppress(TypeError):
                places[key] = ours  # type: ignore[index]
            memo |= {id(ours): theirs, id(value): theirs}
        elif isinstance(value, nn.Module | dict | list | tuple | deque) or _is_plain(value):
            _find_uncopyable(value, memo, visited)
        else:
            memo[id(value)] = value


def _is_plain(value: Any) -> bool:
    """Tells whether an object's attributes can be copied one by one, unlike a writer's."""
    return hasattr(value, "__dict__") and not hasattr(value, "close")


@contextmanager
def borrowed(part: Any) -> Iterator[None]:
    """Lets a caller's own object be trained in the block, and then makes it as it was."""
    # Its submodules, and any reference to the object itself, stay the same objects.
    modules = list(part.modules()) if isinstance(part, nn.Module) else [part]
    before = copied([vars(module) for module in modules], modules)
    try:
        yield
    finally:
        for module, attributes in zip(modules, before, strict=True):
            module.__dict__ = attributes


@contextmanager
def preserved(parts: Iterable[nn.Module]) -> Iterator[None]:
    """Lets modules be called inside, and leaves no trace of it in their state."""
    modules = list(dict.fromkeys(module for part in parts for module in part.modules()))
    # These must stay where they are, so their values are put back instead.
    tensors = [t for m in modules for t in (*m.parameters(False), *m.buffers(False))]
    values, originals = [t.detach().clone() for t in tensors], [vars(m) for m in modules]
    for module, attributes in zip(modules, copied(originals, [*modules, *tensors]), strict=True):
        module.__dict__ = attributes
    try:
        yield
    finally:
        for module, attributes in zip(modules, originals, strict=True):
            module.__dict__ = attributes
        for tensor, value in zip(tensors, values, strict=True):
            tensor.data.copy_(value)


def save_module(root: nn.Module, prefix: str, arrays: Arrays) -> dict[str, Any]:
    """Adds a module's tensors to `arrays`, and returns the rest of its state as JSON."""
    for name, tensor in _tensors(root, prefix).items():
        encode(tensor.data, name, arrays)
    notes = {}
    for path, module in _with_attributes(root, prefix).items():
        state = {name: x for name, x in vars(module).items() if name not in _OF_TORCH}
        if type(module).get_extra_state is not nn.Module.get_extra_state:
            state["_extra_state"] = module.get_extra_state()
        state |= state.pop("_buffers")
        notes[path] = {name: encode(x, f"{path}.{name}", arrays) for name, x in state.items()}
    return notes


def load_module(root: nn.Module, prefix: str, arrays: Arrays, notes: dict[str, Any]) -> list[str]:
    """Undoes `save_module`, and returns the names of the attributes that it could not restore."""
    for name, tensor in _tensors(root, prefix).items():
        path, _, leaf = name.rpartition(".")
        if name in arrays and arrays[name].shape == tensor.shape:
            tensor.data.copy_(torch.from_numpy(arrays[name]))
        elif leaf not in notes.get(path, ()):
            raise UsageError(
                f"The stored {name} does not fit: the environment's spaces, a network or another "
                "part have changed since. Undo that, or use another out."
            )
    # A submodule that a part made during the run has no place in the new one.
    theirs = tuple(f"{path}." for path, _ in user_modules(root, prefix))
    known = dict(root.named_modules(prefix=prefix, remove_duplicate=False))
    owners = (
        name.rpartition(".")[0] for name in arrays if name.startswith(theirs) and "/" not in name
    )
    lost = [owner.removeprefix("agent.") for owner in owners if owner not in known]
    for path, module in _with_attributes(root, prefix).items():
        for name, note in notes.get(path, {}).items():
            old, missed = getattr(module, name, _MISSING), len(lost)
            value = decode(note, old, arrays, lost)
            lost[missed:] = [f"{type(module).__name__}.{name}"] * (len(lost) > missed)
            if name == "_extra_state":
                module.set_extra_state(value)
            elif value is not _MISSING and value is not old:
                is_buffer = isinstance(old, Tensor) and name in module._buffers
                if not (is_buffer and old.shape == value.shape and old.dtype == value.dtype):
                    setattr(module, name, value)
                else:
                    old.data.copy_(value)
    return lost


def _tensors(root: nn.Module, prefix: str) -> dict[str, Tensor]:
    """Returns the parameters and the persistent buffers by name, each once."""
    found: dict[str, Tensor] = dict(root.named_parameters(prefix))
    for path, module in root.named_modules(prefix=prefix):
        buffers = dict(module.named_buffers(recurse=False))
        skipped = module._non_persistent_buffers_set
        found |= {f"{path}.{name}": x for name, x in buffers.items() if name not in skipped}
    return found


def _with_attributes(root: nn.Module, prefix: str) -> dict[str, nn.Module]:
    """Returns the modules that may keep state outside their tensors."""
    theirs = {
        each for _, part in user_modules(root) for each in part.modules() if not is_ours(each)
    }
    named = root.named_modules(prefix=prefix)
    return {path: each for path, each in named if each in theirs or not is_traceable(each)}


def encode(value: Any, name: str, arrays: Arrays) -> Any:
    """Returns `value` as JSON. Its arrays go into `arrays`, under names that begin with `name`."""

    def inner(item: Any, key: Any = "state") -> Any:
        return encode(item, f"{name}/{key}", arrays)

    match value:
        case _ if value is None or type(value) in (bool, int, float, str):
            return value
        case _ if isinstance(value, (*_FIXED, torch.dtype, torch.device, np.dtype)):
            return ["fixed"]
        case Tensor() if not value.is_complex():
            dense = value.detach().to_dense().cpu()
            arrays[name] = (
                (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy().copy()
            )
            device, dtype = str(value.device), str(value.dtype).removeprefix("torch.")
            return ["tensor", name, dtype, device, value.is_sparse]
        case np.ndarray() | np.generic() if value.dtype.kind not in "OV":
            arrays[name] = np.frombuffer(value.tobytes(), np.uint8)
            return ["array", name, value.dtype.str, None if np.isscalar(value) else value.shape]
        case dict():
            pairs = enumerate(value.items())
            return ["dict", [[inner(k, f"key{i}"), inner(x, i)] for i, (k, x) in pairs]]
        case list() | tuple() | set() | frozenset() | deque():
            kind = next(key for key, base in _SEQUENCES.items() if isinstance(value, base))
            items = [inner(item, place) for place, item in enumerate(value)]
            return [kind, items, getattr(value, "maxlen", None)]
        case np.random.Generator():
            return ["numpy.Generator", inner(value.bit_generator.state)]
        case np.random.RandomState():
            return ["RandomState", inner(value.get_state(legacy=False))]
        case torch.Generator():
            return ["torch.Generator", inner(value.get_state())]
        case random.Random() if not isinstance(value, random.SystemRandom):
            return ["Random", inner(value.getstate())]
        case torch.optim.Optimizer() | LRScheduler() | nn.Module():
            return ["state_dict", inner(value.state_dict())]
    is_layout = isinstance(value, ObservationLayout | ActionLayout | Spaces)
    return ["fixed" if is_layout else "lost"]


def decode(note: Any, old: Any, arrays: Arrays, lost: list[str]) -> Any:
    """Returns what `encode` was given. `old` is the value in its place now, which may be reused."""

    def inner(item: Any, before: Any = None) -> Any:
        return decode(item, before, arrays, lost)

    def existing(kind: type, *arguments: Any) -> Any:
        return old if isinstance(old, kind) else kind(*arguments)

    match note:
        case ["tensor", name, dtype, device, is_sparse]:
            if isinstance(old, Tensor) or not torch.accelerator.is_available():
                device = getattr(old, "device", "cpu")
            tensor = torch.from_numpy(arrays[name]).to(device, getattr(torch, dtype), copy=True)
            if isinstance(old, Tensor) and old.is_leaf and old.requires_grad:
                old.data.copy_(tensor)  # an optimiser may hold it
                return old
            return tensor.to_sparse() if is_sparse else tensor
        case ["array", name, dtype, shape]:
            array = np.frombuffer(arrays[name].tobytes(), dtype).copy()
            return array[0] if shape is None else array.reshape(shape)
        case ["dict", pairs]:
            before = old if isinstance(old, dict) else {}
            found = copy.copy(before)  # of its class, such as a defaultdict
            found.clear()
            for key, item in ((inner(key), item) for key, item in pairs):
                found[key] = inner(item, before.get(key))
            return found
        case [kind, items, maxlen]:
            olds = itertools.chain(
                old if isinstance(old, _SEQUENCES[kind]) else (), [None] * len(items)
            )
            values = list(map(inner, items, olds, strict=False))
            make = getattr(old, "_make", _SEQUENCES[kind])  # a named tuple has its own
            return deque(values, maxlen) if kind == "deque" else make(values)
        case ["numpy.Generator", state]:
            state = inner(state)
            old = existing(np.random.Generator, _BIT_GENERATORS[state["bit_generator"]]())
            old.bit_generator.state = state
        case ["RandomState", state]:
            (old := existing(np.random.RandomState)).set_state(inner(state))
        case ["torch.Generator", state]:
            (old := existing(torch.Generator)).set_state(inner(state))
        case ["Random", state]:
            (old := existing(random.Random)).setstate(inner(state))
        case ["state_dict", state] if hasattr(old, "load_state_dict"):
            old.load_state_dict(inner(state, old.state_dict()))
        case [kind, *_]:
            if kind != "fixed" or old is _MISSING or old is None:
                lost.append(kind)
        case _:
            return note
    return old


_BIT_GENERATORS = {kind.__name__: kind for kind in np.random.BitGenerator.__subclasses__()}
