"""How an environment's observation becomes one flat vector. `spaces.py` derives the layout."""

import itertools
import json
import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from oppg.envs.missions import MISSION_VOCABULARY as MISSION_VOCABULARY
from oppg.envs.missions import mission_tokens
from oppg.envs.values import as_array
from oppg.errors import RunError

# How many object types, colours and states a MiniGrid cell's three codes tell apart.
GRID_CODES = (11, 6, 4)


class ObservationError(RunError):
    """An observation or a mask is not what its space declares."""


@dataclass(frozen=True)
class ObservationPart:
    """A leaf of the observation, stored in row-major order.

    numbers: as they are. image: pixels of 0 to 255, shape (channels, height, width).
    categories: indices from 0, with `counts` choices each. grid: MiniGrid's codes, shape
    (width, height, 3). mission: word tokens. mask: 1 for each categorical choice that is allowed,
    in groups of `counts`.
    """

    path: tuple[str | int, ...]
    kind: Literal["numbers", "image", "categories", "grid", "mission", "mask"]
    shape: tuple[int, ...]
    counts: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()  # the environment's value for each category 0, unless all are 0
    channels_last: bool = False  # in the environment's own image
    shows_agent: bool = False  # of a grid that is seen from above

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    def find(self, observation: Any) -> Any:
        try:
            for key in self.path:
                observation = observation[key]
        except LookupError, TypeError:
            raise ObservationError(f"{self.name} is missing") from None
        return observation

    def flatten(self, observation: Any) -> Any:
        """This part's numbers, taken from the whole observation."""
        value = self.find(observation)
        if self.kind == "mission":
            return self._tokens(value)
        if self.kind == "categories" and not self.shape and isinstance(value, int | np.integer):
            index = int(value) - (self.starts[0] if self.starts else 0)
            if 0 <= index < self.counts[0]:
                return index
        array = self._array(value)
        if self.kind == "categories":
            return self._indices(array.ravel())
        return (array.transpose(2, 0, 1) if self.channels_last else array).ravel()

    def _tokens(self, mission: Any) -> NDArray[np.uint8]:
        if isinstance(mission, str):
            tokens = mission_tokens(mission, self.shape[0])
            if tokens.shape == self.shape:
                return tokens
        raise ObservationError(
            f"{self.name} is {mission!r}, not a text of at most {self.shape[0]} words"
        )

    def _array(self, value: Any) -> NDArray[Any]:
        try:
            array = (
                value
                if type(value) is np.ndarray and value.dtype.kind in "fiub"
                else as_array(value)
            )
        except ValueError:
            raise ObservationError(f"{self.name} has items of unequal shapes") from None
        if array.dtype.kind not in "fiub":
            raise ObservationError(f"{self.name} is {value!r:.80}, not numbers")
        shape = (*self.shape[1:], self.shape[0]) if self.channels_last else self.shape
        if array.shape == shape:
            return array
        # Axes of length 1 leave no doubt about where each number belongs.
        if array.squeeze().shape != tuple(length for length in shape if length != 1):
            raise ObservationError(
                f"{self.name} has shape {array.shape}, but its space declares {shape}"
            )
        return array.reshape(shape)

    def _indices(self, values: NDArray[Any]) -> list[Any]:
        indices = []
        starts = self.starts or itertools.repeat(0)
        for value, start, count in zip(values.tolist(), starts, self.counts, strict=False):
            if not start <= value < start + count or value % 1:
                raise ObservationError(
                    f"{self.name} holds {value}, but its space declares whole numbers from "
                    f"{start} to {start + count - 1}"
                )
            indices.append(value - start)
        return indices


@dataclass(frozen=True)
class ObservationLayout:
    parts: tuple[ObservationPart, ...]  # side by side in the vector, in this order
    dtype: Literal["uint8", "float32"]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @cached_property
    def masked(self) -> bool:
        return self.parts[-1].kind == "mask"

    @cached_property
    def plain(self) -> bool:
        """Whether an observation is one vector of numbers, which needs only copying."""
        part, *others = self.parts
        lone_vector = not (others or part.path) and len(part.shape) == 1
        return lone_vector and part.kind == "numbers" and self.dtype == "float32"

    @cached_property
    def slices(self) -> tuple[tuple[ObservationPart, slice], ...]:
        """Each part, and where it lies in the vector."""
        ends = itertools.accumulate(part.size for part in self.parts)
        return tuple(
            (part, slice(end - part.size, end)) for part, end in zip(self.parts, ends, strict=True)
        )

    def encode(
        self, observation: Any, out: NDArray[Any], mask: Any = None, final: bool = False
    ) -> None:
        """Fills `out`, [D]. Nobody acts on a `final` observation, so its mask may be empty."""
        for part, where in self.slices:
            if part.kind == "mask":
                out[where] = 1 if mask is None else allowed_choices(mask, part.counts, final)
                continue
            out[where] = values = part.flatten(observation)
            cast = self.dtype == "uint8" and part.kind != "categories" and values.dtype != np.uint8
            if cast and not np.array_equal(out[where], values):
                raise ObservationError(
                    f"{part.name} holds {values[out[where] != values][0]}, but its space declares "
                    "whole numbers from 0 to 255"
                )

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text, object_hook=with_tuples)
        return cls(tuple(ObservationPart(**part) for part in fields["parts"]), fields["dtype"])


def with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(item) if isinstance(item, list) else item for key, item in fields.items()}


def allowed_choices(mask: Any, counts: tuple[int, ...], final: bool = False) -> NDArray[np.bool_]:
    nested = isinstance(mask, tuple | list) and len(mask) > 0 and np.ndim(mask[0]) > 0
    flat = np.concatenate([*map(as_array, mask)], axis=None) if nested else as_array(mask).ravel()
    if flat.size != sum(counts) or flat.dtype.kind not in "fiub":
        raise ObservationError(
            f"the action mask is {mask!r:.80}, but must be {sum(counts)} flags, one for each choice"
        )
    allowed = flat.astype(np.bool_)
    if flat.dtype.kind != "b" and np.count_nonzero(allowed != flat):
        raise ObservationError(f"the action mask is {mask!r:.80}, but may hold only 0 and 1")
    start = 0
    for count in counts:
        choices = allowed[start : start + count]
        if not np.count_nonzero(choices):
            if not final:
                raise ObservationError("the action mask allows nothing, though the episode goes on")
            choices[:] = True
        start += count
    return allowed
