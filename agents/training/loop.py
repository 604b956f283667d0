"""The one training loop: collect, estimate, improve, project.

Each `Agent` method is written for one seed, and `population` applies it to them all.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from oppg.agents.collectors.episodes import Episodes
from oppg.agents.experience import Batch, Experience
from oppg.agents.operators import ImprovedPolicy
from oppg.agents.training.agent import Agent, Metrics
from oppg.agents.training.learner import Learner
from oppg.agents.training.optimisers import PolicyFitting
from oppg.errors import RunError


@dataclass
class Iteration:
    """What observers see, in turn, after each update. Its tensors last until the next."""

    learner: Learner
    batch: Batch
    improved: ImprovedPolicy
    diagnostics: Metrics  # the target's and the solver's, each [seeds]
    metrics: list[dict[str, float]]  # for each seed; an observer may add to them
    is_last: bool  # an observer may set it, to end the run
    is_detailed: bool = False  # whether costly metrics are wanted
    images: dict[tuple[int, str], bytes] = field(default_factory=dict)  # PNGs, by seed and tag


class DivergedError(RunError):
    pass


Observer = Callable[[Iteration], None]


def train(learner: Learner, total_steps: int, observers: Sequence[Observer] = ()) -> None:
    """Goes on from where `learner` stands, after its `reset` or `load`."""
    population, rollout_steps = learner.population, learner.settings.rollout_steps
    has_hooks = bool(learner.agent.parts_with_hooks())
    began = time.perf_counter() - learner.seconds
    while learner.steps < total_steps:
        learner.schedules.move_to(learner.progress)
        rollout, episodes = collect(learner)
        if not (batches := population.run(Agent.batches, rollout)):
            raise RunError(
                "The collector's batches gave nothing to learn from. Return at least one."
            )
        for experience in batches:
            batch = estimate(learner, experience)
            minibatches = shuffle(learner, batch)
            critic = learner.critic_optimiser
            fitting_critic = critic and critic.fit(minibatches, batch, beside=learner.overlaps)

            improved, diagnostics = population.run(Agent.improve, batch)
            policy = PolicyFitting(
                learner.policy_optimiser, minibatches, batch, learner.agent.projection
            )
            with torch.no_grad():
                solved = learner.solver(policy, improved)
            if fitting_critic:
                fitting_critic.result()

        # A share of what is left, so that schedules go on smoothly when a run is extended.
        share = min(1, rollout_steps / (total_steps - learner.steps))
        learner.progress += (1 - learner.progress) * share
        learner.steps += rollout_steps
        learner.seconds = time.perf_counter() - began
        _check_finite(learner, batch)
        population.check_parameters()
        metrics = _episode_metrics(learner, episodes)
        if has_hooks:
            _end_iteration(learner, batch, metrics)
        iteration = Iteration(
            learner,
            batch,
            solved.improved,
            diagnostics | solved.diagnostics,
            metrics,
            is_last=learner.steps >= total_steps,
        )
        for observe in observers:
            observe(iteration)
        if iteration.is_last:
            break


def collect(learner: Learner) -> tuple[Experience, Episodes]:
    """Returns a new rollout, with intrinsic rewards added, and the episodes that ended in it."""
    population, rollouts = learner.population, learner.rollouts
    if seeds := [seed for some in population.each(Agent.reset_seeds) for seed in some or ()]:
        rollouts.reset(seeds)
    if learner.shares_statistics:
        learner.shares_statistics = rollouts.envs.share_statistics(population.size)
    rollout, episodes = rollouts.collect([agent.rng for agent in learner.agents])
    if learner.agent.rewards:
        rollout = rollout.replace(rewards=population.run(Agent.total_rewards, rollout))
    return rollout, episodes


def estimate(learner: Learner, experience: Experience) -> Batch:
    """Returns the experience as rows, with their values and advantages."""
    _, count, length = experience.rewards.shape
    shape = count * length, learner.agent.estimator.draws
    noise = np.array([agent.policy.noise(agent.rng, *shape) for agent in learner.agents])
    # Where few episodes were truncated, a critic need value only a few of the next observations.
    few = count * length // 16
    is_few = experience.truncated.is_cpu and experience.truncated.numpy().sum((1, 2)).max() <= few
    max_bootstraps = min(count + few, count * length) if is_few else None
    on_device = torch.from_numpy(noise).to(learner.population.device)
    return learner.population.run(Agent.estimate, experience, on_device, max_bootstraps)


def shuffle(learner: Learner, batch: Batch) -> Tensor:
    """Returns the rows of each minibatch, [steps, seeds, rows]. What does not divide sits out."""
    update, length = learner.agent.settings.update, batch.sequence_length
    sequences, epochs = batch.values.shape[1] // length, round(float(update.epochs))
    if sequences < update.minibatches:
        raise RunError(
            f"A batch of {sequences} cannot fill update.minibatches={update.minibatches}."
        )
    firsts = (np.arange(sequences) * length)[None].repeat(epochs, 0)
    order = np.array([agent.rng.permuted(firsts, axis=1) for agent in learner.agents])
    rows = order[..., : sequences - sequences % update.minibatches, None] + np.arange(length)
    by_step = rows.reshape(len(order), epochs * update.minibatches, -1).swapaxes(0, 1)
    return torch.from_numpy(np.ascontiguousarray(by_step)).to(learner.population.device)


def _end_iteration(learner: Learner, batch: Batch, metrics: list[dict[str, float]]) -> None:
    population, in_turn = learner.population, iter(metrics)
    with population.probing("policy"):
        fitted = population.run(Agent.distribution, batch)
    population.each(lambda agent, *own: agent.end_iteration(*own, next(in_turn)), batch, fitted)


def _check_finite(learner: Learner, batch: Batch) -> None:
    for part, flat in learner.population.weights.items():
        if all(finite := [*map(math.isfinite, flat.sum(-1).tolist())]):
            continue
        seed = finite.index(False)
        advice = "Try a lower update.learning_rate, or look into your own parts with compile=false."
        for name, values in ("observation", batch.flat_observations), ("reward", batch.rewards):
            if (largest := values[seed].float().abs().max().item()) > 1e9:
                advice = f"One {name} in its rollout held {largest:.3g}. Bound the {name}s."
        raise DivergedError(
            f"The {part}'s loss was NaN or infinite in the update at step {learner.steps:,} "
            f"(seed {learner.streams[seed].seed}). {advice}"
        )


def _episode_metrics(learner: Learner, episodes: Episodes) -> list[dict[str, float]]:
    count = learner.settings.rollout.num_envs
    for env, info in learner.rollouts.envs.drain_infos():
        learner.recent[env // count].add_info(info)
    metrics = []
    for seed, recent in enumerate(learner.recent):
        recent.add(episodes.where(episodes.envs // count == seed))
        totals = {"steps": learner.steps, "seconds": learner.seconds, "episodes": recent.count}
        metrics.append(totals | recent.means())
    return metrics
