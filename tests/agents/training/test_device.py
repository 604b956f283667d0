"""Without a GPU, the meta device shows a tensor left on the CPU or a value that is read back."""

import pytest

from oppg.agents.operators.records import tensors_in
from oppg.agents.training import loop
from oppg.agents.training.agent import Agent
from tests.learners import learner_from


@pytest.mark.parametrize(
    "arguments",
    [
        "agent=alpha env=doorkey network.memory=8",
        "agent=ppo env=cartpole seeds=2",
        "agent=mpo env=pendulum",
    ],
)
def test_an_update_stays_on_the_device(arguments):
    learner = learner_from(
        f"{arguments} rollout.num_envs=2 rollout.length=4 update.epochs=1", "meta"
    )
    batch = loop.estimate(learner, learner.rollouts.experience.map(lambda x: x.to("meta")))
    minibatches = loop.shuffle(learner, batch)
    learner.critic_optimiser.fit(minibatches, batch)
    improved, _ = learner.population.run(Agent.improve, batch)
    learner.policy_optimiser.fit(minibatches, batch, improved)
    measured = learner.population.run(Agent.measure, batch, improved)
    state = learner.policy_optimiser.state(0), learner.agent.state_dict()
    assert all(x.is_meta for x in tensors_in([batch, improved, measured, state]))
