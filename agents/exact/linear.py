"""Discounted sums along a sparse Markov chain."""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from oppg.envs.finite.model import Floats

# Past this bandwidth, as in a large random MDP, the factors fill in and their cost is cubic.
_WIDEST_BAND = 1500

Sum = Callable[[Floats], Floats]


def discounted_sums(chain: sparse.csr_array, discount: float) -> tuple[Sum, Sum]:
    """For the chain P: x ↦ Σₜ (discount · P)ᵗ x, and the same with P transposed."""
    step = discount * chain
    if step.shape[0] > _WIDEST_BAND and _bandwidth(step) > _WIDEST_BAND:
        return _series(step, discount), _series(step.T.tocsr(), discount)
    # The diagonal dominates, so no pivoting is needed. Without it even tiny values are accurate
    # to round-off, and those that should be 0 are.
    system = (sparse.eye_array(step.shape[0], format="csr") - step).tocsc()
    factors = linalg.splu(system, diag_pivot_thresh=0.0)
    return factors.solve, lambda x: factors.solve(x, "T")


def _bandwidth(matrix: sparse.csr_array) -> int:
    position = csgraph.reverse_cuthill_mckee(matrix).argsort()
    rows, columns = matrix.nonzero()
    return int(np.abs(position[rows] - position[columns]).max(initial=0))


def _series(step: sparse.csr_array, discount: float) -> Sum:
    terms = math.ceil(math.log(np.finfo(float).eps) / math.log(discount))

    def total(x: Floats) -> Floats:
        result = x
        for _ in range(terms):
            previous, result = result, x + step @ result
            if np.array_equal(result, previous):
                break
        return result

    return total
