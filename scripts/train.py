"""oppg train"""

from typing import TYPE_CHECKING, Any

from oppg.agents.runs.folder import flattened
from oppg.conf.composition import Request
from oppg.conf.kinds import checked, settled
from oppg.conf.resuming import refuse_changes, resumed
from oppg.conf.schema import TrainConfig, validated
from oppg.errors import UsageError

if TYPE_CHECKING:
    from oppg.agents.runs.training import Run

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
    from oppg.agents.runs.training import train
    from oppg.conf.planning import plan
    from oppg.envs.generators import (
        forked_generators,  # after the check, as torch is slow to import
    )

    with forked_generators(seed):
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
