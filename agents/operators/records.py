"""Named bundles of tensors, and functions that reach every tensor in a nest of them."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, Self, dataclass_transform

from torch import Tensor

# A setting is a float, or a tensor without dimensions while a schedule moves it.
Scalar = float | Tensor


def same(first: Scalar, second: Scalar) -> bool:
    """Whether two settings are known to be equal without reading a tensor's value."""
    if isinstance(first, Tensor) or isinstance(second, Tensor):
        return first is second
    return first == second


def checked_alpha(alpha: float) -> float:
    if not 0 < alpha <= 1:
        raise ValueError(f"alpha must be above 0 and at most 1, not {alpha}.")
    return alpha


@dataclass_transform(frozen_default=True)
class Record:
    """Subclasses are frozen dataclasses whose tensors can be changed all at once."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False)(cls)

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with other values in some fields."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """Returns a copy with `change` applied to every tensor that has a batch dimension."""
        return map_tensors(lambda tensor: change(tensor) if tensor.dim() else tensor, self)


def map_tensors[Nest](change: Callable[[Tensor], Any], nest: Nest) -> Nest:
    """Returns a copy of nested records, dictionaries, lists and tuples with each tensor changed."""
    found: Any = nest
    if isinstance(nest, Tensor):
        found = change(nest)
    elif isinstance(nest, Record):
        found = object.__new__(type(nest))
        vars(found).update(map_tensors(change, vars(nest)))
    elif isinstance(nest, dict):
        # Most values are tensors, for which this saves a call.
        found = {
            k: change(x) if type(x) is Tensor else map_tensors(change, x) for k, x in nest.items()
        }
    elif isinstance(nest, list | tuple):
        items = [map_tensors(change, item) for item in nest]
        found = getattr(nest, "_make", type(nest))(items)
    return found  # type: ignore[no-any-return]


def tensors_in(nest: Any) -> list[Tensor]:
    """Returns the tensors that `map_tensors` would reach, in its order."""
    if isinstance(nest, Tensor):
        return [nest]
    nest = vars(nest) if isinstance(nest, Record) else nest
    items = nest.values() if isinstance(nest, dict) else nest
    is_nested = isinstance(nest, dict | list | tuple)
    return [tensor for item in items for tensor in tensors_in(item)] if is_nested else []


def with_tensors[Nest](nest: Nest, tensors: Iterable[Tensor]) -> Nest:
    """Returns a copy of `nest` that holds `tensors` in the places of its own."""
    remaining = iter(tensors)
    return map_tensors(lambda _: next(remaining), nest)
