"""The finite model of a MiniGrid task, found by stepping the real environment."""

import copy
import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from minigrid.core.world_object import WorldObj
from minigrid.minigrid_env import MiniGridEnv

from oppg.envs.finite.choices import Choices, NoModel, every_result
from oppg.envs.finite.model import FiniteModel, Outcome


class _State(NamedTuple):
    """All but the clock. Objects are given by their numbers in `_World.objects`."""

    cells: bytes
    carrying: int
    position: tuple[int, int]
    direction: int
    mission: str


def minigrid_model(
    env: Any, look: Callable[[Any], Any], max_states: int
) -> tuple[FiniteModel, list[Any]]:
    """The model, and `look(observation)` at each state. `env` is of no use afterwards."""
    for name in "step", "gen_obs", "_reward":
        if getattr(type(env), name) is not getattr(MiniGridEnv, name):
            raise NoModel(f"its own {name}() may keep state that we cannot see")
    world = _World(env)
    start = _layouts(world, max_states)
    states, table = list(start), []
    numbers = {state: number for number, state in enumerate(states)}
    with mock.patch.object(env, "gen_obs", dict), mock.patch.object(env, "_reward", lambda: 1.0):
        for state in states:
            row: list[list[Outcome]] = []
            for action in range(env.action_space.n):
                following, reward, terminated = world.step(state, action)
                if not terminated and following not in numbers:
                    numbers[following] = len(states)
                    states.append(following)
                row.append([(1.0, numbers[state if terminated else following], reward, terminated)])
            table.append(row)
            if len(states) > max_states:
                raise NoModel(f"it has more than {max_states:,} states")
    observations, reward_scale = [], np.empty(env.max_steps)
    for state in states:
        world.enter(state)
        observations.append(look(env.gen_obs()))
    for step in range(env.max_steps):
        env.step_count = step + 1
        reward_scale[step] = env._reward()
    chances = [start[state] for state in states]
    model = FiniteModel.from_table(
        table, chances, time_limit=env.max_steps, reward_scale=reward_scale
    )
    return model, observations


class _World:
    """Puts one real environment into any state, and reads its state back."""

    def __init__(self, env: MiniGridEnv) -> None:
        self.env: Any = env
        self.objects: list[WorldObj | None] = [None]
        self._numbers: dict[object, int] = {None: 0}

    def reset(self, seed: int | None = None) -> _State:
        self.env.reset(seed=seed)
        return self._read(bytes(map(self._number, self.env.grid.grid)), self.env.mission)

    def lay_out(self, choices: Choices) -> _State:
        self.env.np_random, self.env.place_obj = choices, self._place
        return self.reset()

    def enter(self, state: _State) -> None:
        env = self.env
        env.grid.grid = list(map(self.objects.__getitem__, state.cells))
        env.carrying, env.mission = self.objects[state.carrying], state.mission
        env.agent_pos, env.agent_dir, env.step_count = state.position, state.direction, 0

    def step(self, state: _State, action: int) -> tuple[_State, float, bool]:
        env = self.env
        self.enter(state)
        # A step can change only the cell ahead, and only by toggling can it change an object.
        x, y = env.front_pos.tolist()
        cells, ahead = bytearray(state.cells), y * env.width + x
        if action == env.actions.toggle:
            env.grid.grid[ahead] = copy.copy(env.grid.grid[ahead])
        _, reward, terminated, _, _ = env.step(action)
        cells[ahead] = self._number(env.grid.grid[ahead])
        return self._read(bytes(cells), state.mission), reward, terminated

    def _read(self, cells: bytes, mission: str) -> _State:
        env = self.env
        position = int(env.agent_pos[0]), int(env.agent_pos[1])
        return _State(cells, self._number(env.carrying), position, int(env.agent_dir), mission)

    def _number(self, thing: WorldObj | None) -> int:
        if thing is None:
            return 0
        # A box's encoding leaves out what it holds.
        key = type(thing), thing.encode(), self._number(thing.contains)
        if key not in self._numbers:
            if type(thing).__module__ != WorldObj.__module__:
                raise NoModel(
                    f"its own {type(thing).__name__} objects may hold state we cannot see"
                )
            self._numbers[key] = len(self.objects)
            self.objects.append(thing)
        return self._numbers[key]

    def _place(
        self,
        obj: WorldObj | None,
        top: tuple[int, int] | None = None,
        size: tuple[int, int] | None = None,
        reject_fn: Callable[[MiniGridEnv, tuple[int, int]], bool] | None = None,
        max_tries: float = math.inf,
    ) -> Any:
        """`place_obj` tries cells until one is free: that is one choice among the free cells."""
        env = self.env
        left, upper = np.maximum(top or (0, 0), 0).tolist()
        width, height = size or (env.width, env.height)
        area = (
            range(left, min(left + width, env.width)),
            range(upper, min(upper + height, env.height)),
        )
        free = [
            cell
            for cell in itertools.product(*area)
            if env.grid.get(*cell) is None
            and cell != tuple(env.agent_pos)
            and not (reject_fn and reject_fn(env, cell))
        ]
        if not free:
            raise NoModel("some of its layouts leave no room for an object")
        return MiniGridEnv.place_obj(env, obj, env.np_random.choice(free), (1, 1))


def _layouts(world: _World, max_states: int) -> dict[_State, float]:
    """The probability of each first state."""
    seen = {world.reset(seed) for seed in range(20)}
    # A layout leads to many states, and is far slower to find than one.
    most = max_states // 10
    start: dict[_State, float] = defaultdict(float)
    for count, (probability, state) in enumerate(every_result(world.lay_out), 1):
        start[state] += probability
        if count > most:
            raise NoModel(f"it has more than {most:,} ways to draw a layout")
    if not seen <= start.keys():
        raise NoModel("its layouts depend on more than its np_random")
    return start
