"""What every batch of Gymnasium environments asks of the data that they give."""

from collections.abc import Callable, Mapping, Sequence
from traceback import walk_tb
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from oppg.envs.observations import GRID_CODES, ObservationLayout
from oppg.envs.values import LARGEST, as_number
from oppg.errors import RunError

STEP_RESULT = (
    "step must return (observation, reward, terminated, truncated, info), and not the old API's "
    "(observation, reward, done, info)"
)


def is_old_step_api(error: ValueError) -> bool:
    """Whether a wrapper, or Gymnasium itself, failed to take four results for five."""
    *_, (frame, _) = walk_tb(error.__traceback__)
    in_gymnasium = frame.f_globals.get("__name__", "").startswith("gymnasium.")
    in_wrapper = isinstance(frame.f_locals.get("self"), gymnasium.Wrapper)
    return "expected 5, got 4" in str(error) and (in_gymnasium or in_wrapper)


def seeded_reset(reset: Callable[..., Any], seed: int, count: int = 1) -> Any:
    """Some simulators, ale-py's among them, take only seeds that fit an int32 once each of
    their `count` members has added its index."""
    try:
        return reset(seed=seed)
    except TypeError, ValueError, OverflowError:
        if seed + count <= 2**31:
            raise
    return reset(seed=seed % (2**31 - count))


class Checks:
    """Checks whole rows at once, and looks for the culprit only after a failure."""

    def __init__(
        self,
        name: str,
        layout: ObservationLayout,
        first_index: int = 0,
        info_keys: Sequence[str] = (),
    ) -> None:
        self.unseen_keys, self._info_keys = list(info_keys), info_keys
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
        except TypeError, ValueError, RuntimeError, OverflowError:
            pass  # a tensor, or an array of one number, is still a reward
        for index, reward in enumerate(rewards):
            if (number := as_number(reward)) is None or not np.isfinite(number):
                raise self.fault(index, f"the reward is {reward!s:.80}, not a finite number")
            out[index] = number

    def info(self, index: int, info: Mapping[str, Any] | None, out: NDArray[np.float32]) -> None:
        """Also stores its chosen keys, in `out`, [K]."""
        for column, key in enumerate(self._info_keys):
            if not isinstance(info, Mapping) or key not in info:
                out[column] = 0
                continue
            if (number := as_number(info[key])) is None or not abs(number) <= LARGEST:
                raise self.fault(index, f"info[{key!r}] is {info[key]!r:.80}, not a finite number")
            out[column] = number
            if key in self.unseen_keys:
                self.unseen_keys.remove(key)

    def _first(self, bad: NDArray[np.bool_], rows: NDArray[Any], why: str) -> RunError:
        index, column = np.argwhere(bad)[0]
        part = next(part for part, where in self._layout.slices if column < where.stop)
        return self.fault(index, f"{part.name} holds {rows[index, column]}, {why}")
