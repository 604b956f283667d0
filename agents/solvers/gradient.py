"""Solvers that take one step on the whole batch: along the gradient, or the natural gradient.

Shapes: P numbers in the policy, after the seeds' dimension if there is one.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from oppg.agents.operators import Distribution, Evaluation, ImprovedPolicy
from oppg.agents.solvers.interface import Fitting, Solved, Solver, check_count


class GradientStep(Solver):
    """`size` times the gradient, cut to a length of at most `longest`."""

    descends = False

    def __init__(self, size: float = 0.3, longest: float = 0.15) -> None:
        if not (0 < size < math.inf and longest > 0):
            raise ValueError("size and longest must be positive, and size must be finite.")
        self.size, self.longest = size, longest

    def __call__(self, fitting: Fitting, improved: ImprovedPolicy) -> Solved:
        with torch.enable_grad():
            step = -self.size * _gradient(fitting, fitting.loss(improved))
        length = _dot(step, step).sqrt()
        _move(fitting, step * (self.longest / length).clamp(max=1).unsqueeze(-1))
        return Solved(improved, {"solver/step_length": length.clamp(max=self.longest)})


class NaturalGradient(Solver):
    """`size` times F⁻¹ times the gradient, or less, so that F predicts a KL of at most `kl`.

    F is the Fisher matrix, averaged over the states, plus `damping`. With `backtracks`, the step
    is halved up to that many times, until it truly stays within `kl` and gains; or it is undone.
    """

    descends = False

    def __init__(
        self,
        kl: float = 0.01,
        size: float = math.inf,
        damping: float = 0.01,
        iterations: int = 10,
        backtracks: int = 0,
    ) -> None:
        if not (kl > 0 and size > 0 and min(kl, size) < math.inf):
            raise ValueError("kl and size must be positive, and at least one must be finite.")
        if not 0 <= damping < math.inf:
            raise ValueError(f"damping must be finite and at least 0, not {damping}.")
        self.kl, self.size, self.damping = kl, size, damping
        self.iterations = check_count("iterations", iterations, 1)
        self.backtracks = check_count("backtracks", backtracks, 0)

    def __call__(self, fitting: Fitting, improved: ImprovedPolicy) -> Solved:
        # From z as it stands, which new normalisers may have moved off π, so that F is its own.
        start = improved.evaluation.replace(policy=fitting.map(lambda z: z))
        with torch.enable_grad():
            loss = fitting.loss(improved)
            descent = -_gradient(fitting, loss)
            slope = _gradient(fitting, fitting.map(_moved, start), create_graph=True)

        @torch.enable_grad()
        def fisher_times(vector: Tensor) -> Tensor:
            return _gradient(fitting, _dot(slope, vector)) + self.damping * vector

        direction = _conjugate_gradient(fisher_times, descent, self.iterations)
        curvature = _dot(direction, descent)
        size = (2 * self.kl / curvature).sqrt().clamp(max=self.size).where(curvature > 0, 0.0)
        if self.backtracks:
            size = self._search(fitting, improved, start, loss, direction, size)
        else:
            _move(fitting, size.unsqueeze(-1) * direction)
        return Solved(improved, {"solver/step_size": size})

    def _search(
        self,
        fitting: Fitting,
        improved: ImprovedPolicy,
        start: Evaluation,
        loss: Tensor,
        direction: Tensor,
        size: Tensor,
    ) -> Tensor:
        """A gain is in TRPO's surrogate, or in the pair's own loss, which may seek entropy too."""
        go_back, surrogate = fitting.bookmark(), fitting.map(_surrogate, start)
        for halvings in range(self.backtracks + 1):
            _move(fitting, size.unsqueeze(-1) * direction)
            gains = (fitting.map(_surrogate, start) > surrogate) | (fitting.loss(improved) < loss)
            passed = gains & (fitting.map(_moved, start) <= self.kl)
            if passed.all():
                return size
            go_back()
            size = size.where(passed, size / 2 if halvings < self.backtracks else 0.0)
        _move(fitting, size.unsqueeze(-1) * direction)
        return size


def _moved(z: Distribution, start: Evaluation) -> Tensor:
    return start.state_weight @ start.policy.kl(z) / start.state_weight.sum()


def _surrogate(z: Distribution, start: Evaluation) -> Tensor:
    advantage = start.q - start.v.unsqueeze(-1)
    return start.state_weight @ ((start.log_mass + start.log_rho(z)).exp() * advantage).sum(-1)


def _conjugate_gradient(times: Callable[[Tensor], Tensor], wanted: Tensor, steps: int) -> Tensor:
    """Solves `times(x) = wanted`, for a matrix that may be singular."""
    found, residual, direction = torch.zeros_like(wanted), wanted, wanted
    error = _dot(wanted, wanted)
    negligible = error * torch.finfo(wanted.dtype).eps  # beyond it, steps chase round-off
    for _ in range(steps):
        image = times(direction)
        curvature = _dot(direction, image)
        going = (error > negligible) & (curvature > 0)
        if not going.any():
            break
        length = (error / curvature).where(going, 0.0).unsqueeze(-1)
        found, residual = found + length * direction, residual - length * image
        error, before = _dot(residual, residual), error
        direction = residual + (error / before).where(going, 0.0).unsqueeze(-1) * direction
    # A NaN must reach the weights, where the loop looks for it, and not pass for convergence.
    return found.where(wanted.isfinite(), wanted)


def _gradient(fitting: Fitting, values: Tensor, create_graph: bool = False) -> Tensor:
    """Each seed's value → its gradient, [P]."""
    pieces = torch.autograd.grad(
        values.sum(),
        fitting.parameters,
        retain_graph=True,
        create_graph=create_graph,
        materialize_grads=True,
    )
    return torch.cat([piece.reshape(*values.shape, -1) for piece in pieces], -1)


def _move(fitting: Fitting, step: Tensor) -> None:
    seeds = step.shape[:-1].numel()
    pieces = step.split([parameter.numel() // seeds for parameter in fitting.parameters], -1)
    for parameter, piece in zip(fitting.parameters, pieces, strict=True):
        parameter.add_(piece.view_as(parameter))


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1)
