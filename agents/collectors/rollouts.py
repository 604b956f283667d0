"""Plays every seed's policy in one batch of environments.

Shapes: S seeds, N environments for each, T steps.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from oppg.agents.collectors.episodes import Episodes, EpisodeTally
from oppg.agents.experience import Experience
from oppg.agents.networks.policy import Policy
from oppg.agents.networks.trunk import Inputs
from oppg.agents.population import Population
from oppg.envs.batch import EnvBatch


class Rollouts:
    """`envs` holds each seed's environments in turn, and `actor` names the agents' policy."""

    def __init__(self, population: Population, actor: str, envs: EnvBatch, length: int) -> None:
        self.envs, self._population, self._actor = envs, population, actor
        self._policy: Policy = getattr(population.agents[0], actor)
        count = len(envs.observations)
        self.tally = EpisodeTally(count)

        # What one step of acting reads and writes.
        self.memory = np.zeros((count, self._policy.trunk.memory_size), np.float32)
        self._starts, self._noise = np.zeros(count, np.bool_), self._policy.noise(None, count)
        self._actions = np.zeros((count, envs.action_layout.size), np.float32)
        self._outputs = np.zeros((count, self._policy.output_size), np.float32)
        read = envs.observations, self.memory, self._starts, self._noise
        self._read = [self._by_seed(array) for array in read]
        self._written = [self._by_seed(x) for x in (self._actions, self._outputs, self.memory)]

        # The whole rollout, as [T, S · N, ...].
        self.outcomes = outcomes = envs.allocate(length)
        kept = envs.observations, self._actions, self._outputs, self.memory, self.tally.age
        self._kept = [np.zeros((length, *array.shape), array.dtype) for array in kept]
        self._rewards = np.zeros((length, count), np.float32)
        self._valid = np.ones((length, count), np.bool_)
        observations, actions, outputs, memory, timesteps = map(self._steps, self._kept)
        self.experience = Experience(
            envs.observation_layout,
            observations,
            self._steps(outcomes.next_observations),
            actions,
            outputs,
            memory,
            self._steps(self._rewards),
            self._steps(outcomes.terminated),
            self._steps(outcomes.truncated),
            timesteps,
            None if envs.restarting is None else self._steps(self._valid),
            dict(zip(envs.info_keys, self._steps(outcomes.info).unbind(-1), strict=True)),
        )

    def reset(self, seeds: Sequence[int]) -> None:
        self.envs.reset(seeds)
        self.tally.earned[:] = self.tally.age[:] = 0

    def collect(self, rngs: Sequence[np.random.Generator | None]) -> tuple[Experience, Episodes]:
        """Returns [S, N, T] steps, which last until the next call, and the episodes that ended.

        A seed that has no generator takes its likeliest actions.
        """
        observations, actions, outputs, memories, timesteps = self._kept
        envs, outcomes, remembers = self.envs, self.outcomes, self.memory.size > 0
        shape = len(timesteps), len(self.memory) // len(rngs)
        noise = np.hstack([self._policy.noise(rng, *shape) for rng in rngs])
        act, restarting = self._population.bind(self._act), envs.restarting
        np.equal(self.tally.age, 0, out=self._starts)
        for step in range(len(noise)):
            observations[step] = envs.observations
            self._noise[:] = noise[step]
            if remembers:
                memories[step] = self.memory
            act()
            outputs[step] = self._outputs
            actions[step] = self._actions
            if restarting is not None:
                self._valid[step] = ~restarting
            envs.step(self._actions, outcomes, step)
            if restarting is not None:
                # As an episode of its own, so that no return or memory crosses it.
                outcomes.terminated[step] |= ~self._valid[step]
            if remembers:
                np.logical_or(outcomes.terminated[step], outcomes.truncated[step], out=self._starts)
        self._rewards[:] = outcomes.rewards
        ended = outcomes.terminated | outcomes.truncated
        episodes, timesteps[:] = self.tally.add(outcomes.raw_rewards, ended)
        if restarting is not None:
            episodes = episodes.where(self._valid[ended])
        device = self._population.device
        is_there = device.type == "cpu"
        return self.experience if is_there else self.experience.map(
            lambda x: x.to(device)
        ), episodes

    @torch.no_grad()
    def _act(self) -> None:
        given = (tensor.to(self._population.device) for tensor in self._read)
        results = self._population.map(self._act_for_seed, *given)
        for place, result in zip(self._written, results, strict=True):
            if place.numel():
                place.copy_(result)

    def _act_for_seed(
        self, agent: nn.Module, observations: Tensor, memory: Tensor, starts: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        policy: Policy = getattr(agent, self._actor)
        return policy.act(Inputs(observations, memory, starts), noise)

    def _steps(self, array: NDArray[Any]) -> Tensor:
        """Returns a view of [T, S · N, ...] as [S, N, T, ...]."""
        return self._by_seed(array.swapaxes(0, 1))

    def _by_seed(self, array: NDArray[Any]) -> Tensor:
        """Returns a view of [S · N, ...] as [S, N, ...]."""
        seeds = self._population.size
        return torch.from_numpy(array.reshape(seeds, len(array) // seeds, *array.shape[1:]))
