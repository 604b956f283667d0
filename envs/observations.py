"""How an environment's observation becomes one flat vector."""

import math
from dataclasses import dataclass
from typing import Literal

# How many object types, colours and states a MiniGrid cell's three codes tell apart.
GRID_CODES = (11, 6, 4)
# Mission words are tokens below this; 0 pads.
MISSION_VOCABULARY = 128


@dataclass(frozen=True)
class ObservationPart:
    """A leaf of the observation, stored in row-major order.

    numbers: as they are. image: pixels of 0 to 255, shape (channels, height, width).
    categories: indices from 0, with `counts` choices each. grid: MiniGrid's codes, shape
    (width, height, 3). mission: word tokens. mask: 1 for each categorical choice that is allowed.
    """

    path: tuple[str | int, ...]
    kind: Literal["numbers", "image", "categories", "grid", "mission", "mask"]
    shape: tuple[int, ...]
    counts: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class ObservationLayout:
    parts: tuple[ObservationPart, ...]  # side by side in the vector, in this order
    dtype: Literal["uint8", "float32"]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)
