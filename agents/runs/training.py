"""A training run from start to end: its folders, environments, learner and observers."""

import logging
import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from oppg.agents.acceleration import population_for
from oppg.agents.part import set_training
from oppg.agents.runs import observers, resources
from oppg.agents.runs.checkpoints import (
    Checkpointer,
    check_resumable,
    have_parted,
    last_step,
    newest_states,
)
from oppg.agents.runs.fine_tuning import start_from
from oppg.agents.runs.folder import RunFolder
from oppg.agents.runs.logs import RunLog
from oppg.agents.runs.saved_policy import read_policy, write_policy
from oppg.agents.runs.settings import MAY_CHANGE, TrainingSettings
from oppg.agents.runs.teachers import load_teacher
from oppg.agents.state import borrowed, copied
from oppg.agents.training import loop
from oppg.agents.training.evaluation import Evaluator, evaluation_width
from oppg.agents.training.learner import Learner, State
from oppg.agents.training.wiring import Method, build_learner
from oppg.envs.arguments import with_declared_types
from oppg.envs.batch import EnvBatch
from oppg.envs.generators import forked_generators
from oppg.envs.making import EnvSpec, Spaces, make_batch, spaces_of
from oppg.envs.normalisers import frozen, pooled, statistics_in
from oppg.errors import Interrupted, RunError, UsageError

if TYPE_CHECKING:
    from oppg.conf.identity import Identity

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    settings: TrainingSettings
    env: EnvSpec
    method: Method
    config: Mapping[str, Any]  # what config.yaml is to hold
    out: Path | None = None
    # Each is given the learner, and may make an observer that runs before the logs are written.
    watchers: Sequence[Callable[[Learner], loop.Observer | None]] = ()
    spaces: Spaces | None = None  # the environment's, if they are known already
    identity: Identity | None = None


@dataclass(frozen=True)
class Run:
    path: Path
    summary: dict[str, Any]  # for a study, the means over its seeds
    seeds: Sequence[Run] = ()
    # The trained operators and user's parts, by their setting, if this call trained one seed's.
    parts: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def target(self) -> Any:
        return self.parts.get("target")

    @property
    def projection(self) -> Any:
        return self.parts.get("projection")


def train(plan: Plan) -> Run:
    """What `plan.out` already holds of this plan is resumed or skipped."""
    runs = _train_seeds(plan)
    if plan.settings.seeds is None:
        return runs[0]
    means = {
        key: fmean(run.summary[key] for run in runs)
        for key in runs[0].summary
        if all(isinstance(run.summary.get(key), int | float) for run in runs)
    }
    return Run(runs[0].path.parent, means, runs)


def _train_seeds(plan: Plan) -> list[Run]:
    settings = plan.settings
    resources.check_device(settings.device)
    seeds = range(settings.seed, settings.seed + (settings.seeds or 1))
    if plan.out is None:
        return _train_together(plan, seeds)
    RunFolder(plan.out).check_free_for(plan.config, MAY_CHANGE, plan.identity, TrainingSettings())
    folders = {seed: _folder_of(seed, plan.out, settings) for seed in seeds}
    trained: dict[Path, Run] = {}
    if unfinished := [
        seed for seed, folder in folders.items() if not _is_finished(folder, settings)
    ]:
        parted = have_parted([folders[seed] for seed in unfinished])
        for group in [[seed] for seed in unfinished] if parted else [unfinished]:
            check_resumable([folders[seed] for seed in group])
            trained |= {run.path: run for run in _train_together(plan, group)}
    else:
        log.warning("%s is already finished, so nothing was trained.", plan.out)
    return [trained.get(x.path) or Run(x.path, x.summary() or {}) for x in folders.values()]


def _folder_of(seed: int, out: Path, settings: TrainingSettings) -> RunFolder:
    return RunFolder(out if settings.seeds is None else out / f"seed_{seed}")


def _is_finished(folder: RunFolder, settings: TrainingSettings) -> bool:
    summary, saved = folder.summary(), last_step(folder)
    reached = summary["steps"] if summary else 0
    if reached >= max(settings.total_steps, saved):
        return True
    if reached > saved:
        raise UsageError(
            f"{folder.path} ended at step {reached:,} and has no checkpoint there, so it cannot be "
            f"extended. Start a new run from its policy, with init={folder.path}."
        )
    if reached and _has_no_learning_rate_left(folder, settings):
        raise UsageError(
            f"The learning rate of {folder.path} has fallen to 0 on its schedule, and would stay "
            f"there. Start a new run from its policy, with init={folder.path}."
        )
    return False


