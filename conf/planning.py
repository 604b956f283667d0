"""From a training run's validated settings to its plan, for the command and for Python alike."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from oppg.agents.analysis.pictures import watch_board
from oppg.agents.analysis.truth import watch_truth
from oppg.agents.networks.encoders import CustomEncoder
from oppg.agents.runs.folder import RunFolder, flattened
from oppg.agents.runs.training import Plan
from oppg.agents.training.wiring import Method
from oppg.conf import objects
from oppg.conf.arguments import signature_of
from oppg.conf.composition import put
from oppg.conf.contents import Contents
from oppg.conf.identity import identity_of
from oppg.conf.schema import TrainConfig, validated
from oppg.envs.generators import forked_generators
from oppg.envs.making import Spaces
from oppg.errors import UsageError


def plan(
    config: TrainConfig,
    encoder: CustomEncoder | None = None,
    watchers: Sequence[Callable[..., Any]] = (),
    spaces: Spaces | None = None,
    contents: Contents | None = None,
) -> Plan:
    """Returns what to train. `contents` has the objects in `config` as they were given."""
    out = Path(config.out).expanduser() if config.out else None
    config = _with_training_mode(config, out)
    values = config.model_dump() | {"target": config.target, "projection": config.projection}
    network = {**values["network"], "encoder": "auto"} if encoder else values["network"]
    objects.refuse_descriptions(values | {"network": network})
    method = objects.method(config, encoder)
    for key, schedule in config.schedule.items():
        _check_schedule(values, method, key, schedule.to)
    given = dict(config) | ({"network": dict(config.network, encoder=encoder)} if encoder else {})
    # With no `out` of its own, the file can repeat the run elsewhere, and the folder can move.
    kwargs = {"env": objects.as_given(values["env"], config.env, contents)} if contents else {}
    stored = objects.described(values | kwargs | {"out": None, "resume": None})
    env = config.env.spec()
    truth = partial(watch_truth, env, config.logging.truth, config.total_steps)
    pictures = partial(watch_board, env, config.logging.pictures, config.total_steps)
    identity = identity_of(given, contents)
    identity.is_resumed = bool(config.resume)
    return Plan(config, env, method, stored, out, [truth, pictures, *watchers], spaces, identity)


def _with_training_mode(config: TrainConfig, out: Path | None) -> TrainConfig:
    """Unless it is set, it is on in a new run, and stays as it was in one that `out` holds."""
    if config.update.training_mode is not None:
        return config
    stored = {}
    with suppress(UsageError):  # claiming the folder says so
        stored = flattened(RunFolder(out).config()) if out else {}
    mode = {"training_mode": stored.get("update.training_mode") is not False}
    return config.model_copy(update={"update": config.update.model_copy(update=mode)})


def _check_schedule(values: dict[str, Any], method: Method, key: str, end: float) -> None:
    """Refuses an end that the setting could not have been given, and a schedule with no effect."""
    role, _, name = key.rpartition(".")
    try:
        if part := {**method.every_part, "solver": method.solver}.get(role):
            made = method.builders.get(role)
            _check_attribute(part, made.keywords if isinstance(made, partial) else None, name, end)
        elif key in flattened(values):
            changed = {**values, key.partition(".")[0]: copy.copy(values[key.partition(".")[0]])}
            put(changed, key, end)
            validated(TrainConfig, changed)
    except _NoEffectError as error:
        raise UsageError(
            f"schedule.{key} would have no effect, as {type(part).__name__}'s constructor turns "
            f"{name} into {error}. Keep {name} as it is given, and work that out where it is used."
        ) from None
    except ValueError as error:
        raise UsageError(f"schedule.{key} ends out of range. {error}") from None


class _NoEffectError(Exception):
    pass


def _check_attribute(part: Any, arguments: Mapping[str, Any] | None, name: str, end: float) -> None:
    """Builds the part from the schedule's end too. Only the attribute itself may then differ."""
    parameters = signature_of(type(part)).parameters
    if arguments is None:  # an object's attributes stand for its arguments
        arguments = {key: vars(part)[key] for key in parameters if key in vars(part)}
    if name not in {*parameters, *arguments}:
        return
    versions = []
    for changes in {}, {name: end}:
        with forked_generators(0), suppress(TypeError):  # the arguments are not all known
            versions.append(type(part)(**{**arguments, **changes}))
    if len(versions) < 2:
        return
    if vars(versions[1]).get(name, end) != end:
        raise _NoEffectError("another value")
    for version in versions:
        vars(version)[name] = end
    first, last = (
        found.arguments | found.others for found in (identity_of({"": x}) for x in versions)
    )
    if changed := [
        place.lstrip(".") for place in first | last if first.get(place) != last.get(place)
    ]:
        raise _NoEffectError(changed[0])
