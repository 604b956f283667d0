"""Minimising a loss that has no sampling noise."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import optimize
from torch import Tensor

# The loss is known to about 1e-16, so a line search cannot follow a slope much below this.
_FLAT = 1e-8
_MOST_STEPS = 500


def minimise(loss: Callable[[], Tensor], parameters: Sequence[Tensor]) -> int:
    """Moves float64 `parameters` to a minimum of a loss whose slopes are of order 1, by L-BFGS.

    Returns the number of steps taken.
    """
    sizes = [parameter.numel() for parameter in parameters]

    @torch.no_grad()
    def place(point: NDArray[np.float64]) -> None:
        for parameter, piece in zip(parameters, torch.from_numpy(point).split(sizes), strict=True):
            parameter.copy_(piece.view_as(parameter))

    @torch.enable_grad()
    def value_and_slope(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        place(point)
        value = loss()
        return value.item(), _flat(torch.autograd.grad(value, parameters, materialize_grads=True))

    result = optimize.minimize(
        value_and_slope,
        _flat(parameters),
        jac=True,
        method="L-BFGS-B",
        options={"gtol": _FLAT, "ftol": 1e-15, "maxiter": _MOST_STEPS},
    )
    place(result.x)
    return result.nit


def _flat(tensors: Sequence[Tensor]) -> NDArray[np.float64]:
    return torch.cat([tensor.detach().flatten() for tensor in tensors]).numpy()
