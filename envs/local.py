"""Gymnasium environments stepped one after another in this process."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium.utils import seeding
from numpy.typing import NDArray

from oppg.envs.actions import ActionLayout
from oppg.envs.batch import EnvBatch, Outcomes
from oppg.envs.checks import STEP_RESULT, Checks, is_old_step_api, seeded_reset
from oppg.envs.generators import forked_generators, keeping_generators
from oppg.envs.normalisers import PREFIX, Normalisers, Statistics, keeping_statistics, take_earned
from oppg.envs.observations import ObservationError, ObservationLayout
from oppg.envs.replay import ActionLog, generator_state, later_seed, pack, unpack
from oppg.envs.spaces import Env
from oppg.envs.values import as_flag, as_number, info_numbers, is_reset_result
from oppg.errors import UsageError

_OPENING = "opening_normaliser:"  # names the statistics from before an episode's reset


class LocalBatch(EnvBatch):
    backend = "gymnasium"

    def __init__(
        self,
        envs: Sequence[Env],
        name: str,
        observation_layout: ObservationLayout,
        action_layout: ActionLayout,
        masks: bool = True,
        first_index: int = 0,
        info_keys: tuple[str, ...] = (),
    ) -> None:
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise UsageError(f"{name} returned one environment twice. Make a new one at each call.")
        self.observation_layout, self.action_layout = observation_layout, action_layout
        self.observations = np.zeros((len(envs), observation_layout.size), observation_layout.dtype)
        self._envs, self._first_index = envs, first_index
        self._name, self._masks = name, masks
        self.first, self.member = envs[0].unwrapped, envs[0]
        self.info_keys = info_keys
        self._checks = Checks(name, observation_layout, first_index, info_keys)
        self._watches_masks = masks and bool(action_layout.counts)
        self._mask_methods = [
            env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
            for env in envs
        ]
        self._plain_shape = (observation_layout.size,) if observation_layout.plain else None

        self._endings: list[tuple[int, int, dict[str, float]]] = []
        self._log = ActionLog(len(envs), action_layout.size)
        self._seeds = [0] * len(envs)
        self._openings: list[Any] = [None] * len(envs)  # each generator before its last reset
        self._returns = np.zeros(len(envs))
        self._normalisers = [Normalisers(env) for env in envs]
        self._opening_statistics: list[Statistics] = [{}] * len(envs)
        self._taps = [normalisers.tap() for normalisers in self._normalisers]
        self.normalises_rewards = any(self._taps)
        self._waiting: Callable[[], None] | None = None  # a borrower, for an episode's end
        self._was_awaited = False

    @property
    def steps(self) -> int:
        return self._checks.steps

    def reset(self, seeds: Sequence[int]) -> None:
        self._checks.steps = 0
        self._endings = []
        for index, seed in zip(range(len(self._envs)), seeds, strict=True):
            self._start(index, int(seed))
        self._checks.observations(self.observations)

    def step(self, actions: NDArray[np.float32], outcomes: Outcomes, row: int) -> None:
        self._checks.steps += 1
        self._log.append(actions)
        observations, plain_shape = self.observations, self._plain_shape
        rewards, ended, info_keys = [], [], self.info_keys
        for index, action in enumerate(self.action_layout.decode_batch(actions)):
            try:
                result = self._envs[index].step(action)
            except ValueError as error:
                if is_old_step_api(error):
                    raise self._checks.fault(index, STEP_RESULT) from error
                raise
            try:
                observation, reward, terminated, truncated, info = result
            except TypeError, ValueError:
                raise self._checks.fault(index, STEP_RESULT) from None
            rewards.append(reward)
            if info_keys:
                self._checks.info(index, info, outcomes.info[row, index])
            if (terminated or truncated) and (as_flag(terminated) or as_flag(truncated)):
                ended.append((index, as_flag(terminated), as_flag(truncated)))
                self._store(index, observation, info, final=True)
                self._endings.append((self.steps, self._first_index + index, info_numbers(info)))
            elif not info and type(observation) is np.ndarray and observation.shape == plain_shape:
                observations[index] = observation
            else:
                self._store(index, observation, info)

        self._checks.observations(observations)
        self._checks.rewards(rewards, row_rewards := outcomes.rewards[row])
        self._returns += row_rewards
        if self.normalises_rewards:
            pairs = zip(self._taps, rewards, strict=True)
            raw = [take_earned(tap) if tap else reward for tap, reward in pairs]
            self._checks.rewards(raw, outcomes.raw_rewards[row])
        outcomes.next_observations[row] = observations
        outcomes.terminated[row] = outcomes.truncated[row] = False
        for index, terminated, truncated in ended:
            outcomes.terminated[row, index], outcomes.truncated[row, index] = terminated, truncated
            if use := self._waiting:
                self._waiting = None
                use()
            self._start(index)
        if ended:
            self._checks.observations(observations)

    def drain_infos(self) -> list[tuple[int, dict[str, float]]]:
        return [(index, info) for _, index, info in self.drain_endings()]

    def unseen_info_keys(self) -> list[str]:
        return list(self._checks.unseen_keys)

    def drain_endings(self) -> list[tuple[int, int, dict[str, float]]]:
        """With each one's step first, so that those of several shares can be put in order."""
        endings, self._endings = self._endings, []
        return endings

    def statistics(self) -> list[Statistics]:
        return [normalisers.read() for normalisers in self._normalisers]

    def set_statistics(self, statistics: Sequence[Statistics]) -> None:
        for normalisers, state in zip(self._normalisers, statistics, strict=True):
            normalisers.write(state)

    def borrow(self) -> EnvBatch | None:
        return _Borrowed(self) if len(self._envs) == 1 else None

    def snapshot(self) -> list[dict[str, NDArray[Any]]]:
        records = []
        for index, seed in enumerate(self._seeds):
            origin = {"seed": seed, "steps": self._checks.steps, "opening": self._openings[index]}
            origin["awaited"] = self._waiting is not None
            record = {"origin": pack(origin), **self._evidence(index)}
            record |= self._normalisers[index].read()
            for key, array in self._opening_statistics[index].items():
                record[key.replace(PREFIX, _OPENING)] = array
            if (actions := self._log.episode(index)) is not None:
                record["actions"] = actions
            records.append(record)
        return records

    def restore(self, snapshot: Sequence[dict[str, NDArray[Any]]]) -> NDArray[np.bool_]:
        self._endings = []
        exact, episodes = [], []
        for index, record in zip(range(len(self._envs)), snapshot, strict=True):
            origin = unpack(record["origin"])
            self._checks.steps, self._was_awaited = origin["steps"], origin.get("awaited", False)
            exact.append("actions" in record and self._replay(index, origin, record))
            self._normalisers[index].write(record)
            if exact[-1]:
                episodes.append(record["actions"])
            else:
                episodes.append(np.zeros((0, self.action_layout.size), np.float32))
                self._start(index, later_seed(origin["seed"], origin["steps"]))
        self._log.load(episodes)
        self._checks.observations(self.observations)
        return np.array(exact)

    def close(self) -> None:
        envs, self._envs = self._envs, ()
        for env in envs:
            env.close()

    def _start(self, index: int, seed: int | None = None) -> None:
        env = self._envs[index]
        self._opening_statistics[index] = self._normalisers[index].read()
        if seed is None:
            self._openings[index] = generator_state(env)
            result = env.reset()
        else:
            self._seeds[index], self._openings[index] = seed, None
            # The same generator that `reset` makes, in case a wrapper drops the seed.
            env.unwrapped.np_random = seeding.np_random(seed)[0]
            result = seeded_reset(env.reset, seed)
        if not is_reset_result(result):
            raise self._checks.fault(index, "reset must return (observation, info)")
        self._store(index, *result)
        self._log.restart(index)
        self._returns[index] = 0
        if tap := self._taps[index]:
            take_earned(tap)

    def _store(self, index: int, observation: Any, info: Any, final: bool = False) -> None:
        if info is None:
            info = {}
        elif type(info) is not dict and not isinstance(info, Mapping):
            raise self._checks.fault(index, f"info is {info!r:.80}, not a dictionary")
        layout, mask = self.observation_layout, None
        if layout.masked:
            method = self._mask_methods[index]
            mask = method() if method else info.get("action_mask")
        elif self._watches_masks and "action_mask" in info:
            raise self._checks.fault(
                index, "info has an action_mask, but had none at the first reset. Give it there too"
            )
        if type(observation) is np.ndarray and observation.shape == self._plain_shape:
            self.observations[index] = observation
            return
        try:
            layout.encode(observation, self.observations[index], mask, final)
        except ObservationError as error:
            raise self._checks.fault(index, error) from None

    def _evidence(self, index: int) -> dict[str, NDArray[Any]]:
        """What a faithful replay must arrive at."""
        return {
            "observation": self.observations[index].copy(),
            "return": self._returns[index : index + 1].copy(),
            "generator": pack(generator_state(self._envs[index])),
        }

    def _replay(self, index: int, origin: dict[str, Any], record: dict[str, NDArray[Any]]) -> bool:
        env = self._envs[index]
        world = getattr(env.unwrapped, "world", None)
        opening = {key.replace(_OPENING, PREFIX): x for key, x in record.items() if _OPENING in key}
        self._normalisers[index].write(opening)
        # Even for a later episode, as some environments draw their map at the seeded reset.
        self._start(index, origin["seed"])
        # A Box2D world that outlives a reset, as BipedalWalker's does, orders contacts by its
        # history: the replay would match, and the next episode would not.
        if type(world).__name__ == "b2World" and world is getattr(env.unwrapped, "world", None):
            return False
        try:
            if origin["opening"] is not None:
                env.unwrapped.np_random.bit_generator.state = origin["opening"]
                self._normalisers[index].write(opening)
                self._start(index)
            for action in self.action_layout.decode_batch(record["actions"]):
                observation, reward, terminated, truncated, info = env.step(action)
                if as_flag(terminated) or as_flag(truncated):
                    return False
                self._store(index, observation, info)
                self._returns[index] += as_number(reward)
        except Exception:  # these moves raised nothing the first time, so this is another episode
            return False
        if tap := self._taps[index]:
            take_earned(tap)
        evidence = self._evidence(index)
        return all(np.array_equal(record[key], value) for key, value in evidence.items())


class _Borrowed(LocalBatch):
    """Plays in its lender's environment, between two of the lender's episodes or after all."""

    def __init__(self, lender: LocalBatch) -> None:
        layouts = lender.observation_layout, lender.action_layout
        super().__init__(lender._envs, lender._name, *layouts, lender._masks)
        self._lender = lender

    def when_free(self, use: Callable[[], None]) -> None:
        self._lender._waiting = use

    def was_waiting(self) -> bool:
        return self._lender._was_awaited

    @contextmanager
    def held(self) -> Iterator[None]:
        [env], [normalisers] = self._envs, self._normalisers
        with forked_generators(), keeping_generators(env), keeping_statistics(normalisers):
            yield
            # Some environments draw their map at a seeded reset, and keep it.
            self.reset(self._lender._seeds)

    def close(self) -> None:
        """The lender closes it."""
