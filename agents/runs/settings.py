"""The settings of a training run, beyond those of learning itself."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from oppg.agents.settings import AnyCase, Count, Natural, Settings
from oppg.agents.training.settings import LearningSettings

# What a resumed run may be given anew.
MAY_CHANGE = "total_steps", "device", "threads", "logging", "checkpoint"


class CheckpointSettings(Settings):
    every_steps: Natural = Field(1_000_000, description="and at least every minute; 0 for none")


class EvaluationSettings(Settings):
    episodes: Natural = Field(20, description="0 for no evaluation")
    every_steps: Natural = Field(0, description="also during training, keeping the best policy")
    max_steps: Count = Field(10_000, description="where an episode that never ends is cut off")
    kwargs: dict[str, Any] = Field(default_factory=dict, description="laid over env.kwargs")

    @model_validator(mode="after")
    def _has_episodes_to_play(self) -> Self:
        if self.every_steps and not self.episodes:
            raise ValueError("evaluation.every_steps needs evaluation.episodes above 0.")
        return self


class LoggingSettings(Settings):
    every_steps: Count | None = Field(
        None, description="between points in TensorBoard; null gives about 200 in a run"
    )
    progress_bar: bool = True
    truth: Annotated[bool | Literal["auto"], AnyCase] = Field(
        "auto", description="log exact values on a finite environment; auto where that is cheap"
    )
    pictures: Annotated[bool | Literal["auto"], AnyCase] = Field(
        "auto", description="draw the policy on a grid environment; auto where that is cheap"
    )


class TrainingSettings(LearningSettings):
    total_steps: Count = Field(200_000, description="for each seed, rounded up to whole rollouts")
    seed: Natural = 0
    seeds: Count | None = Field(None, description="train this many, from seed on, in one process")
    init: str | None = Field(None, description="a run whose weights to start from")
    teacher: str | None = Field(None, description="a run whose policy acts, and is learnt from")
    device: Annotated[str, AnyCase] = "cpu"
    threads: Count = Field(2, description="half for the policy, half for the critic")
    compile: Annotated[bool | Literal["auto", "replay"], AnyCase] = Field(
        "auto",
        description="accelerate where possible; true fails where not, false is plain PyTorch",
    )
    checkpoint: CheckpointSettings = Field(default_factory=CheckpointSettings)
    evaluation: EvaluationSettings = Field(default_factory=EvaluationSettings)
    logging: LoggingSettings = Field(default_factory=LoggingSettings)
