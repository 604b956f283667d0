"""The exact side: an MDP, the policies to compare at, and all that rollouts should find there.

Shapes: S states, A actions, E outcomes, T steps. A gradient is for each state's logits, [S, A].
That of any network is a linear image of it, so no bias can cancel out of sight.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from oppg.agents.analysis.validation.probes import Problem
from oppg.agents.analysis.validation.settings import ValidationSettings
from oppg.agents.estimators.gae import GAE
from oppg.agents.exact.evaluation import Solution
from oppg.agents.exact.policies import TablePolicy
from oppg.agents.exact.task import Task
from oppg.agents.operators import Categorical, Evaluation, Projection
from oppg.agents.solvers.shapes import check_shapes
from oppg.agents.state import copied
from oppg.agents.training.settings import BonusSettings
from oppg.agents.training.wiring import Method
from oppg.envs.finite.finding import finite_model
from oppg.envs.finite.model import FiniteModel, Floats
from oppg.errors import RunError, UsageError

_MOST_PAIRS = 200_000  # of a state and an action: each replicate holds several such tables
_LONGEST_PLAY = 1024
_RARE = 10  # an outcome that is expected fewer times than this may well not be seen


class Subject:
    def __init__(self, problem: Problem, method: Method, settings: ValidationSettings) -> None:
        _refuse_other_estimators(method, settings)
        # The truth is that of the environment's own rewards, and of a table for each network.
        kept = {
            k: x for k, x in method.parts.items() if k in ("rollout.collector", "critic.learner")
        }
        self.problem, self.method = problem, replace(method, parts=kept, optimiser=None)
        # With no critic to bootstrap from, an estimator can only aim at whole episodes' returns.
        self.is_episodic = "critic.learner" in kept and not isinstance(kept["critic.learner"], GAE)
        # No critic sees the clock, so none could be exact where rewards depend on it.
        model = replace(finite_model(problem.env), reward_scale=None)
        self.play_length = _play_length(model, problem.gamma, settings.rollout.length)
        changes = {"gamma": problem.gamma, "bonus": BonusSettings()}
        changes["update"] = settings.update.model_copy(update={"training_mode": False})
        horizon = None
        if self.is_episodic:
            horizon = self.play_length = min(model.time_limit or self.play_length, self.play_length)
            model = replace(model, time_limit=horizon)
            changes["rollout"] = settings.rollout.model_copy(update={"length": horizon})
        self.settings = settings.model_copy(update=changes)
        if model.states * model.actions > _MOST_PAIRS:
            raise UsageError(
                f"{problem.name} has {model.states * model.actions:,} pairs of a state and an "
                f"action, and validation takes {_MOST_PAIRS:,}. Use a smaller environment."
            )
        rng, task = np.random.default_rng(settings.seed), Task(model, problem.gamma, horizon)
        self.logits = _half_trained(task, rng)

        self.solution = Solution(task, self._policy(model, self.logits))
        self._visits, self._weight = _visits_in_play(self.solution, self.play_length)
        if horizon:  # each play is one episode
            self._visits = Task(model, 1.0, horizon).values(self.solution.probabilities).d / horizon
            self._weight = self.solution.values.d / horizon
        _, v, q, _ = self.solution.values
        gaps = (self.solution.probabilities * np.abs(q - v[:, None])).sum(-1)
        if self._weight @ gaps <= 1e-12 * self._weight @ np.abs(v):
            raise UsageError(
                f"In the first {self.play_length} steps of {problem.name} no action is better than "
                "another, so there is no gradient to estimate. Use another environment."
            )
        if settings.advantage.scale == "spread":
            # The scale is held fixed by making it the rewards' unit, on both sides alike.
            model = replace(model, reward=model.reward / self._advantage_std())
            self.solution = Solution(Task(model, problem.gamma, horizon), self.solution.policy)
        self.model, self.floor = model, self._floor()

        step = rng.uniform(-0.5, 0.5, self.logits.shape)
        self.far = self.logits + step
        while self._is_clipped(self.logits + step) and np.abs(step).max() > 1e-3:
            step *= 0.8
        self.near = self.logits + step  # as far, unless a clip would be active there

    def expected_gradient(self, logits: Floats, even_weights: bool = False) -> Floats:
        """What the loss of a play has on average at z, if it is unbiased.

        With `even_weights`, it is sized for a loss whose states weigh 1 each.
        """
        loss = self.projector(self._evaluation())
        gradient = logit_gradient(lambda z: loss(z).loss.sum(), self._policy(self.model, logits))
        if not (np.isfinite(gradient).all() and gradient.any()):
            raise RunError(
                f"On {self.problem.name} the pair's exact gradient is NaN, infinite or all zero. "
                "Check the operators' forward methods."
            )
        # Where a play is one episode, the steps after its end weigh nothing.
        return gradient * self._visits.sum() / self._weight.sum() if even_weights else gradient

    def projector(self, evaluation: Evaluation) -> Callable[[Categorical], Projection]:
        """The pair's exact loss as a function of z. Copies keep any learnt state as it was."""
        target = copied(self.method.target).double().eval()
        projection = copied(self.method.projection).double().eval()
        improved = target(evaluation)
        check_shapes(target, projection, improved)
        return lambda z: projection(improved, z)

    def unseen_share(self, steps: int) -> float:
        """The share of ∇J that comes from outcomes too rare for this many steps to show.

        No variance among the samples can warn of those.
        """
        model = self.model
        terms = self._frequency(self._weight) * self._surprise()
        rare = self._frequency(self._visits) * steps < _RARE
        unseen, whole = (np.bincount(model.pair, each) for each in (terms * rare, terms))
        return float(np.linalg.norm(unseen) / np.linalg.norm(whole))

    def _advantage_std(self) -> float:
        return math.sqrt(self._frequency(self._visits) @ self._surprise() ** 2)

    def _floor(self) -> float:
        """Below every sampled Q, but no lower than need be: float32 must still resolve Q − V."""
        decay = self.problem.gamma * self.settings.advantage.gae_lambda
        reach = sum(decay**step for step in range(self.settings.rollout.length))
        unluckiest = self.solution.values.v.min() + reach * min(0.0, self._surprise().min())
        return float(
            max(-math.inf if self.is_episodic else unluckiest, self.solution.task.safe_floor)
            - 0.1 * self._advantage_std()
        )

    def _evaluation(self) -> Evaluation:
        exact = self.solution.evaluation(self.floor)
        return exact.replace(state_weight=torch.from_numpy(self._weight))

    def _is_clipped(self, logits: Floats) -> bool:
        found = self.projector(self._evaluation())(self._policy(self.model, logits)).diagnostics
        return "clip_fraction" in found and bool(found["clip_fraction"].any())

    def _frequency(self, of_states: Floats) -> Floats:
        """[S] → [E], shared out by π and by chance."""
        model = self.solution.task.model
        of_pairs = of_states[:, None] * self.solution.probabilities
        frequency: Floats = of_pairs.ravel()[model.pair] * model.probability
        return frequency

    def _surprise(self) -> Floats:
        """Each outcome's TD error, [E]."""
        task, v = self.solution.task, self.solution.values.v
        later = task.gamma * v[task.model.next_state] * ~task.model.terminated
        surprise: Floats = task.model.reward + later - v[task.model.pair // task.model.actions]
        return surprise

    @staticmethod
    def _policy(model: FiniteModel, logits: Floats) -> Categorical:
        policy = TablePolicy(model, np.arange(model.states))
        policy.load_state_dict({"table": torch.from_numpy(logits)})
        return policy.forward().map(Tensor.detach)


def logit_gradient(loss: Callable[[Categorical], Tensor], z: Categorical) -> Floats:
    logits = z.log_probs.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(loss(Categorical(logits.log_softmax(-1))), logits)
    return gradient.numpy()


def _refuse_other_estimators(method: Method, settings: ValidationSettings) -> None:
    name = type(method.target).__name__
    if method.target.needs_teacher:
        raise UsageError(
            f"{name} has no estimator to validate: it reads no return, and its loss at each state "
            "is in closed form. oppg exact teacher=RUN gives its exact result."
        )
    if method.target.critic_learner:
        raise UsageError(
            f"{name} cannot be validated: that holds the critic at π's exact value, and its critic "
            "is another. From rollouts it is biased by design; oppg exact runs it without the bias."
        )
    if keys := method.info_keys(settings):
        raise UsageError(
            f"The probes have no info[{keys[0]!r}], so what reads it cannot be validated."
        )
    if settings.formulation == "trajectory":
        raise UsageError(
            "formulation=trajectory cannot be validated: its exact gradient sums over every "
            "episode, and the probes have too many. oppg exact lists them for a short horizon."
        )


def _half_trained(task: Task, rng: np.random.Generator) -> Floats:
    """Logits that are far from uniform, and good enough to find sparse rewards."""
    _, v, q, _ = Solution(task, TablePolicy.shared(task.model)()).values
    advantage = (q - v[:, None]) * task.model.allowed
    best = np.abs(advantage).max(-1, keepdims=True)
    return advantage / np.where(best > 0, best, 1.0) + rng.uniform(-0.4, 0.4, q.shape)


def _play_length(model: FiniteModel, gamma: float, rollout: int) -> int:
    """Whole rollouts, at least two, until the time limit or until γᵗ is about 0.05."""
    steps = min(model.time_limit or math.inf, 3 / (1 - gamma), _LONGEST_PLAY)
    return max(2, math.ceil(steps / rollout)) * rollout


def _visits_in_play(solution: Solution, length: int) -> tuple[Floats, Floats]:
    """The share of a play's steps that each state takes, plain and weighted by γ^age.

    A play starts with a reset. Each of its episodes adds the d of its own horizon, which is the
    time limit or what is left of the play.
    """
    model, gamma = solution.task.model, solution.task.gamma
    longest = min(model.time_limit or length, length)
    by_age = Task(model, 1.0, longest).visits(solution.probabilities, longest)  # [T, S]
    lasts = np.pad(by_age.sum(-1), (0, length - longest))
    starts = np.zeros(length)
    for step in range(length):  # one starts unless an earlier one is still going
        starts[step] = 1 - starts[:step] @ lasts[step:0:-1]
    share = starts.cumsum()[::-1][:longest] / length  # episodes that have time to reach each age
    return share @ by_age, share * gamma ** np.arange(longest) @ by_age
