"""Puts together all that the loop drives, for one seed or several, and holds its state."""

import copy
import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from oppg.agents.networks.encoders import CustomEncoder
from oppg.agents.networks.policy import Policy
from oppg.agents.operators import ImprovementTarget, ProjectionLoss
from oppg.agents.operators.pairs import needs_q_critic
from oppg.agents.programs.population import Population
from oppg.agents.programs.program import Mode, Runtime
from oppg.agents.sampled.agent import Agent
from oppg.agents.sampled.collector import Collector
from oppg.agents.sampled.critic_learner import CriticLearner
from oppg.agents.sampled.dials import Dials
from oppg.agents.sampled.episodes import RecentEpisodes
from oppg.agents.sampled.parts import Shared, chosen_parts
from oppg.agents.sampled.policy_learner import PolicyLearner
from oppg.agents.sampled.settings import LearningSettings
from oppg.agents.sampled.streams import Streams
from oppg.agents.solvers.interface import Descent, Solver
from oppg.agents.solvers.sources import check_source
from oppg.envs.batch import EnvBatch
from oppg.errors import UsageError


@dataclass(frozen=True)
class Method:
    """The parts of an agent that are code, not settings."""

    target: ImprovementTarget
    projection: ProjectionLoss
    encoder: CustomEncoder | None = None
    solver: Solver = field(default_factory=Descent)
    teacher: Policy | None = None  # frozen; it acts and is evaluated in the policy's place


class State(NamedTuple):
    """All that one seed needs to go on: arrays, and what JSON can hold."""

    arrays: dict[str, NDArray[Any]]
    notes: dict[str, Any]


class Learner:
    def __init__(
        self,
        method: Method,
        settings: LearningSettings,
        envs: EnvBatch,
        seeds: Sequence[int],
        mode: Mode = "replay",
        device: str = "cpu",
        second_thread: Executor | None = None,
    ) -> None:
        """`envs` holds each seed's environments in turn."""
        self.settings = settings
        self.streams = [Streams(seed) for seed in seeds]
        layouts = envs.observation_layout, envs.action_layout
        has_teacher = method.teacher is not None
        collector, critic = chosen_parts(settings, method.target, has_teacher)
        pair, solver = (method.target, method.projection), copy.deepcopy(method.solver)
        solver.check(*pair)
        check_source(method.target, solver, settings.formulation, has_teacher)
        needs_q = solver.needs_q or critic.needs_q
        agents = []
        for streams in self.streams:
            with streams.seeding_torch():
                agents.append(
                    Agent(*layouts, *pair, settings, method.encoder, needs_q, method.teacher)
                )
        self.agent = agent = agents[0]
        agent.check_pair()
        self.population = Population(agents, torch.device(device))
        self.runtime = runtime = Runtime(self.population, mode)
        self.dials = dials = Dials(settings.schedule, self.population.device)
        self._generators = generators = [streams.learning() for streams in self.streams]
        shared = Shared(runtime, agent, settings, dials, generators, second_thread)
        self.collector: Collector = collector.for_training(shared, envs)
        self.critic: CriticLearner = critic(shared, self.collector.rollout)
        self.policy = PolicyLearner(shared, solver, self.critic)
        dials.make("update.epochs", settings.update.epochs)  # so that it can have a schedule
        self._put_operators_on_dials(solver)
        dials.check()

        self.recent = [RecentEpisodes("teacher/" if method.teacher else "") for _ in seeds]
        self.steps = 0  # for each seed
        self.seconds = 0.0
        self.progress = 0.0  # how far schedules have come, from 0 to 1

    def reset(self) -> None:
        count = self.settings.rollout.num_envs
        self.collector.reset([seed for s in self.streams for seed in s.training_envs(count)])

    def shuffle(self) -> NDArray[np.int64]:
        """Rows of a batch, as [epochs, minibatches, S, rows]. What does not divide sits out."""
        span, count = self.settings.span, self.settings.update.minibatches
        pieces, epochs = (
            math.prod(self.settings.batch_shape) // span,
            round(self.dials.values.get("update.epochs", self.settings.update.epochs)),
        )
        firsts = np.broadcast_to(np.arange(pieces) * span, (epochs, pieces))
        order = np.stack([rng.permuted(firsts, axis=1) for rng in self._generators])
        rows = order[..., : pieces - pieces % count, None] + np.arange(span)
        return np.ascontiguousarray(
            rows.reshape(len(order), epochs, count, -1).transpose(1, 2, 0, 3)
        )

    def states(self, with_envs: bool = True) -> list[State]:
        count = self.settings.rollout.num_envs
        envs = self.collector.envs.snapshot() if with_envs else []
        states = []
        for seed, rng in enumerate(self._generators):
            arrays = {name: t.cpu().numpy().copy() for name, t in self._tensors(seed).items()}
            for place, env in enumerate(envs[seed * count : (seed + 1) * count]):
                arrays |= {f"env/{place}/{name}": array for name, array in env.items()}
            notes = {name: getattr(self, name) for name in ("steps", "seconds", "progress")}
            notes |= {
                "mode": self.runtime.mode,
                "generator": rng.bit_generator.state,
                "recent": self.recent[seed].state(),
            }
            states.append(State(arrays, notes))
        return states

    def load(self, states: Sequence[State]) -> int:
        """In place of `reset`. Gives the number of environments that had to start afresh."""
        envs: list[dict[str, NDArray[Any]]] = []
        for seed, (arrays, notes) in enumerate(states):
            for name, tensor in self._tensors(seed).items():
                if name not in arrays or arrays[name].shape != tensor.shape:
                    raise UsageError(
                        f"The checkpoint's {name} does not fit: the environment's spaces, the "
                        "encoder or an operator have changed since. Undo that, or use another out."
                    )
                tensor.copy_(torch.from_numpy(arrays[name]))
            for place in range(self.settings.rollout.num_envs):
                prefix = f"env/{place}/"
                envs.append(
                    {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
                )
            self._generators[seed].bit_generator.state = notes["generator"]
            self.recent[seed].load(notes["recent"])
            self.steps, self.seconds, self.progress = (
                notes["steps"],
                notes["seconds"],
                notes["progress"],
            )
        fresh = ~self.collector.envs.restore(envs)
        self.collector.tally.earned[fresh] = self.collector.tally.age[fresh] = 0
        return int(fresh.sum())

    def _tensors(self, seed: int) -> dict[str, torch.Tensor]:
        """Views of one seed's changing numbers."""
        tensors = {f"agent/{name}": t for name, t in self.population.state(seed).items()}
        for part in self.collector, self.critic, self.policy:
            tensors |= {name: tensor[seed] for name, tensor in part.state().items()}
        return tensors

    def _put_operators_on_dials(self, solver: Solver) -> None:
        target, projection = self.agent.target, self.agent.projection
        linear = not needs_q_critic(target, projection)
        for key in self.dials.schedules:
            part, _, name = key.partition(".")
            operator = {"target": target, "projection": projection, "solver": solver}.get(part)
            start = getattr(operator, name, None)
            if isinstance(start, float if operator is solver else int | float):
                setattr(operator, name, self.dials.make(key, start))
                if operator is target and getattr(projection, name, None) == start:
                    setattr(projection, name, getattr(target, name))  # as α follows the target's
        if linear and needs_q_critic(target, projection):
            raise UsageError(
                "That schedule would part the projection's power from the target's. Schedule the "
                "target's setting, and the projection's follows it."
            )
