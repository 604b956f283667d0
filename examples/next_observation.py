"""An auxiliary loss that predicts the next observation. From this folder:

    oppg train --config-dir conf env=cartpole losses.model=next_observation

It reads the policy's last hidden layer, so its gradient shapes the policy's features.
"""

import torch
from torch import Tensor, nn

from oppg.agents.operators import Distribution
from oppg.parts import Batch, ExtraLoss, Report, RunningMoments, Setup


class NextObservation(ExtraLoss):
    """Predicts the standardised change, so `losses/model` is 1 for a guess of the mean change."""

    def __init__(self, weight: float = 1.0, width: int = 64) -> None:
        super().__init__()
        self.weight, self.width = weight, width

    def build_for(self, setup: Setup) -> None:
        inputs, size = setup.features + setup.actions.size, setup.observations.size
        self.model = nn.Sequential(
            nn.Linear(inputs, self.width), nn.Tanh(), nn.Linear(self.width, size)
        )
        self.changes = RunningMoments((size,))

    def forward(self, batch: Batch, fitted: Distribution) -> Tensor:
        assert batch.features is not None
        predicted: Tensor = self.model(torch.cat([batch.features, batch.actions], -1))
        return self.weight * (predicted - self.changes.standardise(change(batch))).square().mean(-1)

    def end_iteration(self, report: Report) -> None:
        self.changes.observe(change(report.batch), report.batch.valid)


def change(batch: Batch) -> Tensor:
    return batch.flat_next_observations.float() - batch.flat_observations.float()
