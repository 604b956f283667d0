"""Converts the settings in a YAML file to what a class's constructor asks for."""

import collections.abc
import inspect
import typing
from annotationlib import Format, ForwardRef, call_evaluate_function
from collections.abc import Callable, Iterator, Mapping
from types import NoneType
from typing import Annotated, Any, TypeAliasType, Union, get_args, get_origin

from torch import nn

from oppg.envs.registry import import_plugin
from oppg.errors import UsageError

# An annotation may use these although its module imports them only for type checkers.
_TYPING_NAMES = vars(typing) | {
    "typing": typing,
    "collections": collections,
    "abc": collections.abc,
}


def signature_of(kind: type[Any]) -> inspect.Signature:
    """Returns the constructor's signature, with its annotations as text."""
    if kind.__init__ is nn.Module.__init__:
        return inspect.Signature()
    return inspect.signature(kind, annotation_format=Format.STRING)


def arguments_for(kind: type[Any], settings: Mapping[str, Any], role: str) -> dict[str, Any]:
    """Returns `settings` with functions imported and numbers as floats, where annotated so."""
    signature, arguments = signature_of(kind), dict(settings)
    try:
        signature.bind(**settings)
    except TypeError as error:
        takes = ", ".join(f"{role}.{name}" for name in signature.parameters) or "no settings"
        raise UsageError(f"{kind.__name__} takes {takes}: {error}.") from None
    module_names = getattr(inspect.unwrap(kind.__init__), "__globals__", {})
    names = _TYPING_NAMES | module_names | dict(vars(kind))
    for name, value in settings.items():
        annotation = getattr(signature.parameters.get(name), "annotation", None)
        allowed = set(_alternatives(annotation, names))
        if value is None and NoneType in allowed:
            continue
        if allowed - {NoneType} == {Callable} and not callable(value):
            arguments[name] = imported(value, f"{role}.{name}")
        elif allowed - {NoneType} == {float}:
            try:
                arguments[name] = float(value)
            except TypeError, ValueError:
                raise UsageError(f"{role}.{name} is {value!r}, not a number.") from None
    return arguments


def imported(path: Any, key: str) -> Any:
    """Returns the class or function that the setting `key` names as `module.Name`."""
    module, _, name = str(path).replace(":", ".").rpartition(".")
    found = getattr(import_plugin(module), name, None) if module else None
    if not callable(found):
        raise UsageError(
            f"{key} is {path!r}, which names no class or function. Write it as module.Name."
        )
    return found


def _alternatives(annotation: Any, names: dict[str, Any]) -> Iterator[Any]:
    """Yields each type that an annotation allows, without its parameters."""
    if isinstance(annotation, ForwardRef | str):
        text = annotation if isinstance(annotation, str) else annotation.__forward_arg__
        found = ForwardRef(text).evaluate(globals=names, format=Format.FORWARDREF)
        yield from [Any] if isinstance(found, ForwardRef) else _alternatives(found, names)
    elif isinstance(annotation, TypeAliasType):
        yield from _alternatives(
            call_evaluate_function(annotation.evaluate_value, Format.STRING), names
        )
    elif get_origin(annotation) is Annotated:
        yield from _alternatives(get_args(annotation)[0], names)
    elif get_origin(annotation) is Union:
        for member in get_args(annotation):
            yield from _alternatives(member, names)
    else:
        yield get_origin(annotation) or annotation
