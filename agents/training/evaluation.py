"""Plays whole episodes without learning."""

import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oppg.agents.collectors.rollouts import Rollouts
from oppg.agents.population import Population
from oppg.agents.training.streams import Streams
from oppg.envs.batch import EnvBatch
from oppg.envs.generators import seed_globals
from oppg.envs.normalisers import Statistics, frozen

log = logging.getLogger(__name__)
_STRETCH = 20  # steps between looks at what has ended


class Trials(NamedTuple):
    """The return of each episode."""

    sampled: NDArray[np.float64]
    deterministic: NDArray[np.float64]
    headline: NDArray[np.float64]  # sampled if there are discrete choices, as greedy ones can loop

    def means(self) -> dict[str, float]:
        return {
            "eval_return_mean": float(self.headline.mean()),
            "eval_return_sampled": float(self.sampled.mean()),
            "eval_return_deterministic": float(self.deterministic.mean()),
        }


class Evaluator:
    """Plays each seed's policy from the same starts every time, with its normalisers frozen."""

    def __init__(self, population: Population, envs: EnvBatch, streams: Sequence[Streams]) -> None:
        """`envs` holds each seed's environments in turn."""
        self.envs, self._streams = envs, streams
        self._discrete = bool(envs.action_layout.counts)
        self._generators: list[np.random.Generator | None] = [None] * len(streams)
        self._population, self._rollouts = (
            population,
            Rollouts(population, "policy", envs, _STRETCH),
        )

    def play(
        self, episodes: int, max_steps: int, statistics: Sequence[Statistics] = ()
    ) -> list[Trials]:
        """For each seed, with its `statistics` in the environments' own normalisers."""
        count = len(self.envs.observations) // len(self._streams)
        with self.envs.held():
            if any(statistics):
                self.envs.set_statistics([frozen(x) for x in statistics for _ in range(count)])
            sampled = self.returns(episodes, max_steps, sampled=True)
            deterministic = self.returns(episodes, max_steps, sampled=False)
        headline = sampled if self._discrete else deterministic
        return [Trials(*each) for each in zip(sampled, deterministic, headline, strict=True)]

    def returns(self, episodes: int, max_steps: int, sampled: bool) -> NDArray[np.float64]:
        """[seeds, episodes], with actions drawn or else the likeliest."""
        self._generators[:] = [each.evaluation() if sampled else None for each in self._streams]
        count = len(self._rollouts.memory) // len(self._streams)
        rounds = math.ceil(episodes / count)
        seeds = np.array([streams.evaluation_envs(rounds * count) for streams in self._streams])
        with self._population.probing("policy"):  # which also keeps the global generators
            seed_globals(seeds[:, 0].tolist())
            returns = [
                self._first_episodes(part.ravel().tolist(), max_steps).reshape(part.shape)
                for part in np.hsplit(seeds, rounds)
            ]
        return np.hstack(returns)[:, :episodes]

    def _first_episodes(self, seeds: list[int], max_steps: int) -> NDArray[np.float64]:
        """One from each environment. The first to end, over all, would be the short ones."""
        self._rollouts.reset(seeds)
        returns, running = np.zeros(len(seeds)), np.ones(len(seeds), np.bool_)
        outcomes = self._rollouts.outcomes
        for played in range(0, max_steps, _STRETCH):
            self._rollouts.collect(self._generators)
            self._rollouts.envs.drain_infos()
            rewards = outcomes.raw_rewards[: max_steps - played]
            ended = (outcomes.terminated | outcomes.truncated)[: len(rewards)]
            for reward, is_over in zip(rewards, ended, strict=True):
                returns += reward * running
                running &= ~is_over
            if not running.any():
                return returns
        log.warning(
            "%d evaluation episodes were cut off at evaluation.max_steps=%d.",
            running.sum(),
            max_steps,
        )
        return returns


def evaluation_width(episodes: int) -> int:
    """How many environments to play in: at most 16, with few left idle in the last round."""
    return math.ceil(episodes / math.ceil(episodes / 16))
