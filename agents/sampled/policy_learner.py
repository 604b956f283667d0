"""Applies the two operators to a batch."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oppg.agents.operators import ImprovedPolicy
from oppg.agents.operators.records import same
from oppg.agents.programs.program import Program, Runtime
from oppg.agents.sampled.agent import Agent
from oppg.agents.sampled.dials import Dials
from oppg.agents.sampled.estimation import Batch, evaluate
from oppg.agents.sampled.settings import LearningSettings
from oppg.agents.solvers.adam import Adam, AdamSettings

Metrics = dict[str, Tensor]


class PolicyLearner:
    def __init__(
        self,
        runtime: Runtime,
        agent: Agent,
        settings: LearningSettings,
        dials: Dials,
        critic_loss: Callable[[Batch], Tensor] | None,
    ) -> None:
        """Given `critic_loss`, it fits the critic along with the policy."""
        self._agent = agent
        self._critic_loss = critic_loss
        advantage, update = settings.advantage, settings.update
        self._evaluate = partial(
            evaluate,
            agent.critic,
            floor_margin=dials.make("advantage.floor_margin", advantage.floor_margin),
            floor=dials.optional("advantage.floor", advantage.floor),
            centre=advantage.centre,
            rescale=advantage.scale == "spread",
        )
        self._entropy = dials.make("update.entropy", update.entropy)
        self._overshoot = dials.make("update.overshoot", update.overshoot)
        self._has_bonus = update.entropy > 0 or "update.entropy" in dials.schedules
        adam = AdamSettings(
            dials.make("update.learning_rate", update.learning_rate),
            dials.optional("update.max_grad_norm", update.max_grad_norm),
            dials.optional("update.max_kl", update.max_kl),
        )
        children = ["policy", "projection", *(["critic"] if critic_loss else [])]
        self.solver = Adam(runtime, children, self.objective, adam)
        for_every_seed = torch.no_grad()(runtime.population.map)
        self._improve = Program(runtime, partial(for_every_seed, self._improve_seed), hot=False)
        self._measure = Program(runtime, partial(for_every_seed, self._measure_seed), hot=False)
        self._target_metrics: Metrics = {}

    def improve(self, batch: Batch) -> ImprovedPolicy:
        improved: ImprovedPolicy
        improved, self._target_metrics = self._improve(batch)
        return improved

    def project(self, order: NDArray[np.int64], batch: Batch, improved: ImprovedPolicy) -> None:
        self.solver.job(order, batch, improved)()

    def measure(self, batch: Batch, improved: ImprovedPolicy) -> Metrics:
        """What the last iteration did, each [S]. NaN stands for undefined."""
        measured: Metrics = self._measure(batch, improved)
        return measured | self._target_metrics

    def _improve_seed(self, batch: Batch) -> tuple[ImprovedPolicy, Metrics]:
        improved = self._agent.target(self._evaluate(batch))
        return improved.replace(diagnostics={}), _means("target/{}", improved.diagnostics)

    def objective(self, batch: Batch, improved: ImprovedPolicy) -> tuple[Tensor, Tensor]:
        """For one seed: the loss, and the KL moved."""
        fitted = self._agent.policy(batch.policy_inputs)
        losses = self._agent.projection(improved, fitted).loss
        if self._has_bonus:
            losses = losses - self._entropy * batch.state_weight * fitted.entropy()
        if any(self._agent.policy.action_layout.bounded):
            losses = losses + self._overshoot * self._agent.policy.overshoot(fitted)
        loss = losses.mean()
        if self._critic_loss is not None:
            loss = loss + self._critic_loss(batch)
        return loss, improved.evaluation.policy.kl(fitted).mean()

    def _measure_seed(self, batch: Batch, improved: ImprovedPolicy) -> Metrics:
        fitted = self._agent.policy(batch.policy_inputs)
        before = self._agent.projection(improved, batch.policy)
        after = self._agent.projection(improved, fitted)
        metrics = {
            "policy/entropy": fitted.entropy().mean(),
            "policy/kl_moved": batch.policy.kl(fitted).mean(),
            "critic/explained_variance": 1 - _variance(batch.advantages) / _variance(batch.returns),
            **_means("projection/{}_before", {"loss": before.loss, **before.diagnostics}),
            **_means("projection/{}_after", {"loss": after.loss, **after.diagnostics}),
        }
        if improved.score.shape[-1] > 1 or not same(improved.temperature, 0.0):
            # As a share of the actions judged: 1 / E[(μ/π)²].
            squares = (improved.log_mass + improved.log_ratio).exp().sum(-1)
            metrics["target/effective_sample_size"] = 1 / squares.mean()
        return metrics


def _means(pattern: str, diagnostics: Metrics) -> Metrics:
    return {pattern.format(name): value.float().mean() for name, value in diagnostics.items()}


def _variance(values: Tensor) -> Tensor:
    return (values - values.mean()).square().mean()
