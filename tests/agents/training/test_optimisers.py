import copy
from functools import partial

import pytest
import torch
from torch import nn

from oppg.agents.acceleration import population_for
from oppg.agents.operators.records import Record
from oppg.agents.training.optimisers import Adam, TorchOptimiser

ADAM = partial(torch.optim.Adam, eps=1e-5)
MOMENTUM = partial(torch.optim.SGD, momentum=0.9)
LBFGS = partial(torch.optim.LBFGS, max_iter=3)


class Points(Record):
    traceable = True
    inputs: torch.Tensor
    targets: torch.Tensor


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("kind", [None, MOMENTUM, LBFGS], ids=["our Adam", "SGD", "L-BFGS"])
def test_each_seed_follows_torch_with_its_own_clipping_and_guard(compile, kind):
    torch.manual_seed(0)
    modules = [nn.ModuleDict({"net": nn.Linear(3, 1)}) for _ in range(3)]
    references = copy.deepcopy(modules)
    # The first seed is never clipped and the second always. The third meets one huge loss.
    targets = torch.randn(3, 12) * torch.tensor([[0.1], [20.0], [1.0]])
    targets[2, 7] = 1e3
    points = Points(torch.randn(3, 12, 3), targets)
    order = torch.arange(12).view(4, 1, 3).repeat(2, 3, 1)
    limit = 1e9 if kind is LBFGS else 5.0  # which would magnify the rounding of clipped gradients

    def objective(module, batch):
        loss = (module["net"](batch.inputs).squeeze(-1) - batch.targets).square().mean()
        return loss, loss

    population = population_for(compile)(modules, torch.device("cpu"))
    make = partial(TorchOptimiser, kind) if kind else Adam
    ours = make(population, ["net"], objective, 0.05, limit, 1e4)
    for _ in range(2):
        ours.fit(order, points)

    for seed, module in enumerate(references):
        optimiser = (kind or ADAM)(module.parameters(), lr=0.05)

        def closure(rows, seed=seed, module=module):
            module.zero_grad()
            loss, _ = objective(module, Points(points.inputs[seed, rows], targets[seed, rows]))
            loss.backward()
            nn.utils.clip_grad_norm_(module.parameters(), limit)
            return loss.detach()

        for _ in range(2):
            for rows in order[:, seed]:
                if closure(rows) > 1e4:
                    break
                optimiser.step(partial(closure, rows))
        torch.testing.assert_close(
            modules[seed].state_dict(), module.state_dict(), rtol=1e-3, atol=1e-4
        )
