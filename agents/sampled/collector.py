"""Plays the policy in a batch of environments.

Shapes: S seeds, N environments for each, T steps. A program's tensors have S in front; the code
that it maps over seeds sees them without it.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oppg.agents.networks.policy import Policy
from oppg.agents.networks.trunk import Inputs
from oppg.agents.operators.records import Record
from oppg.agents.programs.program import Program, Runtime
from oppg.agents.sampled.bonus import EpisodicBonus
from oppg.agents.sampled.episodes import Episodes, EpisodeTally
from oppg.agents.sampled.parts import Shared
from oppg.envs.batch import EnvBatch


class Rollout(Record):
    """Each is [N, T, ...]."""

    observations: Tensor
    memory: Tensor  # the policy's, before each step
    outputs: Tensor  # the policy's, so π is the very distribution that acted
    actions: Tensor  # as drawn, not as clipped
    rewards: Tensor
    next_observations: Tensor
    terminated: Tensor
    truncated: Tensor
    ages: Tensor  # each step's place in its episode
    valid: Tensor | None = None  # false where a vector environment spent the step on restarting
    cut_values: Tensor | None = None  # V(s′), but only at truncated steps and at the last


class Collector:
    def __init__(
        self,
        runtime: Runtime,
        policy: Policy,
        envs: EnvBatch,
        length: int,
        generators: Sequence[np.random.Generator | None],
    ) -> None:
        """A seed that has no generator takes its likeliest actions."""
        self.envs = envs
        self._population = runtime.population
        self._policy = policy
        self._generators = generators
        count = len(envs.observations)
        self.tally = EpisodeTally(count)
        self.bonus: EpisodicBonus | None = None

        # What the acting program reads and writes.
        self.memory = np.zeros((count, policy.trunk.memory_size), np.float32)
        self._starts = np.zeros(count, np.bool_)
        self._noise = policy.noise(None, count)
        self._actions = np.zeros((count, envs.action_layout.size), np.float32)
        self._outputs = np.zeros((count, policy.output_size), np.float32)
        ends = (
            envs.observations,
            self.memory,
            self._starts,
            self._noise,
            self._actions,
            self._outputs,
        )
        self._ends = [self._by_seed(array) for array in ends]
        self._act = Program(runtime, self._act_once)

        self._outcomes = envs.allocate(length)
        kept = envs.observations, self.memory, self._outputs, self._actions, self.tally.age
        self._kept = [np.zeros((length, *array.shape), array.dtype) for array in kept]
        *acted, ages = (self._by_seed(array.swapaxes(0, 1)) for array in self._kept)
        following, rewards, *flags = (self._by_seed(x.swapaxes(0, 1)) for x in self._outcomes[:4])
        self.raw_rewards = self._outcomes.raw_rewards  # [T, S · N]
        self._valid = np.ones((length, count), np.bool_)
        valid = None if envs.restarting is None else self._by_seed(self._valid.swapaxes(0, 1))
        self.rollout = Rollout(*acted, rewards, following, *flags, ages, valid)  # type: ignore[call-arg]

    @classmethod
    def for_training(cls, shared: Shared, envs: EnvBatch) -> Self:
        actor, length = shared.agent.teacher or shared.agent.policy, shared.settings.rollout.length
        self = cls(shared.runtime, actor, envs, length, shared.generators)
        if weight := shared.settings.bonus.weight:
            dial, seeds = shared.dials.make("bonus.weight", weight), len(shared.generators)
            self.bonus = EpisodicBonus(dial, envs.observation_layout, seeds, len(envs.observations))
        return self

    def state(self) -> dict[str, Tensor]:
        """Views of the numbers that a checkpoint must hold, with S in front."""
        tally = self.tally
        arrays = ("earned", tally.earned), ("age", tally.age), ("policy_memory", self.memory)
        state = {f"episodes/{name}": self._by_seed(array) for name, array in arrays}
        return state | (self.bonus.state() if self.bonus else {})

    def reset(self, seeds: Sequence[int]) -> None:
        self.envs.reset(seeds)
        self.tally.earned[:] = self.tally.age[:] = 0

    def collect(self) -> Episodes:
        """Refills `rollout`."""
        observations, memories, outputs, actions, ages = self._kept
        envs, outcomes, remembers = self.envs, self._outcomes, self.memory.size > 0
        shape = len(ages), len(self.memory) // len(self._generators)
        noise = np.hstack([self._policy.noise(rng, *shape) for rng in self._generators])
        act, restarting = self._act.bind(), envs.restarting
        np.equal(self.tally.age, 0, out=self._starts)
        for step in range(len(noise)):
            observations[step] = envs.observations
            self._noise[:] = noise[step]
            if remembers:
                memories[step] = self.memory
            act(1)
            outputs[step] = self._outputs
            actions[step] = self._actions
            if restarting is not None:
                self._valid[step] = ~restarting
            envs.step(self._actions, outcomes, step)
            if restarting is not None:
                # As an episode of its own, so that no return, age or memory crosses it.
                outcomes.terminated[step] |= ~self._valid[step]
            if remembers:
                np.logical_or(outcomes.terminated[step], outcomes.truncated[step], out=self._starts)
        ended = outcomes.terminated | outcomes.truncated
        episodes, ages[:] = self.tally.add(outcomes.raw_rewards, ended)
        if restarting is not None:
            episodes = episodes.where(self._valid[ended])
        if self.bonus:  # after the tally, so that no reported return holds it
            outcomes.rewards[:] += self.bonus.earned(outcomes.next_observations, ages)
        return episodes

    @torch.no_grad()
    def _act_once(self) -> None:
        observations, memory, starts, noise, actions, outputs = self._ends
        device = self._population.device
        inputs = Inputs(observations.to(device), memory.to(device), starts.to(device))
        results = self._population.map(self._policy.act, inputs, noise.to(device))
        for end, result in zip((actions, outputs, memory), results, strict=True):
            if end.numel():
                end.copy_(result)

    def _by_seed(self, array: NDArray[Any]) -> Tensor:
        """A view of an array whose first dimension is all seeds' environments."""
        seeds = len(self._generators)
        return torch.from_numpy(array.reshape(seeds, len(array) // seeds, *array.shape[1:]))
