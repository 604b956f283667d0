"""A grid environment's map, with what the agent sees at each place and what its actions do there.

Shapes: S places, A actions, E outcomes in all, D numbers in an observation.
"""

import itertools
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from oppg.envs.finite.finding import finite_model
from oppg.envs.finite.grids import MOVES
from oppg.envs.spaces import Env, layers, layouts
from oppg.envs.spec import EnvSpec, opened
from oppg.errors import UsageError

Move = tuple[int, int]  # down and right
_DOWN, _LEFT, _UP, _RIGHT = MOVES
FACINGS = _RIGHT, _DOWN, _LEFT, _UP  # MiniGrid's directions
MINIGRID_ACTIONS = "left", "right", "forward", "pick up", "drop", "toggle", "done"
_MINIGRID_CELLS = {"wall": "#", "goal": "G", "lava": "H", "floor": ".", "ball": "O"}
_ENDS = "#GH"  # nobody acts in a wall, a goal or a hazard


@dataclass(frozen=True)
class Board:
    cells: NDArray[np.str_]  # [rows, columns]: # wall, . floor, G goal, H hazard, or an initial
    moves: tuple[Move, ...]  # of each action; none in MiniGrid, where the agent turns
    places: NDArray[np.int64]  # [S, 2]: row and column; in MiniGrid [S, 3], with the facing
    observations: NDArray[Any]  # [S, D]
    pair: NDArray[np.int64]  # [E]: the s * A + a that each outcome follows
    probability: NDArray[np.float64]
    reward: NDArray[np.float64]
    terminated: NDArray[np.bool_]
    next_observations: NDArray[Any]  # [E, D]

    @property
    def is_played(self) -> NDArray[np.bool_]:
        """[S]"""
        return ~np.isin(self.cells[self.places[:, 0], self.places[:, 1]], [*_ENDS])


def find_board(
    spec: EnvSpec, most_outcomes: float = np.inf, env: Env | None = None
) -> Board | None:
    """None where it is no grid that we know, or has more outcomes than that."""
    with suppress(UsageError), opened(spec, env) as env:
        core: Any = env.unwrapped
        if hasattr(core, "gen_obs_grid"):
            return _minigrid_board(env, most_outcomes)
        if known := _map_of(core):
            cells, moves = known
            model = finite_model(spec, env=env)
            assert model.observations is not None
            if len(model.pair) <= most_outcomes:
                seen, places = model.observations, np.argwhere(cells != "#")
                outcomes = model.pair, model.probability, model.reward, model.terminated
                return Board(cells, moves, places, seen, *outcomes, seen[model.next_state])
    return None


def _map_of(core: Any) -> tuple[NDArray[np.str_], tuple[Move, ...]] | None:
    """Where the states are the cells that are not walls, in reading order."""
    kinds = {kind.__name__ for kind in type(core).__mro__}
    if "FiniteEnv" in kinds and core.model.cells is not None:
        return core.model.cells, MOVES
    if "FrozenLakeEnv" in kinds:
        return np.char.replace(core.desc.astype(str), "F", "."), (_LEFT, _DOWN, _RIGHT, _UP)
    if "CliffWalkingEnv" in kinds:
        cells = np.where(core._cliff, "H", ".")
        cells[-1, [0, -1]] = "S", "G"
        return cells, (_UP, _RIGHT, _DOWN, _LEFT)
    return None


def _minigrid_board(env: Env, most_outcomes: float) -> Board | None:
    """One layout as it is at the start, with the agent set down at each free cell in turn."""
    harmless = gymnasium.ObservationWrapper, gymnasium.wrappers.TimeLimit
    *wrappers, core = list[Any](layers(env))
    layout, actions = layouts(env)
    count = len(MINIGRID_ACTIONS)
    if actions.counts != (count,) or not all(isinstance(each, harmless) for each in wrappers):
        return None
    env.reset(seed=0)
    letters = [
        _MINIGRID_CELLS.get(thing.type, thing.type[0].upper()) if thing else "."
        for thing in core.grid.grid
    ]
    cells = np.reshape(letters, (core.height, core.width))
    places = [(*cell, facing) for cell in np.argwhere(cells == ".").tolist() for facing in range(4)]
    if (size := len(places) * count) > most_outcomes:
        return None
    following = np.zeros((size, layout.size), layout.dtype)
    rewards, ends = np.zeros(size), np.zeros(size, np.bool_)
    for pair, ((row, column, facing), action) in enumerate(itertools.product(places, range(count))):
        env.reset(seed=0)
        core.agent_pos, core.agent_dir = (column, row), facing
        observation, reward, ends[pair], *_ = env.step(action)
        rewards[pair] = float(reward)
        layout.encode(observation, following[pair])
    # What is seen in one direction is what a left turn from the next one leads to.
    seen = np.roll(following[::count].reshape(-1, 4, layout.size), -1, 1).reshape(-1, layout.size)
    outcomes = np.arange(size), np.ones(size), rewards, ends, following
    return Board(cells, (), np.array(places), seen, *outcomes)
