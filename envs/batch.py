"""The one interface through which training steps environments.

Shapes: T steps, N environments, D numbers in an observation, A numbers in an action. Both are
flat vectors, as their layouts describe.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from oppg.envs.actions import ActionLayout
from oppg.envs.normalisers import Statistics, check_wrapped, pooled
from oppg.envs.observations import ObservationLayout


class Outcomes(NamedTuple):
    """The buffers that hold the results of T steps."""

    next_observations: NDArray[Any]  # [T, N, D]; an episode's last one where it ends
    rewards: NDArray[np.float64]  # [T, N]
    terminated: NDArray[np.bool_]  # [T, N]
    truncated: NDArray[np.bool_]  # [T, N]
    # [T, N]: what returns are reported in. Under NormalizeReward they are the rewards that it was
    # given. Otherwise this is the same array as `rewards`.
    raw_rewards: NDArray[np.float64]
    info: NDArray[np.float32]  # [T, N, K]: the step's own, for the K `info_keys`; 0 if left out


class EnvBatch(ABC):
    """N environments that step together. One whose episode ends restarts in the same step."""

    backend: str  # what runs them, for the run's record
    observation_layout: ObservationLayout
    action_layout: ActionLayout
    # [N, D]: what each must act on next. Always this array, rewritten in place.
    observations: NDArray[Any]
    # [N], rewritten in place; None except for a user's vector environment that can restart only
    # by taking a step. Those that it marks will ignore their next action: that row has no reward
    # and no flag, is no transition, and their new episode begins after it.
    restarting: NDArray[np.bool_] | None = None
    first: object = None  # the first environment, unwrapped, where this process steps it
    member: Any = None  # one environment with its wrappers, unless they are compiled or a vector
    info_keys: tuple[str, ...] = ()
    normalises_rewards = False

    @property
    def only_member(self) -> Any:
        """To look into before the first reset, in place of a second copy. None among several."""
        return self.member if len(self.observations) == 1 else None

    def allocate(self, steps: int) -> Outcomes:
        shape = steps, len(self.observations)
        return Outcomes(
            np.zeros((steps, *self.observations.shape), self.observations.dtype),
            rewards := np.zeros(shape),
            np.zeros(shape, np.bool_),
            np.zeros(shape, np.bool_),
            np.zeros(shape) if self.normalises_rewards else rewards,
            np.zeros((*shape, len(self.info_keys)), np.float32),
        )

    @abstractmethod
    def reset(self, seeds: Sequence[int]) -> None:
        """Starts every environment as `env.reset(seed=seed)` does."""

    @abstractmethod
    def step(self, actions: NDArray[np.float32], outcomes: Outcomes, row: int) -> None:
        """Takes `actions`, [N, A], and fills `row` of `outcomes`."""

    def drain_infos(self) -> list[tuple[int, dict[str, float]]]:
        """For each episode ended since the last call: its environment, and its last `info`'s
        numbers."""
        return []

    def unseen_info_keys(self) -> list[str]:
        """Those of `info_keys` that no step of any environment has given since it was made."""
        return []

    def statistics(self) -> list[Statistics]:
        """Those of each environment's NormalizeObservation and NormalizeReward."""
        return [{} for _ in self.observations]

    def set_statistics(self, statistics: Sequence[Statistics]) -> None:  # noqa: B027
        """For each environment. They last through `reset`."""

    def pooled_statistics(self, groups: int) -> list[Statistics]:
        """For each of so many equal groups of environments, as for each seed of a study."""
        each, size = self.statistics(), len(self.observations) // groups
        return [pooled(each[start : start + size]) for start in range(0, len(each), size)]

    def share_statistics(self, groups: int) -> bool:
        """Gives each group's copies their pooled statistics, and tells whether any are learnt.

        Left apart, each copy centres its own drift, which one policy for all cannot then see.
        """
        flags = [x for each in self.statistics() for name, x in each.items() if "updates" in name]
        if learns := len(self.observations) > groups and bool(flags) and all(flags):
            size = len(self.observations) // groups
            self.set_statistics([x for x in self.pooled_statistics(groups) for _ in range(size)])
        return learns

    def adopt_statistics(self, statistics: Statistics, owner: str) -> None:
        """Gives every environment those of the policy that a message would call `owner`."""
        check_wrapped(statistics, self.statistics()[0], owner)
        self.set_statistics([statistics] * len(self.observations))

    def borrow(self) -> EnvBatch | None:
        """Another batch over this one's only environment, where it can be lent."""
        return None

    def when_free(self, use: Callable[[], None]) -> None:
        """Calls `use` now. A borrowed batch does so when its lender's episode has ended."""
        use()

    def was_waiting(self) -> bool:
        """Whether a `when_free` was still waiting in the snapshot that its lender restored."""
        return False

    def held(self) -> AbstractContextManager[object]:
        """Around any use of a borrowed batch, so that the lender's next episode is unchanged."""
        return nullcontext()

    @abstractmethod
    def snapshot(self) -> list[dict[str, NDArray[Any]]]:
        """Plain numeric arrays from which `restore` can rebuild each environment."""

    @abstractmethod
    def restore(self, snapshot: Sequence[dict[str, NDArray[Any]]]) -> NDArray[np.bool_]:
        """In place of `reset`. Says which came back exactly; the others start a new episode."""

    def close(self) -> None:  # noqa: B027
        """Frees processes and windows, where there are any."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
