"""Between settings and the objects that they name."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
from torch import nn

from oppg.agents.networks.encoders import CustomEncoder
from oppg.agents.operators import ImprovementTarget, ProjectionLoss
from oppg.agents.runs.folder import flattened
from oppg.agents.solvers.interface import Solver
from oppg.conf.arguments import arguments_for, imported
from oppg.conf.schema import PairConfig
from oppg.errors import UsageError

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
    found: CustomEncoder = imported(name, "network.encoder")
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


def _operator[Operator](role: str, given: Any, base: type[Operator]) -> Operator:
    if isinstance(given, base):
        return given
    if not (isinstance(given, Mapping) and "_target_" in given):
        raise UsageError(f"{role} must be a {base.__name__}, or name its class as _target_.")
    settings = dict(given)
    kind = imported(settings.pop("_target_"), f"{role}._target_")
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise UsageError(f"{role}._target_ is {given['_target_']}, which is no {base.__name__}.")
    arguments = arguments_for(kind, settings, role)
    try:
        return kind(**arguments)
    except ValueError as error:
        raise UsageError(f"{role}: {error}") from None
