"""Settings as tensors, so that they can move without a program being recorded again."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from oppg.agents.sampled.schedules import Schedule
from oppg.errors import UsageError


class Dials:
    def __init__(self, schedules: Mapping[str, Schedule], device: torch.device) -> None:
        self.schedules = schedules
        self.values: dict[str, float] = {}  # of those that move
        self._device = device
        self._dials: dict[str, tuple[float, Tensor]] = {}

    def make(self, name: str, start: float) -> Tensor:
        if name not in self._dials:
            self._dials[name] = start, torch.tensor(float(start), device=self._device)
        return self._dials[name][1]

    def optional(self, name: str, start: float | None) -> Tensor | None:
        return None if start is None else self.make(name, start)

    def check(self) -> None:
        """Call once every dial is made."""
        for name, schedule in self.schedules.items():
            if name not in self._dials:
                raise UsageError(
                    f"schedule.{name}: that setting is unknown, off, or fixes an array's shape. "
                    f"These can move: the operators' numbers, {', '.join(sorted(self._dials))}."
                )
            start = self._dials[name][0]
            if not math.isfinite(start):
                raise UsageError(f"schedule.{name} cannot start from {start}. Set a finite {name}.")
            if schedule.shape == "exponential" and start * schedule.to <= 0:
                raise UsageError(
                    f"schedule.{name}: an exponential schedule cannot touch or cross 0, and this "
                    f"one goes from {start} to {schedule.to}. Use shape=linear."
                )

    def turn(self, progress: float) -> None:
        for name, schedule in self.schedules.items():
            start, dial = self._dials[name]
            self.values[name] = schedule.value(start, progress)
            dial.fill_(self.values[name])
