"""Finding what a user names: environment ids, and the modules of plug-ins."""

import difflib
import importlib
import importlib.metadata
import sys
from pathlib import Path
from types import ModuleType

import gymnasium
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.envs.registration import find_highest_version

from oppg.errors import UsageError

# Each id's model, and the time limit that rollouts need and the exact path ignores.
_TASKS = {
    "oppg/FourRooms-v0": ("four_rooms", 500),
    "oppg/Grid-v0": ("drawn_grid", 500),
    "oppg/Chain-v0": ("chain", 100),
    "oppg/RandomMDP-v0": ("random_mdp", 100),
}


def find_registration(env_id: str) -> Registration:
    """Gymnasium's record of `Id` or `module:Id`, after importing whatever registers it."""
    module_name, _, name = env_id.rpartition(":")
    module = import_plugin(module_name) if module_name else None
    if name.startswith("oppg/"):
        register_ours()
    if not _registered(name) and name.lower().startswith(("minigrid", "babyai")):
        importlib.import_module("minigrid")
    if not _registered(name):
        _register_installed()
    if found := _registered(name):
        return found

    register_ours()
    known = {key.lower(): key for key in gymnasium.registry}
    near = [known[key] for key in difflib.get_close_matches(name.lower(), known)]
    raise UsageError(
        f"There is no environment {name!r}. "
        + (f"Did you mean {' or '.join(near)}? " if near else "")
        + (
            f"{module.__file__ or module_name} was imported, but does not register it."
            if module
            else f"If a module of yours registers it, write env.id=that_module:{name}."
        )
    )


def import_plugin(name: str) -> ModuleType:
    """Imports an installed module, or else one from the working folder."""
    if not all(word.isidentifier() for word in name.split(".")) or name.endswith(".py"):
        raise UsageError(f"{name!r} is not a module's name. Write tasks.maze for tasks/maze.py.")
    folder = str(Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)  # last, so that it hides no installed package
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise UsageError(f"Cannot import {name}: {error}. Install that package.") from error
        raise UsageError(
            f"There is no module {name!r}, either installed or in {folder}."
        ) from error


def _registered(name: str) -> Registration | None:
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    namespace, _, unversioned = name.rpartition("/")
    latest = find_highest_version(namespace or None, unversioned)
    return gymnasium.registry.get(f"{name}-v{latest}")


def register_ours() -> None:
    """Makes our own environments known to Gymnasium. It can be called again."""
    for name, (maker, time_limit) in _TASKS.items():
        if name not in gymnasium.registry:
            entry_point = f"oppg.envs.finite.tasks:{maker}"
            gymnasium.register(name, entry_point, max_episode_steps=time_limit)


def _register_installed() -> None:
    for entry in importlib.metadata.entry_points(group="oppg.envs"):
        import_plugin(entry.module)
        if callable(register := entry.load()):
            register()
