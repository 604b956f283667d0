"""Which of MiniGrid's tasks the grid stepper runs, and how their layouts become its states."""

from collections.abc import Callable
from typing import Any

import numpy as np
from minigrid.core.world_object import Lava, Wall, WorldObj

from oppg.envs.compiled import grid
from oppg.envs.compiled.grid import Rule
from oppg.envs.compiled.grid_layouts import PLAIN_WALL, layout_maker
from oppg.envs.compiled.task import Array, Task
from oppg.envs.observations import ObservationLayout


def _cell(thing: WorldObj) -> int:
    kind, colour, state = thing.encode()
    contents = _cell(thing.contains) << grid.CONTENTS_SHIFT if thing.contains else 0
    return int(kind | colour << grid.COLOUR_SHIFT | state << grid.STATE_SHIFT | contents)


def _named(env: Any, kind: str, colour: str) -> tuple[int, int]:
    things = filter(None, env.grid.grid)
    return _cell(next(thing for thing in things if thing.type == kind and thing.color == colour)), 0


def _doors(env: Any, last: WorldObj, first: WorldObj) -> tuple[int, int]:
    return env.grid.grid.index(last), env.grid.grid.index(first)


def _ends(env: Any) -> tuple[int, int]:
    right, wrong = (y * env.width + x for x, y in (env.success_pos, env.failure_pos))
    return right, wrong


# A rule, and how to read its TARGET and OTHER from a new layout.
Success = tuple[Rule, Callable[[Any], tuple[int, int]]]
_REACH: Success = Rule.NONE, lambda env: (0, 0)
_PICK_UP: Success = Rule.PICK_UP, lambda env: (_cell(env.obj), 0)
_SUCCESS: dict[str, Success] = {  # by the class's name in `minigrid.envs`
    "CrossingEnv": _REACH,
    "DistShiftEnv": _REACH,
    "DoorKeyEnv": _REACH,
    "EmptyEnv": _REACH,
    "FourRoomsEnv": _REACH,
    "LavaGapEnv": _REACH,
    "LockedRoomEnv": _REACH,
    "MultiRoomEnv": _REACH,
    "BlockedUnlockPickupEnv": _PICK_UP,
    "KeyCorridorEnv": _PICK_UP,
    "ObstructedMaze_1Dlhb": _PICK_UP,
    "ObstructedMaze_Full": _PICK_UP,
    "ObstructedMaze_Full_V1": _PICK_UP,
    "UnlockPickupEnv": _PICK_UP,
    "UnlockEnv": (Rule.OPEN, lambda env: _doors(env, env.door, env.door)),
    "RedBlueDoorEnv": (Rule.OPEN, lambda env: _doors(env, env.blue_door, env.red_door)),
    "FetchEnv": (Rule.FETCH, lambda env: _named(env, env.targetType, env.targetColor)),
    "GoToDoorEnv": (Rule.GO_TO, lambda env: _named(env, "door", env.target_color)),
    "GoToObjectEnv": (Rule.GO_TO, lambda env: _named(env, env.targetType, env.target_color)),
    "MemoryEnv": (Rule.CHOOSE, _ends),
}


def _fits(env: Any) -> bool:
    return (
        type(env).__name__ in _SUCCESS
        and env.agent_view_size < 63  # a row of the view is one integer's bits
        and getattr(env, "obstacle_type", Lava) in (Lava, Wall)
        and getattr(env, "obj_type", None) != "key"  # the door's key could look just like it
    )


def grid_task(env: Any, layout: ObservationLayout) -> Task | None:
    if not _fits(env):
        return None
    rule, targets = _SUCCESS[type(env).__name__]
    starts = {part.kind: where.start for part, where in layout.slices}
    mission = next((part for part in layout.parts if part.kind == "mission"), None)
    settings = grid.Settings(
        rule=int(rule),
        width=int(env.width),
        height=int(env.height),
        max_steps=int(env.max_steps),
        view_size=int(env.agent_view_size),
        see_through_walls=int(bool(env.see_through_walls)),
        mission_size=mission.size if mission else 0,
        direction_at=starts["categories"],
        image_at=starts["grid"],
        mission_at=starts.get("mission", 0),
    )
    tokens_at = grid.CELLS + settings.width * settings.height

    def read(spare: Array) -> None:
        empty, wall = grid.EMPTY, grid.GREY_WALL
        cells = [
            empty if thing is None else wall if thing is PLAIN_WALL else _cell(thing)
            for thing in env.grid.grid
        ]
        spare[:tokens_at] = [*env.agent_pos, env.agent_dir, empty, *targets(env), *cells]
        if mission:
            spare[tokens_at:] = mission.flatten({"mission": env.mission})

    state = np.zeros(tokens_at + settings.mission_size, np.int32)
    return Task(grid.DYNAMICS, settings, state, layout_maker(env, read), limit=settings.max_steps)
