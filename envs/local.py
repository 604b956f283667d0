"""Gymnasium environments stepped one after another in this process."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.utils import seeding
from numpy.typing import NDArray

from oppg.envs.actions import ActionLayout
from oppg.envs.batch import EnvBatch, Outcomes
from oppg.envs.checks import Checks
from oppg.envs.observations import ObservationError, ObservationLayout
from oppg.envs.replay import ActionLog, generator_state, later_seed, pack, unpack
from oppg.envs.spaces import Env
from oppg.envs.values import info_numbers
from oppg.errors import UsageError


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
            result = self._envs[index].step(action)
            try:
                observation, reward, terminated, truncated, info = result
            except TypeError, ValueError:
                expected = "step must return (observation, reward, terminated, truncated, info)"
                raise self._checks.fault(index, expected) from None
            rewards.append(reward)
            if info_keys:
                self._checks.info(index, info, outcomes.info[row, index])
            if terminated or truncated:
                ended.append((index, bool(terminated), bool(truncated)))
                self._store(index, observation, info, final=True)
                self._endings.append((self.steps, self._first_index + index, info_numbers(info)))
            elif not info and type(observation) is np.ndarray and observation.shape == plain_shape:
                observations[index] = observation
            else:
                self._store(index, observation, info)

        self._checks.observations(observations)
        self._checks.rewards(rewards, row_rewards := outcomes.rewards[row])
        self._returns += row_rewards
        outcomes.next_observations[row] = observations
        outcomes.terminated[row] = outcomes.truncated[row] = False
        for index, terminated, truncated in ended:
            outcomes.terminated[row, index], outcomes.truncated[row, index] = terminated, truncated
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

    def snapshot(self) -> list[dict[str, NDArray[Any]]]:
        records = []
        for index, seed in enumerate(self._seeds):
            origin = {"seed": seed, "steps": self._checks.steps, "opening": self._openings[index]}
            record = {"origin": pack(origin), **self._evidence(index)}
            if (actions := self._log.episode(index)) is not None:
                record["actions"] = actions
            records.append(record)
        return records

    def restore(self, snapshot: Sequence[dict[str, NDArray[Any]]]) -> NDArray[np.bool_]:
        self._endings = []
        exact, episodes = [], []
        for index, record in zip(range(len(self._envs)), snapshot, strict=True):
            origin = unpack(record["origin"])
            self._checks.steps = origin["steps"]
            exact.append("actions" in record and self._replay(index, origin, record))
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
        if seed is None:
            self._openings[index] = generator_state(env)
            result = env.reset()
        else:
            self._seeds[index], self._openings[index] = seed, None
            # The same generator that `reset` makes, in case a wrapper drops the seed.
            env.unwrapped.np_random = seeding.np_random(seed)[0]
            result = env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise self._checks.fault(index, "reset must return (observation, info)")
        self._store(index, *result)
        self._log.restart(index)
        self._returns[index] = 0

    def _store(self, index: int, observation: Any, info: object, final: bool = False) -> None:
        if not isinstance(info, dict):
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
        # Even for a later episode, as some environments draw their map at the seeded reset.
        self._start(index, origin["seed"])
        # A Box2D world that outlives a reset, as BipedalWalker's does, orders contacts by its
        # history: the replay would match, and the next episode would not.
        if type(world).__name__ == "b2World" and world is getattr(env.unwrapped, "world", None):
            return False
        try:
            if origin["opening"] is not None:
                env.unwrapped.np_random.bit_generator.state = origin["opening"]
                self._start(index)
            for action in self.action_layout.decode_batch(record["actions"]):
                observation, reward, terminated, truncated, info = env.step(action)
                if terminated or truncated:
                    return False
                self._store(index, observation, info)
                self._returns[index] += np.asarray(reward, float).item()
        except Exception:  # these moves raised nothing the first time, so this is another episode
            return False
        evidence = self._evidence(index)
        return all(np.array_equal(record[key], value) for key, value in evidence.items())
