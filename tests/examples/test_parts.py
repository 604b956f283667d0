"""The ways to choose a part, and what every part gets."""

import csv
import importlib

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from torch import nn

import oppg
from oppg.parts import Collector, ExtraLoss, Network

TINY = {"rollout": {"num_envs": 4, "length": 16}, "total_steps": 256}


def column(run, name):
    with (run.path / "progress.csv").open() as file:
        return [float(row[name]) for row in csv.DictReader(file) if row[name]]


def test_a_file_a_path_a_class_and_an_object_choose_the_same_part(train):
    kind = importlib.import_module("next_observation").NextObservation
    ways = [
        {"losses.model": "next_observation", "losses.model.weight": 3.0},
        {"losses.model": "next_observation.NextObservation", "losses.model.weight": 3.0},
        {"losses": {"model": {"_target_": kind, "weight": 3.0}}},
        {"losses.model.weight": 3.0, "losses.model": kind},
        {"losses": {"model": kind(weight=3.0)}},
    ]
    runs = [train("cartpole", config_dir="conf", **TINY, **way) for way in ways]
    assert [run.parts["losses.model"].weight for run in runs] == [3.0] * len(ways)
    assert len({tuple(column(run, "losses/model")) for run in runs}) == 1


class Entropy(ExtraLoss):
    def __init__(self, weight=1.0):
        super().__init__()
        self.weight = weight

    def forward(self, batch, fitted):
        return -self.weight * fitted.entropy()

    def end_iteration(self, report):
        return {"weight": self.weight, "steps": report.steps}


def test_a_parts_number_follows_its_schedule_and_its_hook_is_logged(train):
    settings = {"losses.mine": Entropy, "schedule.losses.mine.weight": 0, "logging.every_steps": 64}
    run = train("cartpole", **TINY, **settings)
    assert column(run, "losses/mine/weight") == pytest.approx([1, 0.75, 0.5, 0.25])
    assert column(run, "losses/mine/steps") == [64, 128, 192, 256]


class Halves(Network):
    def build_for(self, setup):
        self.layer = nn.Linear(4, 8)

    def forward(self, observations):
        return self.layer(torch.cat([observations["pole"], observations["cart"]], -1)).tanh()


def halved_cartpole():
    half = spaces.Box(-np.inf, np.inf, (2,))
    space = spaces.Dict({"cart": half, "pole": half})
    env = gymnasium.make("CartPole-v1")
    return TransformObservation(env, lambda x: {"cart": x[:2], "pole": x[2:]}, space)


def test_ones_own_networks_read_a_dict_and_are_saved(train):
    run = train(halved_cartpole, network={"policy": Halves, "critic": Halves}, **TINY)
    trained, critic = run.parts["network.policy"], run.parts["network.critic"]
    assert not torch.equal(trained.layer.weight, critic.layer.weight)
    policy = oppg.load(run.path, network=Halves)
    [loaded] = [x for x in policy.network.modules() if isinstance(x, Halves)]
    assert torch.equal(loaded.layer.weight, trained.layer.weight)
    assert policy.act(halved_cartpole().reset(seed=0)[0]) in (0, 1)


class InTwo(Collector):
    def batches(self, experience, rng):
        return [experience.map(lambda x, i=i: x.chunk(2)[i]) for i in (0, 1)]


def test_each_of_a_collectors_batches_is_learnt_from(train):
    sizes = []

    class Sizes(ExtraLoss):
        def forward(self, batch, fitted):
            if torch.is_grad_enabled():
                sizes.append(len(batch.rewards))
            return torch.zeros(())

    settings = {"rollout.collector": InTwo, "update": {"epochs": 3, "max_kl": None}}
    train("cartpole", losses={"sizes": Sizes}, **TINY, **settings)
    # Two minibatches of half a rollout, three times, for two batches of four rollouts.
    assert sizes.count(16) == 2 * 3 * 2 * 4


def test_sgd_steps_by_the_learning_rate_times_the_gradient(train):
    class Slope(ExtraLoss):
        def build_for(self, setup):
            self.x = nn.Parameter(torch.zeros(()))

        def forward(self, batch, fitted):
            return 5 * self.x

    update = {"optimiser": "torch.optim.SGD", "learning_rate": 0.01, "epochs": 1}
    update |= {"max_grad_norm": None, "max_kl": None}
    run = train("cartpole", losses={"slope": Slope}, update=update, **TINY)
    assert run.parts["losses.slope"].x.item() == pytest.approx(-5 * 0.01 * 2 * 4)
