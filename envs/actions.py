"""How a flat vector becomes an environment's action.

The vector holds the index, from 0, of each categorical choice, and then the continuous numbers.
For a bounded number, −1 and 1 are its bounds, and anything beyond is clipped.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ActionLayout:
    counts: tuple[int, ...]  # choices in each categorical component
    bounded: tuple[bool, ...]  # for each continuous number

    @property
    def size(self) -> int:
        return len(self.counts) + len(self.bounded)
