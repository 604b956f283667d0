"""Runs MiniGrid's own layout generators, over quicker versions of their slowest helpers.

Once a policy has learnt, its episodes are so short that layouts cost more than all the steps.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from minigrid.core.grid import Grid
from minigrid.core.world_object import Wall
from minigrid.minigrid_env import MiniGridEnv

from oppg.envs.compiled.draws import Draws
from oppg.envs.compiled.task import Array

PLAIN_WALL = Wall()  # walls never change, so one can stand in many cells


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

    draws: Draws

    @property  # type: ignore[misc]
    def np_random(self) -> np.random.Generator:
        return self.draws.generator

    @property
    def grid(self) -> Grid:
        return self._grid

    @grid.setter
    def grid(self, grid: Grid) -> None:
        grid.__class__ = _QuickGrid
        self._grid = grid

    def _rand_int(self, low: int, high: int) -> int:
        span = high - low
        if span < 2:  # NumPy draws nothing for one choice, and refuses none
            return low if span == 1 else int(self.np_random.integers(low, high))
        return low + self.draws.below(span)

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
            max_tries, before = max_tries - 1, self.draws.place
            x, y = place = draw(left, right), draw(upper, lower)
            free = grid.grid[y * grid.width + x] is None and place != agent
            if free and not (reject_fn and reject_fn(self, place)):
                if obj is not None:
                    self.put_obj(obj, x, y)
                return place
            self.draws.go_back(before)
        raise RecursionError("MiniGrid's generator found no free cell for an object.")


def layout_maker(
    env: Any, read: Callable[[Array], None]
) -> Callable[[Array, np.random.Generator], None]:
    """Takes over `env`. `read` finds in it the grid, agent and mission that `reset` would leave."""
    env.__class__ = type(type(env).__name__, (type(env), _QuickHelpers), {})

    def lay_out(state: Array) -> None:
        env.agent_pos, env.agent_dir = (-1, -1), -1
        env._gen_grid(env.width, env.height)
        read(state)

    env.draws = draws = Draws(lay_out)
    return draws.fill
