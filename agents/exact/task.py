"""The exact values of any policy on a finite model.

Shapes: S states, A actions, T steps. A policy is its probabilities, [S, A].
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from oppg.agents.exact.linear import discounted_sums
from oppg.envs.finite.model import FiniteModel, Floats
from oppg.errors import UsageError

_MOST_STATE_STEPS = 100_000_000  # 800 MB of visits
_SWEEPS_BETWEEN_SOLVES = 50


class Values(NamedTuple):
    """With a horizon, V and Q are averaged over the steps at which each state is visited.

    A policy has no clock, so that loses nothing: ∇J is still Σ d Q ∇π, and its bound holds.
    """

    expected_return: float  # J
    v: Floats  # [S]
    q: Floats  # [S, A]
    d: Floats  # [S]: Σₜ γᵗ P(sₜ = s), not normalised


class Task:
    """A model, a discount and a horizon: all that defines J.

    A time limit is no horizon, since rollouts bootstrap across it, unless rewards depend on the
    clock.
    """

    def __init__(self, model: FiniteModel, gamma: float, horizon: int | None = None) -> None:
        if model.reward_scale is not None and model.time_limit is not None:
            horizon = model.time_limit if horizon is None else min(horizon, model.time_limit)
        if not 0 <= gamma <= 1 or (gamma == 1 and horizon is None):
            raise UsageError(f"gamma must be from 0 to below 1 (1 needs a horizon), not {gamma}.")
        longest = _MOST_STATE_STEPS // model.states
        if horizon is not None and not 1 <= horizon <= longest:
            raise UsageError(
                f"With {model.states:,} states the horizon must be from 1 to {longest:,} steps, "
                f"not {horizon:,}."
            )
        self.model, self.gamma, self.horizon = model, gamma, horizon
        self.reward = self._mean_over_outcomes(model.reward)
        self._scale = np.ones(horizon or 0) if model.reward_scale is None else model.reward_scale
        self.onward = sparse.csr_array(
            (model.probability * ~model.terminated, (model.pair, model.next_state)),
            shape=(model.states * model.actions, model.states),
        )

    @property
    def safe_floor(self) -> float:
        """The highest floor for which the lower bound is sure to hold."""
        if self.horizon is None:
            return min(0.0, float(self.model.reward.min())) / (1 - self.gamma)
        extremes = np.outer(self._scale, [self.model.reward.min(), self.model.reward.max()])
        return min(0.0, float(extremes.min())) * sum(self.gamma**t for t in range(self.horizon))

    def values(self, policy: Floats) -> Values:
        if self.horizon is not None:
            return self._values_within(policy, self.horizon)
        ahead, behind = discounted_sums(self._chain(policy), self.gamma)
        v = ahead(_mean(policy, self.reward))
        return Values(float(self.model.start @ v), v, self._backup(v), behind(self.model.start))

    def visits(self, policy: Floats, steps: int) -> Floats:
        """γᵗ P(sₜ = s) for the first steps, [T, S]. Its sum is d as a time limit cuts it."""
        step = (self.gamma * self._chain(policy)).T.tocsr()
        visits = np.empty((steps, self.model.states))
        visits[0] = self.model.start
        for t in range(1, steps):
            visits[t] = step @ visits[t - 1]
        return visits

    def return_variance(self, policy: Floats) -> float:
        """Of the discounted return: that of V at the start, plus Σₜ γ²ᵗ E[TD errorₜ²]."""
        chain, start = self._chain(policy), self.model.start
        if self.horizon is None:
            v = self.values(policy).v
            ahead, _ = discounted_sums(chain, self.gamma**2)
            variance = ahead(self._squared_error(policy, v, v, 1.0))
        else:
            v = variance = np.zeros(self.model.states)
            for scale in self._scale[: self.horizon][::-1]:
                later, v = v, _mean(policy, self._backup(v, scale))
                error = self._squared_error(policy, v, later, scale)
                variance = error + self.gamma**2 * (chain @ variance)
        return float(start @ (variance + (v - start @ v) ** 2))

    def optimal_return(self) -> float:
        """The best J of any policy, even one that sees the state and the clock."""
        v = np.zeros(self.model.states)
        barred = np.where(self.model.allowed, 0.0, -np.inf)
        if self.horizon is not None:
            for scale in self._scale[: self.horizon][::-1]:
                v = _best(self._backup(v, scale) + barred)
            return float(self.model.start @ v)
        # Policy iteration. From the uniform policy, which already feels the farthest reward, and
        # with cheap sweeps between its solves, it needs few of them.
        policy = self.model.allowed / self.model.allowed.sum(-1, keepdims=True)
        while True:
            expected_return, v, q, _ = self.values(policy)
            if (_best(q + barred) - _mean(policy, q)).max() <= 1e-13 * np.abs(v).max():
                return expected_return
            for _ in range(_SWEEPS_BETWEEN_SOLVES):
                q = self._backup(_best(q + barred))
            policy = np.eye(self.model.actions)[(q + barred).argmax(-1)]

    def _values_within(self, policy: Floats, horizon: int) -> Values:
        share = self.visits(policy, horizon)
        d = share.sum(0)
        share /= np.where(d > 0, d, 1.0)
        share[0, d == 0] = 1.0
        v, mean_q = np.zeros_like(d), np.zeros_like(policy)
        for t in reversed(range(horizon)):
            q = self._backup(v, self._scale[t])
            v = _mean(policy, q)
            mean_q += share[t, :, None] * q
        return Values(float(self.model.start @ v), _mean(policy, mean_q), mean_q, d)

    def _chain(self, policy: Floats) -> sparse.csr_array:
        """P(s′ | s) without the outcomes that end the episode, [S, S]."""
        pairs = np.arange(policy.size + 1)
        choice = sparse.csr_array((policy.ravel(), pairs[:-1], pairs[:: self.model.actions]))
        return choice @ self.onward

    def _backup(self, later: Floats, scale: float = 1.0) -> Floats:
        """Q, from the next step's V."""
        onward = np.asarray(self.onward @ later, np.float64)
        return scale * self.reward + self.gamma * onward.reshape(self.reward.shape)

    def _squared_error(self, policy: Floats, v: Floats, later: Floats, scale: float) -> Floats:
        model = self.model
        target = scale * model.reward + self.gamma * later[model.next_state] * ~model.terminated
        error = target - v[model.pair // model.actions]
        return _mean(policy, self._mean_over_outcomes(error**2))

    def _mean_over_outcomes(self, values: Floats) -> Floats:
        model = self.model
        means: Floats = np.add.reduceat(model.probability * values, model.offsets[:-1])
        return means.reshape(model.states, model.actions)


def _mean(policy: Floats, q: Floats) -> Floats:
    mean: Floats = np.einsum("sa,sa->s", policy, q)
    return mean


def _best(q: Floats) -> Floats:
    # NumPy reduces a short last axis slowly.
    best: Floats = np.ascontiguousarray(q.T).max(0)
    return best
