import pytest
import torch

from oppg.agents.sampled.learner import Learner
from oppg.conf.composition import Composer
from oppg.conf.schema import TrainConfig, validated
from oppg.envs.making import make_batch
from oppg.scripts.train import plan


@pytest.mark.parametrize("limit", [1, 5, 500])
def test_advantages_are_those_from_valuing_every_next_observation(limit):
    arguments = f"env.id=CartPole-v1 +env.kwargs.max_episode_steps={limit} rollout.num_envs=3"
    request = Composer(TrainConfig, "train").compose([*arguments.split(), "rollout.length=37"])
    planned = plan(validated(TrainConfig, request.values))
    found = []
    for values_every_row in False, True:
        with make_batch(planned.env, 6) as envs:
            learner = Learner(planned.method, planned.settings, envs, [0, 1], "plain")
            if values_every_row:
                learner.critic._cut = None
            learner.reset()
            for _ in range(3):  # until its normalisers have seen a rollout, a critic says 0
                learner.collector.collect()
                batch = learner.critic.estimate(learner.collector.rollout)
        found.append(batch.advantages)
    assert limit == 1 or batch.values.std() > 0.1
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
