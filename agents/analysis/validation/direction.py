"""Question 2: does the pair's exact gradient follow ∇J? Nothing here is sampled.

Shapes: S states, A actions, F features.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from oppg.agents.analysis.validation.subject import Subject, logit_gradient
from oppg.agents.exact.evaluation import Solution
from oppg.agents.exact.policies import NetworkPolicy
from oppg.agents.operators import Categorical
from oppg.agents.solvers.convergence import minimise
from oppg.envs.finite.model import Floats

_SAME_DIRECTION = 1e-6  # radians
# A gradient has vanished when it is this share of what the states pull before they cancel.
_VANISHED = 1e-5
_MOST_FEATURES = 4


class Direction(NamedTuple):
    policy: str
    angle: float | None  # in radians, from ∇J at z = π; None where ∇J is 0
    # Whether the best policy of the class is stationary; None if it lies at infinite logits.
    keeps_best: bool | None

    @property
    def strays(self) -> bool:
        return not (self.angle or 0.0) <= _SAME_DIRECTION or self.keeps_best is False


def directions(subject: Subject) -> list[Direction]:
    """For policies that must trade states off against each other, as a table need not."""
    views = len(subject.model.views[0])
    counts = {"shared": 1, "linear": min(_MOST_FEATURES, max(2, views // 2))}
    places = (torch.arange(views).unsqueeze(-1) + 0.5) / views
    found = []
    for name, count in counts.items():
        features = (torch.pi * places * torch.arange(count)).cos()  # the first is 1
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(subject.settings.seed)
            layer = nn.Linear(count, subject.model.actions, bias=False)
        policy = NetworkPolicy(subject.model, features, layer)
        found.append(Direction(name, _angle(subject, policy), _keeps_best(subject, policy)))
    return found


def _angle(subject: Subject, policy: NetworkPolicy) -> float | None:
    true, pair = _ascents(subject, policy)
    if np.linalg.norm(true) < _VANISHED:
        return None
    gap = np.linalg.norm(true / np.linalg.norm(true) - pair / (np.linalg.norm(pair) or np.inf))
    return float(2 * np.arcsin(np.minimum(gap / 2, 1)))  # unlike arccos, exact for small angles


def _keeps_best(subject: Subject, policy: NetworkPolicy) -> bool | None:
    task = subject.solution.task
    unit = float(np.abs(subject.solution.values.v).max())

    def loss() -> Tensor:
        current = policy()  # at π the surrogate has J's value and slope
        return Solution(task, current).cpi_surrogate(current) / -unit

    minimise(loss, list(policy.parameters()))
    true, pair = map(np.linalg.norm, _ascents(subject, policy))
    is_random = policy().entropy().max() > 0.01
    return bool(pair < 2 * _VANISHED) if is_random and true < _VANISHED else None


def _ascents(subject: Subject, policy: NetworkPolicy) -> tuple[Floats, Floats]:
    """∇J and the pair's descent, [F, A], each as a share of its states' pulls."""
    solution = Solution(subject.solution.task, policy())
    project = subject.projector(solution.evaluation())
    features = policy.features[policy.rows].numpy()

    def ascent(gain: Callable[[Categorical], Tensor]) -> Floats:
        pulls = logit_gradient(gain, solution.policy)
        share: Floats = features.T @ pulls / (np.abs(pulls).sum() or 1.0)
        return share

    return ascent(solution.cpi_surrogate), ascent(lambda z: -project(z).loss.sum())