def _has_no_learning_rate_left(folder: RunFolder, settings: TrainingSettings) -> bool:
    schedule = settings.schedule.get("update.learning_rate")
    if schedule is None or schedule.to > 0 or not (states := newest_states([folder])):
        return False
    return bool(states[0].notes["progress"] >= schedule.over)


def _train_together(plan: Plan, seeds: Sequence[int]) -> list[Run]:
    with forked_generators(seeds[0]), ExitStack() as stack:
        # All that can refuse comes before anything is written.
        learner = _make_learner(plan, seeds, stack)
        evaluator = _make_evaluator(plan, learner, stack)
        watchers = [observer for watch in plan.watchers if (observer := watch(learner))]
        if plan.settings.init and not (
            plan.out and all(last_step(_folder_of(s, plan.out, plan.settings)) for s in seeds)
        ):
            start_from(plan.settings.init, learner)
        out, folders = _claim_folders(plan, seeds, stack)
        try:
            _run(plan.settings, learner, folders, evaluator, watchers, stack)
        except loop.DivergedError as error:
            raise RunError(f"{plan.env.name}: {error}") from None
        except Interrupted as stop:
            if stop.saved_steps:
                log.info(
                    "Saved at step %s. Go on with: oppg train resume=%s",
                    f"{stop.saved_steps:,}",
                    shlex.quote(str(out)),
                )
            raise
        return _summarise(plan.settings, learner, folders, evaluator)


def _make_learner(plan: Plan, seeds: Sequence[int], stack: ExitStack) -> Learner:
    settings = plan.settings
    resources.check_memory(settings, (plan.spaces or spaces_of(plan.env)).observations)
    method, count = plan.method, len(seeds) * settings.rollout.num_envs
    envs = stack.enter_context(make_batch(plan.env, count, method.info_keys(settings)))
    if len(envs.observations) != count:
        raise UsageError(
            f"The vector environment has {len(envs.observations)} environments, but "
            f"rollout.num_envs is {settings.rollout.num_envs}, for each of {len(seeds)} seeds. "
            "Change one to match the other."
        )
    if settings.teacher:
        teacher = load_teacher(settings.teacher, *_spaces(envs), method.encoder, method.parts)
        theirs = frozen(statistics_in(read_policy(settings.teacher)[0]))
        envs.adopt_statistics(theirs, f"teacher={settings.teacher}")
        method = replace(method, teacher=teacher)
    if settings.seeds in (None, 1):  # the caller's own objects learn, so a callback reaches them
        parts = {**method.every_part, "solver": method.solver}
        given = {key: x for key, x in parts.items() if key not in method.builders}
        for part in given.values():
            stack.enter_context(borrowed(part))
        lenders = {key: partial(given.get, key) for key in given}
        method = replace(method, builders={**method.builders, **lenders})
    population = population_for(
        settings.compile, stack.enter_context(resources.using_threads(settings.threads))
    )
    learner = build_learner(method, settings, envs, seeds, population, settings.device)
    resources.check_memory(settings, envs.observation_layout, learner)
    return learner


def _make_evaluator(plan: Plan, learner: Learner, stack: ExitStack) -> Evaluator | None:
    settings = plan.settings.evaluation
    if not settings.episodes:
        return None
    training = learner.rollouts.envs
    may_exist_once = len(training.observations) == 1 and plan.env.is_users_own
    # A vector environment cannot be lent between episodes, but is free once training is over.
    lent = training.borrow() or (None if settings.every_steps else training)
    if may_exist_once and lent and not settings.kwargs:
        return Evaluator(learner.population, lent, learner.streams)
    spec = with_declared_types(
        replace(plan.env, kwargs=_laid_over(plan.env.kwargs, settings.kwargs))
    )
    count = learner.population.size * evaluation_width(settings.episodes)
    envs = stack.enter_context(make_batch(spec, count))
    if _spaces(envs) != _spaces(training):
        raise UsageError(
            "evaluation.kwargs change the environment's spaces, which must stay equal."
        )
    if settings.every_steps and envs.first is not None and envs.first is training.first:
        raise UsageError(
            f"{spec.name} returned one environment twice, so evaluating would break into "
            "training's episodes. Make a new one at each call."
        )
    return Evaluator(learner.population, envs, learner.streams)


