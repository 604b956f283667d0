import copy

import numpy as np
import pytest
import torch
from torch import nn

from oppg.agents.operators.records import Record
from oppg.agents.programs.population import Population
from oppg.agents.programs.program import Runtime
from oppg.agents.solvers.adam import Adam, AdamSettings


class Points(Record):
    inputs: torch.Tensor
    targets: torch.Tensor


@pytest.mark.parametrize("mode", ["plain", "replay"])
def test_each_seed_follows_torchs_adam_with_its_own_clipping_and_guard(mode):
    torch.manual_seed(0)
    modules = [nn.ModuleDict({"net": nn.Linear(3, 1)}) for _ in range(3)]
    references = copy.deepcopy(modules)
    # The first seed is never clipped and the second always. The third meets one huge loss.
    targets = torch.randn(3, 12) * torch.tensor([[0.1], [20.0], [1.0]])
    targets[2, 7] = 1e3
    points = Points(torch.randn(3, 12, 3), targets)
    order = np.broadcast_to(np.arange(12).reshape(1, 4, 1, 3), (2, 4, 3, 3)).copy()

    def objective(batch, module=modules[0]):
        loss = (module["net"](batch.inputs).squeeze(-1) - batch.targets).square().mean()
        return loss, loss

    population = Population(modules, torch.device("cpu"))
    settings = AdamSettings(*map(torch.tensor, (0.05, 5.0, 1e4)))
    adam = Adam(Runtime(population, mode), ["net"], objective, settings)
    for _ in range(2):
        adam.job(order, points)()

    for seed, module in enumerate(references):
        optimiser = torch.optim.Adam(module.parameters(), 0.05, eps=1e-5)
        for _ in range(2):
            for rows in order[:, :, seed].reshape(-1, 3):
                loss, _ = objective(Points(points.inputs[seed, rows], targets[seed, rows]), module)
                if loss > 1e4:
                    break
                optimiser.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(module.parameters(), 5.0)
                optimiser.step()
        torch.testing.assert_close(population.state(seed), dict(module.state_dict()))
