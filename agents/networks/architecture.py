"""The settings that shape a network."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from oppg.agents.settings import AnyCase, Count, Natural, Positive, Settings


class Architecture(Settings):
    hidden: tuple[Count, ...] = Field((64, 64), description="the hidden layers' sizes")
    activation: Annotated[Literal["relu", "tanh", "elu", "silu"], AnyCase] = "relu"
    memory: Natural = Field(0, description="the size of a GRU after the hidden layers; 0 for none")
    encoder: str = Field("auto", description="auto, flatten, or your class as module.Name")
    initial_std: Positive = Field(0.5, description="of continuous actions, whose bounds are ±1")
    shared: bool = Field(False, description="whether the critic uses the policy's trunk")

    @field_validator("memory", mode="before")
    @classmethod
    def _switched_on(cls, size: Any) -> Any:
        return 64 if size is True else size
