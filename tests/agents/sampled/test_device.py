"""Without a GPU, the meta device shows a tensor left on the CPU or a value that is read back."""

import pytest

from oppg.agents.sampled.learner import Learner
from oppg.conf.composition import Composer
from oppg.conf.schema import TrainConfig, validated
from oppg.envs.making import make_batch
from oppg.scripts.train import plan


@pytest.mark.parametrize(
    "arguments",
    [
        "agent=alpha env=doorkey network.memory=8",
        "agent=ppo env=cartpole seeds=2",
        "agent=mpo env=pendulum",
    ],
)
def test_an_update_stays_on_the_device(arguments):
    small = "rollout.num_envs=2", "rollout.length=4", "update.epochs=1"
    request = Composer(TrainConfig, "train").compose([*arguments.split(), *small])
    planned = plan(validated(TrainConfig, request.values))
    seeds = range(planned.settings.seeds or 1)
    with make_batch(planned.env, 2 * len(seeds)) as envs:
        learner = Learner(planned.method, planned.settings, envs, seeds, "plain", "meta")
    batch, order = learner.critic.estimate(learner.collector.rollout), learner.shuffle()
    with learner.critic.learning(order, batch):
        improved = learner.policy.project(order, batch, learner.policy.improve(batch))
    assert all(value.is_meta for value in learner.policy.measure(batch, improved).values())
