"""One agent for each seed, and plain functions applied to them all. Shapes: S seeds, P weights."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from oppg.agents.operators.records import Record, map_tensors
from oppg.agents.part import user_modules
from oppg.agents.state import preserved
from oppg.envs.generators import forked_generators, global_state, set_global_state
from oppg.errors import RunError, UsageError


class Population:
    """Code is written for one agent. Tensors that go into `map`, or come out, have S in front.

    This class runs it as plain PyTorch, seed after seed. The accelerator's subclass gives the same
    results faster.
    """

    mode = "plain"

    def __init__(
        self,
        agents: Sequence[nn.Module],
        device: torch.device,
        generator_states: list[Any] | None = None,
    ) -> None:
        """`generator_states` holds each seed's own state of the global generators."""
        self.agents = [agent.to(device) for agent in agents]
        self.size, self.device = len(agents), device
        self.user_parts = [[part for _, part in user_modules(agent)] for agent in agents]
        is_shared = self.size == 1 or not self.user_parts[0]
        self.generator_states = None if is_shared else generator_states
        self._shares: WeakKeyDictionary[Record, list[Any]] = WeakKeyDictionary()
        self.plain_functions: set[str] = set()  # those that the accelerator gave up on

        # Each child's trainable weights are views of one tensor [S, P], for the optimisers.
        self.groups: dict[str, dict[str, list[nn.Parameter]]] = {}
        for agent in agents:
            for name, weight in agent.named_parameters():
                if nn.parameter.is_lazy(weight):
                    raise UsageError(
                        f"The parameter {name} is lazy. Give its layer a size in build_for."
                    )
                if weight.requires_grad and weight.dtype != torch.float32:
                    raise UsageError(f"The parameter {name} is {weight.dtype}. Make it float32.")
                if weight.requires_grad:
                    group = self.groups.setdefault(name.partition(".")[0], {})
                    group.setdefault(name, []).append(weight)
        if len({w for agent in agents for w in agent.parameters()}) < sum(
            len([*agent.parameters()]) for agent in agents
        ):
            raise UsageError(
                "The seeds' parts share a parameter. Let each constructor make its own."
            )
        self.weights: dict[str, Tensor] = {}
        self._places: dict[nn.Parameter, Tensor] = {}
        for child, group in self.groups.items():
            flat = [weight.detach().flatten() for weight in self.parameters(child)]
            self.weights[child] = torch.cat(flat).view(self.size, -1)
            for name, stacked in self.unflatten(child, self.weights[child]).items():
                for weight, place in zip(group[name], stacked, strict=True):
                    weight.data = self._places[weight] = place
        self._user_weights = [
            [w for p in parts for w in p.parameters()] for parts in self.user_parts
        ]
        self._frozen = {w for some in self._user_weights for w in some if not w.requires_grad}

    def parameters(self, child: str) -> list[nn.Parameter]:
        """Returns a child's trainable parameters, seed after seed."""
        return [
            weight for some in zip(*self.groups[child].values(), strict=True) for weight in some
        ]

    def unflatten(self, child: str, flat: Tensor) -> dict[str, Tensor]:
        """Returns views of [..., P] that have the names and shapes of a child's parameters."""
        shapes = {name: weights[0].shape for name, weights in self.groups[child].items()}
        parts = zip(
            shapes.items(), flat.split([x.numel() for x in shapes.values()], -1), strict=True
        )
        return {name: part.view((*flat.shape[:-1], *shape)) for (name, shape), part in parts}

    def gradients(self, loss: Tensor, children: Sequence[str]) -> list[Tensor]:
        """Returns the gradient of the seeds' losses, [S], for each child's weights, [S, P]."""
        groups = [self.parameters(child) for child in children]
        found = gradients_by_weight(loss.sum(), [weight for some in groups for weight in some])
        return [flat_gradient(found, some).view(self.size, -1) for some in groups]

    def each[Result](self, function: Callable[..., Result], *args: Any) -> list[Result]:
        """Returns `function(agent, *args)` for each seed, which is given its own rows of `args`."""
        results = []
        for seed, agent in enumerate(self.agents):
            with self.as_seed(seed):
                results.append(function(agent, *(self._share(arg, seed) for arg in args)))
        return results

    def _share(self, arg: Any, seed: int) -> Any:
        """Returns one seed's rows. A record's views are kept, as each minibatch needs the same."""
        if not isinstance(arg, Record):
            return of_seed(arg, seed)
        if arg not in self._shares:
            self._shares[arg] = [of_seed(arg, each) for each in range(self.size)]
        return self._shares[arg][seed]

    def map[Result](self, function: Callable[..., Result], *args: Any) -> Result:
        """Returns the results of `each`, stacked."""
        return stacked(self.each(function, *args))

    def run[Result](self, function: Callable[..., Result], *args: Any) -> Result:
        """Is `map` for what each iteration repeats. Its result may last only until the next."""
        return self.map(function, *args)

    def bind(self, function: Callable[..., None], *args: Any) -> Callable[..., None]:
        """Returns what calls `function(*tensors, *args)` for its effects, in an inner loop."""
        return lambda *tensors: function(*tensors, *args)

    def repeat(
        self, step: Callable[[Tensor], None], tensors: Tensor, beside: bool = False
    ) -> Future[None] | None:
        """Calls a bound `step` with each row of `tensors`; with `beside`, perhaps in a future."""
        for tensor in tensors:
            step(tensor)
        return None

    @contextmanager
    def as_seed(self, seed: int) -> Iterator[None]:
        """Surrounds any call of one seed's own code."""
        if self.generator_states is None:
            yield
        else:
            with forked_generators():
                set_global_state(self.generator_states[seed])
                yield
                self.generator_states[seed] = global_state()
        self.reattach(self._user_weights[seed])

    def reattach(self, weights: Iterable[nn.Parameter]) -> None:
        """Makes parameters views of `weights` again, after a `parameter.data = ...`."""
        for weight in weights:
            place = self._places.get(weight, weight)
            if place.data_ptr() != weight.data_ptr():
                weight.data = place.copy_(weight.data)

    def check_parameters(self) -> None:
        """Stops a run whose parts have changed their parameters behind the optimiser's back."""
        for parts, first in zip(self.user_parts, self._user_weights, strict=True):
            if any(weight.requires_grad for weight in self._frozen.intersection(first)):
                raise RunError(
                    "A parameter that began frozen now requires a gradient, but has no optimiser. "
                    "Let it require one from the start, and freeze it in its first call."
                )
            if set(first) - self._frozen - {w for part in parts for w in part.parameters()}:
                raise RunError(
                    "A part has replaced a parameter, and the new one has no optimiser. Change the "
                    "old one in place instead, as reset_parameters() and load_state_dict() do."
                )

    @contextmanager
    def probing(self, *children: str) -> Iterator[None]:
        """Lets these children of the agents be called, with no effect on what is learnt."""
        parts = [
            part
            for agent, own in zip(self.agents, self.user_parts, strict=True)
            for child in (children if own else ())
            for _, part in user_modules(agent.get_submodule(child))
        ]
        states = self.generator_states
        self.generator_states = states and states.copy()
        try:
            with forked_generators(), preserved(parts):
                yield
        finally:
            self.generator_states = states


