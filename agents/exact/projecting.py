"""Solving a projection in full."""

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from oppg.agents.exact.policies import ExactPolicy, TablePolicy
from oppg.agents.operators import Categorical, ImprovedPolicy, ProjectionLoss
from oppg.agents.operators.records import Scalar
from oppg.agents.solvers.convergence import minimise
from oppg.errors import RunError

# Stands for log 0: no probability to speak of, yet its ratio to any other is finite.
_LOG_ZERO = -600.0
_FIRST_DUAL_STEP, _LEAST_DUAL_STEP, _MOST_DUAL_STEPS = 0.01, 1e-4, 30


@torch.no_grad()
def project(policy: ExactPolicy, improved: ImprovedPolicy, projection: ProjectionLoss) -> None:
    """Moves `policy` to the least divergence from the target.

    A projection's own parameters, such as a constraint's multiplier, are each moved against their
    gradient at that minimum: by doubling steps until it turns, and then by bisection.
    """
    _fit(policy, improved, projection)
    if not (duals := list(projection.parameters())):
        return
    point = parameters_to_vector(duals)
    step, turned = torch.full_like(point, _FIRST_DUAL_STEP), torch.zeros_like(point).bool()
    before = torch.zeros_like(point)
    for _ in range(_MOST_DUAL_STEPS):
        with torch.enable_grad():
            loss = improved.projected(projection, policy()).loss.sum()
            slopes = torch.autograd.grad(loss, duals, materialize_grads=True)
        sign = parameters_to_vector(slopes).sign()
        turned |= (sign != before) & (before != 0)
        step = torch.where(turned, step / 2, step * 2)
        if (step * sign).abs().max() < _LEAST_DUAL_STEP:
            return
        point, before = point - step * sign, sign
        vector_to_parameters(point, duals)
        _fit(policy, improved, projection)


def _fit(policy: ExactPolicy, improved: ImprovedPolicy, projection: ProjectionLoss) -> None:
    emphasis, guess = torch.ones_like(improved.state_weight), None
    if isinstance(policy, TablePolicy):
        if projection.least_at_target and len(policy.table) == len(policy.rows):
            policy.table[policy.rows] = improved.log_mass.nan_to_num(neginf=_LOG_ZERO)
            return
        # The rows are separate problems. Giving them equal weight changes no minimum, and lets
        # the rarely visited ones converge with the rest.
        weight = improved.weight if projection.least_at_target else improved.state_weight
        emphasis = 1 / torch.bincount(policy.rows, weight).clamp(min=1e-200)[policy.rows]
        if projection.least_at_target and projection.power:
            guess = _power_mean(policy, improved.log_mass, weight * emphasis, projection.power)

    # A constant in the loss of a state that is never visited would otherwise drown the rest.
    start = improved.projected(projection, policy()).loss.nan_to_num(0, 0, 0)

    def loss(fitted: Categorical) -> Tensor:
        total: Tensor = (improved.projected(projection, fitted).loss - start) @ emphasis
        return total

    # The unit is how hard the states pull before their pulls cancel, so that convergence means
    # the same at any scale of reward.
    logits = policy().log_probs.requires_grad_()
    with torch.enable_grad():
        (pull,) = torch.autograd.grad(loss(Categorical(logits.log_softmax(-1))), logits)
    if not pull.isfinite().all():
        raise RunError("The projection's gradient is NaN or infinite. Check its forward method.")
    if guess is not None:
        policy.load_state_dict({"table": guess})
    if unit := pull.abs().sum().item():
        minimise(lambda: loss(policy()) / unit, list(policy.parameters()))


def _power_mean(policy: TablePolicy, log_target: Tensor, weight: Tensor, power: Scalar) -> Tensor:
    """For each row, z^p ∝ Σₛ weight · μ^p: the minimum of Amari's divergence and of KL.

    It is only where the search starts, so the loss itself still has the last word.
    """
    terms = weight.unsqueeze(-1) * (power * log_target).exp()
    total = torch.zeros_like(policy.table).index_add(0, policy.rows, terms)
    logits = (total.log() / power).nan_to_num(neginf=_LOG_ZERO)
    return torch.where(total.any(-1, keepdim=True), logits, policy.table)
