"""Improvement targets and projection losses: tensors in, tensors out."""

from oppg.agents.operators.budgets import BudgetedTarget, TopHalfTarget, TrustRegionProjection
from oppg.agents.operators.distributions import Categorical, Distribution, Gaussian, Product
from oppg.agents.operators.entropic import EntropicTarget
from oppg.agents.operators.interface import (
    Claim,
    Evaluation,
    ImprovedPolicy,
    ImprovementTarget,
    Projection,
    ProjectionLoss,
)
from oppg.agents.operators.projections import (
    AlphaProjection,
    KLProjection,
    RenyiProjection,
    ReverseKLProjection,
)
from oppg.agents.operators.targets import (
    ExponentialTarget,
    GreedyTarget,
    PolynomialTarget,
    SoftmaxTarget,
    TeacherTarget,
    TransformedTarget,
)

__all__ = [
    "AlphaProjection",
    "BudgetedTarget",
    "Categorical",
    "Claim",
    "Distribution",
    "EntropicTarget",
    "Evaluation",
    "ExponentialTarget",
    "Gaussian",
    "GreedyTarget",
    "ImprovedPolicy",
    "ImprovementTarget",
    "KLProjection",
    "PolynomialTarget",
    "Product",
    "Projection",
    "ProjectionLoss",
    "RenyiProjection",
    "ReverseKLProjection",
    "SoftmaxTarget",
    "TeacherTarget",
    "TopHalfTarget",
    "TransformedTarget",
    "TrustRegionProjection",
]
