"""The accelerator: a population that batches its seeds and repeats recorded tensor operations."""

import copy
import logging
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oppg.agents.accelerate.graphs import Graph, signature_of
from oppg.agents.accelerate.islands import Island
from oppg.agents.accelerate.recording import BetterPlainError, Recorder
from oppg.agents.networks.actions import ActionDistribution
from oppg.agents.operators import ImprovementTarget, ProjectionLoss
from oppg.agents.operators.records import map_tensors, tensors_in, with_tensors
from oppg.agents.part import is_ours, is_traceable
from oppg.agents.population import Population, flat_gradient, gradients_by_weight, of_seed
from oppg.errors import RunError

log = logging.getLogger(__name__)
_SCALARS = int, float, str, np.generic
_MOST_GRAPHS = 12  # for one function, whose arguments may take several forms


class AcceleratedPopulation(Population):
    """Records functions on a template of the agent, in which the seeds' weights are stacked.

    In the template an `Island` stands for each part that is not traceable, and calls the real ones.
    """

    def __init__(
        self,
        agents: Sequence[nn.Module],
        device: torch.device,
        generator_states: list[Any] | None = None,
        second_thread: Executor | None = None,
        is_required: bool = False,
    ) -> None:
        super().__init__(agents, device, generator_states)
        self._second_thread, self._is_required = second_thread, is_required
        self.recorder: Recorder | None = None
        self._changing: set[nn.Module] = set()  # traceable parts whose attributes were changed
        self._leaves = {
            child: {k: x.data.requires_grad_() for k, x in self.unflatten(child, flat).items()}
            for child, flat in self.weights.items()
        }
        self._make_template()

    @property
    def mode(self) -> str:  # type: ignore[override]
        return "plain" if self.plain_functions or self._has_own_distribution else "accelerated"

    def map[Result](self, function: Callable[..., Result], *args: Any) -> Result:
        if self.recorder is None and (self.size == 1 or self.user_parts[0] or self.plain_functions):
            return super().map(function, *args)
        if self.size == 1:
            return map_tensors(
                lambda x: x.unsqueeze(0), function(self._template, *of_seed(args, 0))
            )
        results = []

        def call(state: list[Tensor], tensors: list[Tensor]) -> list[Tensor]:
            for (place, name, _), tensor in zip(self._stacked, state, strict=True):
                place[name] = tensor
            results.append(function(self._template, *with_tensors(args, tensors)))
            return tensors_in(results)

        tensors = torch.vmap(call)([tensor for *_, tensor in self._stacked], tensors_in(args))
        return with_tensors(results[0], tensors)

    def gradients(self, loss: Tensor, children: Sequence[str]) -> list[Tensor]:
        if self.size == 1:
            return super().gradients(loss, children)
        # The template's weights are the stacked leaves, and the islands' are each seed's own.
        leaves = [list(self._leaves[child].values()) for child in children]
        own = [self.parameters(child) for child in children]
        found = gradients_by_weight(loss.sum(), [x for some in leaves + own for x in some])
        totals = [flat_gradient(found, some, dim=1) for some in leaves]
        return [
            total + flat_gradient(found, some).view_as(total) if found.keys() & some else total
            for total, some in zip(totals, own, strict=True)
        ]

    def run[Result](self, function: Callable[..., Result], *args: Any) -> Result:
        plain = partial(Population.map, self, function)
        graph = self._graph(function, partial(self.map, function), plain, args, is_inner_loop=False)
        result: Result = graph()
        return result

    def bind(self, function: Callable[..., None], *args: Any) -> Callable[..., None]:
        return self._graph(function, function, function, args, is_inner_loop=True)

    def repeat(
        self, step: Callable[[Tensor], None], tensors: Tensor, beside: bool = False
    ) -> Future[None] | None:
        if not isinstance(step, Graph):
            return super().repeat(step, tensors)
        if beside and self._second_thread and step.merits_a_thread:
            return self._second_thread.submit(step.repeat, tensors)
        step.repeat(tensors)
        return None

    def _graph(
        self,
        key: Hashable,
        function: Callable[..., Any],
        plain: Callable[..., Any],
        args: tuple[Any, ...],
        is_inner_loop: bool,
    ) -> Callable[..., Any]:
        """Returns what calls a function with `args`, by way of the graph that fits them."""
        if changed := [part for part, seen in self._watched if _attributes(part) != seen]:
            self._changing.update(changed)
            self._make_template()
        graphs = self._graphs.setdefault(key, [])
        if found := next((graph for graph in graphs if graph.is_given(args)), None):
            return found
        name, signature = _name_of(key), signature_of(args)
        if signature is None or self._has_own_distribution:
            self._give_up(name, "a distribution or a record of yours does not set traceable = True")
        elif len(graphs) > _MOST_GRAPHS:
            self._give_up(name, "the form of its arguments keeps changing")
        if name in self.plain_functions:
            return lambda *tensors: plain(*tensors, *args)
        if not (found := next((graph for graph in graphs if graph.signature == signature), None)):
            record = partial(self._record, name, function, is_inner_loop)
            # A user's promise is put to the test: two calls must leave the same recording.
            graphs.append(found := Graph(record, plain, signature, is_doubted=self._has_promises))
        found.take(args)
        return found

    def _record(
        self, name: str, function: Callable[..., Any], is_inner_loop: bool, *args: Any
    ) -> tuple[Recorder, Any]:
        """Makes a real call, and returns its recorder and result. If it fails, it is undone."""
        self.recorder = recorder = Recorder(partial(self._give_up, name), is_inner_loop, self.size)
        before = [_attributes(part) for part in self._copies]
        try:
            with recorder:
                result = function(*args)
        except Exception as error:
            if recorder.has_islands:  # the user's code has run, and must not run twice
                raise
            recorder.undo()
            recorder.is_void = True
            # Any fault of the function's own recurs in the plain call that follows.
            recorder.failure = None if isinstance(error, BetterPlainError) else repr(error)
            return recorder, None
        finally:
            self.recorder = None
        if before != [_attributes(part) for part in self._copies]:
            recorder.failure = "a traceable part changes its own attributes"
        return recorder, result

    def _give_up(self, name: str, reason: str) -> None:
        if self._is_required:
            raise RunError(f"compile=true, but {name} cannot be accelerated: {reason}.")
        if not self.plain_functions:
            log.warning(
                "Part of training (%s) runs as plain PyTorch, which is slower: %s.", name, reason
            )
        self.plain_functions.add(name)

    def _make_template(self) -> None:
        self._graphs: dict[Hashable, list[Graph]] = {}
        self._stacked: list[tuple[dict[str, Any], str, Tensor]] = []
        self._watched: list[tuple[nn.Module, Any]] = []
        self._copies: list[nn.Module] = []
        self._has_promises = self._has_own_distribution = False
        leaves = {
            weights[0]: self._leaves[child][name]
            for child, group in self.groups.items()
            for name, weights in group.items()
        }
        self._template = self._template_of(self.agents, leaves, {}, is_promised=False)

    def _template_of(
        self,
        modules: Sequence[nn.Module],
        leaves: dict[nn.Parameter, Tensor],
        made: dict[nn.Module, nn.Module],
        is_promised: bool,
    ) -> nn.Module:
        """Returns a shallow copy that stands for one module of every seed."""
        first = modules[0]
        if first in made:
            return made[first]
        differ = not is_ours(first) and any(_numbers(x) != _numbers(first) for x in modules)
        if (
            differ
            or self._changing.intersection(modules)
            or not (is_promised or is_traceable(first))
        ):
            self._has_own_distribution |= isinstance(first, ActionDistribution)
            return made.setdefault(first, Island(modules, self))
        made[first] = template = copy.copy(first)
        is_promised |= not is_ours(first)
        self._has_promises |= is_promised
        if is_promised or isinstance(first, ImprovementTarget | ProjectionLoss):
            # Only a callback changes one of ours, and it reaches only a lone seed's.
            watched = modules if is_promised else modules[:1]
            self._watched += [(module, _attributes(module)) for module in watched]
        for kind in "_parameters", "_buffers", "_modules":
            vars(template)[kind] = place = dict(vars(first)[kind])
            for name, value in place.items():
                each = [vars(module)[kind][name] for module in modules]
                is_constant = not is_promised and name in first._non_persistent_buffers_set
                if isinstance(value, nn.Module):
                    place[name] = self._template_of(each, leaves, made, is_promised)
                elif value is not None and self.size > 1 and not is_constant:
                    self._stacked.append(
                        (place, name, leaves[value] if value in leaves else _shared(each))
                    )
        if is_promised and self.size == 1:
            self._copies.append(template)
        return template


def _shared(tensors: Sequence[Tensor]) -> Tensor:
    """Returns the tensors stacked, and makes each a view of the stack."""
    stack = torch.stack([tensor.detach() for tensor in tensors])
    for tensor, row in zip(tensors, stack, strict=True):
        tensor.data = row
    return stack


def _attributes(module: nn.Module) -> list[Any]:
    """Returns what a recording has taken for granted of a module."""
    return [*_numbers(module), *map(id, module._buffers.values())]


def _numbers(module: nn.Module) -> list[Any]:
    return [x for name, x in vars(module).items() if isinstance(x, _SCALARS) and name != "training"]


def _name_of(function: Any) -> str:
    """Returns a name that is the same in every process."""
    owner = getattr(function, "__self__", None)
    children = getattr(owner, "children", None)
    return str(function.__qualname__) + (
        f" of the {children[0]}" if isinstance(children, list) else ""
    )
