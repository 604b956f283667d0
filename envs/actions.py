"""How a flat vector becomes an environment's action. `spaces.py` derives the layout.

The vector holds the index, from 0, of each categorical choice, and then the continuous numbers.
For a bounded number, −1 and 1 are its bounds, and anything beyond is clipped.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from oppg.envs.observations import with_tuples

Path = tuple[str | int, ...]  # a name enters a dictionary, and a number a tuple


@dataclass(frozen=True)
class ActionPart:
    """A leaf of the action: clip(vector[column:] · scale + offset, low, high), in float64."""

    path: Path
    shape: tuple[int, ...]
    dtype: str
    categorical: bool
    column: int
    scale: tuple[float, ...]
    offset: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

    @cached_property
    def _map(self) -> tuple[NDArray[np.float64], ...]:
        return tuple(np.array(row, float) for row in (self.scale, self.offset, self.low, self.high))

    def matches(self, other: ActionPart) -> bool:
        if not (self.dtype.startswith("float") and other.dtype.startswith("float")):
            return self == other
        if (self.path, self.shape, self.column) != (other.path, other.shape, other.column):
            return False
        largest = np.finfo(np.float32).max  # which stands for no bound
        ours, theirs = (np.clip(part._map, -largest, largest) for part in (self, other))
        return np.allclose(ours, theirs, rtol=1e-6, atol=1e-7)

    def decode(self, vectors: NDArray[Any]) -> NDArray[Any]:
        """[N, A] to [N, *shape]."""
        scale, offset, low, high = self._map
        values = vectors[:, self.column : self.column + math.prod(self.shape)]
        if self.categorical:
            values = values + offset if any(self.offset) else values
        else:
            values = np.minimum(np.maximum(values * scale + offset, low), high)
            values = values if self.dtype.startswith("float") else np.rint(values)
        return values.astype(self.dtype).reshape(len(vectors), *self.shape)


@dataclass(frozen=True)
class ActionLayout:
    counts: tuple[int, ...]  # choices in each categorical component
    bounded: tuple[bool, ...]  # for each continuous number
    parts: tuple[ActionPart, ...] = ()  # only decoding needs them

    @property
    def size(self) -> int:
        return len(self.counts) + len(self.bounded)

    def matches(self, other: ActionLayout) -> bool:
        """Whether a vector means the same in both, but for the precision of floats."""
        ours, theirs = ((each.counts, each.bounded, len(each.parts)) for each in (self, other))
        return ours == theirs and all(map(ActionPart.matches, self.parts, other.parts, strict=True))

    def decode(self, vector: NDArray[Any]) -> Any:
        """The environment's own action for `vector`, [A]."""
        return self.decode_batch(vector[None])[0]

    def decode_batch(self, vectors: NDArray[Any]) -> list[Any]:
        """The environment's own action for each row of `vectors`, [N, A]."""
        leaves = [_rows(part, part.decode(vectors)) for part in self.parts]
        if not self.parts[0].path:
            return leaves[0]
        return [self.nest(values) for values in zip(*leaves, strict=True)]

    def nest(self, values: Sequence[Any]) -> Any:
        """One value for each part, arranged as the action space is."""
        return nested([(part.path, value) for part, value in zip(self.parts, values, strict=True)])

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text, object_hook=with_tuples)
        parts = tuple(ActionPart(**part) for part in fields["parts"])
        return cls(fields["counts"], fields["bounded"], parts)


def _rows(part: ActionPart, values: NDArray[Any]) -> list[Any]:
    if part.shape or part.categorical:
        return list(values)
    return [np.asarray(value) for value in values]  # a Box holds arrays, even of shape ()


def nested(leaves: list[tuple[Path, Any]]) -> Any:
    first_path, first_value = leaves[0]
    if not first_path:
        return first_value
    branches: dict[str | int, list[tuple[Path, Any]]] = {}
    for path, value in leaves:
        branches.setdefault(path[0], []).append((path[1:], value))
    built = {key: nested(branch) for key, branch in branches.items()}
    return built if isinstance(first_path[0], str) else tuple(built.values())
