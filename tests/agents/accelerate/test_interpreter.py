"""The interpreter gives what torch gives."""

import math

import pytest
import torch

from oppg.agents.accelerate.recording import Recorder
from oppg.agents.accelerate.translation import RULES

aten = torch.ops.aten
UNARY = "neg", "reciprocal", "abs", "sqrt", "exp", "log", "tanh", "relu", "sigmoid", "clone"
BINARY = "add", "sub", "mul", "div", "maximum", "minimum", "eq", "ne", "lt", "le", "gt", "ge"


def places(x):
    return (x > 0).long()


CASES = {
    **{name: lambda x, _, name=name: getattr(aten, name)(x) for name in UNARY},
    **{
        name: getattr(aten, name)
        for name in (*BINARY, "logical_and", "tanh_backward", "sigmoid_backward")
    },
    "rsub": lambda x, _: 2 - x,
    "scaled": lambda x, y: x.add(y, alpha=2).sub_(y, alpha=3),
    "broadcast": lambda x, y: x * y[:1] + y[:, :1],
    "addcmul": lambda x, y: torch.addcmul(x, y, y),
    "addcdiv": lambda x, y: torch.addcdiv(x, x, y),
    "lerp": lambda x, y: torch.lerp(x.clamp(-2, 2), y.clamp(-2, 2), y.clamp(0, 3) / 3),
    "clamp": lambda x, y: x.clamp(min=-1) + y.clamp(max=1),
    "threshold_backward": lambda x, y: aten.threshold_backward(x, y, 0),
    "where": lambda x, y: torch.where(x > y, x, y),
    "masked_fill": lambda x, y: x.masked_fill(y > 0, -math.inf),
    "_to_copy": lambda x, _: (x.clamp(-9, 9) / 2).masked_fill(x != x, 0).long().float().bool(),
    "new_zeros": lambda x, _: x.new_zeros(x.shape).add_(x),
    "cat": lambda x, y: torch.cat([x, y[:, :1]], 1),
    "stack": lambda x, y: torch.stack([x, y], -1),
    "bitwise_or": lambda x, y: (x > 0) | (y > 0),
    "bitwise_not": lambda x, y: ~(x > y),
    "logsumexp": lambda x, y: x.logsumexp(1) + y.abs().log().logsumexp(1),
    "_softmax": lambda x, _: x.softmax(1),
    "mv": lambda x, y: x @ y[0],
    "sum": lambda x, _: x.sum(0) + x[None].sum(1, keepdim=True) + x.sum(1, keepdim=True) + x.sum(),
    "amax": lambda x, _: x.amax(0) + x.amax(1, keepdim=True),
    "mean": lambda x, _: x.mean(-1) + x.mean(),
    "linalg_vector_norm": lambda x, _: torch.linalg.vector_norm(x, dim=1),
    "argmax": lambda x, _: x[:, :5].argmax(1),
    "_log_softmax": lambda x, _: x.log_softmax(0) + x.log_softmax(1),
    "_log_softmax_backward_data": lambda x, y: aten._log_softmax_backward_data(
        x, y.log_softmax(1), 1, x.dtype
    ),
    "index_select": lambda x, y: x.index_select(0, places(y[0, :5])),
    "gather": lambda x, y: (x > 1).gather(1, places(y)) + x.gather(0, places(y)),
    "scatter_add": lambda x, y: x.scatter_add(1, places(y), x),
    "mm": lambda x, y: x[:16] @ y[:3].t(),
    "bmm": lambda x, y: torch.bmm(x[None, :16], y[None, :3].mT),
    "wide addmm": lambda x, y: torch.addmm(y[0], x[:, :2], y[:2]),
    "addmm": lambda x, y: torch.addmm(y[:3, 0], x[:16], y[:3].t()),
    "addmm in place": lambda x, y: (x[:, :2] + 1).addmm_(x[:, :2], y[:2, :2]),
}


def playback_of(function):
    """Also makes the first call."""
    with Recorder() as recorder:
        function()
    playback = recorder.checked_playback([])
    assert recorder.failure is None
    return playback


def test_every_rule_has_a_case():
    assert set(RULES) - {"copy"} <= set(CASES)  # every case ends in a copy


@pytest.mark.parametrize("case", CASES)
def test_an_operation_gives_what_torch_gives(case):
    generator = torch.Generator().manual_seed(0)
    for shape, odd in ((3, 2), 1), ((40, 3), math.nan), ((16, 48), math.inf), ((3, 2100), 0):
        first, second = torch.ones(shape), torch.ones(shape[::-1]).t()
        found = torch.zeros_like(CASES[case](first, second))
        playback = playback_of(lambda: found.copy_(CASES[case](first, second)))  # noqa: B023
        for values in first, second:
            values[:] = torch.randint(-3, 4, shape, generator=generator)
        first[0, 1] = second[1, 0] = odd
        playback()
        assert not playback.uses_python or found.dtype == torch.int64
        expected = CASES[case](first, second)
        torch.testing.assert_close(found, expected, equal_nan=True, rtol=1e-5, atol=2e-5)


def test_tanh_is_right_to_rounding_and_within_its_bounds():
    x = torch.cat([torch.linspace(-12, 12, 100_001), torch.logspace(-30, 30, 1000)])
    found = torch.empty_like(x)
    playback_of(lambda: found.copy_(x.tanh()))()
    torch.testing.assert_close(found.double(), x.double().tanh(), rtol=5e-7, atol=0)
    assert found.abs().max() <= 1


def test_exp_is_right_to_rounding_from_zero_to_infinity():
    x = torch.cat([torch.linspace(-120, 120, 100_001), torch.tensor([-1e9, -math.inf, 1e9])])
    found = torch.empty_like(x)
    playback_of(lambda: found.copy_(x.exp()))()
    torch.testing.assert_close(found, x.double().exp().float(), rtol=2e-7, atol=2e-45)


def test_a_result_keeps_its_buffer_while_a_view_of_it_is_needed():
    x, rows, found = torch.ones(4), torch.tensor([3.0, 0.0]), torch.zeros(2)

    def function():
        doubled = x * 2
        picked = (doubled * 1.5 + 1)[rows.long()]  # left to torch
        found.copy_(doubled[2:] + picked)

    playback = playback_of(function)
    x[:] = torch.arange(4)
    playback()
    assert found.tolist() == [4 + 10, 6 + 1]


def test_what_float32_would_round_is_left_to_torch():
    count, precise = torch.tensor([2**40]), torch.ones(1, dtype=torch.float64)
    playback_of(lambda: (count.copy_(count + 1), precise.copy_(precise + 2**-40)))()
    assert (count.item(), precise.item()) == (2**40 + 2, 1 + 2 * 2**-40)
    tiny, found = torch.tensor([1e-60], dtype=torch.float64), torch.tensor([False])
    playback_of(lambda: found.copy_(tiny.bool()))()
    assert found


def test_a_real_power_of_integers_is_real():
    counts, found = torch.tensor([3]), torch.zeros(1)
    playback_of(lambda: found.copy_((counts**2.0).mean()))()
    assert found == 9


def test_an_unknown_option_is_left_to_torch():
    x = torch.tensor([22.0])
    playback_of(lambda: x.div_(2, rounding_mode="floor"))()
    assert x == 5


@pytest.mark.parametrize("bad", [-1, 3])
def test_an_index_out_of_range_is_an_error(bad):
    x, index = torch.ones(3), torch.zeros(3, dtype=torch.int64)
    playback = playback_of(lambda: x.copy_(x.gather(0, index)))
    index[1] = bad
    with pytest.raises(RuntimeError, match="out of range"):
        playback()
