"""Layouts for Gymnasium's spaces."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from oppg.envs.actions import ActionLayout, ActionPart, Path
from oppg.envs.missions import BABYAI_MISSION_LENGTH, MINIGRID_MISSION_LENGTH, words
from oppg.envs.observations import ObservationLayout, ObservationPart
from oppg.envs.values import is_reset_result
from oppg.errors import UsageError

Env = gymnasium.Env[Any, Any]
Space = spaces.Space[Any]

_MOST_CHOICES = 2**24  # float32 counts exactly up to here
_MOST_CHANNELS = 16
# Spaces give their type's largest number to mean that there is no bound.
_NO_BOUND = 2**31 - 1


def layouts(env: Env, masks: bool = True) -> tuple[ObservationLayout, ActionLayout]:
    """Resets `env` if that is the only way to learn whether it masks actions."""
    actions = action_layout(env.action_space)
    observations = observation_layout(env.observation_space, env=env)
    if masks and actions.counts and _masks_actions(env):
        observations = observation_layout(env.observation_space, actions.counts, env)
    return observations, actions


def observation_layout(
    space: Space, mask_counts: tuple[int, ...] = (), env: Env | None = None
) -> ObservationLayout:
    """`mask_counts` are the action layout's counts, where actions are masked.

    Only `env` can tell MiniGrid's codes from pixels, as their spaces are alike.
    """
    parts, fits_bytes = [], True
    for path, leaf in _leaves(space, "observation"):
        if not _is_fixed_mission(leaf, env):
            part = _observation_part(path, leaf, env)
            fits_bytes &= _fits_bytes(part, leaf)
            parts.append(part)
    parts = [part for part in parts if part.size]
    if not parts:
        raise UsageError(f"The observation space {space} holds nothing to observe.")
    if mask_counts:
        parts.append(ObservationPart((), "mask", (sum(mask_counts),), mask_counts))
    return ObservationLayout(tuple(parts), "uint8" if fits_bytes else "float32")


def action_layout(space: Space) -> ActionLayout:
    counts: list[int] = []
    bounded: list[bool] = []
    parts = []
    for path, leaf in _leaves(space, "action"):
        if isinstance(leaf, spaces.Box):
            part, has_bounds = _continuous_part(path, leaf, column=len(bounded))
            bounded += has_bounds
        else:
            choices, starts = _choices(path, leaf, "action")
            highs = tuple(start + n - 1 for start, n in zip(starts, choices, strict=True))
            shape, dtype, scale = _shape(leaf), str(leaf.dtype), (1,) * len(starts)
            part = ActionPart(path, shape, dtype, True, len(counts), scale, starts, starts, highs)
            counts += choices
        parts.append(part)
    if not counts and not bounded:
        raise UsageError(f"The action space {space} holds nothing to choose.")
    parts = [p if p.categorical else replace(p, column=p.column + len(counts)) for p in parts]
    return ActionLayout(tuple(counts), tuple(bounded), tuple(parts))


def layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, and then the environment itself."""
    while isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield env
        env = env.env
    yield env


def may_change_rewards(layer: Env) -> bool:
    """Whether a task or wrapper could pay otherwise than MiniGrid's own code does."""
    known = "minigrid.", "gymnasium.core", "gymnasium.wrappers.common"
    owners = [kind for kind in type(layer).__mro__ if vars(kind).keys() & {"step", "_reward"}]
    is_known = all(kind.__module__.startswith(known) for kind in owners)
    return not is_known or isinstance(layer, gymnasium.RewardWrapper)


def _masks_actions(env: Env) -> bool:
    if env.has_wrapper_attr("action_masks"):
        return True
    started: Any = env.reset(seed=0)
    if not is_reset_result(started):
        raise UsageError(f"The reset method of {env.unwrapped} must return (observation, info).")
    return "action_mask" in (started[1] or {})


