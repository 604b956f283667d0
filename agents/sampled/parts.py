"""The collectors and critic learners that settings can name, and what each is built from."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from oppg.agents.programs.program import Runtime
from oppg.agents.sampled.agent import Agent
from oppg.agents.sampled.dials import Dials
from oppg.agents.sampled.settings import LearningSettings

# By rollout.collector and critic.learner. Each is imported only by a run that names it.
COLLECTORS = {
    "on_policy": "oppg.agents.sampled.collector:Collector",
}
CRITIC_LEARNERS = {
    "gae": "oppg.agents.sampled.critic_learner:CriticLearner",
}


class Shared(NamedTuple):
    runtime: Runtime
    agent: Agent
    settings: LearningSettings
    dials: Dials
    generators: Sequence[np.random.Generator]  # for each seed
    second_thread: Executor | None
