"""The settings of an exact run."""

from typing import Annotated, Literal

from pydantic import Field

from oppg.agents.networks.architecture import Architecture
from oppg.agents.settings import AnyCase, Count, Formulation, Fraction, Natural, Settings


class ExactSettings(Settings):
    policy: Annotated[Literal["tabular", "shared", "linear", "neural"], AnyCase] = "tabular"
    iterations: Natural = 50
    gamma: Fraction = Field(0.99, description="1 with no horizon is the average reward")
    horizon: Count | None = Field(None, description="steps that count; null for all, or MiniGrid's")
    formulation: Formulation = "state_action"
    teacher: str | None = Field(None, description="a trained run whose policy is learnt from")
    network: Architecture = Field(default_factory=Architecture)
    seed: Natural = Field(0, description="for a network's first weights")
