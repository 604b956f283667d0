"""Starting from another run's weights."""

import itertools
from pathlib import Path

import torch

from oppg.agents.runs.checkpoints import newest_states
from oppg.agents.runs.folder import RunFolder
from oppg.agents.runs.saved_policy import load_policy_state, read_policy
from oppg.agents.training.learner import Learner
from oppg.envs.actions import ActionLayout
from oppg.envs.normalisers import statistics_in
from oppg.envs.observations import ObservationLayout
from oppg.errors import UsageError


def start_from(run: str, learner: Learner) -> None:
    """Takes its policy, and from its checkpoint as much of its critic as fits."""
    arrays, notes = read_policy(run)
    policy = learner.agent.policy
    observations = ObservationLayout.from_json(notes["observations"])
    actions = ActionLayout.from_json(notes["actions"])
    if observations != policy.observation_layout or not actions.matches(policy.action_layout):
        raise UsageError(f"init={run} was trained on other observation or action spaces.")
    for key in "hidden", "activation", "memory", "encoder":
        ours = policy.architecture.model_dump(mode="json", include={key})[key]
        if (theirs := notes["network"][key]) != ours:
            raise UsageError(f"init={run} has network.{key}={theirs}, not {ours}. Set the same.")
    if learner.agent.actor is policy:  # another that acts needs its own
        learner.rollouts.envs.adopt_statistics(statistics_in(arrays), f"init={run}")
    # A critic's head means nothing on another trunk than the one that it was fitted on.
    fits = notes["network"]["shared"] == policy.architecture.shared
    states = (fits and newest_states([RunFolder(Path(run).expanduser())])) or []
    for agent, state in itertools.product(learner.agents, states):
        weights = agent.estimator.state_dict(prefix="agent.estimator.")
        for name, tensor in weights.items():
            stored = state.arrays.get(name) if ".critic." in name else None
            if stored is not None and torch.is_tensor(tensor) and stored.shape == tensor.shape:
                tensor.copy_(torch.from_numpy(stored))
    for agent in learner.agents:
        load_policy_state(agent.policy, arrays, notes)
