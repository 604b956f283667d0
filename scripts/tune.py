"""oppg tune"""

import copy
import logging
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from oppg.agents.analysis.search_space import TuningSettings
from oppg.agents.runs.folder import RunFolder, flattened
from oppg.agents.runs.settings import MAY_CHANGE
from oppg.agents.runs.storage import write_atomically
from oppg.conf.composition import Request, put
from oppg.conf.kinds import settled
from oppg.conf.schema import TrainConfig, TuneConfig, validated
from oppg.errors import UsageError, require

SCHEMA = TuneConfig
EXAMPLES = """\
examples:
  oppg tune agent=alpha env=acrobot trials=50 out=runs/tuning
  oppg tune agent=ppo env=cartpole objective=area seeds=8 update.epochs=4
  oppg tune agent=mpo env=pendulum space=empty 'space.gamma={choices:[0.9,0.95,0.99]}'
  oppg train --config-dir runs/tuning --config-name best seeds=10"""
_NOT_SEARCHED = "seed", "seeds", "out", "resume", "evaluation"


def resolved(request: Request) -> dict[str, Any]:
    return settled(TuneConfig, request).values


def run(request: Request) -> int:
    values = resolved(request)
    config = validated(TuneConfig, values)
    if config.resume:
        raise UsageError("To go on with a search, run its command again with the same out.")
    if config.objective == "final" and not config.evaluation.episodes:
        raise UsageError("objective=final needs evaluation.episodes above 0.")
    own = {name: getattr(config, name) for name in TuningSettings.model_fields}
    current = flattened(config.model_dump())
    own["space"] = {
        key: dimension.for_setting(current.get(key))
        for key, dimension in config.space.items()
        if key not in request.typed  # what the user has set stays so
    }
    settings = TuningSettings(**own)
    if not settings.space:
        raise UsageError("Nothing is searched. Add, say, 'space.gamma={low:0.9,high:0.999}'.")
    require("optuna", "tune")

    from oppg.agents.analysis.tuning import described, tune
    from oppg.agents.runs.training import train
    from oppg.conf.planning import plan

    base = {key: value for key, value in values.items() if key not in own}

    def changed(changes: Mapping[str, Any], **others: Any) -> TrainConfig:
        return validated(TrainConfig, _with(base, changes, fixed=request.typed) | others)

    def trial(changes: Mapping[str, Any], folder: Path) -> None:
        train(plan(changed(changes, out=str(folder))))

    untuned_plan = plan(changed({}))
    for key, dimension in settings.space.items():
        if key.partition(".")[0] in _NOT_SEARCHED:
            raise UsageError(f"{key} cannot be searched: trials must be scored alike.")
        for value in dimension.extremes:
            try:
                plan(changed({key: value}))
            except UsageError as error:
                raise UsageError(f"space.{key} reaches {value}. {error}") from None

    name = untuned_plan.env.name
    out = untuned_plan.out or RunFolder.fresh(name, config.method or "", "tuning").path
    stored = {**settings.model_dump(), "training": dict(untuned_plan.config)}
    logging.getLogger("oppg.agents.runs.training").setLevel(logging.WARNING)
    print(f"Tuning in {out}. The same command with out={out} goes on from any point.", flush=True)
    may_change = ["trials", *(f"training.{key}" for key in MAY_CHANGE[1:])]
    identity = untuned_plan.identity and untuned_plan.identity.strict()
    with RunFolder(out).claimed(stored, may_change, identity):
        untuned, best = tune(settings, trial, out, config.seed)
        # The winner's score is flattered by its luck on these seeds, so the preset takes the next.
        fresh = {"seed": config.seed + config.seeds, "seeds": None}
        preset = plan(changed(best.changes, method=f"{config.method}-tuned", **fresh)).config
        write_atomically(out / "best.yaml", yaml.safe_dump(preset, sort_keys=False).encode())
    print(f"Untuned: {untuned.score}")
    print(f"Best:    {best.score} in {best.folder} {described(best.changes)}")
    print(f"Train it on fresh seeds: oppg train -cd {shlex.quote(str(out))} -cn best seeds=10")
    return 0


def _with(base: dict[str, Any], changes: Mapping[str, Any], fixed: Sequence[str]) -> dict[str, Any]:
    values, before = copy.deepcopy(base), flattened(base)
    for key, value in changes.items():
        put(values, key, value)
        follower = key.replace("target.", "projection.", 1)  # as α follows the target's
        is_free = follower in before and follower not in (*changes, *fixed)
        if is_free and before[follower] == before.get(key):
            put(values, follower, value)
    return values
