"""What a Python object is made of, as it was before any training changed it."""

import copyreg
import enum
import functools
import random
import re
import sys
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePath
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from omegaconf import Container, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from torch import nn

from oppg.conf import sources
from oppg.conf.sources import digest, is_library

SCALARS = str, int, float, bool, type(None)
_SEQUENCES = list, deque, set, frozenset
_CODE = FunctionType, type, ModuleType, staticmethod, classmethod, property, functools.partial
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
# These stand for something outside the process, and hold numbers that differ in each.
_HANDLES = "logging", "multiprocessing", "threading", "subprocess", "socket", "tempfile", "os"
_ABSENT = object()

type Name = str | int


@dataclass(eq=False)
class Node:
    """A description that keeps no reference to its object, which can so be freed as usual."""

    text: Any  # a scalar itself, or else the name of the object or its type
    members: dict[Name, Node] = field(default_factory=dict)
    address: int | None = None  # of an object that may be reached twice
    is_scalar: bool = False
    is_foreign: bool = False  # an instance of a library's class, whose members only pickle shows
    is_handle: bool = False  # as a file, a lock or a socket is
    # The members that nobody chose as arguments: code, globals, weights and what training changes.
    incidental: set[Name] = field(default_factory=set)


class _Group(NamedTuple):
    """Members that are kept in one place: an object, a cell or a module."""

    holder: object
    members: Mapping[Any, Any]
    prefix: str = ""
    is_incidental: bool = False


# For each holder's members that training changed: the mark that it left, and what they were before.
_CHANGED: dict[tuple[int, type, Name], dict[Name, tuple[object, Node | None]]] = {}


class Contents:
    """Describes each object once, and so as it was when it was first asked for."""

    def __init__(self, as_written: bool = False) -> None:
        """With `as_written`, a module's or class's values count by the lines that assign them."""
        self._as_written = as_written
        self._seen: dict[int, tuple[Any, Node]] = {}
        self._marks: list[tuple[Any, Name, Node, dict[str, dict[Name, object]]]] = []
        self._pending: deque[tuple[Any, Name, Node]] = deque()

    def of(self, value: Any) -> Node:
        node = self._node(value, "")
        while self._pending:
            self._fill(*self._pending.popleft())
        return node

    def as_given(self, value: Any) -> Any:
        """Returns plain lists and dicts as they were first seen, and anything else as it is."""
        if id(value) in self._seen and type(value) in (list, dict):
            try:
                return _plain(self._seen[id(value)][1])
            except TypeError, RecursionError:
                pass
        return value

    def note_changes(self) -> None:
        """What has changed since it was described is state, and later counts as it was then."""
        for value, via, node, before in self._marks:
            views = zip(_view(value)[1], _view(value)[1], strict=False)
            for place, (group, again) in enumerate(views):
                old, new = before.get(f"{place}{group.prefix}", {}), _marks(group)
                # A member that is made anew for each look has no address to know it by.
                fleeting = {name for name, mark in _marks(again).items() if mark != new.get(name)}
                for name in (old.keys() | new.keys()) - fleeting:
                    if old.get(name, _ABSENT) != (left := new.get(name, _ABSENT)):
                        first = node.members.get(_label(group, name))
                        _CHANGED.setdefault(_key(group, value, via), {})[name] = left, first

    def _node(self, value: Any, via: Name) -> Node:
        if (scalar := _scalar(value)) is not _ABSENT:
            return Node(scalar, is_scalar=True)
        if id(value) not in self._seen:
            # Whether equal tuples are one object is up to the compiler.
            node = Node("", address=None if type(value) in (tuple, frozenset) else id(value))
            self._seen[id(value)] = value, node
            self._pending.append((value, via, node))
        return self._seen[id(value)][1]

    def _fill(self, value: Any, via: Name, node: Node) -> None:
        view, groups = _view(value)
        node.text, node.is_foreign, node.is_handle = view.text, view.is_foreign, view.is_handle
        marks = {}
        for place, group in enumerate(groups):
            now = marks[f"{place}{group.prefix}"] = _marks(group)
            changed = _CHANGED.get(_key(group, value, via), {})
            for name in {**group.members, **{k: 0 for k, x in changed.items() if x[0] is _ABSENT}}:
                label, member = _label(group, name), group.members.get(name, _ABSENT)
                if name in changed and changed[name][0] == now.get(name, _ABSENT):
                    found = changed[name][1]
                elif self._as_written and not _is_code(member):
                    found = self._written(value, group, name)
                else:
                    found = self._node(member, label)
                if found:
                    node.members[label] = found
                if group.is_incidental or name in changed:
                    node.incidental.add(label)
        self._marks.append((value, via, node, marks))

    def _written(self, value: Any, group: _Group, name: Name) -> Node | None:
        member, holder = group.members.get(name), group.holder
        if isinstance(member, _Digest) or isinstance(value, tuple | functools.partial):
            return self._node(member, name)
        home = holder.get("__name__") if isinstance(holder, dict) else _module_of(holder)
        module = sys.modules.get(home) if isinstance(home, str) else None
        text = sources.assignments(module).get(str(name)) if module else None
        return Node(_Digest(text), is_scalar=True) if text else None


