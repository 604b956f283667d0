"""From a description of an environment to a batch of them, in the backend that suits it."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from gymnasium.vector import VectorEnv

from oppg.envs.actions import ActionLayout
from oppg.envs.batch import EnvBatch
from oppg.envs.compiled import compiled_batch
from oppg.envs.normalisers import Normalisers, keeping_statistics
from oppg.envs.observations import ObservationLayout
from oppg.envs.pool import MujocoPool
from oppg.envs.recipe import Recipe, usable_cores, worthwhile_processes
from oppg.envs.spaces import Env, layers, layouts, may_change_rewards
from oppg.envs.spec import EnvSpec as EnvSpec
from oppg.envs.spec import env_maker, explained
from oppg.envs.spec import make_env as make_env
from oppg.envs.vector import VectorBatch, vector_batch
from oppg.envs.workers import WorkerBatch
from oppg.errors import UsageError


class Spaces(NamedTuple):
    observations: ObservationLayout
    actions: ActionLayout
    has_own_count: bool  # a user's vector environment, whose number of members is not ours to say
    has_own_rewards: bool  # for a grid: whether they may be on another scale than MiniGrid's


def spaces_of(spec: EnvSpec) -> Spaces:
    """Makes one environment, and closes it."""
    with make_batch(spec, 1) as sample:
        if sample.member is None:
            has_own_rewards = sample.backend != "compiled"
        else:
            has_own_rewards = any(map(may_change_rewards, layers(sample.member)))
        has_own_count = len(sample.observations) > 1
        return Spaces(
            sample.observation_layout, sample.action_layout, has_own_count, has_own_rewards
        )


def make_batch(spec: EnvSpec, count: int, info_keys: Sequence[str] = ()) -> EnvBatch:
    """`count` environments, or as many as the user's own vector environment has.

    Each step's `info[key]` goes into `Outcomes.info`, for each of `info_keys`.
    """
    keys = tuple(info_keys)
    if count < 1:
        raise UsageError(f"A batch needs at least one environment, not {count}.")
    if keys and spec.backend in ("compiled", "envpool"):
        raise UsageError(
            f"env.backend={spec.backend} gives no info, and info[{keys[0]!r}] is needed. "
            "Use env.backend=auto."
        )
    if spec.backend in ("auto", "compiled") and not keys and (batch := compiled_batch(spec, count)):
        return batch
    if spec.backend == "compiled":
        raise UsageError(
            f"No compiled environment equals {spec.name} with these kwargs and wrappers. "
            "Use env.backend=auto."
        )
    if spec.backend == "envpool":
        if spec.id is None or spec.kwargs or spec.wrappers:
            raise UsageError("env.backend=envpool takes only an id, with no kwargs or wrappers.")
        return VectorBatch(MujocoPool(spec.id, count), spec.name, spec.masks, backend="envpool")

    make = env_maker(spec, count)
    first = make()
    if isinstance(first, VectorEnv):
        if spec.backend == "workers":
            first.close()
            raise UsageError(f"{spec.name} is a vector environment already. Use env.backend=auto.")
        return vector_batch(first, spec.name, spec.masks, keys)
    with ExitStack() as on_failure:
        on_failure.callback(first.close)
        source = None if spec.wrappers or spec.factory else type(first.unwrapped)
        with (
            explained(f"Cannot start {spec.name}", source, spec.kwargs),
            keeping_statistics(Normalisers(first)),
        ):
            recipe = Recipe(make, spec.name, *layouts(first, spec.masks), spec.masks, keys)
        batch = _spread(spec, recipe, first, count)
        on_failure.pop_all()
    return batch


def _spread(spec: EnvSpec, recipe: Recipe, first: Env, count: int) -> EnvBatch:
    if spec.backend == "workers" and count > 1:
        return WorkerBatch(recipe, first, count, max(2, usable_cores()))
    # Python objects may share state with their caller, which another process would not see.
    named = spec.id is not None and not any(callable(wrapper) for wrapper in spec.wrappers)
    if spec.backend == "auto" and named:
        processes, trial = worthwhile_processes(recipe, count)
        if processes > 1:
            with suppress(UsageError):  # a worker cannot make it, or makes it differently
                return WorkerBatch(recipe, first, count, processes, trial)
    return recipe.batch(range(count), first)
