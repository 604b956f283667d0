"""The settings of learning from rollouts."""

import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from oppg.agents.networks.architecture import Architecture
from oppg.agents.settings import (
    AnyCase,
    Count,
    Formulation,
    Fraction,
    NonNegative,
    Positive,
    Settings,
)

# A name of ours, a class or its path, an object, or settings with the class as `_target_`.
PartChoice = Annotated[
    Any, BeforeValidator(lambda x: x.lower() if isinstance(x, str) and x.isidentifier() else x)
]


class Schedule(Settings):
    """From the setting's own value. A bare number stands for `to`."""

    to: float
    shape: Annotated[Literal["linear", "cosine", "exponential"], AnyCase] = "linear"
    over: float = Field(1.0, gt=0, le=1)  # the share of the run that it takes

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | Schedule) else {"to": given}

    def value(self, start: float, progress: float) -> float:
        share = min(1.0, progress / self.over)
        if self.shape == "exponential":
            return start * math.pow(self.to / start, share)
        if self.shape == "cosine":
            share = (1 - math.cos(math.pi * share)) / 2
        return start + share * (self.to - start)


class RolloutSettings(Settings):
    num_envs: Count = Field(16, description="environments for each seed")
    length: Count = Field(32, description="steps in each, between updates")
    collector: PartChoice = Field(
        "on_policy", description="on_policy, replay, episodes or your class"
    )
    info: tuple[str, ...] = Field((), description="keys of each step's info to put in the batch")


class ReplaySettings(Settings):
    size: Count = Field(100_000, description="the steps that rollout.collector=replay keeps")
    pieces: Count = Field(256, description="sequences drawn from them for each update")
    length: Count = Field(8, description="steps in a sequence, and at most rollout.length")


class AdvantageSettings(Settings):
    gae_lambda: Fraction = 0.9
    scale: Annotated[Literal["spread", "none"], AnyCase] = Field(
        "spread", description="the unit of Q, and so of β"
    )
    least_scale: Positive | None = Field(
        None, description="as a share of the returns' running std; try 0.3 for sparse rewards"
    )
    centre: bool = Field(True, description="move V by the batch's mean advantage")
    floor_margin: NonNegative = Field(
        1.0, description="how far the floor lies below the least Q and V, in standard deviations"
    )
    floor: float | None = Field(None, description="a fixed floor instead, below every Q")


class BonusSettings(Settings):
    weight: NonNegative = Field(
        0.0, description="the reward for an observation that is new in its episode"
    )


class UpdateSettings(Settings):
    epochs: Count = 8
    minibatches: Count = 2
    learning_rate: NonNegative = 1e-3
    entropy: NonNegative = Field(0.01, description="an entropy bonus, for any pair")
    overshoot: NonNegative = Field(1.0, description="a penalty on mean actions beyond their bounds")
    max_grad_norm: Positive | None = 0.5
    max_kl: Positive | None = Field(0.1, description="stop an update that has moved this far")
    joint: bool = Field(False, description="one loss and one gradient norm for policy and critic")
    sequence: Count = Field(32, description="with a memory, the most steps that a gradient spans")
    optimiser: PartChoice = Field("adam", description="adam, or a class such as torch.optim.SGD")
    training_mode: bool | None = Field(
        None, description="fit your modules with dropout on; null is true for a new run"
    )


class NetworkSettings(Architecture):
    policy: PartChoice = Field(None, description="your class, for the policy's encoder and layers")
    critic: PartChoice = Field(None, description="the same for the critic")
    distribution: PartChoice = Field(None, description="your class for the actions' distribution")

    @model_validator(mode="after")
    def _has_one_body_if_shared(self) -> Self:
        if self.shared and self.critic is not None:
            raise ValueError(
                "With network.shared the critic uses network.policy. Leave out network.critic."
            )
        return self


class CriticSettings(Settings):
    learner: PartChoice = Field("gae", description="the estimator: gae, retrace or your class")
    head: PartChoice = Field(None, description="your class for the critic's last layer and loss")
    learning_rate: NonNegative | None = Field(None, description="null follows the update's")
    weight: NonNegative = Field(0.5, description="what its squared error is multiplied by")
    normalise: bool = Field(True, description="predict returns in units of their running std")
    actions: Annotated[int, Field(ge=2)] = Field(
        16, description="drawn at each state for a Q critic, where they cannot be listed"
    )


class LearningSettings(Settings):
    gamma: Fraction = 0.99
    formulation: Formulation = "state_action"
    state_weighting: Annotated[Literal["even", "discounted"], AnyCase] = "even"
    rollout: RolloutSettings = Field(default_factory=RolloutSettings)
    replay: ReplaySettings = Field(default_factory=ReplaySettings)
    advantage: AdvantageSettings = Field(default_factory=AdvantageSettings)
    bonus: BonusSettings = Field(default_factory=BonusSettings)
    update: UpdateSettings = Field(default_factory=UpdateSettings)
    critic: CriticSettings = Field(default_factory=CriticSettings)
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    losses: dict[str, Any] = Field(
        default_factory=dict, description="extra ones, as losses.NAME=module.Class"
    )
    rewards: dict[str, Any] = Field(
        default_factory=dict, description="intrinsic ones, as rewards.NAME=module.Class"
    )
    schedule: dict[str, Schedule] = Field(
        default_factory=dict, description="where settings end, as schedule.update.learning_rate=0"
    )

    @property
    def rollout_steps(self) -> int:
        return self.rollout.num_envs * self.rollout.length

    @property
    def batch_shape(self) -> tuple[int, int]:
        """The sequences that an update learns from, and the steps in each."""
        if self.rollout.collector == "replay":
            return self.replay.pieces, min(self.replay.length, self.rollout.length)
        return self.rollout.num_envs, self.rollout.length

    def sequence_length(self, length: int) -> int:
        """Returns how many of `length` steps in a row stay together in a minibatch."""
        if self.formulation == "trajectory":
            return length
        longest = min(self.update.sequence, length) if self.network.memory else 1
        return max(each for each in range(1, longest + 1) if length % each == 0)

    @field_validator("schedule", mode="before")
    @classmethod
    def _with_dotted_keys(cls, given: Any) -> Any:
        return dict(_schedules_in(given, "")) if isinstance(given, Mapping) else given

    @model_validator(mode="after")
    def _replay_can_be_learnt_from(self) -> Self:
        if self.rollout.collector == "replay" and self.critic.learner == "gae":
            raise ValueError(
                "critic.learner=gae takes every step for the current policy's, "
                "and replayed ones are not. Set critic.learner=retrace."
            )
        if self.critic.learner == "retrace" and self.network.memory:
            raise ValueError(
                "network.memory does not work with replay and Retrace, as stored memories are an "
                "older network's. Use agent=v_mpo or agent=mpo."
            )
        return self

    @model_validator(mode="after")
    def _minibatches_can_be_filled(self) -> Self:
        length = self.sequence_length(self.batch_shape[1])
        sequences = math.prod(self.batch_shape) // length
        if self.update.minibatches > sequences:
            raise ValueError(
                f"update.minibatches is {self.update.minibatches}, but a rollout has only "
                f"{sequences} {'sequences' if length > 1 else 'steps'}. "
                "Lower it, or raise rollout.num_envs (with replay, replay.pieces)."
            )
        return self


def _schedules_in(tree: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping) and not value.keys() & Schedule.model_fields.keys():
            yield from _schedules_in(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
