"""Choosing the polynomial target's α anew in each iteration."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from oppg.agents.operators import Distribution, Evaluation, ImprovedPolicy, PolynomialTarget
from oppg.agents.solvers.settings import ALPHAS


def gain(evaluation: Evaluation, fitted: Distribution) -> Tensor:
    """G(z) = Σₛ d Σₐ π Q⁺ log ρ. With a low enough floor, J(z) ≥ J(π) + G(z).

    The part V⁺ of Q⁺ is taken in closed form, so that drawn actions add little noise.
    """
    advantage = evaluation.q - evaluation.v.unsqueeze(-1)
    drawn = (evaluation.mass * advantage * evaluation.log_rho(fitted)).sum(-1)
    return (evaluation.state_weight * (drawn - evaluation.v * evaluation.policy.kl(fitted))).sum()


class LineSearch:
    """Takes the least α whose projection has at least half the gain of α = 1, or else 1."""

    def __init__(self, alphas: Sequence[float] = ALPHAS) -> None:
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
