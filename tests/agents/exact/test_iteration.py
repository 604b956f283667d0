import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from oppg.agents.exact.evaluation import Solution
from oppg.agents.exact.iteration import iterate
from oppg.agents.exact.policies import NetworkPolicy, TablePolicy
from oppg.agents.exact.task import Task
from oppg.agents.networks.architecture import Architecture
from oppg.agents.operators import (
    AlphaProjection,
    ExponentialTarget,
    GreedyTarget,
    KLProjection,
    PolynomialTarget,
    RenyiProjection,
    ReverseKLProjection,
    SoftmaxTarget,
)
from oppg.envs.finite.finding import finite_model
from oppg.envs.finite.tasks import four_rooms, random_mdp
from oppg.envs.making import EnvSpec
from oppg.errors import RunError, UsageError


def returns(*arguments):
    return [step.expected_return for step in iterate(*arguments)]


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e9])
def test_the_search_finds_the_reference_projections_at_any_scale_of_reward(scale):
    model = four_rooms().model
    task = Task(replace(model, reward=model.reward * scale), 0.99)
    policy = NetworkPolicy(model, torch.ones(104, 1), torch.nn.Linear(1, 4, bias=False))
    torch.nn.init.zeros_(policy.network.weight)
    found = returns(task, policy, PolynomialTarget(0.25), AlphaProjection(0.25), 10)
    assert [found[1] / scale, found[10] / scale] == pytest.approx([0.1515133, 0.18196909], abs=1e-7)


@pytest.mark.parametrize("hidden", [(), (16,)])
def test_a_network_that_can_fit_any_policy_follows_the_table(hidden):
    torch.manual_seed(0)
    model = finite_model(EnvSpec("oppg/RandomMDP-v0", kwargs={"states": 5}))
    network = NetworkPolicy.as_in_training(model, Architecture(hidden=hidden, activation="tanh"))
    found, expected = (
        returns(Task(model, 0.9), policy, PolynomialTarget(0.3), RenyiProjection(0.3), 3)
        for policy in (network, TablePolicy.tabular(model))
    )
    assert found == pytest.approx(expected, abs=1e-5)


def test_a_network_too_large_for_memory_is_refused():
    model = finite_model(EnvSpec("oppg/Chain-v0", kwargs={"states": 6000}))
    with pytest.raises(UsageError, match="policy=tabular"):
        NetworkPolicy.as_in_training(model, Architecture(hidden=()))


@pytest.mark.parametrize(
    "pair",
    [
        (GreedyTarget(), KLProjection()),
        (GreedyTarget(), AlphaProjection(0.5)),
        (PolynomialTarget(0.01), AlphaProjection(0.01)),
        (SoftmaxTarget(), ReverseKLProjection()),
    ],
)
def test_taxi_is_solved_with_its_masks_and_negative_rewards(pair):
    task = Task(finite_model(EnvSpec("Taxi-v4")), 0.95)
    policy = TablePolicy.tabular(task.model)
    *_, last = iterate(task, policy, *pair, 20)
    assert last.expected_return == pytest.approx(task.optimal_return(), abs=1e-3)
    assert np.isfinite(list(last.diagnostics.values())).all()
    assert not Solution(task, policy()).probabilities[~task.model.allowed].any()


def test_a_minigrid_policy_sees_only_what_the_agent_sees_and_still_climbs():
    task = Task(finite_model(EnvSpec("MiniGrid-DoorKey-5x5-v0")), 0.99)
    policy = TablePolicy.tabular(task.model)
    assert len(policy.table) < task.model.states
    steps = list(iterate(task, policy, PolynomialTarget(), KLProjection(), 5))
    for before, after in itertools.pairwise(steps):
        assert (
            before.expected_return
            < after.diagnostics["surrogate/lower_bound"]
            < after.expected_return
        )


def test_a_clipped_table_gains_all_that_the_clip_allows():
    task, projection = Task(random_mdp().model, 0.9), ReverseKLProjection(0.2)
    policy = TablePolicy.tabular(task.model)
    improved = SoftmaxTarget()(Solution(task, policy()).evaluation())
    returns(task, policy, SoftmaxTarget(), projection, 1)
    most = 0.2 * improved.weight * improved.advantage.abs().mean(-1)
    # L-BFGS ends at a kink of the clip, which it cannot locate to round-off.
    torch.testing.assert_close(-projection(improved, policy()).loss, most, rtol=0.01, atol=0)


def test_diagnostics_are_means_under_d():
    task = Task(random_mdp().model, 0.9)
    policy = TablePolicy.tabular(task.model)
    _, _, q, d = Solution(task, policy()).values
    mu = np.exp(q) / np.exp(q).sum(-1, keepdims=True)
    entropy = -d @ (mu * np.log(mu)).sum(-1) / d.sum()
    _, (_, _, found) = iterate(task, policy, ExponentialTarget(), KLProjection(), 1)
    assert found["policy/entropy"] == pytest.approx(entropy)
    assert found["projection/divergence_before"] == pytest.approx(np.log(3) - entropy)
    assert found["projection/divergence_after"] == pytest.approx(0, abs=1e-12)


def test_a_time_limit_cuts_d_but_not_q():
    task = Task(random_mdp(termination=0).model, 0.9)
    solution = Solution(task, TablePolicy.shared(task.model)())
    whole, cut = solution.evaluation(), solution.evaluation(time_limit=3)
    assert whole.state_weight.sum().item() == pytest.approx(10)
    assert cut.state_weight.sum().item() == pytest.approx(1 + 0.9 + 0.81)
    assert cut.q.equal(whole.q)


@pytest.mark.parametrize("kind", [TablePolicy.tabular, TablePolicy.shared])
def test_a_broken_target_stops_the_run(kind):
    class Broken(ExponentialTarget):
        def forward(self, evaluation):
            return super().forward(evaluation).replace(score=evaluation.q * torch.nan)

    task = Task(random_mdp().model, 0.9)
    with pytest.raises(RunError, match="NaN"):
        returns(task, kind(task.model), Broken(), KLProjection(), 1)


def test_an_operator_of_the_wrong_shape_is_named():
    class Flat(ExponentialTarget):
        def forward(self, evaluation):
            return super().forward(evaluation).replace(score=evaluation.v)

    class Averaged(KLProjection):
        def forward(self, improved, fitted):
            found = super().forward(improved, fitted)
            return found.replace(loss=found.loss.mean())

    task = Task(random_mdp().model, 0.9)
    with pytest.raises(UsageError, match=r"Flat.*score"):
        returns(task, TablePolicy.shared(task.model), Flat(), KLProjection(), 1)
    with pytest.raises(UsageError, match="Averaged gave a loss of shape"):
        returns(task, TablePolicy.shared(task.model), ExponentialTarget(), Averaged(), 1)
