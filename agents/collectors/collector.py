"""The part that says who acts, where episodes start, and what each update learns from."""

from collections.abc import Iterable

import numpy as np

from oppg.agents.experience import Experience
from oppg.agents.networks.policy import Policy
from oppg.agents.part import Part
from oppg.errors import RunError, UsageError


class Collector(Part):
    """On-policy: the policy acts, episodes go on across rollouts, and each is learnt from once."""

    actor_name = ""  # if another policy acts than the one that learns, its name in the logs

    def actor(self, policy: Policy) -> Policy:
        """Returns the network that acts during training. It is asked once."""
        return policy

    def reset_seeds(self, rng: np.random.Generator, count: int) -> list[int] | None:
        """Returns a seed to reset each environment with before a rollout, or None to go on."""
        return None

    def batches(self, experience: Experience, rng: np.random.Generator) -> Iterable[Experience]:
        """Is given each new rollout, and returns the experience for each update that follows it."""
        return [experience]


class EpisodeCollector(Collector):
    """Starts each rollout afresh, so that one policy plays all of an episode."""

    traceable = False

    def reset_seeds(self, rng: np.random.Generator, count: int) -> list[int]:
        seeds: list[int] = rng.integers(2**32, size=count).tolist()
        return seeds

    def batches(self, experience: Experience, rng: np.random.Generator) -> Iterable[Experience]:
        if not experience.ended.any(-1).all():
            raise RunError(
                "This method needs whole episodes, but one outlasted rollout.length="
                f"{experience.ended.shape[-1]}. Set that to the environment's time limit or more."
            )
        return [experience]


class TeacherCollector(Collector):
    """A frozen policy acts, and is evaluated, in the place of the one that learns."""

    actor_name = "teacher"

    def __init__(self, teacher: Policy) -> None:
        super().__init__()
        self.teacher = teacher

    def actor(self, policy: Policy) -> Policy:
        if policy.trunk.memory_size:
            raise UsageError(
                "A policy that learns from a teacher never acts, so it has no memory of its own to "
                "learn from. Set network.memory=0."
            )
        return self.teacher
