"""oppg exact"""

from pathlib import Path

from oppg.agents.runs.folder import RunFolder
from oppg.agents.runs.storage import write_atomically
from oppg.conf.composition import Request
from oppg.conf.schema import FOR_ROLLOUTS, ExactConfig, validated
from oppg.errors import UsageError

SCHEMA = ExactConfig
EXAMPLES = """\
examples:
  oppg exact agent=alpha env=four_rooms policy=shared iterations=50 out=runs/e
  oppg exact agent=greedy env.id=Taxi-v4
  oppg exact agent=mpo target.beta=30 env.id=oppg/Grid-v0 env.kwargs.path=maze.txt
  oppg exact -m agent=alpha,polynomial_kl target.alpha=0.1,0.5 env=four_rooms policy=shared"""


def run(request: Request) -> int:
    for key in request.typed:
        if key.partition(".")[0] in FOR_ROLLOUTS:
            raise UsageError(f"{key} is a setting of oppg train. oppg exact --help lists its own.")
    config = validated(ExactConfig, request.values)

    from oppg.agents.exact.running import ExactRun
    from oppg.agents.runs.resources import using_threads
    from oppg.conf import objects
    from oppg.conf.identity import identity_of
    from oppg.envs.finite.finding import finite_model
    from oppg.envs.generators import forked_generators

    spec = config.env.spec()
    identity = identity_of(dict(config)).strict()
    with using_threads(1), forked_generators(config.seed):
        pair = objects.operators(config)
        exact = ExactRun(finite_model(spec), *pair, objects.solver(config), config)
        if config.out:
            folder = RunFolder(Path(config.out).expanduser())
        else:
            folder = RunFolder.fresh(spec.name, config.method or "", "exact")
        stored = objects.described(config.model_dump() | {"out": None})
        folder.check_free_for(stored, identity=identity)
        summary = exact.write(folder, stored)
        # Only now, as a run that broke starts again, and so may have been mended.
        write_atomically(folder.identity_file, identity.to_json())
    first, last = summary["returns"][0], summary["returns"][-1]
    print(
        f"J went from {first:.8g} to {last:.8g} in {config.iterations} iterations "
        f"(the best of all policies has {summary['optimal_return']:.8g}): {folder.path}"
    )
    return 0
