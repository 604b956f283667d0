"""One seed's parts, and what each step of an iteration does with them.

π is the policy that was evaluated, μ the improved one, and z the one being fitted.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oppg.agents.collectors.collector import Collector
from oppg.agents.estimators.estimator import Estimator
from oppg.agents.experience import Batch, Experience
from oppg.agents.networks.moments import mean_of
from oppg.agents.networks.policy import Policy
from oppg.agents.operators import Distribution, ImprovedPolicy, ImprovementTarget, ProjectionLoss
from oppg.agents.operators.records import map_tensors, same
from oppg.agents.part import Part, Report, is_traceable, set_training, user_modules
from oppg.agents.training.settings import LearningSettings
from oppg.errors import RunError

Metrics = dict[str, Tensor]


class ExtraLoss(Part):
    """Is added to the projection's loss. Its own parameters are fitted along with the policy."""

    def forward(self, batch: Batch, fitted: Distribution) -> Tensor:
        """Returns one number, or one for each row. `batch.features` are the policy's."""
        raise NotImplementedError(
            f"{type(self).__name__} must define forward(self, batch, fitted)."
        )


@dataclass(eq=False, repr=False)
class Agent(nn.Module):
    policy: Policy
    target: ImprovementTarget
    projection: ProjectionLoss
    estimator: Estimator
    losses: nn.ModuleDict
    rewards: nn.ModuleDict
    collector: Collector
    settings: LearningSettings
    rng: np.random.Generator

    def __new__(cls, *parts: Any, **named: Any) -> Agent:
        agent = super().__new__(cls)
        nn.Module.__init__(agent)  # before the dataclass assigns the parts
        return agent

    def __post_init__(self) -> None:
        self.actor = self.collector.actor(self.policy)
        update = self.settings.update
        has_critic = any(weight.requires_grad for weight in self.estimator.parameters())
        self.is_joint = has_critic and (update.joint or self.settings.network.shared)
        # For each child, the paths of the user's modules that are in training mode while it learns.
        self._trained = {
            name: [
                path for path, _ in user_modules(child, name) if update.training_mode is not False
            ]
            for name, child in self.named_children()
        }

    def forward(self, function: Any, *args: Any) -> Any:
        """Lets `torch.func.functional_call` run any function of the agent."""
        return function(self, *args)

    def reset_seeds(self) -> list[int] | None:
        return self.collector.reset_seeds(self.rng, self.settings.rollout.num_envs)

    def total_rewards(self, experience: Experience) -> Tensor:
        """Returns the environment's rewards plus the intrinsic ones, [N, T]."""
        total = experience.rewards
        for name, reward in self.rewards.items():
            earned = reward(_for(reward, experience))
            total = total + _shaped(earned, total.shape, f"rewards.{name}").detach().to(total)
        return total

    def batches(self, experience: Experience) -> list[Experience]:
        return list(self.collector.batches(_for(self.collector, experience), self.rng))

    @torch.no_grad()
    def estimate(self, experience: Experience, noise: Tensor, max_bootstraps: int | None) -> Batch:
        batch: Batch = self.estimator(
            _for(self.estimator, experience), self.policy, noise, max_bootstraps
        )
        for name in "values", "advantages":
            _shaped(getattr(batch, name), batch.rewards.shape, f"The estimator's {name}")
        self.policy.trunk.encoder.observe(batch.flat_observations, batch.valid)
        return batch

    def critic_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Returns the estimator's loss on a minibatch, and a KL of 0, as the policy stays."""
        with self._fitting("estimator"):
            loss = self.estimator.loss(_for(self.estimator, batch)).mean()
        return loss, torch.zeros_like(loss)

    @torch.no_grad()
    def improve(self, batch: Batch) -> tuple[ImprovedPolicy, Metrics]:
        """Returns μ, and the target's diagnostics."""
        evaluation = self.estimator.evaluate(_for(self.estimator, batch))
        improved = self.target(_for(self.target, evaluation))
        if not (is_traceable(self.target) or same(improved.temperature, 0.0)):
            # It may change from call to call, which a tensor can do at no cost.
            temperature = torch.as_tensor(improved.temperature).to(evaluation.v)
            improved = improved.replace(temperature=temperature)
        return improved.replace(diagnostics={}), _means("target/{}", improved.diagnostics)

    def policy_loss(
        self,
        batch: Batch,
        improved: ImprovedPolicy,
        stand_in: ProjectionLoss | None = None,
        is_fitting: bool = True,
    ) -> tuple[Tensor, Tensor]:
        """Returns the loss of z on a minibatch, and KL(π ‖ z) for the guard on `update.max_kl`."""
        update, moved = self.settings.update, None
        if is_fitting and self._trained["policy"] and update.max_kl is not None:
            with torch.no_grad():  # in the mode that π acted in, so that dropout is no move
                moved = improved.evaluation.policy.kl(self.policy(batch.policy_inputs))
        with self._fitting(*("policy", "projection", "losses") if is_fitting else ()):
            batch, fitted = self._fitted(batch)
            projection = stand_in or self.projection
            losses = _for(projection, improved).projected(projection, fitted).loss
            extras = self._extra_losses(batch, fitted)
        if not same(update.entropy, 0.0):
            losses = losses - update.entropy * batch.state_weight * fitted.entropy()
        if self.policy.distribution.penalises_overshoot:
            losses = losses + update.overshoot * self.policy.distribution.overshoot(fitted)  # type: ignore[operator]
        loss = sum(extras.values(), start=losses.mean())
        if self.is_joint:
            loss = loss + self.critic_loss(batch)[0]
        return loss, (improved.evaluation.policy.kl(fitted) if moved is None else moved).mean()

    def parts_with_hooks(self) -> dict[str, Part]:
        """Returns the parts that override `end_iteration`, by the name that they log under."""
        parts = {path: x for path, x in self.named_modules() if isinstance(x, Part)}
        hooked = {k: x for k, x in parts.items() if type(x).end_iteration is not Part.end_iteration}
        return {path.removesuffix(".encoder.custom"): part for path, part in hooked.items()}

    def end_iteration(self, batch: Batch, fitted: Distribution, metrics: dict[str, float]) -> None:
        """Calls each part's hook, and adds what it returns to `metrics`."""
        for name, part in self.parts_with_hooks().items():
            report = Report(int(metrics["steps"]), dict(metrics), *_for(part, (batch, fitted)))
            logged = _means(name.replace(".", "/") + "/{}", part.end_iteration(report) or {})
            metrics |= {key: value.item() for key, value in logged.items()}

    @torch.no_grad()
    def distribution(self, batch: Batch) -> Distribution:
        return self._fitted(batch)[1]

    def measure(self, batch: Batch, improved: ImprovedPolicy) -> Metrics:
        """Returns what an update did. NaN stands for undefined."""
        with torch.set_grad_enabled(bool(self.losses)):  # a user's loss may take gradients
            batch, fitted = self._fitted(batch)
            extras = self._extra_losses(batch, fitted)
            before, after = (
                _for(self.projection, improved).projected(self.projection, _for(self.projection, z))
                for z in (batch.policy, fitted)
            )
        actor = self.collector.actor_name
        metrics = {
            "policy/entropy": fitted.entropy().mean(),
            f"policy/kl_{f'from_{actor}' if actor else 'moved'}": batch.policy.kl(fitted).mean(),
            "critic/explained_variance": 1 - _variance(batch.advantages) / _variance(batch.returns),
            **_means("projection/{}_before", {"loss": before.loss, **before.diagnostics}),
            **_means("projection/{}_after", {"loss": after.loss, **after.diagnostics}),
            **_means("losses/{}", extras),
        }
        if improved.score.shape[-1] > 1 or not same(improved.temperature, 0.0):
            # As a share of the candidate actions: 1 / E[(μ/π)²].
            squares = (improved.log_mass + improved.log_ratio).exp().sum(-1)
            metrics["target/effective_sample_size"] = (
                improved.evaluation.mass.sum(-1).mean() / squares.mean()
            )
        return metrics

    def _fitted(self, batch: Batch) -> tuple[Batch, Distribution]:
        """Returns the batch with the policy's features, and z."""
        inputs = batch.policy_inputs
        features = self.policy.trunk(inputs)
        fitted = self.policy.distribution(self.policy.outputs(features, inputs))
        return batch.replace(features=features), fitted

    def _extra_losses(self, batch: Batch, fitted: Distribution) -> Metrics:
        found = {
            name: torch.as_tensor(loss(*_for(loss, (batch, fitted))))
            for name, loss in self.losses.items()
        }
        by_row = batch.rewards.shape
        return {
            k: mean_of(x, batch.valid) if x.shape == by_row else x.mean() for k, x in found.items()
        }

    @contextmanager
    def _fitting(self, *children: str) -> Iterator[None]:
        modules = [self.get_submodule(path) for child in children for path in self._trained[child]]
        for module in modules:
            set_training(module, True)
        try:
            yield
        finally:
            for module in modules:
                set_training(module, False)


def _for[Nest](part: nn.Module, data: Nest) -> Nest:
    """Returns `data`, or a copy if the part might change it in place."""
    is_safe = is_traceable(part) or type(part).__module__.startswith("oppg.")
    return data if is_safe else map_tensors(Tensor.clone, data)


def _shaped(found: Any, shape: torch.Size, name: str) -> Tensor:
    if not (isinstance(found, Tensor) and found.shape == shape):
        what = f"shape {list(found.shape)}" if isinstance(found, Tensor) else repr(type(found))
        raise RunError(f"{name} must be a tensor of shape {list(shape)}, but came with {what}.")
    return found


def _means(pattern: str, diagnostics: Mapping[str, Any]) -> Metrics:
    return {pattern.format(k): torch.as_tensor(x).float().mean() for k, x in diagnostics.items()}


def _variance(values: Tensor) -> Tensor:
    return (values - values.mean()).square().mean()
