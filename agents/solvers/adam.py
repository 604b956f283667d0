"""Minibatch Adam, for every seed at once and with no branch on a tensor's value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oppg.agents.networks.layers import joined
from oppg.agents.operators.records import Record
from oppg.agents.programs.program import Program, Runtime

DECAYS = 0.9, 0.999
EPSILON = 1e-5

# From minibatches of the records being fitted: a loss, and how far the policy has moved (a KL).
Objective = Callable[..., tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class AdamSettings:
    learning_rate: Tensor
    max_grad_norm: Tensor | None = None
    max_kl: Tensor | None = None  # a seed that moves further takes no more steps on this batch


class Adam:
    """Minimises `objective` over the parameters of some of the population's children."""

    def __init__(
        self,
        runtime: Runtime,
        children: Sequence[str],
        objective: Objective,
        settings: AdamSettings,
    ) -> None:
        self._population = population = runtime.population
        self._objective = objective
        self._settings = settings
        self._parameters = {
            child: flat.requires_grad_()
            for child, flat in population.parameters.items()
            if child in children
        }
        self.state = {
            f"{child}.{moment}": torch.zeros_like(flat)
            for child, flat in self._parameters.items()
            for moment in ("mean", "square")
        }
        self._rates = 1 - torch.tensor(DECAYS, dtype=torch.float64).expand(population.size, -1)
        self._rates = self._rates.to(population.device, torch.float32)
        # The same running means taken of 1, which correct their bias. Not 0, to avoid 0 / 0.
        self.state["seen"] = torch.full_like(self._rates, 1e-30)
        self._going = torch.ones(population.size, 1, device=population.device)
        # A float, as a replay leaves integer arithmetic to Python.
        self._cursor = torch.zeros(1, device=population.device)
        self._rows: Tensor | None = None
        self._step = Program(runtime, self._take_step, hot=True)

    @property
    def frees_the_gil(self) -> bool:
        """Whether a job, once made, spends enough of its time outside Python to merit a thread."""
        rows = 0 if self._rows is None else self._rows.shape[-1]
        products = rows * sum(flat.numel() for flat in self._parameters.values())
        return self._step.frees_the_gil or (self._step.is_recorded and products >= 8e6)

    def job(self, order: NDArray[np.int64], *records: Record) -> Callable[[], None]:
        """What does the fitting. `order` is rows of `records`: [epochs, minibatches, S, rows]."""
        minibatches = torch.from_numpy(order).flatten(0, 1)
        if self._rows is None:
            self._rows = minibatches.to(self._population.device, copy=True)
        rows = self._rows
        take_steps = self._step.bind(rows, *records)

        def fit() -> None:
            self._going.fill_(1)
            for some in minibatches.split(len(rows)):  # all, unless a schedule has added epochs
                rows[: len(some)] = some
                take_steps(len(some))
                self._cursor.zero_()

        return fit

    def _take_step(self, rows: Tensor, *records: Record) -> None:
        chosen = rows.index_select(0, self._cursor.long()).squeeze(0)
        with torch.enable_grad():
            loss, moved = self._population.map(self._on_minibatch, chosen, *records)
            flats = list(self._parameters.values())
            gradients = torch.autograd.grad(loss.sum(), flats, materialize_grads=True)
        with torch.no_grad():
            self._cursor.add_(1)
            self._apply(self._clipped(gradients), moved)

    def _on_minibatch(self, rows: Tensor, *records: Record) -> Any:
        return self._objective(*(r.map(lambda x: x.index_select(0, rows)) for r in records))

    def _clipped(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        limit = self._settings.max_grad_norm
        # Without it, the means of a gradient that stays 0 decay to denormals, which are slow.
        trace = gradients[0].new_full((), 1e-15)
        if limit is None:
            return [gradient + trace for gradient in gradients]
        norm = torch.linalg.vector_norm(joined(list(gradients)), dim=-1, keepdim=True)
        shrink = limit / torch.maximum(norm, limit)
        return [torch.addcmul(trace, gradient, shrink) for gradient in gradients]

    def _apply(self, gradients: Sequence[Tensor], moved: Tensor) -> None:
        rates, size = self._rates, -self._settings.learning_rate
        if self._settings.max_kl is not None:
            self._going.masked_fill_(moved.unsqueeze(-1) > self._settings.max_kl, 0)
            rates, size = rates * self._going, size * self._going
        self.state["seen"].lerp_(torch.ones_like(rates), rates)
        (rate, square_rate), (seen, square_seen) = (
            rates.split(1, -1),
            self.state["seen"].split(1, -1),
        )
        root = square_seen.sqrt()
        size, epsilon = size * root / seen, EPSILON * root
        for (child, flat), gradient in zip(self._parameters.items(), gradients, strict=True):
            mean = self.state[f"{child}.mean"].lerp_(gradient, rate)
            square = self.state[f"{child}.square"].lerp_(gradient * gradient, square_rate)
            flat.addcdiv_(size * mean, square.sqrt() + epsilon)
