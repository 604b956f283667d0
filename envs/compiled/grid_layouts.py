"""Runs MiniGrid's own layout generators, over quicker versions of their slowest helpers.

Once a policy has learnt, its episodes are so short that layouts cost more than all the steps.
"""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from minigrid.core.grid import Grid
from minigrid.core.world_object import Wall
from minigrid.minigrid_env import MiniGridEnv

PLAIN_WALL = Wall()  # walls never change, so one can stand in many cells
# With no argument types, ctypes converts nothing; and this kind of function keeps the GIL.
_next_uint32 = ctypes.cast(
    np.random.PCG64(0).ctypes.next_uint32, ctypes.PYFUNCTYPE(ctypes.c_uint32)
)


class _QuickGrid(Grid):
    def horz_wall(self, x: int, y: int, length: int | None = None, obj_type: Any = Wall) -> None:
        length = self.width - x if length is None else length
        if obj_type is Wall and 0 <= x <= x + length <= self.width and 0 <= y < self.height:
            start = y * self.width + x
            self.grid[start : start + length] = [PLAIN_WALL] * length
        else:
            super().horz_wall(x, y, length, obj_type)

    def vert_wall(self, x: int, y: int, length: int | None = None, obj_type: Any = Wall) -> None:
        length = self.height - y if length is None else length
        if obj_type is Wall and 0 <= y <= y + length <= self.height and 0 <= x < self.width:
            start = y * self.width + x
            self.grid[start : start + length * self.width : self.width] = [PLAIN_WALL] * length
        else:
            super().vert_wall(x, y, length, obj_type)


class _QuickHelpers(MiniGridEnv):
    """Comes between a task and MiniGridEnv in a class that has both as its bases."""

    np_random: np.random.Generator
    bits: ctypes.c_void_p  # the state of `np_random`

    @property
    def grid(self) -> Grid:
        return self._grid

    @grid.setter
    def grid(self, grid: Grid) -> None:
        grid.__class__ = _QuickGrid
        self._grid = grid

    def _rand_int(self, low: int, high: int) -> int:
        """`Generator.integers`, draw for draw: Lemire's method on 32 bits."""
        span = high - low
        if span < 2:  # NumPy draws nothing for one choice, and refuses none
            return low if span == 1 else int(self.np_random.integers(low, high))
        while True:
            scaled: int = _next_uint32(self.bits) * span
            if scaled & 0xFFFFFFFF >= 0x100000000 % span:
                return low + (scaled >> 32)

    def place_obj(
        self,
        obj: Any,
        top: tuple[int, int] | None = None,
        size: tuple[int, int] | None = None,
        reject_fn: Callable[..., bool] | None = None,
        max_tries: float = math.inf,
    ) -> tuple[int, int]:
        """Upstream's draws and choice, without its array comparison at each try."""
        grid, agent, draw = self._grid, tuple(self.agent_pos), self._rand_int
        left, upper = (max(top[0], 0), max(top[1], 0)) if top else (0, 0)
        width, height = size or (grid.width, grid.height)
        right, lower = min(left + width, grid.width), min(upper + height, grid.height)
        while max_tries >= 0:
            max_tries -= 1
            x, y = place = draw(left, right), draw(upper, lower)
            free = grid.grid[y * grid.width + x] is None and place != agent
            if free and not (reject_fn and reject_fn(self, place)):
                if obj is not None:
                    self.put_obj(obj, x, y)
                return place
        raise RecursionError("MiniGrid's generator found no free cell for an object.")


def layout_maker(env: Any) -> Callable[[np.random.Generator], None]:
    """Takes over `env`. A call leaves in it the grid, agent and mission that `reset` would."""
    env.__class__ = type(type(env).__name__, (type(env), _QuickHelpers), {})

    def lay_out(generator: np.random.Generator) -> None:
        env.np_random, env.bits = generator, generator.bit_generator.ctypes.state
        env.agent_pos, env.agent_dir = (-1, -1), -1
        env._gen_grid(env.width, env.height)

    return lay_out
