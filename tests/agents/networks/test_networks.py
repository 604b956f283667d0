import numpy as np
import pytest
import torch

from oppg.agents.networks.architecture import Architecture
from oppg.agents.networks.encoders import Encoder
from oppg.agents.networks.layers import GatedMemory
from oppg.agents.networks.moments import RunningMoments
from oppg.agents.networks.policy import Policy
from oppg.envs.actions import ActionLayout
from oppg.envs.observations import ObservationLayout, ObservationPart


def test_moments_are_those_of_all_valid_rows():
    rng = np.random.default_rng(0)
    batches = [rng.normal(shift, 2, (size, 3)) for shift, size in ((0, 5), (100, 1), (-3, 40))]
    marks = [np.ones(5, bool), np.ones(1, bool), rng.random(40) < 0.5]
    moments = RunningMoments((3,))
    for batch, valid in zip(batches, marks, strict=True):
        moments.observe(torch.tensor(batch).float(), None if valid.all() else torch.tensor(valid))
    seen = np.concatenate(batches)[np.concatenate(marks)]
    assert moments.mean.numpy() == pytest.approx(seen.mean(0), rel=1e-4)
    assert moments.std.numpy() == pytest.approx(seen.std(0), rel=1e-4)


def test_a_constant_is_not_blown_up():
    moments, constant = RunningMoments(()), torch.full((333,), 1234.567)
    moments.observe(constant)
    assert moments.standardise(constant).abs().max() < 0.05


def test_memory_is_torchs_gru_restarted_at_each_episode():
    ours, theirs = GatedMemory(3, 4), torch.nn.GRUCell(3, 4)
    for layer, side in (ours.from_input, "ih"), (ours.from_memory, "hh"):
        layer.weight, layer.bias = (
            getattr(theirs, f"weight_{side}"),
            getattr(theirs, f"bias_{side}"),
        )
    inputs, first = torch.randn(2, 5, 3), torch.randn(2, 4)
    starts = torch.tensor([[0, 0, 1, 0, 0], [1, 0, 0, 0, 1]]).bool()
    found, memory = ours(inputs, first, starts), first
    for step in range(5):
        memory = theirs(inputs[:, step], memory * ~starts[:, step, None])
        torch.testing.assert_close(found[:, step], memory)


def test_flatten_takes_only_the_image():
    parts = (
        ObservationPart(("image",), "grid", (2, 2, 3)),
        ObservationPart(("d",), "categories", (), (4,)),
    )
    observations = torch.randint(4, (6, 13), dtype=torch.uint8)
    found = Encoder(ObservationLayout(parts, "uint8"), "flatten")(observations)
    assert torch.equal(found, observations[:, :12].float())


def test_noise_draws_from_the_distribution():
    observations = ObservationLayout((ObservationPart((), "numbers", (1,)),), "float32")
    policy = Policy(observations, ActionLayout((3,), (False,)), Architecture())
    outputs = torch.tensor([[*np.log([0.2, 0.7, 0.1]), 2.0, np.log(0.5)]]).float()
    noise = torch.from_numpy(policy.noise(np.random.default_rng(0), 1, 40_000))
    choices, numbers = policy.distribution(outputs).sample(noise)[0].T
    assert choices.long().bincount() / 40_000 == pytest.approx([0.2, 0.7, 0.1], abs=0.01)
    assert [numbers.mean(), numbers.std()] == pytest.approx([2.0, 0.5], abs=0.01)


@pytest.mark.parametrize("row", [0, 17, 256, 511])
@pytest.mark.parametrize("batches_before", [0, 3])
def test_an_outlier_is_left_out_of_the_moments(row, batches_before):
    generator, moments = torch.Generator().manual_seed(0), RunningMoments((2,))
    for place in range(5):
        batch = 1000 + torch.randn(512, 2, generator=generator)
        batch[row, 0] += (place == batches_before) * 1e20
        moments.observe(batch)
    assert [*moments.mean, *moments.std] == pytest.approx([1000, 1000, 1, 1], abs=0.06)


@pytest.mark.parametrize("before", [0, 1])
def test_a_real_change_of_scale_is_followed_at_once(before):
    values, moments = (
        torch.randn(2, 512, generator=torch.Generator().manual_seed(0)),
        RunningMoments(()),
    )
    values *= torch.tensor([[before], [1e6]])
    for batch in values:
        moments.observe(batch)
    assert moments.std.item() == pytest.approx(values.std(correction=0).item(), rel=1e-4)
