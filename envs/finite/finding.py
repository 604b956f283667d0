"""The true finite model of an environment, or the reason that it has none."""

from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from oppg.envs.finite.choices import NoModel
from oppg.envs.finite.model import FiniteModel
from oppg.envs.spaces import Env, layers, layouts
from oppg.envs.spec import EnvSpec, opened
from oppg.errors import UsageError

# For MiniGrid, whose states must be found one by one. A model that is given may be of any size.
MOST_ENUMERATED = 10_000

# Wrappers that change nothing in the model, or only its time limit.
_NEUTRAL = {"TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics"}
# Wrappers whose observation depends on the state alone.
_VIEWS = {
    "FilterObservation",
    "FlattenObservation",
    "FlatObsWrapper",
    "FullyObsWrapper",
    "ImgObsWrapper",
    "OneHotPartialObsWrapper",
    "ViewSizeWrapper",
}


def finite_model(
    spec: EnvSpec, max_states: int = MOST_ENUMERATED, env: Env | None = None
) -> FiniteModel:
    """With each state's flat observation, the action masks and the time limit of rollouts."""
    with opened(spec, env) as env:
        try:
            return _model(env, spec.masks, max_states)
        except NoModel as reason:
            raise UsageError(
                f"{spec.name} has no finite model: {reason}. Use a toy-text, small MiniGrid or "
                "oppg/ environment, or give yours a finite_model() method."
            ) from None


def _model(env: Env, masks: bool, max_states: int) -> FiniteModel:
    wrappers: list[Any] = list(layers(env))[-2::-1]  # the innermost first
    for kind in map(type, wrappers):
        upstream = kind.__module__.startswith(("gymnasium.", "minigrid."))
        if not (upstream and kind.__name__ in _NEUTRAL | _VIEWS):
            raise NoModel(f"the wrapper {kind.__name__} may change its rewards, moves or view")
    if not isinstance(env.action_space, gymnasium.spaces.Discrete):
        raise NoModel(f"its actions are {env.action_space}, not Discrete")
    views = [wrapper for wrapper in wrappers if type(wrapper).__name__ in _VIEWS]

    def look(observation: Any) -> Any:
        for view in views:
            observation = view.observation(observation)
        return observation

    layout, actions = layouts(env, masks)
    core: Any = env.unwrapped
    if not hasattr(core, "finite_model") and hasattr(core, "gen_obs_grid"):
        if not max_states:
            raise NoModel("its states would have to be enumerated")
        from oppg.envs.finite.minigrid import minigrid_model

        model, seen = minigrid_model(core, look, max_states)
    else:
        model = _own_model(core) if hasattr(core, "finite_model") else _toy_text_model(core)
        seen = [look(observation) for observation in _observations(core, model.states)]
    if (model.actions,) != actions.counts:
        raise NoModel(f"its model has {model.actions} actions, but its space {actions.counts[0]}")
    if layout.masked and model.mask is None:
        raise NoModel("it masks actions, but its model has no mask")

    flat = np.zeros((model.states, layout.size), layout.dtype)
    for observation, row, mask in zip(seen, flat, model.allowed, strict=True):
        layout.encode(observation, row, mask)
    limits = [model.time_limit, *(getattr(each, "_max_episode_steps", None) for each in wrappers)]
    return replace(
        model,
        mask=model.mask if layout.masked else None,
        time_limit=min(filter(None, limits), default=None),
        observations=flat,
        observation_layout=layout,
    )


def _own_model(core: Any) -> FiniteModel:
    for kind in type(core).__mro__:
        if "finite_model" in vars(kind):
            break
        if changed := {"step", "reset"} & vars(kind).keys():
            raise NoModel(f"it changes {min(changed)}() but inherits finite_model()")
    model = core.finite_model()
    if not isinstance(model, FiniteModel):
        raise NoModel(f"its finite_model() returned {type(model).__name__}, not a FiniteModel")
    return model


def _toy_text_model(core: Any) -> FiniteModel:
    methods = type(core).step, type(core).reset
    upstream = all(method.__module__.startswith("gymnasium.envs.toy_text") for method in methods)
    if not (upstream and hasattr(core, "P")):
        raise NoModel("it offers no table of its transitions that we can rely on")
    if getattr(core, "fickle_passenger", False):
        raise NoModel("fickle_passenger changes the destination, which its table P leaves out")
    masked = hasattr(core, "action_mask")
    mask = np.array([core.action_mask(state) for state in core.P], np.bool_) if masked else None
    return FiniteModel.from_table(core.P, core.initial_state_distrib, mask=mask)


def _observations(core: Any, states: int) -> list[Any]:
    if hasattr(core, "observation_of"):
        return [core.observation_of(state) for state in range(states)]
    if (
        not isinstance(space := core.observation_space, gymnasium.spaces.Discrete)
        or space.n != states
    ):
        raise NoModel(
            "its observation is not the state's index, and it has no observation_of(state)"
        )
    return list(range(space.start, space.start + states))
