"""One stepper for MiniGrid's tasks: moving, handling objects, seeing, and the rules of success."""

from enum import IntEnum
from typing import NamedTuple

from oppg.envs.compiled.task import Array, Dynamics, jitable, take_spare

# A cell is one integer. From the lowest, four bits each hold MiniGrid's type, colour and state,
# and above them is the cell that a box holds, or 0.
COLOUR_SHIFT, STATE_SHIFT, CONTENTS_SHIFT = 4, 8, 12
EMPTY, WALL, FLOOR, DOOR, KEY, BALL, BOX, GOAL, LAVA = range(1, 10)
OPEN, CLOSED, LOCKED = range(3)
GREY_WALL = WALL | 5 << COLOUR_SHIFT

LEFT, RIGHT, FORWARD, PICK_UP, DROP, TOGGLE, DONE = range(7)
ACROSS, DOWN = (1, 0, -1, 0), (0, 1, 0, -1)  # a step in each direction

# A state holds these, then the cells row by row, then the mission's tokens.
X, Y, DIRECTION, CARRIED, TARGET, OTHER, CELLS = range(7)


class Rule(IntEnum):
    """What ends an episode, besides the goal and lava. A place is an index into the cells."""

    NONE = 0
    OPEN = 1  # opening the door at the place TARGET; pays if the door at the place OTHER is open
    PICK_UP = 2  # carrying the cell TARGET, which pays
    FETCH = 3  # carrying anything; pays if it is the cell TARGET
    GO_TO = 4  # `toggle`, or `done`, which pays next to the cell TARGET
    CHOOSE = 5  # standing at the place TARGET, which pays, or OTHER; `pickup` acts as `toggle`


class Settings(NamedTuple):
    rule: int
    width: int
    height: int
    max_steps: int
    view_size: int  # cells along a side of the image
    see_through_walls: int
    mission_size: int
    # Where each part starts in the observation.
    direction_at: int
    image_at: int
    mission_at: int


@jitable
def _cell(state: Array, settings: Settings, x: int, y: int) -> int:
    if 0 <= x < settings.width and 0 <= y < settings.height:
        return int(state[CELLS + y * settings.width + x])
    return GREY_WALL


@jitable
def _is_open(cell: int) -> bool:
    return (cell >> STATE_SHIFT) & 15 == OPEN


@jitable
def _toggled(cell: int, carried: int) -> int:
    kind, colour, door = cell & 15, cell & 15 << COLOUR_SHIFT, (cell >> STATE_SHIFT) & 15
    if kind == BOX:
        return max(cell >> CONTENTS_SHIFT, EMPTY)
    if kind != DOOR or (door == LOCKED and carried != KEY | colour):
        return cell
    return DOOR | colour | (CLOSED if door == OPEN else OPEN) << STATE_SHIFT


@jitable
def _act(state: Array, settings: Settings, action: int) -> int:
    """Gives the type of the cell that was ahead."""
    direction, carried = state[DIRECTION], state[CARRIED]
    x, y = state[X] + ACROSS[direction], state[Y] + DOWN[direction]
    cell, ahead = _cell(state, settings, x, y), CELLS + y * settings.width + x
    kind = cell & 15
    if action == LEFT:
        state[DIRECTION] = (direction + 3) & 3
    elif action == RIGHT:
        state[DIRECTION] = (direction + 1) & 3
    elif kind == WALL:  # or past the edge
        pass
    elif action == FORWARD and not KEY <= kind <= BOX and _is_open(cell):
        state[X], state[Y] = x, y
    elif action == PICK_UP and KEY <= kind <= BOX and carried == EMPTY:
        state[CARRIED], state[ahead] = cell, EMPTY
    elif action == DROP and kind == EMPTY:
        state[CARRIED], state[ahead] = EMPTY, carried
    elif action == TOGGLE:
        state[ahead] = _toggled(cell, carried)
    return kind


@jitable
def _judge(state: Array, settings: Settings, action: int, faced: int) -> tuple[bool, bool]:
    """Whether the episode ends, and whether it then pays."""
    rule, x, y, target, other = settings.rule, state[X], state[Y], state[TARGET], state[OTHER]
    place = y * settings.width + x
    if action == FORWARD and faced >= GOAL:
        return True, faced == GOAL
    if rule == Rule.OPEN:
        return _is_open(state[CELLS + target]), _is_open(state[CELLS + other])
    if rule == Rule.PICK_UP:
        return state[CARRIED] == target, True
    if rule == Rule.FETCH:
        return state[CARRIED] != EMPTY, state[CARRIED] == target
    if rule == Rule.GO_TO:
        beside = False
        for side in range(4):
            beside |= _cell(state, settings, x + ACROSS[side], y + DOWN[side]) == target
        return action >= TOGGLE, action == DONE and beside
    if rule == Rule.CHOOSE:
        return place in (target, other), place == target
    return False, False


@jitable
def _advance_grid(
    state: Array, settings: Settings, generator: int, action: float, steps: int
) -> tuple[float, bool]:
    choice = TOGGLE if settings.rule == Rule.CHOOSE and action == PICK_UP else int(action)
    faced = _act(state, settings, choice)
    ends, pays = _judge(state, settings, choice, faced)
    return 1 - 0.9 * (steps / settings.max_steps) if ends and pays else 0.0, ends


@jitable
def _show(observation: Array, settings: Settings, column: int, row: int, cell: int) -> None:
    at = settings.image_at + 3 * (column * settings.view_size + row)
    observation[at] = cell & 15
    observation[at + 1] = (cell >> COLOUR_SHIFT) & 15
    observation[at + 2] = (cell >> STATE_SHIFT) & 15


@jitable
def _observe_grid(state: Array, settings: Settings, observation: Array) -> None:
    view, middle = settings.view_size, settings.view_size // 2
    across, down = ACROSS[state[DIRECTION]], DOWN[state[DIRECTION]]
    # Sets of a row's columns are bit masks. Light starts at the agent, in the last row, and
    # passes from each lit, clear cell to its two sides and to the three cells beyond it.
    lit = (1 << view) - 1 if settings.see_through_walls else 1 << middle
    for distance in range(view):
        row = view - 1 - distance
        x = state[X] + across * distance + down * middle
        y = state[Y] + down * distance - across * middle
        clear = 0
        for column in range(view if lit else 0):
            cell = _cell(state, settings, x - down * column, y + across * column)
            _show(observation, settings, column, row, cell)
            clear |= int(cell & 15 != WALL and _is_open(cell)) << column
        passing = 0
        while passing != lit & clear:
            passing = lit & clear
            lit |= passing << 1 | passing >> 1
        for column in range(view):
            if not lit >> column & 1:
                _show(observation, settings, column, row, 0)
        if not settings.see_through_walls:
            lit = passing | passing << 1 | passing >> 1
    _show(observation, settings, middle, view - 1, state[CARRIED])
    observation[settings.direction_at] = state[DIRECTION]
    mission = CELLS + settings.width * settings.height
    for token in range(settings.mission_size):
        observation[settings.mission_at + token] = state[mission + token]


DYNAMICS = Dynamics(take_spare, _advance_grid, _observe_grid)
