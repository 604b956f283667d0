"""Random network distillation (Burda et al., 2018). From this folder:

    oppg train agent=ppo env.id=ladder:Ladder-v0 rewards.novelty=rnd.RND total_steps=50000

A predictor learns a fixed random network's outputs. It errs most at the observations that it has
seen least, and its error is paid as a reward. Keep `weight` far below the reward that is sought.
"""

import torch
from torch import Tensor, nn

from oppg.parts import Experience, IntrinsicReward, Report, RunningMoments, Setup


class RND(IntrinsicReward):
    def __init__(self, weight: float = 0.003, learning_rate: float = 3e-3, width: int = 64) -> None:
        super().__init__()
        self.weight, self.learning_rate, self.width = weight, learning_rate, width
        self.error = 0.0

    def build_for(self, setup: Setup) -> None:
        size, width = setup.observations.size, self.width
        self.fixed, self.predictor = (
            nn.Sequential(nn.Linear(size, width), nn.ReLU(), nn.Linear(width, width))
            for _ in range(2)
        )
        self.fixed.requires_grad_(False)
        self.moments = RunningMoments((size,))
        # The loop fits no reward's weights. An optimiser in an attribute is checkpointed.
        self.optimiser = torch.optim.Adam(self.predictor.parameters(), self.learning_rate)

    def forward(self, experience: Experience) -> Tensor:
        observations = experience.flat_next_observations.float()  # [envs, steps, size]
        self.moments.observe(observations.flatten(0, 1))
        inputs = self.moments.standardise(observations).clamp(-5, 5)
        with torch.enable_grad():
            errors: Tensor = (self.predictor(inputs) - self.fixed(inputs)).square().mean(-1)
            self.optimiser.zero_grad()
            errors.mean().backward()
        self.optimiser.step()
        self.error = errors.mean().item()
        # Standardised, so that the reward neither fades nor pays for putting off an episode's end.
        return self.weight * (errors.detach() - self.error) / (errors.detach().std() + 1e-8)

    def end_iteration(self, report: Report) -> dict[str, float]:
        return {"error": self.error}