def gradients_by_weight(loss: Tensor, weights: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    """Returns the gradient for each weight that the loss depends on."""
    trained = [weight for weight in weights if weight.requires_grad]
    found = torch.autograd.grad(loss, trained, allow_unused=True)
    return {weight: g.to_dense() for weight, g in zip(trained, found, strict=True) if g is not None}


def flat_gradient(found: dict[Tensor, Tensor], weights: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Returns the weights' gradients end to end, with zeros for those that have none."""
    gradients = (found[w] if w in found else torch.zeros_like(w) for w in weights)
    return torch.cat([x.reshape(*x.shape[:dim], -1) for x in gradients], dim)


def of_seed[Nest](nest: Nest, seed: int) -> Nest:
    """Returns one seed's share of stacked tensors."""
    return map_tensors(lambda tensor: tensor[seed], nest)


def stacked[Nest](nests: Sequence[Nest]) -> Nest:
    """Returns one nest with S in front. A number that differs between seeds becomes a tensor."""
    first: Any = nests[0]
    given: Sequence[Any] = nests
    found: Any = first
    if len(nests) == 1:
        found = map_tensors(lambda tensor: tensor.unsqueeze(0), first)
    elif isinstance(first, Record):
        found = object.__new__(type(first))
        vars(found).update(stacked([vars(record) for record in nests]))
    elif isinstance(first, dict):  # a diagnostic that a seed lacks is undefined there
        keys = dict.fromkeys(key for each in given for key in each)
        found = {key: stacked([each.get(key, math.nan) for each in given]) for key in keys}
    elif isinstance(first, list | tuple):
        found = type(first)(map(stacked, zip(*given, strict=True)))
    elif any(isinstance(each, Tensor) or each != first for each in given):
        like = next((each for each in given if isinstance(each, Tensor)), torch.zeros(()))
        found = torch.stack([x if isinstance(x, Tensor) else like.new_tensor(x) for x in given])
    return found  # type: ignore[no-any-return]
