"""One module's weights for each of several seeds, and functions mapped over them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree


class Population:
    """Holds the weights of S like modules, stacked on a first dimension.

    Code is written for one seed, against the first module. `map` lends that module each seed's
    weights; outside `map`, its own are stale. Each child's parameters form one flat vector.
    """

    def __init__(self, modules: Sequence[nn.Module], device: torch.device) -> None:
        states = [module.state_dict() for module in modules]
        self.module = modules[0].to(device).eval()
        self.size = len(modules)
        self.device = device
        self._shapes: dict[str, dict[str, torch.Size]] = {}
        for name, parameter in self.module.named_parameters():
            if parameter.requires_grad:
                self._shapes.setdefault(name.partition(".")[0], {})[name] = parameter.shape
        trained = {name for shapes in self._shapes.values() for name in shapes}
        unique = dict(self.module.named_parameters()) | dict(self.module.named_buffers())
        self.buffers = {
            name: torch.stack([state[name].to(device) for state in states])
            for name in states[0]
            if name in unique and name not in trained
        }
        self.parameters = {  # [S, numbers] for each child
            child: torch.stack([_flat(state, shapes).to(device) for state in states])
            for child, shapes in self._shapes.items()
        }
        self._caller = _Caller(self.module)
        self._unmappable: set[Callable[..., Any]] = set()

    def map[Result](self, function: Callable[..., Result], *args: Any) -> Result:
        """Calls `function` for every seed. Its tensors, in and out, gain a first dimension S."""

        def call(parameters: dict[str, Tensor], buffers: dict[str, Tensor], *rest: Any) -> Any:
            named = {f"module.{name}": t for name, t in self._named(parameters, buffers).items()}
            result = torch.func.functional_call(self._caller, named, (function, *rest))
            return {} if result is None else result

        stacked = self.parameters, self.buffers, *args
        result: Result
        if self.size == 1:
            result = call(*pytree.tree_map(lambda tensor: tensor.squeeze(0), stacked))
            return pytree.tree_map(lambda tensor: tensor.unsqueeze(0), result)  # type: ignore[no-any-return]
        if function not in self._unmappable:
            try:
                return torch.vmap(call)(*stacked)  # type: ignore[no-any-return]
            except RuntimeError:
                # vmap refuses some layers, and branches on values. A real fault recurs below.
                self._unmappable.add(function)
        results = [call(*of_seed(stacked, seed)) for seed in range(self.size)]
        result = pytree.tree_map(lambda *tensors: torch.stack(tensors), *results)
        return result

    def state(self, seed: int) -> dict[str, Tensor]:
        """One seed's weights, named as in the module's `state_dict`. They are views, not copies."""
        parameters = {child: flat.detach()[seed] for child, flat in self.parameters.items()}
        return self._named(parameters, of_seed(self.buffers, seed))

    def _named(self, flats: dict[str, Tensor], buffers: dict[str, Tensor]) -> dict[str, Tensor]:
        named = dict(buffers)
        for child, shapes in self._shapes.items():
            pieces = flats[child].split([shape.numel() for shape in shapes.values()])
            for (name, shape), piece in zip(shapes.items(), pieces, strict=True):
                named[name] = piece.view(shape)
        return named


def of_seed[Result](stacked: Result, seed: int) -> Result:
    """One seed's share of any bundle of stacked tensors."""
    share: Result = pytree.tree_map(lambda tensor: tensor[seed], stacked)
    return share


def _flat(state: Mapping[str, Tensor], names: Mapping[str, Any]) -> Tensor:
    return torch.cat([state[name].flatten() for name in names])


class _Caller(nn.Module):
    """Lets `functional_call` run any function, not only a module's `forward`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)
