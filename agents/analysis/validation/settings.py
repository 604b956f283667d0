"""The settings of a validation."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, model_validator

from oppg.agents.settings import Count, Natural
from oppg.agents.training.settings import LearningSettings


class ValidationSettings(LearningSettings):
    tolerance: float = Field(
        0.1, gt=0, lt=1, description="the bias allowed, as a share of the exact gradient"
    )
    false_alarm: float = Field(
        0.01, gt=0, lt=0.5, description="the chance that a run's intervals do not all hold"
    )
    max_steps: Count = Field(20_000_000, description="to sample from one MDP before giving up")
    seed: Natural = 0

    @model_validator(mode="before")
    @classmethod
    def _without_replay(cls, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """π stands still here, so the past is no different: the usual fresh rollouts stand in."""
        rollout, critic = values.get("rollout"), values.get("critic")
        if isinstance(rollout, Mapping) and rollout.get("collector") == "replay":
            values = {**values, "rollout": {}}
        if isinstance(critic, Mapping) and critic.get("learner") == "retrace":
            values = {**values, "critic": {**critic, "learner": "gae"}}
        return values

    @model_validator(mode="after")
    def _has_values(self) -> Self:
        if self.gamma == 1:
            raise ValueError(
                "gamma must be below 1, as validation needs the values beyond a time limit."
            )
        return self