def _leaves(space: Space, role: str, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield path, space
        return
    named = isinstance(space, spaces.Dict)
    branches = dict(space.spaces if isinstance(space, spaces.Dict) else enumerate(space.spaces))
    if role == "action" and not branches:
        raise _refusal(path, space, role, "It is empty: leave it out.")
    if role == "action" and named and not all(isinstance(key, str) for key in branches):
        raise _refusal(path, space, role, "Give it keys that are strings.")
    for key, branch in branches.items():
        yield from _leaves(branch, role, (*path, key))


def _refusal(path: Path, space: Space, role: str, advice: str) -> UsageError:
    place = f" at {''.join(f'[{key!r}]' for key in path)}" if path else ""
    return UsageError(f"Cannot take the {type(space).__name__} {role} space{place}. {advice}")


def _shape(space: Space) -> tuple[int, ...]:
    return tuple(int(length) for length in space.shape or ())


def _choices(path: Path, space: Space, role: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """How many choices each component has, and its first."""
    counts: Any
    starts: Any
    if isinstance(space, spaces.Discrete):
        counts, starts = space.n, space.start
    elif isinstance(space, spaces.MultiDiscrete):
        counts, starts = space.nvec, space.start
    elif isinstance(space, spaces.MultiBinary):
        counts, starts = np.full(space.shape, 2), np.zeros(space.shape, int)
    else:
        known = "Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of them"
        raise _refusal(path, space, role, f"Add a wrapper that turns it into {known}.")
    if np.any(counts > _MOST_CHOICES):
        raise _refusal(path, space, role, f"It has more than {_MOST_CHOICES:,} choices.")
    return tuple(np.ravel(counts).tolist()), tuple(np.ravel(starts).tolist())


def _continuous_part(path: Path, box: spaces.Box, column: int) -> tuple[ActionPart, list[bool]]:
    whole = not np.issubdtype(box.dtype, np.floating)
    largest = 2.0**53 if whole else float(np.finfo(str(box.dtype)).max)
    low, high = (np.clip(b.astype(float).ravel(), -largest, largest) for b in (box.low, box.high))
    bounded = np.maximum(abs(low), abs(high)) < min(_NO_BOUND, largest)
    # The extra half on each side gives the bounds as wide a share as other whole numbers.
    scale = np.where(bounded, high / 2 - low / 2 + whole / 2, 1)
    # Centred outside a one-sided range, every action would be clipped to the same value.
    offset = np.where(bounded, high / 2 + low / 2, np.clip(0, low, high))
    rows = (tuple(row.tolist()) for row in (scale, offset, low, high))
    return ActionPart(path, _shape(box), str(box.dtype), False, column, *rows), bounded.tolist()


def _observation_part(path: Path, space: Space, env: Env | None) -> ObservationPart:
    shape = _shape(space)
    if _is_a(space, "MissionSpace"):
        return ObservationPart(path, "mission", (_mission_length(space),))
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        counts, starts = _choices(path, space, "observation")
        return ObservationPart(path, "categories", shape, counts, starts if any(starts) else ())
    if isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(shape) == 3:
        if env is not None and shape in _grid_shapes(env):
            whole = any(_is_a(layer, "FullyObsWrapper") for layer in layers(env))
            return ObservationPart(path, "grid", shape, shows_agent=whole)
        first, middle, last = shape
        channels_last = first == middle or (middle != last and last <= first)
        image = (last, first, middle) if channels_last else shape
        if image[0] <= _MOST_CHANNELS and np.all(space.high == 255):
            return ObservationPart(path, "image", image, channels_last=channels_last)
    return ObservationPart(path, "numbers", shape)


def _fits_bytes(part: ObservationPart, space: Space) -> bool:
    if part.kind == "numbers":
        return isinstance(space, spaces.MultiBinary) or space.dtype in (np.uint8, np.bool_)
    return max(part.counts, default=0) <= 256


def _is_a(thing: object, *names: str) -> bool:
    """`isinstance` for MiniGrid's classes, without the cost of importing it."""
    return any(
        kind.__name__ in names and kind.__module__.startswith("minigrid.")
        for kind in type(thing).__mro__
    )


def _grid_shapes(env: Env) -> list[tuple[int, ...]]:
    """The shapes of the arrays of MiniGrid codes that may reach the outermost wrapper."""
    shapes = []
    for layer in layers(env):
        if _is_a(layer, "RGBImgObsWrapper", "RGBImgPartialObsWrapper"):
            break
        if _is_a(layer, "MiniGridEnv", "FullyObsWrapper", "ViewSizeWrapper"):
            shapes += [_shape(leaf) for _, leaf in _leaves(layer.observation_space, "observation")]
    return shapes


def _is_fixed_mission(space: Any, env: Env | None) -> bool:
    # Nothing holds a user's own task to the missions that it declares.
    if env is None or not type(env.unwrapped).__module__.startswith("minigrid."):
        return False
    if not _is_a(space, "MissionSpace") or _is_a(space, "BabyAIMissionSpace"):
        return False
    return all(len(choices) == 1 for choices in space.ordered_placeholders or ())


def _mission_length(space: Any) -> int:
    if _is_a(space, "BabyAIMissionSpace"):
        return BABYAI_MISSION_LENGTH
    longest = [
        max(choices, key=lambda choice: len(words(str(choice))))
        for choices in space.ordered_placeholders or ()
    ]
    return max(MINIGRID_MISSION_LENGTH, len(words(space.mission_func(*longest))))
