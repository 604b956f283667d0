"""A user's own vector environment, in any autoreset mode, as a batch."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate
from numpy.typing import NDArray

from oppg.envs.batch import EnvBatch, Outcomes
from oppg.envs.checks import STEP_RESULT, Checks, is_old_step_api, seeded_reset
from oppg.envs.local import LocalBatch
from oppg.envs.normalisers import Normalisers, Statistics, VectorNormalisers, keeping_statistics
from oppg.envs.observations import ObservationError
from oppg.envs.replay import later_seed, pack, unpack
from oppg.envs.spaces import action_layout, layouts, observation_layout
from oppg.envs.values import as_array, info_numbers
from oppg.errors import UsageError

Vector = VectorEnv[Any, Any, Any]
Infos = Mapping[str, Any] | Sequence[Mapping[str, Any]]


def vector_batch(env: Vector, name: str, masks: bool, info_keys: tuple[str, ...]) -> EnvBatch:
    try:
        if type(env) is SyncVectorEnv:  # stepping its members is faster, and can be resumed
            with keeping_statistics(Normalisers(env.envs[0])):
                both_layouts = layouts(env.envs[0], masks)
            return LocalBatch(env.envs, name, *both_layouts, masks, 0, info_keys)
        return VectorBatch(env, name, masks, info_keys)
    except BaseException:
        env.close()
        raise


class VectorBatch(EnvBatch):
    def __init__(
        self,
        env: Vector,
        name: str,
        masks: bool,
        info_keys: tuple[str, ...] = (),
        backend: str = "vector",
    ) -> None:
        self.backend, self._env, self.info_keys = backend, env, info_keys
        self._mode = _autoreset_mode(env, name)
        if self._mode is AutoresetMode.NEXT_STEP:
            self.restarting = np.zeros(env.num_envs, np.bool_)

        self.first = base = env.unwrapped
        self._has_members = isinstance(base, SyncVectorEnv | AsyncVectorEnv)
        self.action_layout = action_layout(env.single_action_space)
        counts = self.action_layout.counts if masks else ()
        self._mask_method = _mask_method(env) if counts else None
        self._normalisers = VectorNormalisers(env)
        with keeping_statistics(self._normalisers):
            if counts and not (self._mask_method or _gives_masks(env)):
                counts = ()
            with _sample_member(base, self._mode) as member:
                if member is not None and self._mode is AutoresetMode.SAME_STEP:
                    _refuse_reused_buffer(member, name)
                layout = observation_layout(env.single_observation_space, counts, member)
        self.normalises_rewards = self._normalisers.tap()
        self.observation_layout = layout
        self.observations = np.zeros((env.num_envs, layout.size), layout.dtype)
        self._checks = Checks(name, layout, 0, info_keys)
        self._infos: list[tuple[int, dict[str, float]]] = []
        self._seeds = [0] * env.num_envs

    def reset(self, seeds: Sequence[int]) -> None:
        self._seeds = [int(seed) for seed in seeds]
        self._checks.steps = 0
        self._infos = []
        if self.restarting is not None:
            _finish_autoresets(self._env.unwrapped, self.restarting)
            self.restarting[:] = False
        each: Any = self._seeds
        if self._has_members:
            self._store(*self._env.reset(seed=each))
        else:  # Gymnasium's interface promises only that one number is taken
            self._store(*seeded_reset(self._env.reset, each[0], len(each)))
        self._normalisers.forget_rewards()

    def step(self, actions: NDArray[np.float32], outcomes: Outcomes, row: int) -> None:
        self._checks.steps += 1
        layout = self.action_layout
        decoded = layout.nest([part.decode(actions) for part in layout.parts])
        try:
            result = self._env.step(decoded)
        except ValueError as error:
            if is_old_step_api(error):
                raise self._checks.fault(0, STEP_RESULT) from error
            raise
        if len(result) != 5:
            raise self._checks.fault(0, STEP_RESULT)
        batch, rewards, terminated, truncated, infos = result
        self._checks.rewards(rewards, outcomes.rewards[row])
        outcomes.terminated[row] = as_array(terminated).ravel()
        outcomes.truncated[row] = as_array(truncated).ravel()
        if self.normalises_rewards:
            raw = self._normalisers.raw_rewards(outcomes.terminated[row])
            self._checks.rewards(raw, outcomes.raw_rewards[row])
            if self.restarting is not None:
                outcomes.raw_rewards[row, self.restarting] = 0
        ended = outcomes.terminated[row] | outcomes.truncated[row]
        same_step = self._mode is AutoresetMode.SAME_STEP
        if self.info_keys:
            self._store_info(infos, ended & same_step, outcomes.info[row])
        self._store(batch, infos, final=None if same_step else ended)
        finals = outcomes.next_observations[row]
        finals[:] = self.observations
        if self.restarting is not None:
            self.restarting[:] = ended
        if not np.count_nonzero(ended):
            return

        for index in np.flatnonzero(ended).tolist():
            info = _member_info(infos, index)
            if same_step:
                if "final_obs" not in info:
                    raise self._checks.fault(index, "an episode ended with no info['final_obs']")
                final, info = info["final_obs"], info.get("final_info", {})
                self._encode(index, final, finals, info.get("action_mask"), final=True)
            self._infos.append((index, info_numbers(info)))
        self._checks.observations(finals)
        if self._mode is AutoresetMode.DISABLED:
            self._store(*self._env.reset(options={"reset_mask": ended}), only=ended)

    def drain_infos(self) -> list[tuple[int, dict[str, float]]]:
        infos, self._infos = self._infos, []
        return infos

    def unseen_info_keys(self) -> list[str]:
        return list(self._checks.unseen_keys)

    def statistics(self) -> list[Statistics]:
        return self._normalisers.read()

    def set_statistics(self, statistics: Sequence[Statistics]) -> None:
        self._normalisers.write(statistics)
        self._normalisers.forget_rewards()

    def snapshot(self) -> list[dict[str, NDArray[Any]]]:
        return [
            {"origin": pack([seed, self._checks.steps]), **statistics}
            for seed, statistics in zip(self._seeds, self.statistics(), strict=True)
        ]

    def restore(self, snapshot: Sequence[dict[str, NDArray[Any]]]) -> NDArray[np.bool_]:
        origins = [unpack(record["origin"]) for record in snapshot]
        self.set_statistics(snapshot)
        with keeping_statistics(self._normalisers):
            self.reset([later_seed(seed, steps) for seed, steps in origins])
        self._checks.steps = origins[0][1]
        return np.zeros(len(snapshot), np.bool_)

    def close(self) -> None:
        self._env.close()

    def _store(
        self,
        batch: Any,
        infos: Infos,
        final: NDArray[np.bool_] | None = None,
        only: NDArray[np.bool_] | None = None,
    ) -> None:
        """A partial reset gives masks for `only` some, so the other rows stay as they are."""
        layout, rows = self.observation_layout, self.observations
        if hasattr(batch, "detach"):
            batch = as_array(batch)
        is_numbers = type(batch) is np.ndarray and batch.dtype.kind in "fiub"
        if layout.plain and is_numbers and batch.shape == rows.shape:
            np.copyto(rows, batch, where=True if only is None else only[:, None])
        else:
            members = list(iterate(self._env.observation_space, batch))
            if len(members) != len(rows):
                raise self._checks.fault(0, f"{len(members)} observations came, not {len(rows)}")
            masks = self._mask_method() if self._mask_method else None
            for index in range(len(rows)) if only is None else np.flatnonzero(only).tolist():
                mask = None
                if layout.masked:
                    info = _member_info(infos, index)
                    mask = info.get("action_mask") if masks is None else masks[index]
                self._encode(index, members[index], rows, mask, final is not None and final[index])
        self._checks.observations(rows)

    def _store_info(self, infos: Infos, restarted: NDArray[np.bool_], out: NDArray[Any]) -> None:
        """The `info` of a reset is no step's own."""
        for index, row in enumerate(out):
            idle = self.restarting is not None and self.restarting[index]
            info = {} if idle else _member_info(infos, index)
            self._checks.info(index, info.get("final_info") if restarted[index] else info, row)

    def _encode(
        self, index: int, observation: Any, rows: NDArray[Any], mask: Any, final: bool
    ) -> None:
        try:
            self.observation_layout.encode(observation, rows[index], mask, final)
        except ObservationError as error:
            raise self._checks.fault(index, error) from None


