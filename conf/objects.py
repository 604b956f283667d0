"""Between settings and the objects that they name."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import nn

from oppg.agents.collectors.collector import Collector
from oppg.agents.estimators.estimator import Estimator
from oppg.agents.estimators.rewards import IntrinsicReward
from oppg.agents.networks.actions import ActionDistribution
from oppg.agents.networks.critics import ValueHead
from oppg.agents.networks.encoders import CustomEncoder
from oppg.agents.networks.trunk import Network
from oppg.agents.operators import ImprovementTarget, ProjectionLoss
from oppg.agents.runs.folder import FROM_PYTHON, flattened
from oppg.agents.settings import Settings
from oppg.agents.solvers.interface import Solver
from oppg.agents.training.agent import ExtraLoss
from oppg.agents.training.wiring import COLLECTORS, ESTIMATORS, Method
from oppg.conf.arguments import arguments_for, imported
from oppg.conf.contents import Contents
from oppg.conf.schema import PairConfig, TrainConfig, ValidateConfig
from oppg.envs.generators import forked_generators
from oppg.errors import UsageError

# The base class for each setting that chooses a part, and for each entry of losses and rewards.
_BASES: dict[str, type] = {
    "target": ImprovementTarget,
    "projection": ProjectionLoss,
    "solver": Solver,
    "rollout.collector": Collector,
    "critic.learner": Estimator,
    "critic.head": ValueHead,
    "network.policy": Network,
    "network.critic": Network,
    "network.distribution": ActionDistribution,
    "losses": ExtraLoss,
    "rewards": IntrinsicReward,
}
_SHIPPED = {"rollout.collector": COLLECTORS.keys(), "critic.learner": ESTIMATORS.keys() - {"dual"}}


def operators(config: PairConfig) -> tuple[ImprovementTarget, ProjectionLoss]:
    return built("target", config.target), built("projection", config.projection)


def solver(config: PairConfig) -> Solver:
    found: Solver = built("solver", config.solver)
    return found


def method(
    config: TrainConfig | ValidateConfig, given_encoder: CustomEncoder | None = None
) -> Method:
    """Returns the code that the settings name or hold."""
    chosen = chosen_parts(config)
    builders = {key: make for key, given in chosen.items() if (make := _builder(key, given))}
    with forked_generators(config.seed):
        parts = {key: built(key, given) for key, given in chosen.items()}
    return Method(
        parts.pop("target"),
        parts.pop("projection"),
        given_encoder or encoder(config.network.encoder),
        parts.pop("solver"),
        parts=parts,
        optimiser=_optimiser(config.update.optimiser),
        builders=builders,
    )


def chosen_parts(config: TrainConfig | ValidateConfig) -> dict[str, Any]:
    """Returns what is given for each part, by its setting, but for the names that oppg knows."""
    chosen = {key: attrgetter(key)(config) for key in _BASES}
    for group in "losses", "rewards":
        for name, given in chosen.pop(group).items():
            if not name.isidentifier() or hasattr(nn.ModuleDict(), name):
                raise UsageError(f"{group}.{name}: choose another name, of letters, digits and _.")
            chosen[f"{group}.{name}"] = given
    return {
        key: given
        for key, given in chosen.items()
        if not (isinstance(given, str) and given in _SHIPPED.get(key, ()))
        and (given is not None or "." not in key)
    }


def built(key: str, given: Any) -> Any:
    """Returns the part that a setting holds, or a new one of the class that it names."""
    make = _builder(key, given)
    try:
        return make() if make else given
    except ValueError as error:
        raise UsageError(f"{key}: {error}") from None


def _builder(key: str, given: Any) -> partial[Any] | None:
    """Returns what makes the part that a setting names, or None if it holds the part itself."""
    base = _BASES.get(key) or _BASES[key.partition(".")[0]]
    if isinstance(given, base):
        return None
    if isinstance(given, type) or (isinstance(given, str) and re.search("[.:]", given)):
        given = {"_target_": given}
    if not (isinstance(given, Mapping) and "_target_" in given):
        names = "".join(f"{name}, " for name in sorted(_SHIPPED.get(key, ())))
        raise UsageError(
            f"{key} is {given!r}. Give {names}an object of {base.__name__}, its class as "
            "module.Name or _target_, or the name of a file in your --config-dir."
        )
    settings = dict(given)
    kind = _class(settings.pop("_target_"), f"{key}._target_")
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise UsageError(f"{key}._target_ is {given['_target_']}, which is no {base.__name__}.")
    return partial(kind, **arguments_for(kind, settings, key))


def _class(given: Any, key: str) -> Any:
    return given if callable(given) else imported(given, key)


def _optimiser(given: Any) -> Callable[..., torch.optim.Optimizer] | None:
    """Returns what makes an optimiser from weights and a learning rate, or None for our Adam."""
    if given == "adam":
        return None
    settings = dict(given) if isinstance(given, Mapping) else {"_target_": given}
    name = settings.pop("_target_", None)
    known = {key.lower(): kind for key, kind in vars(torch.optim).items() if isinstance(kind, type)}
    kind = (
        known[name] if isinstance(name, str) and name in known else _class(name, "update.optimiser")
    )
    if "lr" in settings:
        raise UsageError("update.optimiser takes its lr from update.learning_rate. Set that.")

    def make(weights: list[Any], lr: float) -> torch.optim.Optimizer:
        try:
            optimiser: torch.optim.Optimizer = kind(weights, lr=lr, **settings)
        except (TypeError, ValueError) as error:
            raise UsageError(f"update.optimiser: {error}") from None
        return optimiser

    return make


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
