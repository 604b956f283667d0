"""The running statistics of Gymnasium's NormalizeObservation and NormalizeReward.

They are plain arrays, with names such as `normaliser/observation/0/mean`. Wrappers of a kind are
counted from the inside, so a vector environment's statistics fit a single one's wrappers too.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers.utils import RunningMeanStd
from numpy.typing import NDArray

from oppg.envs.spaces import layers
from oppg.errors import UsageError

Statistics = dict[str, NDArray[Any]]
PREFIX = "normaliser/"
_MOMENTS = {"observation": "obs_rms", "reward": "return_rms"}  # each kind's attribute
_KINDS = {
    "observation": (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation),
    "reward": (wrappers.NormalizeReward, wrappers.vector.NormalizeReward),
}


class Normalisers:
    """Those of one environment, and of the vector wrappers around it."""

    def __init__(self, *stacks: Any) -> None:
        """`stacks` are environments, the innermost first."""
        inside_out = [layer for stack in stacks for layer in [*layers(stack)][::-1]]
        self.of_kind: dict[str, list[Any]] = {
            kind: [x for x in inside_out if isinstance(x, classes) or _stands_for(x, kind)]
            for kind, classes in _KINDS.items()
        }
        self._named = [
            (f"{PREFIX}{kind}/{depth}/", wrapper, _MOMENTS[kind])
            for kind, found in self.of_kind.items()
            for depth, wrapper in enumerate(found)
        ]

    def read(self) -> Statistics:
        state: Statistics = {}
        for name, wrapper, attribute in self._named:
            moments = getattr(wrapper, attribute)
            values = {key: getattr(moments, key) for key in ("mean", "var", "count")}
            values["updates"] = wrapper.update_running_mean and type(moments) is not _Frozen
            if hasattr(wrapper, "discounted_reward"):
                values["discounted_reward"] = wrapper.discounted_reward
            state |= {name + key: np.array(value) for key, value in values.items()}
        return state

    def write(self, state: Mapping[str, NDArray[Any]]) -> None:
        """A wrapper of which `state` says nothing is left as it is."""
        for name, wrapper, attribute in self._named:
            if name + "mean" not in state:
                continue
            moments, mean = getattr(wrapper, attribute), state[name + "mean"]
            if attribute == "obs_rms" and mean.shape != moments.mean.shape:
                raise UsageError(
                    f"NormalizeObservation was trained on the shape {mean.shape}, and is given "
                    f"{moments.mean.shape} here. Use the wrappers of training, in their order."
                )
            moments.mean, moments.var = mean.copy(), state[name + "var"].copy()
            moments.count = state[name + "count"].item()
            if name + "updates" in state:
                wrapper.update_running_mean = state[name + "updates"].item()
            if name + "discounted_reward" in state:
                wrapper.discounted_reward = state[name + "discounted_reward"].copy()

    def tap(self) -> Any:
        """What adds up, in `earned`, the rewards that the innermost NormalizeReward is given."""
        if not self.of_kind["reward"]:
            return None
        inner = self.of_kind["reward"][0]
        if not isinstance(inner.env, _Tap | _VectorTap):
            inner.env = (_VectorTap if isinstance(inner, VectorEnv) else _Tap)(inner.env)
        return inner.env


class _Tap(gymnasium.Wrapper[Any, Any, Any, Any]):
    earned: Any = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.earned = self.earned + result[1]
        return result


class _VectorTap(VectorWrapper[Any, Any, Any, Any, Any]):
    earned: Any = 0.0

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        self.earned = self.earned + result[1]
        return result


def take_earned(tap: Any) -> Any:
    earned, tap.earned = tap.earned, 0.0
    return earned


class _Frozen(RunningMeanStd):
    """For another process, where only the outermost wrapper's switch can be reached."""

    def update(self, x: Any) -> None:
        pass


class _Remote:
    """A copy of what a wrapper in an AsyncVectorEnv's process holds."""

    update_running_mean = True

    def __init__(self, **attributes: Any) -> None:
        vars(self).update(attributes)


def _stands_for(layer: object, kind: str) -> bool:
    return isinstance(layer, _Remote) and hasattr(layer, _MOMENTS[kind])


