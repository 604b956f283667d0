"""Between settings and the objects that they name."""

import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any, TypeVar, get_origin

import numpy as np
from torch import nn

from oppg.agents.networks.encoders import CustomEncoder
from oppg.agents.operators import ImprovementTarget, ProjectionLoss
from oppg.agents.runs.folder import flattened
from oppg.agents.solvers.interface import Solver
from oppg.conf.schema import PairConfig
from oppg.envs.registry import import_plugin
from oppg.errors import UsageError

Operator = TypeVar("Operator", ImprovementTarget, ProjectionLoss, Solver)
# Stands in a stored configuration for an object that only Python code can give again.
FROM_PYTHON = "python:"


def operators(config: PairConfig) -> tuple[ImprovementTarget, ProjectionLoss]:
    return (
        _operator("target", config.target, ImprovementTarget),  # type: ignore[type-abstract]
        _operator("projection", config.projection, ProjectionLoss),  # type: ignore[type-abstract]
    )


def solver(config: PairConfig) -> Solver:
    return _operator("solver", config.solver, Solver)  # type: ignore[type-abstract]


def encoder(name: str) -> CustomEncoder | None:
    if name in ("auto", "flatten"):
        return None
    found: CustomEncoder = _imported(name, "network.encoder")
    return found


def described(value: Any) -> Any:
    """As YAML can hold it, in enough detail to tell one configuration from another."""
    if isinstance(value, Mapping) and all(type(key) in (str, int) for key in value):
        return {key: described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, nn.Module):
        settings = {k: v for k, v in vars(value).items() if k[0] != "_" and k != "training"}
        return {"_target_": described(type(value)), **described(settings)}
    name = getattr(value, "__qualname__", None)
    return FROM_PYTHON + (name or re.sub(r" at 0x\w+", "", repr(value)))


def refuse_descriptions(values: Mapping[str, Any]) -> None:
    """Where a stored configuration has only a description, the object cannot be made again."""
    for key, value in flattened(values).items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str) and item.startswith(FROM_PYTHON):
                raise UsageError(
                    f"This run was given its {key.removesuffix('._target_')} as a Python object. "
                    "Go on from Python, with oppg.train(resume=...) or oppg.load, passing it again."
                )


def _operator(role: str, given: Any, base: type[Operator]) -> Operator:
    if isinstance(given, base):
        return given
    if not (isinstance(given, Mapping) and "_target_" in given):
        raise UsageError(f"{role} must be a {base.__name__}, or name its class as _target_.")
    settings = dict(given)
    kind = _imported(settings.pop("_target_"), f"{role}._target_")
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise UsageError(f"{role}._target_ is {given['_target_']}, which is no {base.__name__}.")
    has_own = kind.__init__ is not nn.Module.__init__
    signature = inspect.signature(kind) if has_own else inspect.Signature()
    try:
        signature.bind(**settings)
    except TypeError as error:
        takes = ", ".join(f"{role}.{name}" for name in signature.parameters) or "no settings"
        raise UsageError(f"{kind.__name__} takes {takes}: {error}.") from None
    for name, value in settings.items():
        annotation = getattr(signature.parameters.get(name), "annotation", None)
        if get_origin(annotation) is Callable:
            settings[name] = _imported(value, f"{role}.{name}")
        if annotation in (float, float | None) and not (value is None and annotation is not float):
            try:
                settings[name] = float(value)
            except (TypeError, ValueError):
                raise UsageError(f"{role}.{name} is {value!r}, not a number.") from None
    try:
        return kind(**settings)
    except ValueError as error:
        raise UsageError(f"{role}: {error}") from None


def _imported(path: Any, key: str) -> Any:
    module, _, name = str(path).replace(":", ".").rpartition(".")
    found = getattr(import_plugin(module), name, None) if module else None
    if not callable(found):
        raise UsageError(
            f"{key} is {path!r}, which names no class or function. Write it as module.Name."
        )
    return found
