"""Policy search as a program over x, the stationary distribution of states and actions.

With a discount, the process restarts with chance 1 − γ at every step. An episode that ends waits
for that restart in one more state, the last, which pays 0. So rᵀx = (1 − γ) J.

Shapes: S states, that one included, A actions, P pairs of the two.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize, sparse
from scipy.sparse import linalg
from torch import Tensor

from oppg.agents.exact.evaluation import Solution
from oppg.agents.exact.task import Task
from oppg.agents.operators import EntropicTarget, Evaluation
from oppg.envs.finite.model import Floats, Indices
from oppg.errors import RunError, UsageError

_BALANCED = 1e-11  # the flow that may be out of balance, in all
_NEARLY_BALANCED = 1e-5
_MOST_STEPS = 200


class Optimum(NamedTuple):
    objective: float
    x: Floats  # [S, A]


class DualOptimum(NamedTuple):
    objective: float
    x: Floats  # [S, A]
    v: Floats  # [S], with Σ x v = rᵀx
    multiplier: float  # λ
    kappa: Floats  # [S, A], above 0 where it holds x at 0
    evaluation: Evaluation  # from which the target makes x


class Flows:
    """x balances where `changeᵀ x + restart` is 0. `change @ v` is γ P v − v, [P]."""

    def __init__(self, task: Task) -> None:
        if task.horizon is not None:
            raise UsageError(
                "The entropic target needs a stationary distribution, and this task has a horizon "
                "(MiniGrid always has). Remove it, or use target=exponential."
            )
        model, self._task = task.model, task
        self._shape = states, actions = model.states + 1, model.actions
        pairs = np.arange(states * actions)
        ends = np.bincount(model.pair, model.probability * model.terminated, len(pairs))
        ends[-actions:] = 1
        onward = sparse.vstack([task.onward, sparse.csr_array((actions, model.states))])
        leaving = sparse.csr_array((np.ones(len(pairs)), (pairs, pairs // actions)))
        moves = sparse.hstack([onward, sparse.csr_array(ends[:, None])], "csr", float)
        self.change = sparse.csr_array(moves * task.gamma - leaving)
        self.restart = (1 - task.gamma) * np.append(model.start, 0)
        self.reward = np.append(task.reward, np.zeros(actions))
        self._ends = ends[:-actions]

    def best(self) -> Optimum:
        """The linear program: the most reward a step, with no penalty."""
        waiting = (np.arange(self._shape[1]) == 0) & (self._task.gamma < 1)
        pairs = np.flatnonzero(np.append(self._task.model.allowed, waiting))
        balance, needed = self._constraints(pairs)
        found = optimize.linprog(-self.reward[pairs], A_eq=balance, b_eq=needed)  # type: ignore[call-overload]
        if found.fun is None or found.x is None:
            raise RunError(f"The linear program was not solved: {found.message}")
        return Optimum(-found.fun, self._table(pairs, found.x))

    def primal(self, solution: Solution, target: EntropicTarget) -> Optimum:
        """Maximises rᵀx − η Σ q f(x/q) over x/q. It is slower than the dual, and checks it."""
        pairs, q = self._occupancy(solution)
        balance, needed = self._constraints(pairs)
        # One balance follows from the rest, and a state that is never visited has none.
        rows = np.append(np.unique(pairs // self._shape[1])[1:], len(needed) - 1)
        reward, eta = self.reward[pairs], float(target.eta)

        def cost(ratio: Floats) -> tuple[float, Floats]:
            penalty, slope, _ = _with_slopes(target.penalty, ratio)
            return float(q @ (eta * penalty - reward * ratio)), q * (eta * slope - reward)

        found = optimize.minimize(  # type: ignore[call-overload]
            cost,
            np.ones_like(q),
            method="trust-constr",
            jac=True,
            hess=lambda x: sparse.diags_array(eta * q * _with_slopes(target.penalty, x)[2]),
            constraints=optimize.LinearConstraint(
                sparse.csr_array(balance[rows] * q), needed[rows], needed[rows]
            ),
            bounds=optimize.Bounds(0, np.inf, keep_feasible=True),
            options={"gtol": 1e-10, "xtol": 1e-12, "initial_barrier_parameter": 1e-3},
        )
        if not found.success:
            raise RunError(f"The primal was not solved: {found.message} Use the dual.")
        return Optimum(-found.fun, self._table(pairs, q * found.x))

    def dual(self, solution: Solution, target: EntropicTarget) -> DualOptimum:
        """Minimises η Σ q f*(y) + λ, with y = (r + Pv − v − λ + κ) / η."""
        pairs, q = self._occupancy(solution)
        dual = _Dual(target, q, self.reward[pairs], self.change[pairs], self.restart)
        visited = np.bincount(pairs // self._shape[1], q)
        # v is free up to a constant, so the commonest state's stays put.
        free = np.setdiff1d(np.flatnonzero(visited), visited.argmax())
        point = dual.minimum(np.append(solution.values.v, 0), free)
        x, eta = self._table(pairs, point.x), float(target.eta)
        v = point.v + self.reward @ x.ravel() - x.sum(-1) @ point.v
        order = float(target.order)
        kappa = eta * np.maximum(0, 1 / (1 - order) - point.y) if order > 1 else 0 * q
        advantage = torch.from_numpy(self._table(pairs, eta * point.y)[:-1])
        value = torch.from_numpy(v[:-1])
        evaluation = solution.evaluation().replace(q=value.unsqueeze(-1) + advantage, v=value)
        return DualOptimum(
            point.objective, x, v, point.multiplier, self._table(pairs, kappa), evaluation
        )

    def _occupancy(self, solution: Solution) -> tuple[Indices, Floats]:
        """The pairs that π visits, and q at those."""
        gamma, q = self._task.gamma, (solution.values.d[:, None] * solution.probabilities).ravel()
        if gamma < 1:
            q = np.append((1 - gamma) * q, gamma * q @ self._ends)
        pairs = np.flatnonzero(q > 0)
        return pairs, q[pairs]

    def _constraints(self, pairs: Indices) -> tuple[sparse.csr_array, Floats]:
        rows = sparse.vstack([self.change[pairs].T, sparse.csr_array(np.ones((1, len(pairs))))])
        return sparse.csr_array(rows), np.append(-self.restart, 1)

    def _table(self, pairs: Indices, values: Floats) -> Floats:
        table = np.zeros(self._shape)
        table.flat[pairs] = values
        return table


class _Point(NamedTuple):
    v: Floats
    multiplier: float
    y: Floats  # without κ
    x: Floats
    objective: float
    imbalance: Floats  # the objective's slope in v


class _Dual(NamedTuple):
    """The dual as a function of v alone, with the best λ and κ for each v."""

    target: EntropicTarget
    q: Floats
    reward: Floats
    change: sparse.csr_array
    restart: Floats

    def minimum(self, v: Floats, free: Indices) -> _Point:
        """From π's own V, which is the answer for an infinite η, by way of ever smaller ones."""
        eta = float(self.target.eta)
        advantage = self.reward + self.change @ v
        stage = float((advantage - self.q @ advantage).max())
        while stage > eta:
            v = self._newton(v, free, stage, 1e-3).v
            stage /= 3
        point = self._newton(v, free, eta, _BALANCED)
        if not np.abs(point.imbalance).sum() < _NEARLY_BALANCED:
            raise RunError("The dual is too sharp to solve in float64. Raise target.eta.")
        return point

    def _newton(self, v: Floats, free: Indices, eta: float, tolerance: float) -> _Point:
        point = self._at(v, eta)
        by_multiplier = sparse.csr_array(-np.ones((len(self.q), 1)))
        moves = sparse.hstack([self.change[:, free], by_multiplier], "csr")
        for _ in range(_MOST_STEPS):
            error = np.abs(point.imbalance).sum()
            if error < tolerance:
                break
            slope = np.nan_to_num(_with_slopes(self.target.log_ratio, point.y)[1], posinf=0)
            # Damped, as pairs that x has given up have no curvature.
            curvature = (point.x * slope + 1e-3 * error * self.q) / eta
            hessian = moves.T @ (moves * curvature[:, None])
            unit = sparse.diags_array(hessian.diagonal().clip(1e-200) ** -0.5)
            pull = unit @ np.append(point.imbalance[free], 0)
            ridge = 1e-14 * sparse.eye_array(len(pull))
            step = np.zeros_like(v)
            step[free] = (unit @ linalg.spsolve((unit @ hessian @ unit + ridge).tocsc(), pull))[:-1]
            slack = 1e-14 * (eta + np.abs(point.v).max())
            for size in 0.5 ** np.arange(40):
                trial = self._at(point.v - size * step, eta)
                gain = point.objective - trial.objective
                if gain > max(slack, 0.1 * size * step @ point.imbalance) or (
                    gain > -slack and np.abs(trial.imbalance).sum() < error
                ):
                    point = trial
                    break
            else:
                break
        return point

    def _at(self, v: Floats, eta: float) -> _Point:
        advantage = torch.from_numpy(self.reward + self.change @ v + self.restart @ v)
        shift = self.target.multiplier(advantage / eta, torch.from_numpy(self.q))
        y = advantage / eta - shift
        ratio = self.target.log_ratio(y).exp()
        conjugate = (y * ratio - self.target.penalty(ratio)).numpy()
        x, multiplier = self.q * ratio.numpy(), eta * shift.item()
        objective = float(eta * self.q @ conjugate + multiplier)
        return _Point(v, multiplier, y.numpy(), x, objective, x @ self.change + self.restart)


@torch.enable_grad()
def _with_slopes(function: Callable[[Tensor], Tensor], at: Floats) -> tuple[Floats, Floats, Floats]:
    """An elementwise function, and its first two derivatives."""
    point = torch.from_numpy(at).requires_grad_()
    value = function(point)
    (first,) = torch.autograd.grad(value.sum(), point, create_graph=True)
    (second,) = torch.autograd.grad((first + 0 * point).sum(), point)
    return value.detach().numpy(), first.detach().numpy(), second.numpy()
