"""Named bundles of tensors that can be sliced, mapped over seeds and compiled."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self, dataclass_transform

from torch import Tensor
from torch.utils import _pytree as pytree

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
    """Subclasses are frozen dataclasses that torch's transforms can look inside."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        names = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]

        def flatten(record: Record) -> tuple[list[Any], Any]:
            values = {name: getattr(record, name) for name in names}
            nested = vars(record).get("_nested") or [
                name for name in names if isinstance(values[name], Tensor | Record | dict | list)
            ]
            return [values.pop(name) for name in nested], (nested, values)

        def unflatten(children: Any, context: Any) -> Record:
            nested, fixed = context
            record = cls(**dict(zip(nested, children, strict=True)), **fixed)
            # vmap fills a record with integers, and expects to find them again as its leaves.
            vars(record)["_nested"] = nested
            return record

        pytree.register_pytree_node(cls, flatten, unflatten)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """Applies `change` to every tensor that has a batch dimension."""
        changed: Self = pytree.tree_map(lambda leaf: change(leaf) if leaf.dim() else leaf, self)
        return changed
