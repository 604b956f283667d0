"""Between settings and the objects that they name."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
from torch import nn

from oppg.agents.networks.encoders import CustomEncoder
from oppg.agents.operators import ImprovementTarget, ProjectionLoss
from oppg.agents.runs.folder import FROM_PYTHON, flattened
from oppg.agents.settings import Settings
from oppg.agents.solvers.interface import Solver
from oppg.conf.arguments import arguments_for, imported
from oppg.conf.contents import Contents
from oppg.conf.schema import PairConfig
from oppg.errors import UsageError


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
    """As YAML can hold it, with objects by name. Their content is in the run's identity."""
    if isinstance(value, Mapping) and all(type(key) in (str, int) for key in value):
        return {key: described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, np.generic) and not isinstance(value.item(), np.generic):
        return described(value.item())
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, nn.Module):
        settings = {k: v for k, v in vars(value).items() if k[0] != "_" and k != "training"}
        return {"_target_": described(type(value)), **described(settings)}
    name = getattr(value, "__qualname__", None)
    return FROM_PYTHON + (name or re.sub(r" at 0x\w+", "", repr(value)))


def as_given(dumped: Any, given: Any, contents: Contents) -> Any:
    """Returns a dump of settings without what an environment has since put into their lists."""
    if (first := contents.as_given(given)) is not given:
        return first
    if isinstance(dumped, dict) and isinstance(given, Settings | dict):
        items = dict(given)
        return {key: as_given(x, items.get(key), contents) for key, x in dumped.items()}
    return dumped


def refuse_descriptions(values: Mapping[str, Any]) -> None:
    """Where a stored configuration has only a description, the object cannot be made again."""
    for key, value in flattened(values).items():
        if isinstance(value, list | tuple):
            for item in value:
                refuse_descriptions({key: item})
        elif isinstance(value, str) and value.startswith(FROM_PYTHON):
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
