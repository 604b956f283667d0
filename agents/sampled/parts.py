"""The collectors and critic learners that settings can name, and what each is built from."""

from collections.abc import Sequence
from concurrent.futures import Executor
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np

from oppg.agents.operators import ImprovementTarget
from oppg.agents.programs.program import Runtime
from oppg.agents.sampled.agent import Agent
from oppg.agents.sampled.dials import Dials
from oppg.agents.sampled.settings import LearningSettings
from oppg.errors import UsageError

# By rollout.collector and critic.learner. Each is imported only by a run that names it.
COLLECTORS = {
    "on_policy": "oppg.agents.sampled.collector:Collector",
    "episodes": "oppg.agents.sampled.trajectories:EpisodeCollector",
    "replay": "oppg.agents.sampled.replay:ReplayCollector",
}
CRITIC_LEARNERS = {
    "gae": "oppg.agents.sampled.critic_learner:CriticLearner",
    "dual": "oppg.agents.sampled.dual_learner:DualLearner",
    "episodes": "oppg.agents.sampled.trajectories:EpisodeReturns",
    "retrace": "oppg.agents.sampled.retrace:RetraceLearner",
}


def chosen_parts(
    settings: LearningSettings, target: ImprovementTarget, has_teacher: bool
) -> tuple[Any, Any]:
    """The collector's class and the critic learner's. Some methods leave no choice of them."""
    names = usual = "on_policy", "gae"
    owner = "teacher=" if has_teacher else None
    if settings.formulation == "trajectory":
        owner, names = "formulation=trajectory", ("episodes", "episodes")
    elif target.critic_learner:
        owner, names = type(target).__name__, ("on_policy", target.critic_learner)
    asked = settings.rollout.collector, settings.critic.learner
    if owner and asked != usual:
        raise UsageError(
            f"{owner} has its own way to collect and judge rollouts, so it does not work with "
            "rollout.collector={} and critic.learner={}.".format(*asked)
        )
    collector, critic = names if owner else asked
    return resolve_name(COLLECTORS[collector]), resolve_name(CRITIC_LEARNERS[critic])


class Shared(NamedTuple):
    runtime: Runtime
    agent: Agent
    settings: LearningSettings
    dials: Dials
    generators: Sequence[np.random.Generator]  # for each seed
    second_thread: Executor | None
