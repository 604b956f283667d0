"""Gives an environment's kwargs the types that its constructor declares.

The command line and YAML read 1e3 as a float, and can write neither a tuple nor an array.
"""

import inspect
import re
from annotationlib import Format
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import load_env_creator

from oppg.envs.registry import find_registration, import_plugin
from oppg.envs.spec import EnvSpec, WrapperSpec


def with_declared_types(spec: EnvSpec) -> EnvSpec:
    """Returns `spec` with whole floats as ints, and lists as tuples or arrays, where declared."""
    spec = replace(spec, wrappers=[*map(_converted_wrapper, spec.wrappers)])
    if not _is_ambiguous(spec.kwargs):
        return spec
    if spec.factory is not None:
        return replace(spec, kwargs=_converted(spec.kwargs, _declared(spec.factory)))
    found = find_registration(spec.name)
    creator = found.entry_point or found.vector_entry_point
    if isinstance(creator, str):
        with suppress(ImportError, AttributeError, gymnasium.error.Error):  # making explains it
            creator = load_env_creator(creator)
    declared = {name: _types_of(value) for name, value in found.kwargs.items()}
    declared |= {name: types for name, types in _declared(creator).items() if types}
    if getattr(creator, "__module__", "").startswith("minigrid."):  # it annotates few positions
        declared |= {name: {"tuple", "int"} for name in spec.kwargs if name.endswith("_pos")}
    return replace(spec, kwargs=_converted(spec.kwargs, declared | _declared(gymnasium.make)))


def _converted_wrapper(entry: WrapperSpec) -> WrapperSpec:
    if not isinstance(entry, Mapping) or not isinstance(kwargs := entry.get("kwargs"), Mapping):
        return entry
    wrapper = entry.get("name")
    if isinstance(wrapper, str) and (path := re.fullmatch(r"(.+)[.:](\w+)", wrapper)):
        wrapper = getattr(import_plugin(path[1]), path[2], None)
    return {**entry, "kwargs": _converted(kwargs, _declared(wrapper))}


def _is_ambiguous(kwargs: Mapping[str, Any]) -> bool:
    return any(type(value) in (float, list) for value in kwargs.values())


def _declared(creator: Any) -> dict[str, set[str]]:
    """Returns the names of the types of each parameter, by its annotation or else its default."""
    declared: dict[str, set[str]] = {}
    # A class hands its **kwargs on to its bases.
    for function in creator.__mro__ if isinstance(creator, type) else [creator]:
        try:
            signature = inspect.signature(function, annotation_format=Format.STRING)
        except TypeError, ValueError:
            break
        parameters = signature.parameters.values()
        for each in parameters:
            words = set(re.findall(r"\w+", str(each.annotation).lower()))
            known = words & {"int", "float", "tuple", "list", "sequence", "ndarray"}
            declared.setdefault(each.name, known or _types_of(each.default))
        if not any(each.kind is each.VAR_KEYWORD for each in parameters):
            break
    return declared


def _types_of(example: Any) -> set[str]:
    items = example.values() if isinstance(example, dict) else example
    inner = map(_types_of, items) if isinstance(example, tuple | list | dict) else ()
    return {type(example).__name__}.union(*inner) & {"int", "float", "tuple", "list", "ndarray"}


def _converted(kwargs: Mapping[str, Any], declared: Mapping[str, set[str]]) -> dict[str, Any]:
    return {name: _as_declared(value, declared.get(name, set())) for name, value in kwargs.items()}


def _as_declared(value: Any, types: set[str], is_inner: bool = False) -> Any:
    """Returns `value` itself if nothing changes, as a caller may share it with the environment."""
    if type(value) is float:
        return int(value) if value.is_integer() and types & {"int", "float"} == {"int"} else value
    if type(value) is not list:
        return value
    has_lists = bool(types & {"list", "sequence"})
    if "ndarray" in types and not has_lists and "tuple" not in types:
        with suppress(ValueError):  # its rows differ in length
            return np.array(value)
    items = [_as_declared(item, types, is_inner=True) for item in value]
    if "tuple" in types and (is_inner or not has_lists):
        return tuple(items)
    return value if all(new is old for new, old in zip(items, value, strict=True)) else items
