"""Settings that move as a run goes on."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from oppg.agents.settings import AnyCase, Settings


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
