"""Starting from another run's weights."""

from pathlib import Path

import torch

from oppg.agents.runs.checkpoints import newest_states
from oppg.agents.runs.folder import RunFolder
from oppg.agents.runs.saved_policy import read_policy
from oppg.agents.sampled.learner import Learner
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
        theirs, ours = notes["network"][key], policy.architecture.model_dump(mode="json")[key]
        if theirs != ours:
            raise UsageError(f"init={run} has network.{key}={theirs}, not {ours}. Set the same.")
    if not learner.agent.teacher:  # who acts, and needs its own
        learner.collector.envs.adopt_statistics(statistics_in(arrays), f"init={run}")
    # A critic's head means nothing on another trunk than the one that it was fitted on.
    fits = notes["network"]["shared"] == policy.architecture.shared
    for state in (fits and newest_states([RunFolder(Path(run).expanduser())])) or []:
        critic = {k: x for k, x in state.arrays.items() if k.startswith("agent/critic.")}
        arrays |= {name.removeprefix("agent/"): array for name, array in critic.items()}
    for seed in range(learner.population.size):
        for name, tensor in learner.population.state(seed).items():
            if name in arrays and arrays[name].shape == tensor.shape:
                tensor.copy_(torch.from_numpy(arrays[name]))