def _autoreset_mode(env: Vector, name: str) -> AutoresetMode:
    try:
        mode = AutoresetMode(env.metadata.get("autoreset_mode"))
    except ValueError:
        raise UsageError(
            f"{name} does not say when it restarts. Set its metadata['autoreset_mode'] to one of "
            "gymnasium.vector.AutoresetMode."
        ) from None
    # Only with shared memory does a partial reset cancel the reset that it has planned.
    if mode is AutoresetMode.NEXT_STEP and type(env) is AsyncVectorEnv and env.shared_memory:
        return AutoresetMode.DISABLED
    return mode


def _finish_autoresets(base: Vector, pending: NDArray[np.bool_]) -> None:
    """An AsyncVectorEnv with no shared memory would still make them after a reset."""
    if isinstance(base, AsyncVectorEnv) and not base.shared_memory:
        for index in np.flatnonzero(pending):
            base.parent_pipes[index].send(("step", None))  # which this member spends on a reset
            base.parent_pipes[index].recv()


def _gives_masks(env: Vector) -> bool:
    infos = env.reset(seed=0)[1]
    return "action_mask" in (infos if isinstance(infos, Mapping) else _member_info(infos, 0))


def _sample_member(base: Vector, mode: AutoresetMode) -> AbstractContextManager[Any]:
    """Another copy is opened only where the space leaves a question."""
    if isinstance(base, SyncVectorEnv):
        return nullcontext(base.envs[0])
    space = base.single_observation_space
    is_clear = isinstance(space, Box | Discrete) and len(space.shape or ()) < 3
    if isinstance(base, AsyncVectorEnv) and (mode is AutoresetMode.SAME_STEP or not is_clear):
        return closing(base.env_fns[0]())
    return nullcontext()


