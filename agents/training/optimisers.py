"""Minibatch gradient descent for every seed at once, and the view of it that a solver is given.

Shapes: S seeds, P weights, M rows in a minibatch.
"""

import copy
import inspect
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call

from oppg.agents.experience import Batch
from oppg.agents.networks.layers import joined
from oppg.agents.operators import ImprovedPolicy, ProjectionLoss
from oppg.agents.operators.records import Record, Scalar
from oppg.agents.population import Population
from oppg.agents.training.agent import Agent

DECAYS = 0.9, 0.999
EPSILON = 1e-5


@dataclass(eq=False)
class Optimiser:
    """Lowers `objective` over the weights of some of the agents' children."""

    population: Population
    children: Sequence[str]
    objective: Callable[..., tuple[Tensor, Tensor]]  # an agent and minibatches → a loss and a KL
    learning_rate: Scalar
    max_grad_norm: Scalar | None = None
    max_kl: Scalar | None = None  # a seed that has moved further takes no more steps on this batch

    def fit(
        self, minibatches: Tensor, *records: Record, beside: bool = False
    ) -> Future[None] | None:
        """Takes a step for each of `minibatches`, [steps, S, M], which are rows of `records`.

        With `beside`, it may go on in the background until the result is waited for.
        """
        raise NotImplementedError

    def state(self, seed: int) -> dict[str, Any]:
        """Returns what a checkpoint must hold."""
        raise NotImplementedError

    def load(self, seed: int, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def _gradients(self, rows: Tensor, *records: Record) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Returns each seed's loss and KL, and each child's clipped gradient, [S, P]."""
        with torch.enable_grad():
            loss, kl = self.population.map(self._on_minibatch, rows, *records)
            gradients = self.population.gradients(loss, self.children)
        if self.max_grad_norm is not None:
            norm = torch.linalg.vector_norm(joined(gradients), dim=-1, keepdim=True)
            shrink = self.max_grad_norm / norm.clamp(min=self.max_grad_norm)
            gradients = [gradient * shrink for gradient in gradients]
        return loss.detach(), kl.detach(), gradients

    def _on_minibatch(self, agent: Agent, rows: Tensor, *records: Record) -> tuple[Tensor, Tensor]:
        return self.objective(agent, *(r.map(lambda x: x.index_select(0, rows)) for r in records))


class Adam(Optimiser):
    """The default: `torch.optim.Adam`'s step, with no branch on a tensor's value."""

    @cached_property
    def _moments(self) -> dict[str, Tensor]:
        weights, names = self.population.weights, ("mean", "square")
        found = {
            f"{c}.{name}": torch.zeros_like(weights[c]) for c in self.children for name in names
        }
        # The same running means taken of 1, which correct their bias. Not 0, to avoid 0 / 0.
        return found | {"seen": torch.full_like(self._rates, 1e-30)}

    @cached_property
    def _rates(self) -> Tensor:
        rates = [[1 - decay for decay in DECAYS]] * self.population.size
        return torch.tensor(rates, device=self.population.device)

    @cached_property
    def _going(self) -> Tensor:
        return torch.ones_like(self._moments["seen"][:, :1])

    def fit(
        self, minibatches: Tensor, *records: Record, beside: bool = False
    ) -> Future[None] | None:
        self._going.fill_(1)
        step = self.population.bind(self._step, *records)
        return self.population.repeat(step, minibatches, beside)

    def state(self, seed: int) -> dict[str, Any]:
        return {name: moment[seed] for name, moment in self._moments.items()}

    def load(self, seed: int, state: dict[str, Any]) -> None:
        for name, moment in self._moments.items():
            moment[seed] = state[name]

    def _step(self, rows: Tensor, *records: Record) -> None:
        _, kl, gradients = self._gradients(rows, *records)
        rates, size, seen = self._rates, -self.learning_rate, self._moments["seen"]
        if self.max_kl is not None:
            self._going.masked_fill_(kl.unsqueeze(-1) > self.max_kl, 0)
            rates, size = rates * self._going, size * self._going
        seen.lerp_(torch.ones_like(rates), rates)
        root = seen[:, 1:].sqrt()
        size, epsilon = size * root / seen[:, :1], EPSILON * root
        for child, exact in zip(self.children, gradients, strict=True):
            # Without this, the means of a gradient that stays 0 decay to denormals, which are slow.
            gradient = exact + 1e-15
            mean = self._moments[f"{child}.mean"].lerp_(gradient, rates[:, :1])
            square = self._moments[f"{child}.square"].lerp_(gradient * gradient, rates[:, 1:])
            self.population.weights[child].addcdiv_(size * mean, square.sqrt() + epsilon)


class TorchOptimiser(Optimiser):
    """An optimiser of `torch.optim`'s kind for each seed, which `make` builds from its weights."""

    def __init__(self, make: Callable[..., torch.optim.Optimizer], *arguments: Any) -> None:
        super().__init__(*arguments)
        named = [x for child in self.children for x in self.population.groups[child].values()]
        self._weights = list(zip(*named, strict=True))
        self._optimisers = [make(list(own), lr=float(self.learning_rate)) for own in self._weights]
        first = float(self.learning_rate)
        # A group that was given a rate of its own keeps it, in proportion to the schedule.
        self._shares = [
            (group, group["lr"] / first if first else 1.0)
            for each in self._optimisers
            for group in each.param_groups
        ]
        steps = inspect.signature(self._optimisers[0].step).parameters.values()
        self._asks_again = any(
            each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD for each in steps
        )  # as L-BFGS does
        self._flat = [torch.zeros_like(self.population.weights[c]) for c in self.children]
        self._loss_and_kl = torch.zeros(2, self.population.size, device=self.population.device)
        flats = zip(self.children, self._flat, strict=True)
        self._views = [x for c, flat in flats for x in self.population.unflatten(c, flat).values()]

    def fit(self, minibatches: Tensor, *records: Record, beside: bool = False) -> None:
        differentiate = self.population.bind(self._differentiate, *records)
        going = dict(enumerate(self._optimisers))
        for group, share in self._shares:
            group["lr"] = share * float(self.learning_rate)
        for rows in minibatches:
            differentiate(rows)
            if self.max_kl is not None:
                going = {s: x for s, x in going.items() if self._loss_and_kl[1, s] <= self.max_kl}
            if not going:
                return
            for seed, optimiser in going.items():
                self._hand_over(seed)
                optimiser.step(
                    *[self._closure(seed, partial(differentiate, rows))] * self._asks_again
                )
                self.population.reattach(self._weights[seed])

    def state(self, seed: int) -> dict[str, Any]:
        return self._optimisers[seed].state_dict()

    def load(self, seed: int, state: dict[str, Any]) -> None:
        self._optimisers[seed].load_state_dict(state)

    def _differentiate(self, rows: Tensor, *records: Record) -> None:
        loss, kl, gradients = self._gradients(rows, *records)
        self._loss_and_kl.copy_(torch.stack([loss, kl]))
        for flat, gradient in zip(self._flat, gradients, strict=True):
            flat.copy_(gradient)

    def _hand_over(self, seed: int) -> None:
        """Sets each `grad`. As in torch, a weight that the loss does not reach has none."""
        for weight, view in zip(self._weights[seed], self._views, strict=True):
            weight.grad = view[seed].clone() if view[seed].any() else None

    def _closure(self, seed: int, differentiate: Callable[[], None]) -> Callable[[], Any]:
        """Its first call hands over the gradient that is known. L-BFGS, for one, asks again."""
        calls = iter([lambda: None])

        def closure() -> Tensor:
            self.population.reattach(self._weights[seed])
            next(calls, differentiate)()
            self._hand_over(seed)
            return self._loss_and_kl[0, seed].clone()

        return closure


@dataclass
class PolicyFitting:
    """The policy during one update, as the `Fitting` that a solver works on."""

    optimiser: Optimiser
    minibatches: Tensor
    batch: Batch
    projection: ProjectionLoss

    def descend(self, improved: ImprovedPolicy) -> None:
        self.optimiser.fit(self.minibatches, self.batch, improved)

    @cached_property
    def parameters(self) -> Sequence[Tensor]:
        return [self.optimiser.population.weights["policy"].data.requires_grad_()]

    def map[Result](self, function: Callable[..., Result], *args: Any) -> Result:
        def call(agent: Agent, batch: Batch, *rest: Any) -> Result:
            return function(agent.policy(batch.policy_inputs), *rest)

        return self._differentiable(call, *args)

    def loss(self, improved: ImprovedPolicy) -> Tensor:
        """It is in evaluation mode, like the KL and the Fisher matrix that it goes with."""
        loss, _ = self._differentiable(partial(Agent.policy_loss, is_fitting=False), improved)
        return loss / self.batch.state_weight.mean(-1)

    def bookmark(self) -> Callable[[], None]:
        optimiser, population = self.optimiser, self.optimiser.population
        weights = {child: population.weights[child].clone() for child in optimiser.children}
        states = [copy.deepcopy(optimiser.state(seed)) for seed in range(population.size)]

        def go_back() -> None:
            for child, before in weights.items():
                population.weights[child].copy_(before)
            for seed, state in enumerate(states):
                optimiser.load(seed, state)

        return go_back

    def _differentiable[Result](self, function: Callable[..., Result], *args: Any) -> Result:
        """Maps `function(agent, batch, *args)`, with a gradient that reaches `parameters`."""
        population = self.optimiser.population
        names = {weights[0]: name for name, weights in population.groups["policy"].items()}
        # torch's own tying would swap a module that is reached twice, and not put it back.
        places = {
            f"{path}.{key}": names[weight]
            for path, module in population.agents[0].named_modules()
            for key, weight in module.named_parameters(recurse=False)
            if weight in names
        }

        def call(agent: Agent, flat: Tensor, *rest: Any) -> Any:
            views = population.unflatten("policy", flat)
            weights = {place: views[name] for place, name in places.items()}
            return functional_call(agent, weights, (function, *rest), tie_weights=False)

        result: Result = population.map(call, *self.parameters, self.batch, *args)
        return result
