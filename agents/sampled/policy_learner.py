"""Applies the two operators to a batch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils import _pytree as pytree

from oppg.agents.operators import ImprovedPolicy, ProjectionLoss
from oppg.agents.operators.records import same
from oppg.agents.programs.program import Program
from oppg.agents.sampled.critic_learner import CriticLearner
from oppg.agents.sampled.estimation import Batch
from oppg.agents.sampled.parts import Shared
from oppg.agents.solvers.adam import Adam, AdamSettings
from oppg.agents.solvers.interface import Solver
from oppg.errors import UsageError

Metrics = dict[str, Tensor]


class PolicyLearner:
    """To its solver it is a `Fitting`."""

    _order: NDArray[np.int64]  # these three are the current iteration's
    _batch: Batch
    _improved: ImprovedPolicy

    def __init__(self, shared: Shared, solver: Solver, critic: CriticLearner) -> None:
        """Where the critic has a `joint_loss`, it is fitted along with the policy."""
        critic_loss = critic.joint_loss
        runtime, agent, settings, dials, *_ = shared
        if critic_loss and not solver.descends:
            raise UsageError(
                f"{type(solver).__name__} fits the policy alone, so the critic needs its own "
                "network and loss. Set network.shared=false and update.joint=false."
            )
        self._population = runtime.population
        self._agent = agent
        self._solver = solver
        self._critic_loss = critic_loss
        advantage, update = settings.advantage, settings.update
        self._evaluate = partial(
            critic.evaluate,
            floor_margin=dials.make("advantage.floor_margin", advantage.floor_margin),
            floor=dials.optional("advantage.floor", advantage.floor),
            least_scale=dials.optional("advantage.least_scale", advantage.least_scale),
            centre=advantage.centre,
            rescale=advantage.scale == "spread",
        )
        self._entropy = dials.make("update.entropy", update.entropy)
        self._overshoot = dials.make("update.overshoot", update.overshoot)
        self._has_bonus = update.entropy > 0 or "update.entropy" in dials.schedules
        adam = AdamSettings(
            dials.make("update.learning_rate", update.learning_rate),
            dials.optional("update.max_grad_norm", update.max_grad_norm),
            # The guard measures from the policy that acted, and a teacher may be any distance away.
            dials.optional("update.max_kl", None if agent.teacher else update.max_kl),
        )
        self._children = ["policy", "projection", *(["critic"] if critic_loss else [])]
        objective = partial(self.objective, stand_in=solver.stand_in)
        self.adam = Adam(runtime, self._children, objective, adam)
        for_every_seed = torch.no_grad()(runtime.population.map)
        self._improve = Program(runtime, partial(for_every_seed, self._improve_seed))
        self._measure = Program(runtime, partial(for_every_seed, self._measure_seed))
        self._metrics: Metrics = {}
        self._room: ImprovedPolicy | None = None

    def state(self) -> dict[str, Tensor]:
        """Views of the numbers that a checkpoint must hold, with the seeds in front."""
        return {f"policy_solver/{name}": tensor for name, tensor in self.adam.state.items()}

    def improve(self, batch: Batch) -> ImprovedPolicy:
        improved: ImprovedPolicy
        improved, self._metrics = self._improve(batch)
        return improved

    def project(
        self, order: NDArray[np.int64], batch: Batch, improved: ImprovedPolicy
    ) -> ImprovedPolicy:
        """Gives the target that the solver settled on."""
        self._order, self._batch, self._improved = order, batch, improved
        with torch.no_grad():
            solved = self._solver(self, improved)
        self._metrics = self._metrics | solved.diagnostics
        return self._in_place(solved.improved)

    @property
    def projection(self) -> ProjectionLoss:
        return self._agent.projection

    @property
    def parameters(self) -> Sequence[Tensor]:
        return [self._population.parameters["policy"]]

    def map[Result](self, function: Callable[..., Result], *args: Any) -> Result:
        def call(batch: Batch, *rest: Any) -> Result:
            return function(self._agent.policy(batch.policy_inputs), *rest)

        return self._population.map(call, self._batch, *args)

    def loss(self, improved: ImprovedPolicy) -> Tensor:
        loss, _ = self._population.map(self.objective, self._batch, improved)
        return loss / self._batch.state_weight.mean(-1)

    def descend(self, improved: ImprovedPolicy) -> None:
        self.adam.job(self._order, self._batch, self._in_place(improved))()

    def bookmark(self) -> Callable[[], None]:
        fitted = [t for child, t in self._population.parameters.items() if child in self._children]
        saved = [(tensor, tensor.clone()) for tensor in (*fitted, *self.adam.state.values())]

        def go_back() -> None:
            for tensor, before in saved:
                tensor.copy_(before)

        return go_back

    def _in_place(self, improved: ImprovedPolicy) -> ImprovedPolicy:
        """A program needs the same tensors each time, so a solver's own targets are copied."""
        if improved is self._improved:
            return improved
        if self._room is None:
            self._room = improved.map(Tensor.clone)
        pytree.tree_map(Tensor.copy_, self._room, improved)
        return self._room

    def measure(self, batch: Batch, improved: ImprovedPolicy) -> Metrics:
        """What the last iteration did, each [S]. NaN stands for undefined."""
        measured: Metrics = self._measure(batch, improved)
        return measured | self._metrics

    def _improve_seed(self, batch: Batch) -> tuple[ImprovedPolicy, Metrics]:
        improved = self._agent.target(self._evaluate(batch))
        return improved.replace(diagnostics={}), _means("target/{}", improved.diagnostics)

    def objective(
        self, batch: Batch, improved: ImprovedPolicy, stand_in: ProjectionLoss | None = None
    ) -> tuple[Tensor, Tensor]:
        """For one seed: the loss, and the KL moved."""
        policy, inputs = self._agent.policy, batch.policy_inputs
        features = policy.trunk(inputs)
        fitted = policy.distribution(policy.outputs_from(features, inputs))
        if policy.trunk is self._agent.critic.trunk:
            batch = batch.replace(features=features)
        losses = improved.projected(stand_in or self._agent.projection, fitted).loss
        if self._has_bonus:
            losses = losses - self._entropy * batch.state_weight * fitted.entropy()
        if any(policy.action_layout.bounded):
            losses = losses + self._overshoot * policy.overshoot(fitted)
        loss = losses.mean()
        if self._critic_loss is not None:
            loss = loss + self._critic_loss(batch)
        return loss, improved.evaluation.policy.kl(fitted).mean()

    def _measure_seed(self, batch: Batch, improved: ImprovedPolicy) -> Metrics:
        fitted = self._agent.policy(batch.policy_inputs)
        before = improved.projected(self._agent.projection, batch.policy)
        after = improved.projected(self._agent.projection, fitted)
        moved = "kl_from_teacher" if self._agent.teacher else "kl_moved"
        metrics = {
            "policy/entropy": fitted.entropy().mean(),
            f"policy/{moved}": batch.policy.kl(fitted).mean(),
            "critic/explained_variance": 1 - _variance(batch.advantages) / _variance(batch.returns),
            **_means("projection/{}_before", {"loss": before.loss, **before.diagnostics}),
            **_means("projection/{}_after", {"loss": after.loss, **after.diagnostics}),
        }
        if improved.score.shape[-1] > 1 or not same(improved.temperature, 0.0):
            # As a share of the actions judged: 1 / E[(μ/π)²].
            squares = (improved.log_mass + improved.log_ratio).exp().sum(-1)
            metrics["target/effective_sample_size"] = (
                improved.evaluation.mass.sum(-1).mean() / squares.mean()
            )
        return metrics


def _means(pattern: str, diagnostics: Metrics) -> Metrics:
    return {pattern.format(name): value.float().mean() for name, value in diagnostics.items()}


def _variance(values: Tensor) -> Tensor:
    return (values - values.mean()).square().mean()
