"""The one training loop."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from oppg.agents.operators import ImprovedPolicy
from oppg.agents.sampled.episodes import Episodes
from oppg.agents.sampled.estimation import Batch
from oppg.agents.sampled.learner import Learner
from oppg.errors import RunError


@dataclass
class Iteration:
    """What observers see, in turn, after each update. Its tensors last until the next."""

    learner: Learner
    batch: Batch
    improved: ImprovedPolicy
    metrics: list[dict[str, float]]  # for each seed; an observer may add to them
    is_last: bool  # an observer may set it, to end the run
    is_detailed: bool = False  # whether costly metrics are wanted
    images: dict[tuple[int, str], bytes] = field(default_factory=dict)  # PNGs, by seed and tag


class DivergedError(RunError):
    pass


Observer = Callable[[Iteration], None]


def train(learner: Learner, total_steps: int, observers: Sequence[Observer] = ()) -> None:
    """Goes on from where `learner` stands, after its `reset` or `load`."""
    collector, critic, policy = learner.collector, learner.critic, learner.policy
    rollout_steps = learner.settings.rollout_steps
    began = time.perf_counter() - learner.seconds
    while learner.steps < total_steps:
        learner.dials.turn(learner.progress)
        episodes = collector.collect()
        batch = critic.estimate(collector.rollout)
        order = learner.shuffle()
        with critic.learning(order, batch):
            improved = policy.project(order, batch, policy.improve(batch))

        # A share of what is left, so that schedules go on smoothly when a run is extended.
        learner.progress += (1 - learner.progress) * min(
            1, rollout_steps / (total_steps - learner.steps)
        )
        learner.steps += rollout_steps
        learner.seconds = time.perf_counter() - began
        _check_finite(learner)
        metrics = _episode_metrics(learner, episodes)
        iteration = Iteration(learner, batch, improved, metrics, learner.steps >= total_steps)
        for observe in observers:
            observe(iteration)
        if iteration.is_last:
            break


def _check_finite(learner: Learner) -> None:
    for part, flat in learner.population.parameters.items():
        finite = flat.detach().sum(-1).isfinite().tolist()
        if not all(finite):
            raise DivergedError(
                f"The {part}'s loss was NaN or infinite in the update at step {learner.steps:,} "
                f"(seed {learner.streams[finite.index(False)].seed}). Try a lower "
                "update.learning_rate, or look into a custom operator with compile=false."
            )


def _episode_metrics(learner: Learner, episodes: Episodes) -> list[dict[str, float]]:
    count = learner.settings.rollout.num_envs
    for env, info in learner.collector.envs.drain_infos():
        learner.recent[env // count].add_info(info)
    metrics = []
    for seed, recent in enumerate(learner.recent):
        recent.add(episodes.where(episodes.envs // count == seed))
        totals = {"steps": learner.steps, "seconds": learner.seconds, "episodes": recent.count}
        metrics.append(totals | recent.means())
    return metrics
