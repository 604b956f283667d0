"""All that the loop is handed, and its state as a checkpoint holds it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from oppg.agents.collectors.episodes import RecentEpisodes
from oppg.agents.collectors.rollouts import Rollouts
from oppg.agents.part import Part
from oppg.agents.population import Population
from oppg.agents.solvers.interface import Solver
from oppg.agents.state import Arrays, decode, encode, load_module, save_module
from oppg.agents.training.agent import Agent
from oppg.agents.training.optimisers import Optimiser
from oppg.agents.training.schedules import Schedules
from oppg.agents.training.settings import LearningSettings
from oppg.agents.training.streams import Streams
from oppg.envs.generators import global_state, set_global_state

_COUNTERS = "steps", "seconds", "progress"


class State(NamedTuple):
    """All that one seed needs to go on: arrays, and what JSON can hold."""

    arrays: Arrays
    notes: dict[str, Any]


@dataclass(eq=False)
class Learner:
    settings: LearningSettings
    streams: Sequence[Streams]  # these five have an entry for each seed
    agents: Sequence[Agent]
    parts: Sequence[Mapping[str, Part]]  # the operators and the user's parts, by their setting
    recent: Sequence[RecentEpisodes]
    first_generators: Sequence[Any]  # the global generators' state, once the parts were built
    population: Population
    rollouts: Rollouts
    schedules: Schedules
    solver: Solver
    policy_optimiser: Optimiser
    critic_optimiser: Optimiser | None  # None without a critic, or where one loss fits both
    overlaps: bool  # whether the critic can be fitted beside the policy, as no target reads it
    shares_statistics: bool = True  # until the environments are found to have no normalisers
    steps: int = 0  # for each seed
    seconds: float = 0.0
    progress: float = 0.0  # how far schedules have come, from 0 to 1

    @property
    def agent(self) -> Agent:
        """The first seed's, for what all seeds have in common."""
        return self.agents[0]

    def reset(self) -> None:
        if len(self.agents) == 1:  # so that its parts draw what they would in a study
            set_global_state(self.first_generators[0])
        count = self.settings.rollout.num_envs
        self.rollouts.reset([seed for s in self.streams for seed in s.training_envs(count)])

    def states(self, with_envs: bool = True) -> list[State]:
        count = self.settings.rollout.num_envs
        envs = self.rollouts.envs.snapshot() if with_envs else []
        own_generators, states = self.population.generator_states, []
        for seed, agent in enumerate(self.agents):
            arrays = {name: array.copy() for name, array in self._episodes(seed).items()}
            for place, env in enumerate(envs[seed * count : (seed + 1) * count]):
                arrays |= {f"env/{place}/{name}": array for name, array in env.items()}
            others: dict[str, Any] = {
                name: each.state(seed) for name, each in self._optimisers().items()
            }
            others |= {"solver": vars(self.solver), "global_generators": global_state()}
            others |= {"own_generators": own_generators and own_generators[seed]}
            notes = {name: encode(value, name, arrays) for name, value in others.items()}
            notes |= {name: getattr(self, name) for name in _COUNTERS} | {
                "modules": save_module(agent, "agent", arrays),
                "plain_functions": sorted(self.population.plain_functions),
                "generator": agent.rng.bit_generator.state,
                "recent": self.recent[seed].state(),
            }
            states.append(State(arrays, notes))
        return states

    def load(self, states: Sequence[State]) -> tuple[int, list[str]]:
        """Returns how many environments began afresh, and the attributes that were not restored."""
        envs: list[Arrays] = []
        lost: list[str] = []
        for seed, (arrays, notes) in enumerate(states):
            lost += load_module(self.agents[seed], "agent", arrays, notes["modules"])
            for name, optimiser in self._optimisers().items():
                optimiser.load(seed, decode(notes[name], optimiser.state(seed), arrays, []))
            for name, array in self._episodes(seed).items():
                array[:] = arrays[name]
            for place in range(self.settings.rollout.num_envs):
                prefix = f"env/{place}/"
                envs.append(
                    {k.removeprefix(prefix): x for k, x in arrays.items() if k.startswith(prefix)}
                )
            self.agents[seed].rng.bit_generator.state = notes["generator"]
            self.recent[seed].load(notes["recent"])
            if self.population.generator_states and notes["own_generators"]:
                self.population.generator_states[seed] = decode(
                    notes["own_generators"], None, arrays, []
                )
        fresh = ~self.rollouts.envs.restore(envs)
        self.rollouts.tally.earned[fresh] = self.rollouts.tally.age[fresh] = 0
        arrays, notes = states[0]
        self.steps, self.seconds, self.progress = (notes[name] for name in _COUNTERS)
        self.population.plain_functions.update(notes["plain_functions"])
        unrestored: list[str] = []
        vars(self.solver).update(decode(notes["solver"], vars(self.solver), arrays, unrestored))
        lost += [f"an attribute of {type(self.solver).__name__}"] * bool(unrestored)
        # Last, as restoring an environment may have drawn from them.
        name = (
            "own_generators"
            if len(states) == 1 and notes["own_generators"]
            else "global_generators"
        )
        if notes[name]:
            set_global_state(decode(notes[name], None, arrays, []))
        return int(np.count_nonzero(fresh)), list(dict.fromkeys(lost))

    def _optimisers(self) -> dict[str, Optimiser]:
        named = {
            "policy_optimiser": self.policy_optimiser,
            "critic_optimiser": self.critic_optimiser,
        }
        return {name: optimiser for name, optimiser in named.items() if optimiser}

    def _episodes(self, seed: int) -> Arrays:
        """Returns views of what is known of one seed's unfinished episodes."""
        rollouts, count = self.rollouts, self.settings.rollout.num_envs
        named = {
            "earned": rollouts.tally.earned,
            "age": rollouts.tally.age,
            "policy_memory": rollouts.memory,
        }
        return {f"episodes/{k}": x[seed * count : (seed + 1) * count] for k, x in named.items()}
