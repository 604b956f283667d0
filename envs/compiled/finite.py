"""Environments that are a table of outcomes: our finite models, and Gymnasium's toy text."""

from typing import Any, NamedTuple

import numpy as np

from oppg.envs.compiled.task import Array, Dynamics, Task, jitable, uniform
from oppg.envs.finite.model import FiniteModel
from oppg.envs.observations import ObservationLayout


class Tables(NamedTuple):
    """As in `FiniteModel`."""

    start_thresholds: Array
    offsets: Array
    thresholds: Array
    next_state: Array
    reward: Array
    terminated: Array
    allowed: Array


@jitable
def _start(state: Array, tables: Tables, generator: int) -> None:
    state[0] = np.searchsorted(tables.start_thresholds, uniform(generator), "right")


@jitable
def _advance_finite(
    state: Array, tables: Tables, generator: int, action: float, steps: int
) -> tuple[float, bool]:
    actions = tables.allowed.shape[1]
    if not 0 <= action < actions:
        raise ValueError("An action is outside the action space.")
    outcome, draw = tables.offsets[state[0] * actions + int(action)], uniform(generator)
    while tables.thresholds[outcome] <= draw:
        outcome += 1
    state[0] = tables.next_state[outcome]
    return tables.reward[outcome], tables.terminated[outcome]


@jitable
def _observe(state: Array, tables: Tables, observation: Array) -> None:
    """The state's index, and its mask if the layout has room for one."""
    observation[0] = state[0]
    for action in range(len(observation) - 1):
        observation[1 + action] = tables.allowed[state[0], action]


def _task(model: FiniteModel) -> Task:
    tables = Tables(*(getattr(model, name) for name in Tables._fields))
    return Task(Dynamics(_start, _advance_finite, _observe), tables, np.zeros(1, np.int64))


def own_model(env: Any, layout: ObservationLayout) -> Task:
    return _task(env.finite_model())


def toy_text(env: Any, layout: ObservationLayout) -> Task | None:
    options = env.spec.kwargs
    random_lake = options.get("desc") is None and options.get("map_name", "") is None
    if random_lake or options.get("fickle_passenger"):
        return None
    mask = np.array([env.action_mask(state) for state in env.P], bool) if layout.masked else None
    return _task(FiniteModel.from_table(env.P, env.initial_state_distrib, mask=mask))
