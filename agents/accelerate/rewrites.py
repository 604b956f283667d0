"""Equal but quicker forms of some operations, which are recorded in their place."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _product(first: Tensor, second: Tensor) -> Tensor | None:
    """MKL makes results in blocks of 16 columns, and those left over up to 7 times as slowly."""
    *_, rows, terms = first.shape
    columns = second.shape[-1]
    if not first.is_cpu or terms < max(32, columns) or rows % 16 or columns % 16 == 0:
        return None
    multiply = torch.mm if first.ndim == 2 else torch.bmm
    flipped = multiply(second.transpose(-1, -2), first.transpose(-1, -2))
    return flipped.transpose(-1, -2).clone(memory_format=torch.contiguous_format)


def _biased_product(bias: Tensor, first: Tensor, second: Tensor, **factors: float) -> Tensor | None:
    product = None if factors else _product(first, second)
    return None if product is None else product + bias


def _sum_of_rows(
    x: Tensor, dims: list[int] | None, keep: bool = False, **options: Any
) -> Tensor | None:
    """As a product, a bias's gradient takes a quarter of the time."""
    is_matrix = x.is_cpu and x.dtype == torch.float32 and x.ndim in (2, 3) and x.shape[-1] >= 16
    if options or not is_matrix or dims != [x.ndim - 2]:
        return None
    multiply = torch.mm if x.ndim == 2 else torch.bmm
    total = multiply(x.new_ones(*x.shape[:-2], 1, x.shape[-2]), x)
    return total if keep else total.squeeze(-2)


def _power(x: Tensor, power: float) -> Tensor | None:
    if not x.is_floating_point():  # the result may be of another type
        return None
    return x * x if power == 2 else x.clone() if power == 1 else None


# What is recorded in an operation's place, unless it gives None.
REWRITES: dict[Any, Callable[..., Tensor | None]] = {
    aten.mm.default: _product,
    aten.bmm.default: _product,
    aten.addmm.default: _biased_product,
    aten.sum.dim_IntList: _sum_of_rows,
    aten.pow.Tensor_Scalar: _power,
}
