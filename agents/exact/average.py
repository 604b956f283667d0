"""The reward a step in the long run, for a task that never ends."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from oppg.agents.exact.flows import Flows
from oppg.agents.exact.task import Task, Values
from oppg.envs.finite.model import FiniteModel, Floats
from oppg.errors import RunError, UsageError

_NEVER = 1e-14  # a chance that is lost in round-off


class AverageReward(Task):
    """J is the reward a step, and d the stationary distribution.

    V and Q sum the rewards less J. They are free up to a constant, which Σ d V = J fixes.
    """

    def __init__(self, model: FiniteModel) -> None:
        super().__init__(model, gamma=0.0)  # which would refuse 1
        self.gamma = 1.0
        parts, _ = csgraph.connected_components(
            self._chain(model.allowed.astype(float)) > 0, True, "strong"
        )
        if model.terminated.any() or parts > 1:
            raise UsageError(
                "gamma=1 needs a horizon here. Without one it means the average reward, for tasks "
                "that never end and in which every state can reach every other."
            )

    @property
    def safe_floor(self) -> float:
        return -np.inf

    def values(self, policy: Floats) -> Values:
        chain, states = self._chain(policy), self.model.states
        if _closed_classes(chain > _NEVER) > 1:
            raise RunError(
                "The policy has split the states into parts that never meet, so it has no one "
                "average reward. Use a gamma below 1."
            )
        # Adding 1 to the first column makes the system regular, and its first unknown J.
        first = np.arange(states) == 0
        ones = sparse.csr_array(np.ones((states, 1))) @ sparse.csr_array(first[None] * 1.0)
        factors = linalg.splu((sparse.eye_array(states) - chain + ones).tocsc())
        v = factors.solve((policy * self.reward).sum(-1))
        d = factors.solve(first * 1.0, "T").clip(0)
        gain = float(v[0])
        v += gain - d @ v
        return Values(gain, v, self._backup(v) - gain, d)

    def optimal_return(self) -> float:
        return Flows(self).best().objective


def _closed_classes(moves: sparse.csr_array) -> int:
    count, labels = csgraph.connected_components(moves, connection="strong")
    origins, ends = (labels[states] for states in moves.nonzero())
    return int(count) - len(np.unique(origins[origins != ends]))
