"""What every batch of Gymnasium environments asks of the data that they give."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oppg.envs.observations import GRID_CODES, ObservationLayout
from oppg.errors import RunError


class Checks:
    """Checks whole rows at once, and looks for the culprit only after a failure."""

    def __init__(self, name: str, layout: ObservationLayout, first_index: int = 0) -> None:
        self.steps = 0  # that each environment has taken
        self._name, self._layout, self._first_index = name, layout, first_index
        self._limits = None
        for part, where in layout.slices:
            if part.kind == "grid":
                if self._limits is None:
                    self._limits = np.full(layout.size, 255, np.uint8)
                    self._grids = np.zeros(layout.size, np.bool_)
                self._limits[where] = np.resize(GRID_CODES, part.size) - 1
                self._grids[where] = True

    def fault(self, index: int, cause: object) -> RunError:
        return RunError(
            f"{self._name}, environment {self._first_index + index}, step {self.steps}: {cause}."
        )

    def observations(self, rows: NDArray[Any]) -> None:
        if rows.dtype.kind == "f" and np.count_nonzero(np.isfinite(rows)) != rows.size:
            raise self._first(~np.isfinite(rows), rows, "which is not a finite float32")
        if self._limits is not None and np.count_nonzero(
            bad := (rows > self._limits) & self._grids
        ):
            raise self._first(bad, rows, "which is not one of MiniGrid's codes")

    def rewards(self, rewards: Sequence[Any] | NDArray[Any], out: NDArray[np.float64]) -> None:
        """Also stores them."""
        try:
            out[:] = rewards
            if np.count_nonzero(np.isfinite(out)) == len(out):
                return
        except TypeError, ValueError:
            pass  # an array of one number is still a reward
        for index, reward in enumerate(rewards):
            array = np.asarray(reward)
            if array.size != 1 or array.dtype.kind not in "fiub" or not np.isfinite(array).all():
                raise self.fault(index, f"the reward is {reward!s:.80}, not a finite number")
            out[index] = array.item()

    def _first(self, bad: NDArray[np.bool_], rows: NDArray[Any], why: str) -> RunError:
        index, column = np.argwhere(bad)[0]
        part = next(part for part, where in self._layout.slices if column < where.stop)
        return self.fault(index, f"{part.name} holds {rows[index, column]}, {why}")


def info_numbers(info: Mapping[str, Any]) -> dict[str, float]:
    numbers = {}
    for key, value in info.items():
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        if isinstance(value, int | float) and math.isfinite(value):
            numbers[str(key)] = float(value)
    return numbers