@contextmanager
def watched(*given: Any) -> Iterator[Contents]:
    """Describes what is given before any of it runs, and notes what the block changes in it."""
    contents = Contents()
    for value in given:
        contents.of(value)
    try:
        yield contents
    finally:
        contents.note_changes()


class _Digest(str):
    """Text that stands for code or data, and is no value of the user's."""

    __slots__ = ()


def _scalar(value: Any) -> Any:
    if type(value) in SCALARS or type(value) is _Digest:
        return value
    if isinstance(value, np.number | np.bool_ | np.str_):
        return item if type(item := value.item()) in SCALARS else _Digest(value)
    if isinstance(value, np.dtype):
        return _Digest(value)
    if isinstance(value, PurePath):
        return str(value)
    return _Digest(digest(value)) if type(value) is bytes else _ABSENT


def _plain(node: Node) -> Any:
    if node.is_scalar and type(node.text) in SCALARS:
        return node.text
    if node.text == "list":
        return [_plain(item) for item in node.members[""].members.values()]
    if node.text == "dict":
        return {name: _plain(item) for name, item in node.members.items()}
    raise TypeError


def _label(group: _Group, name: Name) -> Name:
    return f"{group.prefix}{name}" if group.prefix else name


def _key(group: _Group, value: Any, via: Name) -> tuple[int, type, Name]:
    """A list's name guards against another list that is later given the same address."""
    return id(group.holder), type(group.holder), via if isinstance(value, _SEQUENCES) else ""


def _marks(group: _Group) -> dict[Name, object]:
    return {name: _mark(member) for name, member in group.members.items()}


def _mark(value: Any) -> object:
    """Tells whether a member is still the same one, without looking into it."""
    if type(value) is tuple:
        return hash(tuple(map(_mark, value)))
    scalar = _scalar(value)
    return id(value) if scalar is _ABSENT else "nan" if scalar != scalar else (scalar,)


def _is_code(value: Any) -> bool:
    if type(value) is tuple:
        return any(map(_is_code, value))
    return isinstance(value, _CODE) or "__wrapped__" in _attributes(value)


def _module_of(value: Any) -> str | None:
    return value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)


def _name(value: Any) -> str:
    """Leaves out the module, as files are moved and run as scripts, and libraries rearranged."""
    module = _module_of(value)
    has_package = is_library(module) and module != "builtins"
    return f"{str(module).partition('.')[0]}." * has_package + str(value.__qualname__)


def _view(value: Any) -> tuple[Node, list[_Group]]:
    """Returns an object's name and its own members."""
    kind = type(value)
    if kind is FunctionType:
        return Node(_name(value)), [*_of_function(value)]
    if issubclass(kind, type):
        return Node(_name(value)), [] if is_library(value.__module__) else [_of_class(value)]
    if issubclass(kind, ModuleType):
        return Node(value.__name__ if is_library(value.__name__) else "module"), []
    node, is_own = Node(_name(kind)), not is_library(kind.__module__)
    groups = [_Group(value, {"class": kind}, is_incidental=True)] if is_own else []
    if (members := _of_known_kind(value)) is not None:
        groups.append(_Group(value, members))
    if isinstance(value, nn.Module):
        own = {k: x for k, x in _attributes(value).items() if k not in _OF_EVERY_MODULE}
        weights: dict[Any, Any] = {k: x for k, x in own.items() if isinstance(x, torch.Tensor)}
        weights |= value._parameters | value._buffers | value._modules
        if hooks := (*value._forward_pre_hooks.values(), *value._forward_hooks.values()):
            own["hooks"] = hooks
        groups += [_Group(value, own), _Group(value, weights, is_incidental=True)]
    elif is_own and not isinstance(value, enum.Enum | gymnasium.Space):
        groups.append(_Group(value, _attributes(value)))
    elif members is None:
        members = _as_pickled(value)
        node.is_foreign = not kind.__module__.startswith(("types", "argparse", "gymnasium"))
        node.is_handle = members is None
        groups.append(_Group(value, members or {}))
    return node, groups


