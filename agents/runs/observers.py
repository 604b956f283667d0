"""What watches the training loop: diagnostics, evaluation, logs and the progress bar."""

import logging
from collections.abc import Sequence
from functools import partial

from tqdm import tqdm

from oppg.agents.runs.folder import RunFolder
from oppg.agents.runs.logs import Layout, RunLog
from oppg.agents.runs.saved_policy import read_policy, write_policy
from oppg.agents.runs.settings import EvaluationSettings, TrainingSettings
from oppg.agents.state import Arrays, save_module
from oppg.agents.training.agent import Agent
from oppg.agents.training.evaluation import Evaluator
from oppg.agents.training.learner import Learner
from oppg.agents.training.loop import Iteration

log = logging.getLogger(__name__)

COLUMNS = "steps", "seconds", "return_mean", "length_mean", "episodes"
LAYOUT: Layout = {
    "Episodes": {
        "Return": ["run/return_mean", "run/eval_return_mean"],
        "Length": ["run/length_mean"],
    },
    "Operators": {
        "Divergence to the target, before and after projecting": ["projection/divergence_"],
        "KL moved": ["policy/kl_moved"],
        "Entropy": ["policy/entropy"],
        "Effective sample size of the target's weights": ["target/effective_sample_size"],
    },
    "Critic and speed": {
        "Explained variance": ["critic/explained_variance"],
        "Steps a second": ["run/steps_per_second"],
    },
    "Truth, on a finite environment": {
        "Exact J and its gap to the optimum": ["truth/return", "truth/gap_to_optimum"],
        "The critic's error": ["truth/critic_error"],
        "Slack of the lower bound": ["truth/bound_slack"],
    },
}


def _crosses(iteration: Iteration, every_steps: int) -> bool:
    """Whether this iteration passed a multiple of `every_steps`."""
    return iteration.learner.steps % every_steps < iteration.learner.settings.rollout_steps


class InfoKeys:
    """Warns once of each key of `info` that is asked for and never given, as it reads as 0."""

    def __init__(self, learner: Learner) -> None:
        # Some keys come only with an episode's last step, so it waits for one, within reason.
        self._episodes, self._patience = learner.recent[0].count, 20

    def __call__(self, iteration: Iteration) -> None:
        learner, self._patience = iteration.learner, self._patience - 1
        is_due = learner.recent[0].count > self._episodes or iteration.is_last
        if self._patience == 0 or (self._patience > 0 and is_due):
            self._patience = 0
            for key in learner.rollouts.envs.unseen_info_keys():
                log.warning(
                    "No step has given info[%r] so far, so it reads as 0. Check its spelling in "
                    "rollout.info or the part's info_keys.",
                    key,
                )


class Diagnostics:
    """Chooses the detailed iterations, and measures the update in them."""

    def __init__(self, settings: TrainingSettings, learner: Learner) -> None:
        usual = min(max(settings.total_steps // 200, 2048), 65_536)
        self._every_steps = settings.logging.every_steps or usual
        self._last = learner.steps, learner.seconds

    def __call__(self, iteration: Iteration) -> None:
        learner = iteration.learner
        is_first = learner.steps == learner.settings.rollout_steps
        if not (is_first or iteration.is_last or _crosses(iteration, self._every_steps)):
            return
        iteration.is_detailed = True
        with learner.population.probing("policy", "projection", "losses"):
            measured = learner.population.run(Agent.measure, iteration.batch, iteration.improved)
        for name, values in (measured | iteration.diagnostics).items():
            for metrics, value in zip(iteration.metrics, values.tolist(), strict=True):
                metrics[name] = value
        (steps, seconds), self._last = self._last, (learner.steps, learner.seconds)
        for metrics in iteration.metrics:
            metrics["steps_per_second"] = (learner.steps - steps) / (learner.seconds - seconds)
            metrics |= {
                f"schedule/{name}": value for name, value in learner.schedules.values.items()
            }


class PeriodicEvaluation:
    """Keeps each seed's best policy."""

    def __init__(
        self,
        learner: Learner,
        evaluator: Evaluator,
        settings: EvaluationSettings,
        folders: Sequence[RunFolder],
    ) -> None:
        self._evaluator = evaluator
        self._settings = settings
        self._files = [folder.policy_file(best=True) for folder in folders]
        self._results: list[dict[str, float]] = []  # that are yet to be logged
        self._evaluate = partial(self._play, learner)
        if evaluator.envs.was_waiting():
            evaluator.envs.when_free(self._evaluate)

    def __call__(self, iteration: Iteration) -> None:
        if iteration.is_last:
            self._evaluate()
        elif _crosses(iteration, self._settings.every_steps):
            self._evaluator.envs.when_free(self._evaluate)
        for seed, results in enumerate(self._results):
            iteration.metrics[seed] |= results
            iteration.is_detailed = True
        self._results = []

    def _play(self, learner: Learner) -> None:
        statistics = learner.rollouts.envs.pooled_statistics(len(self._files))
        played = self._evaluator.play(self._settings.episodes, self._settings.max_steps, statistics)
        self._results = [trials.means() for trials in played]
        for seed, file in enumerate(self._files):
            score = self._results[seed]["eval_return_mean"]
            if not file.exists() or score > read_policy(file)[1]["eval_return_mean"]:
                policy, arrays = learner.agents[seed].policy, Arrays()
                stored = arrays, save_module(policy, "agent.policy", arrays)
                notes = {"steps": learner.steps, "eval_return_mean": score}
                write_policy(file, policy, stored, statistics[seed], **notes)


class Logging:
    def __init__(self, logs: Sequence[RunLog]) -> None:
        self._logs = logs

    def __call__(self, iteration: Iteration) -> None:
        for log, metrics in zip(self._logs, iteration.metrics, strict=True):
            log.write(metrics, to_tensorboard=iteration.is_detailed)
        for (seed, tag), png in iteration.images.items():
            self._logs[seed].write_image(iteration.learner.steps, tag, png)


class ProgressBar:
    def __init__(self, settings: TrainingSettings, steps: int) -> None:
        self._total = settings.total_steps
        self.bar = tqdm(
            total=self._total,
            initial=steps,
            unit=" steps",
            unit_scale=True,
            leave=False,
            disable=None if settings.logging.progress_bar else True,  # None: only on a terminal
        )

    def __call__(self, iteration: Iteration) -> None:
        if self.bar.disable:
            return
        returns = [each["return_mean"] for each in iteration.metrics if "return_mean" in each]
        if returns:
            self.bar.set_postfix_str(f"return {sum(returns) / len(returns):.4g}", refresh=False)
        self.bar.update(min(iteration.learner.steps, self._total) - self.bar.n)
