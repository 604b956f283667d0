"""PPO's loss as a user would write it. It is not traceable, so it runs as plain PyTorch."""

import torch

from oppg.agents.operators import Distribution, ImprovedPolicy, Projection, ProjectionLoss


class ClippedSurrogate(ProjectionLoss):
    power = 0.0

    def __init__(self, clip: float = 0.2) -> None:
        super().__init__()
        self.clip = clip

    def forward(self, improved: ImprovedPolicy, fitted: Distribution) -> Projection:
        evaluation, advantage = improved.evaluation, improved.advantage
        ratio = evaluation.log_rho(fitted).exp()
        clipped = ratio.clamp(1 - self.clip, 1 + self.clip)
        gain = evaluation.mass * torch.minimum(ratio * advantage, clipped * advantage)
        return Projection(-improved.weight * gain.sum(-1))
