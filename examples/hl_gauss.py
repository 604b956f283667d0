"""A categorical critic with the HL-Gauss loss (Imani and White, 2018). From this folder:

    oppg train env=cartpole critic.head=hl_gauss.HLGauss critic.head.bins=51

Each return is smoothed into a histogram, which the critic fits by cross-entropy.
"""

import torch
from torch import Tensor, nn

from oppg.parts import Spaces, ValueHead


class HLGauss(ValueHead):
    """The bins span ±`limit` standard deviations of the returns. `smoothing` is in bins."""

    edges: Tensor

    def __init__(self, bins: int = 51, limit: float = 5.0, smoothing: float = 0.75) -> None:
        super().__init__()
        if bins < 2:
            raise ValueError(f"bins must be at least 2, not {bins}.")
        self.bins, self.limit, self.std = bins, limit, smoothing * 2 * limit / bins
        self.register_buffer("edges", torch.linspace(-limit, limit, bins + 1))

    def build_for(self, setup: Spaces) -> None:
        self.logits = nn.Linear(setup.features, self.bins)

    def forward(self, features: Tensor) -> Tensor:
        centres = (self.edges[:-1] + self.edges[1:]) / 2
        values: Tensor = self.logits(features).softmax(-1) @ centres
        return values

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        targets = targets.clamp(-self.limit, self.limit).unsqueeze(-1)
        mass = torch.special.ndtr((self.edges - targets) / self.std).diff()
        histogram = mass / mass.sum(-1, keepdim=True)
        return nn.functional.cross_entropy(self.logits(features), histogram, reduction="none")