def _laid_over(under: Any, over: Any) -> Any:
    if not (isinstance(under, Mapping) and isinstance(over, dict)):
        return over
    return {**under, **{key: _laid_over(under.get(key), value) for key, value in over.items()}}


def _spaces(envs: EnvBatch) -> tuple[Any, Any]:
    return envs.observation_layout, envs.action_layout


def _claim_folders(
    plan: Plan, seeds: Sequence[int], stack: ExitStack
) -> tuple[Path, list[RunFolder]]:
    out = plan.out or RunFolder.fresh(plan.env.name, plan.config["method"] or "run").path
    folders, configs = [_folder_of(s, out, plan.settings) for s in seeds], {out: plan.config}
    for seed, folder in zip(seeds, folders, strict=True):
        configs.setdefault(folder.path, {**plan.config, "seed": seed, "seeds": None})
    for path, config in configs.items():
        claim = RunFolder(path).claimed(config, MAY_CHANGE, plan.identity, TrainingSettings())
        stack.enter_context(claim)
    return out, folders


def _run(
    settings: TrainingSettings,
    learner: Learner,
    folders: Sequence[RunFolder],
    evaluator: Evaluator | None,
    watchers: Sequence[loop.Observer],
    stack: ExitStack,
) -> None:
    began, states = time.perf_counter(), newest_states(folders)
    if states is None:
        learner.reset()
    elif any(left := learner.load(states)):
        fresh, lost = left
        if fresh:
            log.warning("%d environments could not be restored, and start fresh episodes.", fresh)
        if lost:
            log.warning(
                "%s could not be restored. Return such state from get_extra_state().",
                ", ".join(lost),
            )
    learner.seconds += time.perf_counter() - began
    log.info(
        "%s %s (environments: %s; updates: %s).",
        f"Resuming at step {learner.steps:,} in" if states else "Training in",
        folders[0].path if settings.seeds is None else folders[0].path.parent,
        learner.rollouts.envs.backend,
        learner.population.mode,
    )
    logs = [
        stack.enter_context(RunLog(folder, observers.COLUMNS, observers.LAYOUT, learner.steps))
        for folder in folders
    ]

    def store_logs_and_policies(states: list[State]) -> None:
        for run_log, folder, state in zip(logs, folders, states, strict=True):
            run_log.flush()
            statistics, steps = pooled([state.arrays]), state.notes["steps"]
            stored = state.arrays, state.notes["modules"]
            write_policy(
                folder.policy_file(), learner.agent.policy, stored, statistics, steps=steps
            )

    watching: list[loop.Observer] = [observers.Diagnostics(settings, learner)]
    if learner.rollouts.envs.info_keys:
        watching.append(observers.InfoKeys(learner))
    if evaluator and settings.evaluation.every_steps:
        watching.append(
            observers.PeriodicEvaluation(learner, evaluator, settings.evaluation, folders)
        )
    checkpointer = Checkpointer(
        folders,
        settings.checkpoint.every_steps,
        learner.steps,
        learner.states,
        store_logs_and_policies,
    )
    progress = observers.ProgressBar(settings, learner.steps)
    watching += [*watchers, observers.Logging(logs), progress, checkpointer]
    with closing(progress.bar), checkpointer.saving_on_signals():
        loop.train(learner, settings.total_steps, watching)


def _summarise(
    settings: TrainingSettings,
    learner: Learner,
    folders: Sequence[RunFolder],
    evaluator: Evaluator | None,
) -> list[Run]:
    evaluation = settings.evaluation
    statistics = learner.rollouts.envs.pooled_statistics(len(folders))
    played = (
        evaluator.play(evaluation.episodes, evaluation.max_steps, statistics) if evaluator else []
    )
    runs = []
    for seed, folder in enumerate(folders):
        results = {
            "steps": learner.steps,
            "train_seconds": learner.seconds,
            "steps_per_second": learner.steps / learner.seconds,
            "return_mean": learner.recent[seed].means().get("return_mean"),
            **(played[seed].means() if played else {"eval_return_mean": None}),
            "env_backend": learner.rollouts.envs.backend,
            "update_mode": learner.population.mode,
        }
        parts = copied(dict(learner.parts[seed]))
        for part in parts.values():
            set_training(part, True)  # as a new module is
        runs.append(Run(folder.path, folder.write_summary(results), parts=parts))
    return runs
