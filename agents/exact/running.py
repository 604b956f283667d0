"""An exact run from start to end: its policy, its folder and its logs."""

import logging
import time
from collections.abc import Mapping
from typing import Any

import torch
from tqdm import tqdm

from oppg.agents.exact.average import AverageReward
from oppg.agents.exact.evaluation import Solution
from oppg.agents.exact.flows import Flows
from oppg.agents.exact.iteration import iterate
from oppg.agents.exact.policies import ExactPolicy, NetworkPolicy, TablePolicy
from oppg.agents.exact.settings import ExactSettings
from oppg.agents.exact.task import Task
from oppg.agents.exact.trajectories import Trajectories
from oppg.agents.networks.trunk import Inputs
from oppg.agents.operators import Categorical, EntropicTarget, ImprovementTarget, ProjectionLoss
from oppg.agents.runs.folder import RunFolder
from oppg.agents.runs.logs import Layout, RunLog
from oppg.agents.runs.teachers import load_teacher
from oppg.agents.solvers.interface import Solver
from oppg.agents.solvers.sources import check_source
from oppg.envs.actions import ActionLayout
from oppg.envs.finite.model import FiniteModel
from oppg.errors import UsageError

log = logging.getLogger(__name__)

COLUMNS = "iteration", "seconds", "return", "gap_to_optimum"
LAYOUT: Layout = {
    "Return": {
        "J, its lower bound and the CPI surrogate": ["run/return", "surrogate/"],
        "Gap to the optimum": ["run/gap_to_optimum"],
    },
    "Operators": {
        "Divergence to the target, before and after projecting": ["projection/divergence_"],
        "KL moved": ["policy/kl_moved"],
        "Entropy": ["policy/entropy"],
    },
}


class ExactRun:
    def __init__(
        self,
        model: FiniteModel,
        target: ImprovementTarget,
        projection: ProjectionLoss,
        solver: Solver,
        settings: ExactSettings,
    ) -> None:
        """All that can refuse happens here, before anything is written."""
        solver.check(target, projection)
        check_source(target, solver, settings.formulation, bool(settings.teacher))
        self._iterations = settings.iterations
        gamma, horizon = settings.gamma, settings.horizon
        endless = gamma == 1 and horizon is None and model.reward_scale is None
        self._task = AverageReward(model) if endless else Task(model, gamma, horizon)
        if isinstance(target, EntropicTarget):
            Flows(self._task)  # which refuses a horizon
        self._steps = iterate(
            self._task,
            _uniform_policy(model, settings),
            target,
            projection,
            settings.iterations,
            solver,
            teacher=_solved_teacher(settings.teacher, self._task) if settings.teacher else None,
            trajectories=Trajectories(self._task) if settings.formulation == "trajectory" else None,
        )

    def write(self, folder: RunFolder, config: Mapping[str, Any]) -> dict[str, Any]:
        """Gives the summary. A finished run is kept, and a broken one starts again."""
        with folder.claimed(config):
            if summary := folder.summary():
                log.info("%s is already finished.", folder.path)
                return summary
            began, optimum, returns = time.perf_counter(), self._task.optimal_return(), []
            bar = tqdm(self._steps, total=self._iterations + 1, leave=False, disable=None)
            with RunLog(folder, COLUMNS, LAYOUT) as run_log, bar:
                for number, found, diagnostics in bar:
                    returns.append(found)
                    row = number, time.perf_counter() - began, found, optimum - found
                    run_log.write(dict(zip(COLUMNS, row, strict=True)) | diagnostics)
                    bar.set_postfix_str(f"J {found:.6g}", refresh=False)
            return folder.write_summary(
                {
                    "iterations": self._iterations,
                    "states": self._task.model.states,
                    "horizon": self._task.horizon,
                    "train_seconds": time.perf_counter() - began,
                    "optimal_return": optimum,
                    "returns": returns,
                }
            )


@torch.no_grad()
def _solved_teacher(run: str, task: Task) -> Solution:
    model = task.model
    assert model.observation_layout is not None
    teacher = load_teacher(run, model.observation_layout, ActionLayout((model.actions,), ()))
    if teacher.architecture.memory:
        raise UsageError(f"teacher={run} has a memory, and so no exact values. Use oppg train.")
    seen, rows = map(torch.from_numpy, model.views)
    return Solution(task, Categorical(teacher(Inputs(seen)).log_probs[rows]))


def _uniform_policy(model: FiniteModel, settings: ExactSettings) -> ExactPolicy:
    if settings.policy == "tabular":
        return TablePolicy.tabular(model)
    if settings.policy == "shared":
        return TablePolicy.shared(model)
    network = settings.network
    if network.memory or network.encoder not in ("auto", "flatten"):
        raise UsageError("An exact policy has no network.memory, and no encoder of your own.")
    if settings.policy == "linear":
        network = network.model_copy(update={"hidden": ()})
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        return NetworkPolicy.as_in_training(model, network)