def _mask_method(env: Vector) -> Any:
    base = env.unwrapped
    for owner in env, base:
        if hasattr(owner, "action_masks"):
            return owner.action_masks
    if isinstance(base, SyncVectorEnv | AsyncVectorEnv) and all(
        base.call("has_wrapper_attr", "action_masks")
    ):
        return lambda: base.call("action_masks")
    return None


def _member_info(infos: Infos | None, index: int) -> Mapping[str, Any]:
    """Gymnasium's `_key` says which members have `key`."""
    if not isinstance(infos, Mapping):
        return (infos and infos[index]) or {}
    info = {}
    for key, values in infos.items():
        if str(key).startswith("_") or (f"_{key}" in infos and not infos[f"_{key}"][index]):
            continue
        if isinstance(values, Mapping):
            info[key] = _member_info(values, index)
        elif isinstance(values, list | tuple) or np.ndim(values):
            info[key] = values[index]
    return info


def _refuse_reused_buffer(member: Any, name: str) -> None:
    first, second = (member.reset(seed=0)[0] for _ in range(2))
    for part in observation_layout(member.observation_space).parts:
        if np.shares_memory(np.asarray(part.find(first)), np.asarray(part.find(second))):
            raise UsageError(
                f"{name} reuses one array for every observation, so Gymnasium's same-step mode "
                "overwrites each episode's last. Return a copy, or use another autoreset_mode."
            )
