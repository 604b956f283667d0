import numpy as np
import pytest
import torch

from oppg.agents.programs.recording import Recorder
from oppg.agents.programs.small_steps import _ELEMENTWISE, in_numpy

ROWS = torch.tensor([2, 0, 2])
CASES = {
    name: lambda *both, name=name, count=function.nin: getattr(torch, name)(*both[:count])
    for name, function in _ELEMENTWISE.items()
} | {
    "with a number": lambda x, _: x / 3,
    "clamp": lambda x, _: x.clamp(-1, 1),
    "clamp above": lambda x, _: x.clamp(max=0),
    "sum": lambda x, _: x.sum(),
    "mean": lambda x, _: x.mean((0, 1), keepdim=True),
    "argmax": lambda x, _: x.argmax(-1, keepdim=True),
    "rows": lambda x, _: x.index_select(0, ROWS),
    "cast": lambda x, _: (x / 2).long(),
}


@pytest.mark.parametrize("case", CASES)
def test_numpy_gives_what_torch_gives(case):
    values = torch.randint(-3, 4, (2, 5, 4), generator=torch.Generator().manual_seed(0)).float()
    expected, (first, second) = CASES[case](*values), torch.ones(2, 5, 4)
    recorder, found = Recorder(), torch.zeros_like(expected)
    recorder.watch(lambda: found.copy_(CASES[case](first, second)))
    first[:], second[:] = values
    with np.errstate(all="ignore"):
        for operation in recorder.recording().operations:
            for call in in_numpy(operation):
                call()
    torch.testing.assert_close(found, expected, equal_nan=True)
