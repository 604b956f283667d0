"""Estimates each rollout with the critic, and then teaches the critic from it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oppg.agents.networks.critics import DrawnAdvantages
from oppg.agents.operators import Evaluation
from oppg.agents.programs.program import Program
from oppg.agents.sampled.collector import Rollout
from oppg.agents.sampled.cut_values import CutValues
from oppg.agents.sampled.estimation import (
    Batch,
    critic_loss,
    estimate,
    evaluate,
    update_normalisers,
)
from oppg.agents.sampled.parts import Shared
from oppg.agents.solvers.adam import Adam, AdamSettings


class CriticLearner:
    """By GAE. Another kind overrides `_estimate_seed` and `loss`, and adds to `state`."""

    needs_q = False  # whatever the pair
    learns_value = True  # whether its V estimates that of the policy which acts

    def __init__(self, shared: Shared, rollout: Rollout) -> None:
        """`rollout` is what the collector refills."""
        runtime, agent, settings, dials, generators, second_thread = shared
        seeds, sequences, length = rollout.rewards.shape
        self._settings = settings
        self._population = population = runtime.population
        self._agent = agent
        self._generators = generators
        # Without a Q critic, the policy's update does not wait for the critic's.
        self._second_thread = second_thread if agent.critic.advantages is None else None
        draws = settings.critic.actions * isinstance(agent.critic.advantages, DrawnAdvantages)
        self._noise = agent.policy.noise(None, seeds, sequences * length, draws)
        self._noise_tensor = torch.from_numpy(self._noise)
        shape = seeds, sequences, settings.network.memory
        self.memory = torch.zeros(shape, device=population.device)
        self._gamma = dials.make("gamma", settings.gamma)
        self._lambda = dials.make("advantage.gae_lambda", settings.advantage.gae_lambda)
        self._cut = None if settings.network.memory else CutValues(runtime, agent.critic, rollout)
        self._estimate = Program(runtime, self._estimate_all)
        self._weight = dials.make("critic.weight", settings.critic.weight)

        # With no solver of its own, the critic's loss is added to the projection's.
        self.solver: Adam | None = None
        update = settings.update
        if not (update.joint or settings.network.shared):
            rate = dials.optional("critic.learning_rate", settings.critic.learning_rate)
            adam = AdamSettings(
                dials.make("update.learning_rate", update.learning_rate) if rate is None else rate,
                dials.optional("update.max_grad_norm", update.max_grad_norm),
            )
            self.solver = Adam(runtime, ["critic"], self._objective, adam)
        self.joint_loss: Callable[[Batch], Tensor] | None = None if self.solver else self.loss

    def state(self) -> dict[str, Tensor]:
        """Views of the numbers that a checkpoint must hold, with the seeds in front."""
        moments = self.solver.state if self.solver else {}
        state = {f"critic_solver/{name}": tensor for name, tensor in moments.items()}
        return state | {"episodes/critic_memory": self.memory}

    def estimate(self, rollout: Rollout) -> Batch:
        if self._noise.size:
            for noise, rng in zip(self._noise, self._generators, strict=True):
                noise[:] = self._agent.policy.noise(rng, *noise.shape[:-1])
        if self._cut:
            self._cut.update(rollout)
        return self._estimate(rollout)

    def evaluate(self, batch: Batch, **options: Any) -> Evaluation:
        """For one seed, what the target reads."""
        return evaluate(self._agent.critic, batch, **options)

    def loss(self, batch: Batch) -> Tensor:
        return self._weight * critic_loss(self._agent.critic, batch)

    @contextmanager
    def learning(self, order: NDArray[np.int64], batch: Batch) -> Iterator[None]:
        """Learns before the block or, to the same effect, beside it."""
        if self.solver is None:
            yield
            return
        fit = self.solver.job(order, batch)
        if self._second_thread is None or not self.solver.frees_the_gil:
            fit()
            yield
            return
        fitting = self._second_thread.submit(fit)
        yield
        fitting.result()

    @torch.no_grad()
    def _estimate_all(self, rollout: Rollout) -> Batch:
        device = self._population.device
        rollout = rollout.map(lambda tensor: tensor.to(device))
        if self._cut:
            rollout = rollout.replace(cut_values=self._cut.values)
        noise = self._noise_tensor.to(device)
        batch = self._population.map(self._estimate_seed, rollout, self.memory, noise)
        # Only now, so that V is that of the critic as it was last fitted.
        self._population.map(partial(update_normalisers, self._agent), batch)
        return batch

    def _estimate_seed(self, rollout: Rollout, memory: Tensor, noise: Tensor) -> Batch:
        return estimate(
            self._agent,
            rollout,
            memory,
            noise,
            gamma=self._gamma,
            gae_lambda=self._lambda,
            discount_states=self._settings.state_weighting == "discounted",
            span=self._settings.span,
        )

    def _objective(self, batch: Batch) -> tuple[Tensor, Tensor]:
        loss = self.loss(batch)
        return loss, torch.zeros_like(loss)
