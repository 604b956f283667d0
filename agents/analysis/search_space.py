"""The settings of a search, and the values that it may try."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from oppg.agents.settings import AnyCase, Count, Settings


class Dimension(Settings):
    """A list of choices, or a range."""

    choices: list[Any] | None = Field(None, min_length=1)
    low: int | float | None = None
    high: int | float | None = None
    log: bool = False

    @property
    def extremes(self) -> list[Any]:
        return self.choices or [self.low, self.high]

    def for_setting(self, current: Any) -> Self:
        """So that {low:0,high:1} means all between, unless the setting is a whole number."""
        if self.choices or isinstance(current, int):
            return self
        return self.model_copy(update={"low": 1.0 * self.extremes[0]})

    @model_validator(mode="before")
    @classmethod
    def _as_last_given(cls, given: Any) -> Any:
        """Hydra merges a range that is typed with the choices that were there, after them."""
        is_range = isinstance(given, Mapping) and [*given][-1:] != ["choices"]
        return {**given, "choices": None} if is_range and given.get("low") is not None else given

    @model_validator(mode="after")
    def _has_values(self) -> Self:
        low, high = self.low, self.high
        is_range = low is not None and high is not None and low < high and (low > 0 or not self.log)
        if not (self.choices or is_range):
            raise ValueError(
                f"A setting cannot be searched from {low} to {high}. Give {{choices:[…]}}, or "
                "{low:…,high:…} with low below high, and above 0 if log is true."
            )
        return self


class TuningSettings(Settings):
    trials: Count = Field(30, description="after one with the settings as they are")
    objective: Annotated[Literal["final", "area"], AnyCase] = Field(
        "final", description="the evaluation, or the mean of the learning curve"
    )
    space: dict[str, Dimension] = Field(
        default_factory=dict, description="as space.gamma={low:0.9,high:0.999}; null leaves one out"
    )

    @field_validator("space", mode="before")
    @classmethod
    def _space_has_dotted_keys(cls, given: Any) -> Any:
        return dict(_dimensions_in(given, "")) if isinstance(given, Mapping) else given


def _dimensions_in(tree: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping) and not value.keys() & Dimension.model_fields.keys():
            yield from _dimensions_in(value, f"{prefix}{key}.")
        elif isinstance(value, Mapping | Dimension):
            yield f"{prefix}{key}", value
        elif value is not None:
            raise ValueError(
                f"space.{prefix}{key} is {value}. Give {{choices:[…]}} or {{low:…,high:…}}, "
                f"or fix it with {prefix}{key}=…"
            )
