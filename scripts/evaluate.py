"""oppg evaluate"""

from pathlib import Path

from oppg.agents.runs.folder import RunFolder
from oppg.conf.composition import Request, put
from oppg.conf.schema import EvaluateConfig, TrainConfig, validated
from oppg.errors import UsageError

SCHEMA = EvaluateConfig
EXAMPLES = """\
examples:
  oppg evaluate run=runs/a episodes=100
  oppg evaluate run=runs/a best=true env.kwargs.size=9"""


def run(request: Request) -> int:
    config = validated(EvaluateConfig, request.values)
    stored = RunFolder(Path(config.run)).config()
    put(stored, "env.kwargs", stored.get("evaluation", {}).get("kwargs", {}))
    put(stored, "env", config.env)

    from oppg.agents.runs.resources import using_threads
    from oppg.agents.runs.saved_policy import SavedPolicy, read_policy
    from oppg.agents.sampled.evaluation import Evaluator, evaluation_width
    from oppg.agents.sampled.streams import Streams
    from oppg.conf import objects
    from oppg.envs.making import make_batch

    read_policy(config.run, config.best)  # says so where the folder is a study, or has no policy
    trained = validated(TrainConfig, stored)
    objects.refuse_descriptions({key: stored[key] for key in ("env", "network")})
    policy = SavedPolicy(config.run, objects.encoder(trained.network.encoder), config.best)
    network, spec = policy.network, objects.env_spec(trained.env)
    with make_batch(spec, evaluation_width(config.episodes)) as envs, using_threads(1):
        if (envs.observation_layout, envs.action_layout) != (
            network.observation_layout,
            network.action_layout,
        ):
            raise UsageError(f"The policy was trained on other spaces than {spec.name} has.")
        evaluator = Evaluator(policy.runtime, network, envs, [Streams(config.seed)])
        [trials] = evaluator.play(config.episodes, config.max_steps or trained.evaluation.max_steps)
    for name, returns in ("sampled", trials.sampled), ("deterministic", trials.deterministic):
        print(f"{name:14}{returns.mean():.4g}, from {returns.min():.4g} to {returns.max():.4g}")
    print(
        f"Evaluation return {trials.headline.mean():.4g} over {config.episodes} episodes of {spec.name}"
    )
    return 0
