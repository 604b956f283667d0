"""Minibatch Adam, for every seed at once and with no branch on a tensor's value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oppg.agents.operators.records import Record, Scalar
from oppg.agents.programs.program import Program, Runtime

DECAYS = 0.9, 0.999
EPSILON = 1e-5

# From minibatches of the records being fitted: a loss, and how far the policy has moved (a KL).
Objective = Callable[..., tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class AdamSettings:
    learning_rate: Scalar
    max_grad_norm: Scalar | None = None
    max_kl: Scalar | None = None  # a seed that moves further takes no more steps on this batch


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
        # Running means of the gradient and its square, and of 1, which corrects their bias.
        self.state = {
            f"{child}.{power}": torch.zeros_like(flat)
            for child, flat in self._parameters.items()
            for power in (1, 2)
        } | {f"seen.{power}": self._for_each_seed() for power in (1, 2)}
        self._going = self._for_each_seed()
        self._cursor = torch.zeros(1, dtype=torch.int64, device=population.device)
        self._rows: Tensor | None = None
        self._step = Program(runtime, self._take_step)

    @property
    def is_native(self) -> bool:
        return self._step.is_native

    def job(self, order: NDArray[np.int64], *records: Record) -> Callable[[], None]:
        """What does the fitting. `order` is rows of `records`: [epochs, minibatches, S, rows]."""
        epochs = torch.from_numpy(order).to(self._population.device)
        if self._rows is None:
            self._rows = epochs[0].clone()
        rows = self._rows
        step = self._step.bind(rows, *records)

        def fit() -> None:
            self._going.fill_(1)
            for epoch in epochs:
                rows.copy_(epoch)
                for _ in range(len(rows)):
                    step()
                self._cursor.zero_()

        return fit

    def _take_step(self, rows: Tensor, *records: Record) -> None:
        chosen = rows.index_select(0, self._cursor).squeeze(0)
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
        if self._settings.max_grad_norm is None:
            return gradients
        first, *rest = (gradient.square().sum(-1, keepdim=True) for gradient in gradients)
        shrink = (self._settings.max_grad_norm / (sum(rest, first).sqrt() + 1e-6)).clamp(max=1)
        return [gradient * shrink for gradient in gradients]

    def _apply(self, gradients: Sequence[Tensor], moved: Tensor) -> None:
        going = self._going
        if self._settings.max_kl is not None:
            going.mul_(moved.unsqueeze(-1) <= self._settings.max_kl)
        rate, square_rate = (going * (1 - decay) for decay in DECAYS)
        seen, square_seen = self.state["seen.1"], self.state["seen.2"]
        seen.add_(rate * (1 - seen))
        square_seen.add_(square_rate * (1 - square_seen))
        root = square_seen.sqrt()
        # Where no step has been taken yet, these keep 0 / 0 at 0.
        size = going * self._settings.learning_rate * root / seen.clamp(min=1e-12)
        epsilon = EPSILON * root.clamp(min=1e-12)
        for (child, flat), gradient in zip(self._parameters.items(), gradients, strict=True):
            mean, square = self.state[f"{child}.1"], self.state[f"{child}.2"]
            mean.add_(rate * (gradient - mean))
            square.add_(square_rate * (gradient.square() - square))
            flat.sub_(size * mean / (square.sqrt() + epsilon))

    def _for_each_seed(self) -> Tensor:
        return torch.zeros(self._population.size, 1, device=self._population.device)
