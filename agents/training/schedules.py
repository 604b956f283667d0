"""Moves the settings that have a schedule. Each is a tensor, which every seed's parts share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from oppg.agents.training.settings import LearningSettings, Schedule
from oppg.errors import UsageError

# The numbers that can move. Any other whole number fixes an array's shape.
_GROUPS, _WHOLE_NUMBERS = ("advantage", "bonus", "update", "critic"), ("update.epochs",)


class Schedules:
    def __init__(self, schedules: Mapping[str, Schedule], device: torch.device) -> None:
        self.values: dict[str, float] = {}
        self._schedules, self._device = schedules, device
        self._tensors: dict[str, tuple[float, Tensor]] = {}  # with each one's first value
        self._attributes: list[tuple[Any, str, Tensor]] = []
        self._movable = ["gamma"]

    def applied_to(self, settings: LearningSettings) -> LearningSettings:
        """Returns a copy of the settings in which each scheduled number is its tensor."""
        changes = {"gamma": self._value("gamma", settings.gamma)}
        for group in _GROUPS:
            numbers = {
                name: value
                for name, value in getattr(settings, group)
                if isinstance(value, float) or f"{group}.{name}" in _WHOLE_NUMBERS
            }
            self._movable += [f"{group}.{name}" for name in numbers]
            moving = {name: self._value(f"{group}.{name}", x) for name, x in numbers.items()}
            changes[group] = getattr(settings, group).model_copy(update=moving)
        return settings.model_copy(update=changes)

    def attach(self, parts_by_seed: Sequence[Mapping[str, Any]]) -> None:
        """Puts tensors in the parts' scheduled attributes, and refuses any other schedule."""
        for key in self._schedules:
            role, _, name = key.rpartition(".")
            start = getattr(parts_by_seed[0].get(role), name, None)
            if type(start) is float or (type(start) is int and role != "solver"):
                for parts in parts_by_seed:
                    # The projection's α follows the target's, if they begin equal.
                    follows = role == "target" and getattr(parts["projection"], name, None) == start
                    for part in parts[role], *[parts["projection"]] * follows:
                        self._attributes.append((part, name, self._value(key, start)))
            if key not in self._tensors:
                raise UsageError(
                    f"schedule.{key}: that setting is unknown, off, or fixes an array's shape. "
                    f"These can move: the parts' own numbers, {', '.join(sorted(self._movable))}."
                )
        self.move_to(0.0)

    def move_to(self, progress: float) -> None:
        for key, (start, tensor) in self._tensors.items():
            self.values[key] = self._schedules[key].value(start, progress)
            tensor.fill_(self.values[key])
        for part, name, tensor in self._attributes:
            setattr(part, name, tensor)

    def _value(self, key: str, start: float) -> Any:
        """Returns a setting's tensor if it has a schedule, and otherwise its value."""
        if (schedule := self._schedules.get(key)) is None:
            return start
        if not math.isfinite(start):
            raise UsageError(f"schedule.{key} cannot start from {start}. Set a finite {key}.")
        if schedule.shape == "exponential" and start * schedule.to <= 0:
            raise UsageError(
                f"schedule.{key}: an exponential schedule cannot touch or cross 0, and this "
                f"one goes from {start} to {schedule.to}. Use shape=linear."
            )
        new = start, torch.tensor(float(start), device=self._device)
        return self._tensors.setdefault(key, new)[1]
