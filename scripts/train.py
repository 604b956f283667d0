"""oppg train"""

import copy
import random
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from oppg.agents.runs.folder import RunFolder, flattened
from oppg.agents.runs.settings import MAY_CHANGE
from oppg.conf.composition import Request, put
from oppg.conf.kinds import checked, settled
from oppg.conf.schema import TrainConfig, validated
from oppg.errors import UsageError

if TYPE_CHECKING:
    from oppg.agents.networks.encoders import CustomEncoder
    from oppg.agents.runs.training import Plan, Run
    from oppg.conf.contents import Contents
    from oppg.envs.making import Spaces

SCHEMA = TrainConfig
EXAMPLES = """\
examples:
  oppg train agent=alpha env=doorkey target.alpha=0.25 total_steps=1e6 out=runs/a
  oppg train target=polynomial projection=kl env.id=my_tasks:Maze-v0 env.kwargs.size=9
  oppg train resume=runs/a
  oppg train -m agent=ppo,mpo seed=0,1,2 env=cartpole
  oppg train agent=alpha env=cartpole seeds=16 out=runs/study"""


def run(request: Request) -> int:
    request = _after_resume(request)
    seed = checked(TrainConfig, request).seed
    from oppg.agents.runs.training import train  # after the check, as torch is slow to import

    # For environments that draw from these. From Python, they are the caller's to seed.
    random.seed(seed)
    np.random.seed(seed % 2**32)
    values, spaces = settled(TrainConfig, request)
    print(_last_line(train(plan(validated(TrainConfig, values), spaces=spaces))))
    return 0


def resolved(request: Request) -> dict[str, Any]:
    """The values to train with."""
    return settled(TrainConfig, _after_resume(request)).values


def _after_resume(request: Request) -> Request:
    """`resume=` takes every value from its run."""
    if not request.values.get("resume"):
        return request
    refuse_changes(request.typed, request.values["resume"])
    flat = flattened(request.values)
    if groups := [key for key in request.typed if key not in flat]:
        raise UsageError(f"Beside resume=, give each setting by itself, as {groups[0]}.KEY=VALUE.")
    return Request(resumed({key: flat[key] for key in ["resume", *request.typed]}))


def refuse_changes(keys: Sequence[str], run: str) -> None:
    for key in keys:
        if key.partition(".")[0] not in ("resume", *MAY_CHANGE):
            raise UsageError(
                f"resume= keeps the stored {key}; it takes only {', '.join(MAY_CHANGE)}. "
                f"To change more, start a new run with init={run}."
            )


def resumed(changes: Mapping[str, Any]) -> dict[str, Any]:
    """The stored configuration of `changes["resume"]`, with the other changes laid over it."""
    folder = RunFolder(Path(changes["resume"]).expanduser())
    folder.config()  # refuses what is no run, before the slow import
    from oppg.conf.identity import stored_settings

    values = stored_settings(folder)
    for key, value in changes.items():
        put(values, key, value)
    return values | {"out": str(changes["resume"])}


def plan(
    config: TrainConfig,
    encoder: CustomEncoder | None = None,
    watchers: Sequence[Callable[..., Any]] = (),
    spaces: Spaces | None = None,
    contents: Contents | None = None,
) -> Plan:
    """`contents` has the objects in `config` as they were given."""
    from oppg.agents.analysis.pictures import watch_board
    from oppg.agents.analysis.truth import watch_truth
    from oppg.agents.runs.training import Plan
    from oppg.agents.sampled.learner import Method
    from oppg.conf import objects
    from oppg.conf.identity import identity_of

    values = config.model_dump() | {"target": config.target, "projection": config.projection}
    objects.refuse_descriptions({**values, "network": {} if encoder else values["network"]})
    for key, schedule in config.schedule.items():
        _check_reachable(values, key, schedule.to)
    given = dict(config) | ({"network": dict(config.network, encoder=encoder)} if encoder else {})
    encoder = encoder or objects.encoder(config.network.encoder)
    method = Method(*objects.operators(config), encoder, objects.solver(config))
    # With no `out` of its own, the file can repeat the run elsewhere, and the folder can move.
    kwargs = {"env": objects.as_given(values["env"], config.env, contents)} if contents else {}
    stored = objects.described(values | kwargs | {"out": None, "resume": None})
    out = Path(config.out).expanduser() if config.out else None
    env = config.env.spec()
    truth = partial(watch_truth, env, config.logging.truth, config.total_steps)
    pictures = partial(watch_board, env, config.logging.pictures, config.total_steps)
    identity = identity_of(given, contents)
    identity.is_resumed = bool(config.resume)
    return Plan(config, env, method, stored, out, [truth, pictures, *watchers], spaces, identity)


def _last_line(result: Run) -> str:
    evaluation = "Not evaluated"
    if result.summary.get("eval_return_mean") is not None:
        evaluation = (
            "Evaluation return {eval_return_mean:.4g} (sampled {eval_return_sampled:.4g}, "
            "deterministic {eval_return_deterministic:.4g})"
        ).format_map(result.summary)
    seeds = f"{len(result.seeds)} seeds × " if result.seeds else ""
    work = "{steps:,.0f} steps in {train_seconds:.1f} s".format_map(result.summary)
    return f"{evaluation} after {seeds}{work}: {result.path}"


def _check_reachable(values: dict[str, Any], key: str, end: float) -> None:
    """A schedule's end must be a value that its setting could have been given."""
    from oppg.conf import objects

    if key in flattened(values):
        changed = {**values, key.partition(".")[0]: copy.copy(values[key.partition(".")[0]])}
        put(changed, key, end)
        try:
            config = validated(TrainConfig, changed)
            objects.operators(config), objects.solver(config)
        except UsageError as error:
            raise UsageError(f"schedule.{key} ends out of range. {error}") from None
