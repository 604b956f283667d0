"""Choosing the polynomial target's α anew in each iteration."""

from collections.abc import Sequence

import torch
from torch import Tensor

from oppg.agents.operators import (
    Distribution,
    Evaluation,
    ImprovedPolicy,
    ImprovementTarget,
    PolynomialTarget,
    ProjectionLoss,
)
from oppg.agents.solvers.interface import Fitting, Solved, Solver
from oppg.errors import UsageError


def gain(evaluation: Evaluation, fitted: Distribution) -> Tensor:
    """G(z) = Σₛ d Σₐ π Q⁺ log ρ. With a low enough floor, J(z) ≥ J(π) + G(z).

    The part V⁺ of Q⁺ is taken in closed form, so that drawn actions add little noise.
    """
    advantage = evaluation.q - evaluation.v.unsqueeze(-1)
    drawn = (evaluation.mass * advantage * evaluation.log_rho(fitted)).sum(-1)
    return (evaluation.state_weight * (drawn - evaluation.v * evaluation.policy.kl(fitted))).sum()


class LineSearch(Solver):
    """Takes the least α whose projection has at least half the gain of α = 1, or else 1."""

    needs_q = True

    def __init__(self, alphas: Sequence[float] = (0.05, 0.1, 0.25, 0.5, 0.75)) -> None:
        if not isinstance(alphas, list | tuple) or not all(
            isinstance(alpha, int | float) and 0 < alpha <= 1 for alpha in alphas
        ):
            raise ValueError(f"alphas must be a list of numbers in (0, 1], not {alphas}.")
        self.alphas = sorted({*alphas, 1.0})

    def check(self, target: ImprovementTarget, projection: ProjectionLoss) -> None:
        if type(target) is not PolynomialTarget:
            raise UsageError("The line search chooses a polynomial's α. Use target=polynomial.")
        if target.alpha != 1:
            raise UsageError(
                f"The line search takes α from solver.alphas, but target.alpha is {target.alpha}. "
                "Set target.alpha=1."
            )

    def __call__(self, fitting: Fitting, improved: ImprovedPolicy) -> Solved:
        evaluation, go_back = improved.evaluation, fitting.bookmark()

        def attempt(alpha: Tensor) -> tuple[ImprovedPolicy, Tensor]:
            go_back()
            sharpened = improved.replace(temperature=alpha, normaliser_power=alpha)
            fitting.descend(sharpened)
            return sharpened, fitting.map(lambda z, of_policy: gain(of_policy, z), evaluation)

        alpha = torch.ones_like(evaluation.v[..., 0])
        enough = attempt(alpha)[1] / 2
        # A seed that has found its α repeats it, to the same effect, while the others search.
        found = torch.zeros_like(alpha, dtype=torch.bool)
        for candidate in self.alphas:
            alpha = alpha.masked_fill(~found, candidate)
            chosen, gained = attempt(alpha)
            found |= gained >= enough
            if found.all():
                break
        return Solved(chosen, {"target/alpha": alpha})
