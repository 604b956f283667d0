"""oppg evaluate"""

from pathlib import Path
from typing import TYPE_CHECKING

from oppg.agents.runs.folder import RunFolder
from oppg.conf.composition import Request, put
from oppg.conf.schema import EvaluateConfig, TrainConfig, validated
from oppg.errors import UsageError

if TYPE_CHECKING:
    from oppg.agents.runs.saved_policy import SavedPolicy

SCHEMA = EvaluateConfig
POSITIONAL = "run"
EXAMPLES = """\
examples:
  oppg evaluate run=runs/a episodes=100
  oppg evaluate run=runs/a video=play.gif
  oppg evaluate run=runs/a best=true env.kwargs.size=9"""


def run(request: Request) -> int:
    config = validated(EvaluateConfig, request.values)
    video = Path(config.video).expanduser() if config.video else None
    if video and video.suffix.lower() not in (".gif", ".mp4"):
        raise UsageError(f"video is {config.video!r}. Name a file that ends in .gif or .mp4.")
    folder = RunFolder(Path(config.run).expanduser())
    folder.config()  # refuses what is no run, before the slow import
    from oppg.conf.identity import stored_settings

    stored = stored_settings(folder)
    put(stored, "env.kwargs", stored.get("evaluation", {}).get("kwargs", {}))
    put(stored, "env", config.env)

    from oppg.agents.analysis import intervals
    from oppg.agents.runs.resources import using_threads
    from oppg.agents.training.evaluation import Evaluator, evaluation_width
    from oppg.agents.training.streams import Streams
    from oppg.conf import objects
    from oppg.envs.making import make_batch
    from oppg.envs.normalisers import frozen

    policy = load_policy(folder, config.best)
    trained = validated(TrainConfig, stored)
    objects.refuse_descriptions({"env": stored["env"]})
    network, spec = policy.network, trained.env.spec()
    max_steps = config.max_steps or trained.evaluation.max_steps
    may_exist_once = trained.rollout.num_envs == 1 and spec.is_users_own
    width = 1 if may_exist_once else evaluation_width(config.episodes)
    with make_batch(spec, width) as envs, using_threads(1):
        sees_alike = envs.observation_layout == network.observation_layout
        if not (sees_alike and envs.action_layout.matches(network.action_layout)):
            raise UsageError(f"The policy was trained on other spaces than {spec.name} has.")
        envs.adopt_statistics(frozen(policy.statistics), "The policy")
        # The best policy was chosen for its luck on the run's own episodes, too.
        streams = Streams(config.seed, held_out=config.best)
        evaluator = Evaluator(policy.population, envs, [streams])
        [trials] = evaluator.play(config.episodes, max_steps)
    if video:
        from oppg.agents.analysis.video import record

        with using_threads(1):
            print(f"Recorded {record(policy, spec, video, config.seed, max_steps)}: {video}")
    for name, returns in ("sampled", trials.sampled), ("deterministic", trials.deterministic):
        extremes = f"from {returns.min():.4g} to {returns.max():.4g}"
        print(f"{name:14}{intervals.mean(returns)}, {extremes}")
    mean, low, high = map(intervals.rounded, intervals.mean(trials.headline))
    interval = f" (95% interval {low} to {high})" if config.episodes > 1 else ""
    print(f"Evaluation return {mean}{interval} over {config.episodes} episodes of {spec.name}")
    return 0


def load_policy(folder: RunFolder, best: bool) -> SavedPolicy:
    """Imports the classes of the policy that the run names."""
    network = folder.config().get("network", {})

    from oppg.agents.runs.saved_policy import SavedPolicy, read_policy
    from oppg.conf import objects

    read_policy(folder.path, best)  # says so where the folder is a study, or has no policy
    objects.refuse_descriptions({"network": {**network, "critic": None}})
    parts = {
        role: objects.built(f"network.{key}", network[key])
        for role, key in (("network", "policy"), ("distribution", "distribution"))
        if network.get(key)
    }
    return SavedPolicy(folder.path, objects.encoder(network.get("encoder", "auto")), best, **parts)
