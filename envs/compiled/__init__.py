"""Environments whose steps run in numba, and give exactly what upstream's give."""

import importlib
from typing import Any

from gymnasium.wrappers import TimeLimit

from oppg.envs.batch import EnvBatch
from oppg.envs.compiled.task import Task
from oppg.envs.registry import find_registration
from oppg.envs.spaces import layers, layouts
from oppg.envs.spec import EnvSpec, make_env

# By entry point, as an id can be registered again for another class: the function here that
# takes the environment and its observation layout, and gives a task or None.
_TASKS = {
    "gymnasium.envs.classic_control.acrobot": "classic.acrobot",
    "gymnasium.envs.classic_control.cartpole": "classic.cart_pole",
    "gymnasium.envs.classic_control.continuous_mountain_car": "classic.continuous_mountain_car",
    "gymnasium.envs.classic_control.mountain_car": "classic.mountain_car",
    "gymnasium.envs.classic_control.pendulum": "classic.pendulum",
    "gymnasium.envs.toy_text.cliffwalking": "finite.toy_text",
    "gymnasium.envs.toy_text.frozen_lake": "finite.toy_text",
    "gymnasium.envs.toy_text.taxi": "finite.toy_text",
    "minigrid.envs": "grid_tasks.grid_task",
    "oppg.envs.finite.tasks": "finite.own_model",
}


def compiled_batch(spec: EnvSpec, count: int) -> EnvBatch | None:
    """None, and with numba not imported, unless a compiled environment equals this one."""
    if spec.id is None or spec.wrappers:
        return None
    entry_point = find_registration(spec.id).entry_point
    maker = _TASKS.get(entry_point.partition(":")[0]) if isinstance(entry_point, str) else None
    if maker is None:
        return None
    # Upstream's own constructor checks the kwargs, and tasks read their settings from its result.
    env = make_env(spec)
    wrappers: list[Any] = list(layers(env))[:-1]
    if env.render_mode == "human" or any(type(layer) is not TimeLimit for layer in wrappers):
        return None
    both_layouts = layouts(env, spec.masks)
    module, function = f"{__name__}.{maker}".rsplit(".", 1)
    make_task = getattr(importlib.import_module(module), function)
    task: Task | None = make_task(env.unwrapped, both_layouts[0])
    if task is None:
        return None

    from oppg.envs.compiled.batch import CompiledBatch

    limit = min([task.limit, *(wrapper._max_episode_steps for wrapper in wrappers)])
    return CompiledBatch(task._replace(limit=limit), both_layouts, count)
