import numpy as np
import pytest
import torch

from oppg.agents.analysis.truth import Truth, watch_truth
from oppg.agents.networks.trunk import Inputs
from oppg.agents.operators import KLProjection, PolynomialTarget
from oppg.agents.population import Population
from oppg.agents.training import loop
from oppg.agents.training.settings import LearningSettings
from oppg.agents.training.wiring import Method, build_learner
from oppg.envs.finite.environment import FiniteEnv
from oppg.envs.finite.finding import finite_model
from oppg.envs.finite.model import FiniteModel
from oppg.envs.making import EnvSpec, make_batch
from oppg.errors import UsageError
from oppg.scripts.main import main

BANDIT = EnvSpec(
    factory=lambda: FiniteEnv(FiniteModel.from_table([[[(1, 0, r, True)] for r in (1, 3)]], [1]))
)


def learner_on(spec, seeds=(0,), **settings):
    small = {"rollout": {"num_envs": 2, "length": 8}, "network": {"hidden": [8]}, **settings}
    method, envs = Method(PolynomialTarget(), KLProjection()), make_batch(spec, 2 * len(seeds))
    return build_learner(method, LearningSettings.model_validate(small), envs, seeds, Population)


def test_each_seeds_numbers_are_those_of_a_bandit_in_closed_form():
    learner, rewards, seen = learner_on(BANDIT, seeds=(0, 1)), np.array([1.0, 3.0]), []

    def outputs(agent):
        inputs = Inputs(torch.zeros(1, 1))
        return agent.policy(inputs).log_probs[0], agent.estimator.critic(inputs)[0]

    def record(iteration):
        seen.append(
            [iteration.metrics, *(x.detach().numpy() for x in learner.population.map(outputs))]
        )

    learner.reset()
    loop.train(learner, 64, [Truth(finite_model(BANDIT), learner, every_steps=64), record])
    assert ["truth/return" in metrics[0] for metrics, *_ in seen] == [True, False, False, True]
    (_, old, _), (metrics, new, values) = seen[-2:]
    for seed in 0, 1:
        pi, z = np.exp(old[seed]), np.exp(new[seed])
        expected = {
            "truth/return": z @ rewards,
            "truth/gap_to_optimum": 3 - z @ rewards,
            "truth/critic_error": abs(values[seed] - z @ rewards),
            "truth/bound_slack": (z - pi - pi * np.log(z / pi)) @ rewards,
        }
        assert {key: metrics[seed][key] for key in expected} == pytest.approx(expected, abs=1e-6)
        assert expected["truth/bound_slack"] > 1e-5


@pytest.mark.parametrize(
    ("spec", "wanted", "logged"),
    [
        (EnvSpec("Taxi-v4"), "auto", True),
        (EnvSpec("Taxi-v4"), False, False),
        (EnvSpec("CartPole-v1"), "auto", False),
        (EnvSpec("oppg/Chain-v0", kwargs={"states": 700}), "auto", False),
        (EnvSpec("MiniGrid-Empty-5x5-v0"), "auto", False),
        (EnvSpec("MiniGrid-Empty-5x5-v0"), True, True),
    ],
)
def test_unasked_it_is_on_only_where_it_is_cheap(spec, wanted, logged):
    learner = learner_on(EnvSpec(spec.id, kwargs=spec.kwargs, backend="gymnasium"))
    assert (watch_truth(spec, wanted, 1000, learner) is not None) == logged


def test_a_memory_turns_it_off_or_is_refused():
    learner = learner_on(BANDIT, network={"memory": 4})
    assert watch_truth(BANDIT, "auto", 1000, learner) is None
    with pytest.raises(UsageError, match="memory"):
        watch_truth(BANDIT, True, 1000, learner)


def test_the_command_logs_it(tmp_path):
    settings = "env.id=FrozenLake-v1 env.backend=gymnasium total_steps=1 evaluation.episodes=0"
    assert main(["train", *settings.split(), "compile=false", f"out={tmp_path}"]) == 0
    assert "truth/gap_to_optimum" in (tmp_path / "progress.csv").read_text()
