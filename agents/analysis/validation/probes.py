"""Small MDPs in which the usual faults of an estimator cannot hide."""

from typing import NamedTuple

import numpy as np

from oppg.envs.finite.environment import FiniteEnv
from oppg.envs.finite.model import FiniteModel, Outcome
from oppg.envs.making import EnvSpec


class Problem(NamedTuple):
    name: str
    env: EnvSpec
    gamma: float


def _time_limit() -> FiniteEnv:
    """A corridor whose far end keeps paying, so most of the value lies beyond the time limit.

    The way on alternates between the actions, so the best shared policy is random.
    """
    table = []
    for state in range(4):
        on = [(1.0, min(state + 1, 3), float(state == 3), False)]
        back = [(1.0, max(state - 1, 0), 0.0, False)]
        table.append([back, on] if state % 2 else [on, back])
    return FiniteEnv(FiniteModel.from_table(table, [0.5, 0.5, 0, 0], time_limit=3))


def _discount() -> FiniteEnv:
    """A ladder whose later rungs pay more, but count for less. The best-paid actions are masked."""
    table, mask = [], np.ones((4, 3), np.bool_)
    for state in range(4):
        climb = [(1.0, min(state + 1, 3), state + 1.0, state == 3)]
        slip = [(0.8, state, -1.0, False), (0.2, state, -1.0, True)]
        cheat = [(1.0, 0, 0.0 if state % 2 else 20.0, False)]
        table.append([slip, climb, cheat] if state % 2 else [climb, slip, cheat])
        mask[state, 2] = state % 2
    return FiniteEnv(FiniteModel.from_table(table, [1, 0, 0, 0], mask=mask, time_limit=20))


def _luck() -> FiniteEnv:
    """A sure reward, or a gamble that is worse on average in two states and better in the third."""
    table: list[list[list[Outcome]]] = []
    for state, mean in enumerate([-1.5, 1.5, -1.0]):
        following, ends = (state + 1) % 3, state == 2
        gamble = [(0.25, following, mean + 3, ends), (0.75, following, mean - 1, ends)]
        table.append([[(1.0, following, 0.0, ends)], gamble])
    return FiniteEnv(FiniteModel.from_table(table, [0.5, 0.25, 0.25]))


PROBES = (
    Problem("time limit probe", EnvSpec(factory=_time_limit), gamma=0.9),
    Problem("discount probe", EnvSpec(factory=_discount), gamma=0.5),
    Problem("luck probe", EnvSpec(factory=_luck), gamma=0.8),
)
