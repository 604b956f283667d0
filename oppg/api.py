"""The Python interface: `oppg.train`, `oppg.load` and `oppg.validate`."""

from collections.abc import Callable, Mapping
from functools import reduce
from operator import getitem
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from oppg.agents.runs.saved_policy import SavedPolicy
from oppg.errors import UsageError

if TYPE_CHECKING:
    from oppg.agents.analysis.validation.report import Report
    from oppg.agents.networks.encoders import CustomEncoder
    from oppg.agents.operators import ImprovementTarget, ProjectionLoss
    from oppg.agents.runs.training import Run
    from oppg.agents.training.loop import Iteration
    from oppg.conf.kinds import Settled
    from oppg.conf.schema import PairConfig

type Env = str | Callable[..., Any] | Mapping[str, Any] | None
type Target = str | ImprovementTarget | Mapping[str, Any] | None
type Projection = str | ProjectionLoss | Mapping[str, Any] | None
type Callback = Callable[[dict[str, float]], bool | None]


def load(
    run: str | PathLike[str],
    encoder: CustomEncoder | None = None,
    best: bool = False,
    *,
    network: Any = None,
    distribution: Any = None,
) -> SavedPolicy:
    """Returns a run's policy.

    Nothing that the run names is imported. So pass the class of a custom `encoder`, and the class
    or a like object for a custom `network` (its `network.policy`) or `distribution`.
    """
    return SavedPolicy(fspath(run), encoder, best, network=network, distribution=distribution)


def train(
    env: Env = None,
    agent: str | None = None,
    target: Target = None,
    projection: Projection = None,
    *,
    encoder: CustomEncoder | None = None,
    callback: Callback | None = None,
    config_dir: str | PathLike[str] | None = None,
    **settings: Any,
) -> Run:
    """Does what `oppg train` does, and gives the run's `path` and `summary`.

    `env` is a preset, a Gymnasium id, a function that makes one environment, or env's settings.
    An operator is a name, an object, or the settings of the agent's own. Other settings are as on
    the command line, nested as `update={"epochs": 4}`. With `seeds`, the result's `seeds` holds
    each one's run. `callback` is given each iteration's metrics, and returns True to stop.
    """
    from oppg.agents.runs import training
    from oppg.conf.contents import watched
    from oppg.conf.objects import described
    from oppg.conf.planning import plan
    from oppg.conf.schema import TrainConfig, validated
    from oppg.envs.generators import forked_generators

    if encoder is not None:
        settings["network.encoder"] = described(encoder)
    watchers = [lambda _: _observer(callback)] if callback else []
    with (
        watched(env, target, projection, encoder, *settings.values()) as contents,
        forked_generators(0),
    ):
        values, spaces = _settled(
            TrainConfig, "train", env, agent, target, projection, config_dir, settings
        )
        config = validated(TrainConfig, values)
        return training.train(plan(config, encoder, watchers, spaces, contents))


def validate(
    env: Env = None,
    agent: str | None = None,
    target: Target = None,
    projection: Projection = None,
    *,
    config_dir: str | PathLike[str] | None = None,
    **settings: Any,
) -> Report:
    """Does what `oppg validate` does, with arguments as for `train`. It writes only given `out`.

    Print the result for its tables, or test its `passed`.
    """
    from oppg.conf import validating
    from oppg.conf.schema import ValidateConfig, validated

    validating.refuse_run_settings(settings)
    values, _ = _settled(
        ValidateConfig, "validate", env, agent, target, projection, config_dir, settings
    )
    config = validated(ValidateConfig, values)
    report = validating.examine(config)
    if config.out:
        validating.write(config, report)
    return report


def _settled(
    schema: type[PairConfig],
    command: str,
    env: Env,
    agent: str | None,
    target: Target,
    projection: Projection,
    config_dir: str | PathLike[str] | None,
    settings: Mapping[str, Any],
) -> Settled:
    from torch import nn

    from oppg.agents.runs.folder import flattened
    from oppg.conf.composition import Composer, Request, put
    from oppg.conf.kinds import settled
    from oppg.conf.objects import described
    from oppg.conf.resuming import refuse_changes, resumed

    composer = Composer(schema, command, [fspath(config_dir)] if config_dir else [])
    pair = {"target": target, "projection": projection}
    if not isinstance(agent, str | None):
        raise UsageError(f"agent is {agent!r}, not a name. Pass objects as target= or projection=.")
    for role, given in pair.items():
        if not isinstance(given, str | Mapping | nn.Module | None):
            raise UsageError(
                f"{role} is {given!r}. Give a name, settings, or an object such as MyOperator()."
            )
    objects = {role: given for role, given in pair.items() if isinstance(given, nn.Module)}
    choices = {
        role: name for role, name in {"agent": agent, **pair}.items() if isinstance(name, str)
    }
    changes = {key: fspath(x) if isinstance(x, PathLike) else x for key, x in settings.items()}
    changes |= {role: given for role, given in pair.items() if isinstance(given, Mapping)}
    for group in "solver", "formulation", "kind":
        if isinstance(changes.get(group), str):
            choices[group] = changes.pop(group)
    if isinstance(env, str) and env in composer.options("env"):
        choices["env"] = env
    elif env is not None:
        changes["env"] = env if isinstance(env, Mapping) else {"id": env}

    if changes.get("resume"):
        refuse_changes([*choices, *(["out"] if changes.get("out") else [])], changes["resume"])
        values, by_kind = resumed(changes), {}
    else:
        early: dict[str, Any] = described(objects)
        for key in [key for key in changes if key.partition(".")[0] in pair]:
            put(early, key, described(changes.pop(key)))  # so that projection.alpha can follow
        files = {k: x for k, x in flattened(changes).items() if composer.part_group(k, x)}
        request = composer.compose([f"{k}={x}" for k, x in (choices | files).items()], early)
        values, by_kind = request.values, request.by_kind
        if objects:
            values["method"] = "-".join(
                values[role]["_target_"].replace(":", ".").rpartition(".")[2] for role in pair
            )
        chosen = {key: reduce(getitem, key.split("."), values) for key in files}
        outer_first = sorted(changes.items(), key=lambda change: change[0].count("."))
        for key, value in [*outer_first, *chosen.items()]:
            put(values, key, value)
        for key in [key for key in changes if any(key.startswith(f"{x}.") for x in files)]:
            put(values, key, changes[key])
    return settled(schema, Request(values | objects, [*flattened(changes)], by_kind))


def _observer(callback: Callback) -> Callable[[Iteration], None]:
    def observe(iteration: Iteration) -> None:
        seeds = zip(iteration.learner.streams, iteration.metrics, strict=True)
        stops = [callback({"seed": streams.seed, **metrics}) for streams, metrics in seeds]
        if all(stops):
            iteration.is_last = iteration.is_detailed = True

    return observe
