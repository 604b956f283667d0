"""Our own finite environments."""

from pathlib import Path

import numpy as np

from oppg.envs.finite.environment import FiniteEnv
from oppg.envs.finite.grids import grid_model, read_grid
from oppg.envs.finite.model import FiniteModel
from oppg.errors import UsageError

FOUR_ROOMS = """
#############
#.....#....G#
#.....#.....#
#...........#
#.....#.....#
#.....#.....#
##.####.....#
#.....###.###
#.....#.....#
#.....#.....#
#...........#
#S....#.....#
#############
"""


def four_rooms() -> FiniteEnv:
    return FiniteEnv(grid_model(FOUR_ROOMS))


def drawn_grid(path: str | Path | None = None) -> FiniteEnv:
    if path is None:
        raise UsageError("oppg/Grid-v0 needs a drawing. Add +env.kwargs.path=my_grid.txt.")
    return FiniteEnv(read_grid(str(path)))


def chain(states: int = 5, slip: float = 0.2) -> FiniteEnv:
    """Action 0 moves on, and pays 10 in the last state. Action 1 goes back to the first for 2.

    With probability `slip` the other action happens.
    """
    _check_whole(1, states=states)
    _check_chance(slip=slip)
    table = []
    for state in range(states):
        forward = min(state + 1, states - 1), 10.0 * (state == states - 1), False
        back = 0, 2.0, False
        table.append(
            [[(1 - slip, *forward), (slip, *back)], [(1 - slip, *back), (slip, *forward)]],
        )
    return FiniteEnv(FiniteModel.from_table(table, np.arange(states) == 0))


def random_mdp(
    states: int = 10, actions: int = 3, outcomes: int = 3, termination: float = 0.1, seed: int = 0
) -> FiniteEnv:
    """Each action has `outcomes` outcomes, with random chances, next states and rewards in [0, 1).

    About the share `termination` of all outcomes end the episode.
    """
    _check_whole(1, states=states, actions=actions, outcomes=outcomes)
    _check_whole(0, seed=seed)
    _check_chance(termination=termination)
    random = np.random.default_rng(seed)
    pairs = states * actions
    model = FiniteModel(
        start=random.dirichlet(np.ones(states)),
        offsets=np.arange(pairs + 1) * outcomes,
        probability=random.dirichlet(np.ones(outcomes), pairs).ravel(),
        next_state=random.integers(states, size=pairs * outcomes),
        reward=random.random(pairs * outcomes),
        terminated=random.random(pairs * outcomes) < termination,
    )
    return FiniteEnv(model)


def _check_whole(least: int, **settings: object) -> None:
    for name, value in settings.items():
        if not isinstance(value, int | np.integer) or value < least:
            raise UsageError(f"{name} must be an integer of at least {least}, not {value!r}.")


def _check_chance(**settings: object) -> None:
    for name, value in settings.items():
        if not isinstance(value, int | float) or not 0 <= value <= 1:
            raise UsageError(f"{name} must be a probability from 0 to 1, not {value!r}.")