def _of_known_kind(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if isinstance(value, _SEQUENCES):
        is_unordered = isinstance(value, set | frozenset)
        return {"": tuple(sorted(value, key=_order) if is_unordered else value)}
    if isinstance(value, dict):
        if all(type(key) in (str, int) for key in value):
            return dict(value)
        return {"": tuple(sorted(value.items(), key=lambda item: _order(item[0])))}
    if isinstance(value, gymnasium.Space):  # without what sampling and printing leave in it
        own = _attributes(value).items()
        return {k: x for k, x in own if k != "_np_random" and not str(k).endswith("_repr")}
    if isinstance(value, Container):
        return {"": _resolved(value)}
    if isinstance(value, np.ndarray | torch.Tensor):
        return {"": _numbers(value)}
    if isinstance(value, functools.partial | functools.partialmethod):
        return {"function": value.func, **dict(enumerate(value.args)), **value.keywords}
    if isinstance(value, MethodType):
        return {"function": value.__func__, "self": value.__self__}
    if isinstance(value, staticmethod | classmethod):
        return {"": value.__func__}
    if isinstance(value, property):
        return {"": value.fget, "setter": value.fset}
    if isinstance(value, functools.cached_property):
        return {"": value.func}
    if isinstance(value, enum.Enum):
        return {"name": value.name, "value": value.value}
    if isinstance(value, np.random.Generator):
        seeds: Any = value.bit_generator.seed_seq
        entropy = getattr(seeds, "entropy", None)
        # With no seed, it has 128 bits from the system.
        is_seeded = entropy is not None and not (isinstance(entropy, int) and entropy >> 64)
        return {"entropy": entropy, "spawn_key": seeds.spawn_key} if is_seeded else {}
    if isinstance(value, random.Random | np.random.RandomState | torch.Generator):
        return {}
    wrapped = _attributes(value).get("__wrapped__")  # as by functools.cache or numba.njit
    return None if wrapped is None else {"": wrapped}


def _resolved(settings: Container) -> Any:
    """Leaves out the rest of a user's Hydra configuration, which each part links to."""
    try:
        return OmegaConf.to_container(settings, resolve=True)
    except OmegaConfBaseException:
        return OmegaConf.to_container(settings)


def _numbers(array: Any) -> Any:
    kind = f"{str(array.dtype).removeprefix('torch.')}{list(array.shape)}".replace(" ", "")
    if isinstance(array, torch.Tensor):
        if array.is_meta:
            return _Digest(kind)
        dense = array.detach().dequantize() if array.is_quantized else array.detach().to_dense()
        array = dense.cpu().resolve_conj().flatten().contiguous().view(torch.uint8).numpy()
    if array.dtype.hasobject:
        return _Digest(kind), *array.ravel().tolist()
    return _Digest(kind + digest(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data))


def _order(value: Any) -> str:
    """Sorts a set alike in every process."""
    if isinstance(value, tuple | frozenset):
        return repr((list if isinstance(value, tuple) else sorted)(map(_order, value)))
    if (scalar := _scalar(value)) is not _ABSENT:
        return repr(scalar)
    node, groups = _view(value)
    members = (_scalar(member) for group in groups for member in group.members.values())
    return repr([node.text, *(member for member in members if member is not _ABSENT)])


def _attributes(value: Any) -> dict[Name, Any]:
    """Runs none of the object's own code, which in a proxy could do anything."""
    found: dict[Name, Any] = {}
    slots = (
        slot
        for base in type(value).__mro__
        if "__slots__" in vars(base)
        for slot in vars(base).values()
        if isinstance(slot, MemberDescriptorType)
    )
    for name in "__dict__", *(slot.__name__ for slot in slots):
        try:
            member = object.__getattribute__(value, name)
        except AttributeError:
            continue
        found |= member if name == "__dict__" else {name: member}
    return found


def _as_pickled(value: Any) -> Mapping[Name, Any] | None:
    """Asks a library's object what it would be rebuilt from. Nothing is pickled."""
    if type(value).__module__.partition(".")[0] in _HANDLES:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            reducer = copyreg.dispatch_table.get(type(value))
            recipe: Any = reducer(value) if reducer else value.__reduce_ex__(4)
            if isinstance(recipe, str):  # a built-in function
                return {"": recipe}
            _, arguments, state, items, pairs = [*recipe, None, None, None][:5]
            rest = (*(arguments or ()), *(items or ()), *(pairs or ()))
    except Exception:  # each library refuses in its own way
        return None
    rest = tuple(each for each in rest if each is not type(value))
    if isinstance(state, dict) and all(type(key) is str for key in state):
        return {**state, "": rest} if rest else state
    return {"": rest, "state": state}


def _of_class(kind: type[Any]) -> _Group:
    members: dict[Name, Any] = {
        base.__name__: base for base in kind.__bases__ if base is not object
    }
    for name, member in vars(kind).items():
        if isinstance(member, FunctionType):
            # What Python itself generates differs between its versions.
            is_written = not is_library(member.__globals__.get("__name__")) or name[:2] != "__"
            is_kept = is_written and not re.search("__create_fn__|__annotate", _origin(member))
        else:
            is_kept = not re.fullmatch(r"_\w*_|_abc_impl|_is_\w*protocol", name)
        if is_kept and not isinstance(member, MemberDescriptorType):
            members[name] = member
    for name, each in vars(kind).get("__dataclass_fields__", {}).items():
        if callable(each.default_factory):
            members[name] = each.default_factory
    return _Group(kind, members, is_incidental=True)


def _origin(function: FunctionType) -> str:
    return f"{function.__code__.co_qualname} {function.__name__}"


def _of_function(function: FunctionType) -> Iterator[_Group]:
    code, names = function.__code__, function.__globals__
    is_own = not is_library(names.get("__name__"))
    if is_own:
        # A lambda has no name under which it could be edited, so another is simply another.
        is_named = code.co_name != "<lambda>"
        yield _Group(function, {"code": _Digest(sources.code_digest(code))}, "", is_named)
        late = {name: _Digest(text) for name, text in sources.late_imports(code).items()}
        yield _Group(function, late, "import ", is_incidental=True)
    elif "<locals>" not in code.co_qualname:
        return
    positional = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
    yield _Group(function, {**defaults, **(function.__kwdefaults__ or {})})
    if is_own:
        yield _Group(function, {k: x for k, x in vars(function).items() if k[:2] != "__"})
    read = sources.names_read(code)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            held = cell.cell_contents
        except ValueError:  # not assigned yet
            yield _Group(cell, {})
        else:
            yield from _used(cell, name, held, read.get(name, {None}), code, name == "__class__")
    for name in sorted(read.keys() - code.co_freevars) if is_own else ():
        if name in names and not name.startswith("__"):
            yield from _used(names, name, names[name], read[name], code, True)
        else:
            yield _Group(names, {})


def _used(
    holder: object, name: str, value: Any, taken: Iterable[str | None], code: Any, is_global: bool
) -> Iterator[_Group]:
    """Of a module or a script's settings, only what is read counts, and so not its seed or out."""
    if isinstance(value, ModuleType) and not is_library(value.__name__):
        named, modules = sources.attributes_named(code), {name: value}
        while modules:
            path, module = modules.popitem()
            found = {k: x for k, x in vars(module).items() if k in named and k[:2] != "__"}
            for key, inner in [*found.items()]:
                if isinstance(inner, ModuleType) and inner.__name__ == f"{module.__name__}.{key}":
                    modules[f"{path}.{key}"] = found.pop(key)
            yield _Group(vars(module), found, f"{path}.", is_incidental=True)
        return
    held = value if type(value) is dict else {} if callable(value) else _attributes(value)
    if isinstance(value, DictConfig):
        held = _resolved(value)
    if not isinstance(value, ModuleType) and all(key in held for key in taken):
        yield _Group(value, {key: held[key] for key in taken if key}, f"{name}.", is_global)
    else:
        yield _Group(holder, {name: value}, is_incidental=is_global)
