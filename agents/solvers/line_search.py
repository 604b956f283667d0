"""Choosing the polynomial target's α anew in each iteration."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from oppg.agents.operators import Distribution, Evaluation, ImprovedPolicy, PolynomialTarget
from oppg.errors import UsageError


def gain(evaluation: Evaluation, fitted: Distribution) -> Tensor:
    """G(z) = Σₛ d Σₐ π Q⁺ log ρ. With a low enough floor, J(z) ≥ J(π) + G(z).

    The part V⁺ of Q⁺ is taken in closed form, so that drawn actions add little noise.
    """
    advantage = evaluation.q - evaluation.v.unsqueeze(-1)
    drawn = (evaluation.mass * advantage * evaluation.log_rho(fitted)).sum(-1)
    return (evaluation.state_weight * (drawn - evaluation.v * evaluation.policy.kl(fitted))).sum()


class LineSearch:
    """Takes the least α whose projection has at least half the gain of α = 1, or else 1."""

    def __init__(self, alphas: Sequence[float] = (0.05, 0.1, 0.25, 0.5, 0.75, 1.0)) -> None:
        if not all(0 < alpha <= 1 for alpha in alphas):
            raise UsageError(f"The line search needs alphas above 0 and at most 1, not {alphas}.")
        self.alphas = sorted({*alphas, 1.0})

    def __call__(
        self, evaluation: Evaluation, project: Callable[[ImprovedPolicy], Distribution]
    ) -> ImprovedPolicy:
        """Returns the chosen target, which is also the last that `project` was given.

        `project` fits the policy to a target, starting from π every time.
        """
        enough = gain(evaluation, project(PolynomialTarget(1.0)(evaluation))) / 2
        for alpha in self.alphas:
            improved: ImprovedPolicy = PolynomialTarget(alpha)(evaluation)
            if gain(evaluation, project(improved)) >= enough:
                break
        return improved.replace(diagnostics={"alpha": torch.tensor(alpha, dtype=torch.float64)})
