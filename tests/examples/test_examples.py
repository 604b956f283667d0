"""Each example does its job, against a baseline or a closed form."""

import importlib
import math
import re

import numpy as np
import pytest
import torch
from scipy import integrate, stats

import oppg
from oppg.agents import operators
from oppg.parts import Spaces
from oppg.scripts.main import main


@pytest.fixture
def history(train):
    """Trains two seeds, and returns a metric's values as [iterations, seeds]."""

    def run(metric, *args, **settings):
        rows = []
        train(*args, config_dir="conf", seeds=2, callback=rows.append, **settings)
        return np.reshape([row.get(metric, math.nan) for row in rows], (-1, 2))

    return run


@pytest.mark.parametrize("target", [0.001, 0.01])
def test_the_adaptive_penalty_holds_the_kl(history, target):
    settings = {"projection.target_kl": target, "total_steps": 15_000}
    kl = history("projection/kl", "cartpole", "ppo", projection="adaptive_kl", **settings)
    assert np.abs(np.log(np.median(kl[8:], 0) / target)).max() < math.log(2)


def test_the_lagrangian_holds_a_budget_that_ppo_breaks(history):
    task = {"env": "road:Road-v0", "agent": "ppo", "total_steps": 20_000}
    cost = history("estimator/cost", critic={"learner": "lagrangian"}, **task)
    assert cost[-10:].mean(0) == pytest.approx([0.25, 0.25], abs=0.03)
    # The mean of the speed's square is at least the square of its mean.
    speed = history("return_mean", **task)[-1] / 50
    assert (speed**2 > 0.75).all()


def test_group_baselines_pass_validation():
    report = oppg.validate(agent="grpo", config_dir="conf", tolerance=0.2)
    assert report.passed, str(report)
    # Episodes end early in the luck probe, and the idle steps after them are no bias.
    *_, luck = re.findall(r"as trained +([\d.]+)%", str(report))
    assert float(luck) < 60


def test_an_episode_in_its_own_baseline_fails_validation():
    grpo = importlib.import_module("grpo")

    class OwnMean(grpo.GroupBaseline):
        def estimate(self, batch):
            batch = super().estimate(batch)
            returns = batch.by_env(batch.returns).unflatten(0, (-1, grpo.GROUP))
            mean = returns.mean(1, keepdim=True).expand_as(returns)
            return batch.replace(values=mean.flatten(), advantages=(returns - mean).flatten())

    settings = {"critic": {"learner": OwnMean}, "max_steps": 100_000}
    assert oppg.validate(agent="grpo", config_dir="conf", **settings).estimator[0] == "FAIL"


def test_groups_start_alike_and_learn_with_no_critic(train):
    class Starts(oppg.parts.ExtraLoss):
        def forward(self, batch, fitted):
            return torch.zeros(())

        def end_iteration(self, report):
            self.seen = report.batch.by_env(report.batch.observations)[:, 0].view(4, 4, -1)

    settings = {"rollout": {"length": 500}, "total_steps": 48_000, "losses": {"starts": Starts}}
    run = train("CartPole-v1", "grpo", config_dir="conf", **settings)
    seen = run.parts["losses.starts"].seen
    assert (seen == seen[:, :1]).all() and len(seen[:, 0].unique(dim=0)) == 4
    assert not list(run.parts["critic.learner"].parameters())
    assert run.summary["return_mean"] > 45  # a random policy has 22


def test_distillation_finds_a_reward_that_ppo_never_sees(history):
    task = {"env": "ladder:Ladder-v0", "agent": "ppo", "total_steps": 30_000}
    assert np.nanmax(history("return_mean", **task)) == 0
    assert (history("return_mean", rewards={"novelty": "rnd.RND"}, **task)[-1] > 0.8).all()


def test_the_auxiliary_loss_predicts_the_next_observation(history):
    settings = {"losses": {"model": "next_observation"}, "total_steps": 10_000}
    assert (history("losses/model", "cartpole", **settings)[-1] < 0.5).all()  # the mean gets 1


def test_hl_gauss_learns_the_mean_and_the_histogram_of_its_targets():
    head = importlib.import_module("hl_gauss").HLGauss(bins=21)
    torch.manual_seed(0)
    head.build_for(Spaces(None, None, features=1))
    features, targets = torch.ones(4, 1), torch.tensor([-2.0, 2.0, 2.0, 2.0])
    optimiser = torch.optim.Adam(head.parameters(), 0.1)
    for _ in range(400):
        optimiser.zero_grad()
        head.loss(features, targets).mean().backward()
        optimiser.step()
    cdf = stats.norm.cdf(np.linspace(-5, 5, 22), targets[:, None], 0.75 * 10 / 21).mean(0)
    assert head.logits(features)[0].softmax(0).tolist() == pytest.approx(np.diff(cdf), abs=0.005)
    assert head(features)[0].item() == pytest.approx(1.0, abs=0.02)


def test_an_agent_learns_with_hl_gauss(history):
    settings = {"critic": {"head": "hl_gauss.HLGauss"}, "total_steps": 10_000}
    assert (history("return_mean", "cartpole", **settings)[-1] > 80).all()


def test_the_beta_distribution_has_its_closed_forms():
    beta, shapes = importlib.import_module("beta_policy").Beta, [(2.0, 5.0), (3.0, 1.5)]
    p, q = (beta(*torch.tensor(x, dtype=torch.float64).view(2, 1, 1)) for x in shapes)
    f, g = (stats.beta(*x, loc=-1, scale=2) for x in shapes)
    noise = torch.tensor([-1.0, 0.0, 2.0], dtype=torch.float64).view(1, 3, 1)
    actions = p.sample(noise)
    assert actions.flatten().tolist() == pytest.approx(f.ppf(stats.norm.cdf([-1, 0, 2])))
    assert p.log_prob(actions)[0].tolist() == pytest.approx(f.logpdf(actions.flatten()))
    assert p.entropy().item() == pytest.approx(f.entropy())
    kl, _ = integrate.quad(lambda x: f.pdf(x) * (f.logpdf(x) - g.logpdf(x)), -1, 1)
    overlap, _ = integrate.quad(lambda x: f.pdf(x) ** 0.3 * g.pdf(x) ** 0.7, -1, 1)
    assert p.kl(q).item() == pytest.approx(kl)
    assert p.log_overlap(q, 0.3).item() == pytest.approx(math.log(overlap))


@pytest.mark.parametrize("agent", ["ppo", "alpha"])
def test_a_beta_policy_learns_and_is_loaded(train, agent):
    network = {"distribution": "beta_policy.BetaActions"}
    run = train("road:Road-v0", agent, network=network, total_steps=6000)
    policy = oppg.load(run.path, distribution=importlib.import_module("beta_policy").BetaActions)
    observation = np.array([0.5], np.float32)
    assert 0.7 < policy.act(observation, deterministic=True)[0] < 1  # it began at 0.5
    assert len({policy.act(observation)[0] for _ in range(5)}) == 5
    assert main(["evaluate", f"run={run.path}", "episodes=2"]) == 0


def test_a_loop_of_ones_own_learns():
    pair = operators.SoftmaxTarget(), operators.ReverseKLProjection(0.2)
    assert importlib.import_module("own_loop").train(*pair) > 150  # a random policy has 22
