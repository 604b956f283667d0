"""The two operators, and the records that pass between them.

    Evaluation → ImprovementTarget → ImprovedPolicy → ProjectionLoss → Projection

π is the current policy, μ the improved one, z the one being fitted, and ρ = z / π.
Shapes: B states, K actions at each, A numbers in an action.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from oppg.agents.operators.distributions import Distribution
from oppg.agents.operators.records import Record, Scalar, same
from oppg.agents.part import Part


class Evaluation(Record):
    """What is known of π. Σₖ mass · f(action) is, or estimates, the mean of f under π."""

    policy: Distribution  # π at each state
    state_weight: Tensor  # [B]
    actions: Tensor  # [B, K, A]
    log_mass: Tensor  # [B, K]: log π where all actions are listed, −log K where they are drawn
    log_prob: Tensor  # [B, K]: log π
    q: Tensor  # [B, K], less the floor, so never negative beyond round-off
    v: Tensor  # [B], less the same floor

    @property
    def mass(self) -> Tensor:
        return self.log_mass.exp()

    def log_rho(self, fitted: Distribution) -> Tensor:
        """log z / π, [B, K]."""
        return fitted.log_prob(self.actions) - self.log_prob

    def project(
        self, projection: ProjectionLoss, improved: ImprovedPolicy, fitted: Distribution
    ) -> Projection:
        """Where rows are not states, a subclass regroups them first."""
        found: Projection = projection(improved, fitted)
        return found


class ImprovedPolicy(Record):
    """μ ∝ prior · exp((score − baseline) / temperature), kept in parts.

    With N the sum that normalises μ, a state weighs `state_weight` · N^`normaliser_power`.
    A projection that applies the same power cancels N, which one action cannot estimate.
    With K = 1 the whole batch's actions stand in for a state's, in N and in the best advantage.
    """

    evaluation: Evaluation
    score: Tensor  # [B, K]
    baseline: Tensor  # [B]: the score of an action whose Q is V
    state_weight: Tensor  # [B]
    temperature: Scalar = 1.0  # at 0, the best scores share all of μ
    prior: Literal["policy", "uniform"] = "policy"
    normaliser_power: Scalar = 0.0
    diagnostics: dict[str, Tensor] = dataclasses.field(default_factory=dict)

    def projected(self, projection: ProjectionLoss, fitted: Distribution) -> Projection:
        """How both paths call a projection, whatever the formulation."""
        return self.evaluation.project(projection, self, fitted)

    def check_shapes(self) -> None:
        """Raises where a part would broadcast silently."""
        q, v = self.evaluation.q, self.evaluation.v
        for name, like in ("score", q), ("baseline", v), ("state_weight", v):
            found, expected = tuple(getattr(self, name).shape), tuple(like.shape)
            if found != expected:
                raise ValueError(
                    f"The improved policy's {name} has shape {found}, but {expected} is expected: "
                    "score is [states, actions] like q, and the others are [states] like v."
                )

    @property
    def advantage(self) -> Tensor:
        return self.score - self.baseline.unsqueeze(-1)

    @property
    def best_advantage(self) -> Tensor:
        """[B], among the actions that can be taken."""
        possible = self.advantage.masked_fill(self.evaluation.log_mass.isneginf(), -torch.inf)
        best = possible.amax(-1)
        return best if possible.shape[-1] > 1 else best.amax(0).expand_as(best)

    @property
    def log_tilt(self) -> Tensor:
        """log μ / π before it is normalised, [B, K]."""
        if same(self.temperature, 0.0):
            beaten = self.advantage < self.best_advantage.unsqueeze(-1)
            tilt = torch.zeros_like(self.score).masked_fill(beaten, -torch.inf)
        else:
            tilt = self.advantage / self.temperature
        return tilt if self.prior == "policy" else tilt - self.evaluation.log_prob

    @property
    def log_normaliser(self) -> Tensor:
        """log N, [B]."""
        return self.normalise(self.log_tilt)

    @property
    def log_ratio(self) -> Tensor:
        """log μ / π, [B, K]."""
        log_tilt = self.log_tilt
        return log_tilt - self.normalise(log_tilt).unsqueeze(-1)

    @property
    def log_mass(self) -> Tensor:
        """[B, K]: Σₖ exp(log_mass) · f(action) is the mean of f under μ."""
        return self.evaluation.log_mass + self.log_ratio

    @property
    def weight(self) -> Tensor:
        """The whole weight of each state, [B]."""
        if same(self.normaliser_power, 0.0):
            return self.state_weight
        return self.weigh(self.log_normaliser)

    def normalise(self, log_tilt: Tensor) -> Tensor:
        """The log of a tilt's mean under π, [B, K] → [B]."""
        log_mass = self.evaluation.log_mass
        if log_mass.shape[-1] > 1:
            return (log_mass + log_tilt).logsumexp(-1)
        pooled = (log_mass + log_tilt).logsumexp(0) - log_mass.logsumexp(0)
        return pooled.expand_as(self.baseline)

    def weigh(self, log_normaliser: Tensor) -> Tensor:
        """`weight`, for a caller that already has log N."""
        return self.state_weight * (self.normaliser_power * log_normaliser).exp()


class Projection(Record):
    loss: Tensor  # [B], each state's weight included
    diagnostics: dict[str, Tensor] = dataclasses.field(default_factory=dict)


class Claim(NamedTuple):
    """What a pair says of itself."""

    follows_gradient: bool  # at z = π, its exact gradient is a positive multiple of −∇J
    biased: bool = False  # by design, rollouts do not estimate that gradient


# By the partner's class. Where settings decide, a function of the operator and its partner.
Claims = Mapping[type, Claim | Callable[[Any, Any], Claim]]


# What an operator may promise of its `forward`, and the value that promises nothing.
_PROMISES = {"linear_power": None, "power": None} | dict.fromkeys(
    ["least_at_target", "takes_returns", "takes_episodes"], False
)


class _Operator(Part, ABC):
    claims: Claims

    def __init_subclass__(cls, **options: Any) -> None:
        """A promise is about one `forward`, so a subclass that has another must make it again."""
        super().__init_subclass__(**options)
        for name, nothing in _PROMISES.items():
            author = next((kind for kind in cls.__mro__ if name in vars(kind)), object)
            forward = getattr(author, "forward", cls.forward)
            if forward is not cls.forward and not hasattr(forward, "__isabstractmethod__"):
                setattr(cls, name, nothing)


class ImprovementTarget(_Operator):
    """Says which better policy to aim for. Called once an iteration, on the whole batch."""

    takes_returns = False  # whether, by design, one noisy return stands for Q inside a curve
    takes_episodes = False  # whether it has a trajectory form, by scoring each Q on its own
    needs_teacher = False  # whether it gains nothing unless π is another policy than the learner's
    critic_learner: str | None = None  # its own kind, if its critic is not π's value

    @property
    def linear_power(self) -> Scalar | None:
        """The p for which μ^p (log μ at 0), times the state's weight, is linear in Q, if any."""
        return None

    @abstractmethod
    def forward(self, evaluation: Evaluation) -> ImprovedPolicy: ...


class ProjectionLoss(_Operator):
    """Says how far a policy is from the improved one. Called on each minibatch."""

    @property
    def power(self) -> Scalar | None:
        """The p for which the loss is linear in μ^p (log μ at 0), if any."""
        return None

    @property
    def least_at_target(self) -> bool:
        """Whether z = μ minimises the loss, so that a tabular policy can simply become μ."""
        return False

    @abstractmethod
    def forward(self, improved: ImprovedPolicy, fitted: Distribution) -> Projection: ...