class VectorNormalisers:
    """Those of each member of a vector environment."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self._env = env
        self._base: Any = env.unwrapped
        self._remote: list[list[str]] = []  # the attributes of each kind of wrapper that is there
        self._taps: list[Any] = []
        self._gammas = self._returns = np.zeros(0)
        if isinstance(self._base, AsyncVectorEnv):
            groups = ["obs_rms"], ["return_rms", "discounted_reward"]
            self._remote = [
                group
                for group in groups
                if all(all(self._base.call("has_wrapper_attr", name)) for name in group)
            ]

    def read(self) -> list[Statistics]:
        return [member.read() for member in self._members(self._fetch())]

    def write(self, states: Sequence[Mapping[str, NDArray[Any]]]) -> None:
        copies = self._fetch()
        for member, state in zip(self._members(copies), states, strict=True):
            member.write(state)
        for group, remotes in zip(self._remote, copies, strict=True):
            for remote in remotes:
                kind = RunningMeanStd if remote.update_running_mean else _Frozen
                getattr(remote, group[0]).__class__ = kind
            for name in group:
                self._base.set_attr(name, [getattr(remote, name) for remote in remotes])

    def tap(self) -> bool:
        """Whether rewards are normalised. If so, `raw_rewards` works from now on."""
        if any("return_rms" in group for group in self._remote):
            self._gammas = np.array(self._base.get_attr("gamma"))
            return True
        taps = [member.tap() for member in self._members([])]
        self._taps = list(dict.fromkeys(taps)) if all(taps) else []
        return bool(self._taps)

    def forget_rewards(self) -> None:
        """After a reset, whose own steps earn nothing."""
        for tap in self._taps:
            take_earned(tap)
        if self._gammas.size:
            self._returns = self._discounted_returns()

    def raw_rewards(self, terminated: NDArray[np.bool_]) -> Any:
        """Of the step just taken."""
        if not self._taps:  # no tap can be put into another process, but the wrapper's sum tells
            before, self._returns = self._returns, self._discounted_returns()
            return self._returns - before * self._gammas * ~terminated
        earned = [take_earned(tap) for tap in self._taps]
        return earned[0] if isinstance(self._taps[0], _VectorTap) else earned

    def _discounted_returns(self) -> NDArray[np.float64]:
        return np.ravel(self._base.get_attr("discounted_reward"))

    def _fetch(self) -> list[list[_Remote]]:
        return [
            [
                _Remote(**dict(zip(group, values, strict=True)))
                for values in zip(*map(self._base.get_attr, group), strict=True)
            ]
            for group in self._remote
        ]

    def _members(self, copies: list[list[_Remote]]) -> list[Normalisers]:
        if isinstance(self._base, SyncVectorEnv):
            return [Normalisers(member, self._env) for member in self._base.envs]
        if copies:
            return [Normalisers(*remotes, self._env) for remotes in zip(*copies, strict=True)]
        return [Normalisers(self._env)] * self._env.num_envs


@contextmanager
def keeping_statistics(normalisers: Normalisers | VectorNormalisers) -> Iterator[None]:
    state: Any = normalisers.read()
    try:
        yield
    finally:
        normalisers.write(state)


def pooled(records: Iterable[Mapping[str, NDArray[Any]]]) -> Statistics:
    """The moments of all that several copies saw, and one copy's mean count.

    Names may have anything in front, as in a checkpoint, and other arrays are passed over.
    """
    copies = defaultdict(list)
    for record in records:
        for key in record:
            if PREFIX in key and key.endswith("/mean"):
                name = key.removesuffix("mean")
                moments = [record[name + part].astype(float) for part in ("mean", "var", "count")]
                copies[name[name.index(PREFIX) :]].append(moments)
    result: Statistics = {}
    for name, found in copies.items():
        means, variances, counts = map(np.array, zip(*found, strict=True))
        mean = np.average(means, 0, counts)
        variance = np.average(variances + (means - mean) ** 2, 0, counts)
        moments_by_name = {"mean": mean, "var": variance, "count": counts.mean()}
        result |= {name + key: np.asarray(value) for key, value in moments_by_name.items()}
    return result


def statistics_in(arrays: Mapping[str, NDArray[Any]]) -> Statistics:
    return {name: array for name, array in arrays.items() if name.startswith(PREFIX)}


def frozen(statistics: Statistics) -> Statistics:
    names = (key.removesuffix("mean") for key in statistics if key.endswith("/mean"))
    return statistics | {name + "updates": np.array(False) for name in names}


def check_wrapped(trained: Statistics, present: Statistics, owner: str) -> None:
    """A policy that learnt on normalised observations makes no sense of raw ones."""
    if any(key.startswith(f"{PREFIX}observation/") and key not in present for key in trained):
        raise UsageError(
            f"{owner} was trained under NormalizeObservation, and this environment lacks that "
            "wrapper. Use the wrappers of training."
        )


def freeze(env: Any, statistics: Statistics) -> None:
    """Puts a policy's statistics into a single or a vector environment, for good."""
    if isinstance(env, VectorEnv):
        members = VectorNormalisers(env)
        check_wrapped(statistics, members.read()[0], "The policy")
        members.write([frozen(statistics)] * env.num_envs)
    else:
        check_wrapped(statistics, Normalisers(env).read(), "The policy")
        Normalisers(env).write(frozen(statistics))
