"""The sampled side: training's own learner, with tables for networks and no step taken.

Steps of one environment are correlated, so the unit of evidence is a replicate: one seed of the
learner, with its own environments, action noise and batches.

Shapes: R replicates, S states, A actions.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from oppg.agents.analysis.validation.intervals import Comparison, compare
from oppg.agents.analysis.validation.subject import Subject
from oppg.agents.estimators.gae import GAE
from oppg.agents.experience import Batch, Experience
from oppg.agents.networks.critics import MOST_LISTED
from oppg.agents.networks.trunk import Inputs
from oppg.agents.operators import ImprovedPolicy
from oppg.agents.population import of_seed
from oppg.agents.training import loop
from oppg.agents.training.agent import Agent
from oppg.agents.training.settings import LearningSettings, NetworkSettings
from oppg.agents.training.wiring import build_learner
from oppg.envs.actions import ActionLayout
from oppg.envs.compiled.batch import CompiledBatch
from oppg.envs.compiled.finite import own_model
from oppg.envs.compiled.task import NO_LIMIT
from oppg.envs.finite.environment import FiniteEnv
from oppg.envs.finite.model import FiniteModel, Floats
from oppg.envs.making import make_batch
from oppg.envs.spaces import observation_layout
from oppg.errors import UsageError

REPLICATES = 64
_LESSONS = 32  # the rollouts that a learnt critic is fitted to


class CriticTable(NamedTuple):
    v: Floats  # [S]
    q: Floats  # [S, A], of which only the differences within a state count


class Sampler:
    """Plays π, and adds up the loss's gradient at each of `points`, which are logits."""

    def __init__(
        self, subject: Subject, settings: LearningSettings, points: list[Floats], stream: int
    ) -> None:
        """The critic starts exact. Samplers of different streams are independent."""
        self._seeds = np.random.default_rng([subject.settings.seed, stream])
        model = subject.model
        self._subject, self._points = subject, points
        self._shape = model.states, model.actions + 1  # the last column is the critic's V
        settings = changed(
            settings,
            advantage={"floor": subject.floor, "scale": "none"},
            critic={"normalise": False},
            network=NetworkSettings(hidden=()),
            schedule={},
        )
        self._learner = learner = build_learner(
            replace(subject.method, encoder=lambda shapes: _Lookup(*self._shape)),
            settings,
            _showing_states(model, REPLICATES * settings.rollout.num_envs),
            self._seeds.integers(2**63, size=REPLICATES).tolist(),
        )
        if learner.agent.estimator.draws:
            raise UsageError(
                f"This pair needs Q at every action to be validated, and {subject.problem.name} "
                f"has more than {MOST_LISTED}. Use another environment."
            )
        self._gradient = torch.zeros_like(learner.population.weights["policy"])
        self.use_critic(CriticTable(subject.solution.values.v, subject.solution.values.q))
        self._sums = np.zeros((len(points), REPLICATES, model.states, model.actions))
        self._rollouts = 0

    @property
    def steps(self) -> int:
        return self._rollouts * REPLICATES * self._learner.settings.rollout_steps

    def compared(self, miss: float) -> list[Comparison]:
        """The mean so far beside the exact gradient, at each point."""
        subject, even = self._subject, self._learner.settings.state_weighting == "even"
        found = [
            compare(sums / self._rollouts, subject.expected_gradient(z, even), miss)
            for sums, z in zip(self._sums, self._points, strict=True)
        ]
        if subject.unseen_share(self.steps) > subject.settings.tolerance / 4:
            return [each._replace(margin=math.inf) for each in found]
        return found

    def play(self) -> None:
        population = self._learner.population
        for rollout in self.rollouts():
            with population.probing("target", "projection"):  # their learnt state stays as it began
                batch = loop.estimate(self._learner, rollout)
                improved, _ = population.run(Agent.improve, batch)
                differentiate = population.bind(self._differentiate, batch, improved)
                for total, z in zip(self._sums, self._points, strict=True):
                    self._logits(population.weights["policy"])[:] = torch.from_numpy(z)
                    differentiate()
                    total += self._logits(self._gradient).numpy()
            self._rollouts += 1

    def _differentiate(self, batch: Batch, improved: ImprovedPolicy) -> None:
        loss, _ = self._learner.population.map(Agent.policy_loss, batch, improved)
        self._gradient.copy_(self._learner.population.gradients(loss, ["policy"])[0])

    def rollouts(self) -> Iterator[Experience]:
        """One play from a reset. As in training, episodes go on across the rollouts' ends."""
        learner, subject = self._learner, self._subject
        count = len(learner.rollouts.tally.age)
        learner.rollouts.reset(self._seeds.integers(2**63, size=count).tolist())
        for _ in range(subject.play_length // learner.settings.rollout.length):
            self._logits(learner.population.weights["policy"])[:] = torch.from_numpy(subject.logits)
            rollout, _ = loop.collect(learner)
            if subject.is_episodic:  # only each environment's first episode counts
                rollout = rollout.replace(
                    valid=rollout.timesteps == torch.arange(subject.play_length)
                )
            yield rollout

    def _logits(self, weights: Tensor) -> Tensor:
        """The lookup table, which comes first among the policy's weights, as a view [R, S, A]."""
        states, width = self._shape
        return weights[:, : states * width].view(-1, states, width)[..., :-1]

    def use_critic(self, critic: CriticTable) -> None:
        """Each head just picks its columns of a table."""
        picks = torch.eye(self._shape[1])
        weights = {
            "policy.head.weight": picks[:-1],
            "critic.head.weight": picks[-1:],
            "critic.advantages.head.weight": picks[:-1],
            "critic.trunk.encoder.custom.table": torch.tensor(np.c_[critic.q, critic.v]),
        }
        for agent in self._learner.agents:
            for name, weight in agent.named_parameters():
                # A further critic that an estimator holds, as for costs, stays as it is.
                if (table := weights.get(name.removeprefix("estimator."))) is not None:
                    weight.data.copy_(table)


def learnt_critic(subject: Subject, sampler: Sampler) -> CriticTable:
    """Training's critic, on the environment's own observations, after it has watched π a while."""
    model = subject.model
    assert model.observations is not None
    seen = torch.from_numpy(model.observations)
    # Apart from the policy, which is a table here and does not learn.
    settings = changed(
        subject.settings,
        update={"joint": False},
        network={"shared": False, "memory": 0},
        schedule={},
    )
    spec = replace(subject.problem.env, backend="gymnasium")
    with make_batch(spec, settings.rollout.num_envs) as envs:
        pupil = build_learner(subject.method, settings, envs, [subject.settings.seed])

    # Every rollout of a play teaches alike, so that early and late states are both covered.
    each = math.ceil(_LESSONS * settings.rollout.length / subject.play_length)
    lessons = [
        of_seed(rollout, replicate).map(lambda tensor: tensor.unsqueeze(0).clone())
        for rollout in sampler.rollouts()
        for replicate in range(each)
    ]
    for place in np.random.default_rng(subject.settings.seed).permutation(len(lessons)):
        lesson = lessons[place]
        lesson = lesson.replace(
            layout=envs.observation_layout,
            flat_observations=seen[lesson.flat_observations[..., 0].long()],
            flat_next_observations=seen[lesson.flat_next_observations[..., 0].long()],
        )
        batch = loop.estimate(pupil, lesson)
        assert pupil.critic_optimiser is not None
        pupil.critic_optimiser.fit(loop.shuffle(pupil, batch), batch)

    def answers(agent: Agent) -> tuple[Tensor, Tensor]:
        assert isinstance(agent.estimator, GAE)
        critic = agent.estimator.critic
        features = critic.trunk(Inputs(seen))
        actions = torch.arange(model.actions).expand(model.states, -1)
        if critic.advantages is None:
            return critic.value(features), torch.zeros(actions.shape)
        return critic.value(features), critic.advantage(features, actions.unsqueeze(-1))

    with torch.no_grad():
        return CriticTable(*(x[0].double().numpy() for x in pupil.population.map(answers)))


def changed(settings: LearningSettings, **changes: Any) -> LearningSettings:
    """A mapping with entries changes that group's keys. Any other value is taken whole."""
    groups = {
        name: getattr(settings, name).model_copy(update=change)
        for name, change in changes.items()
        if isinstance(change, dict) and change
    }
    return settings.model_copy(update=changes | groups)


def _showing_states(model: FiniteModel, count: int) -> CompiledBatch:
    """An exact critic must see the state, which the environment itself may hide."""
    masked = () if model.mask is None else (model.actions,)
    layouts = observation_layout(Discrete(model.states), masked), ActionLayout((model.actions,), ())
    task = own_model(FiniteEnv(model), layouts[0])
    return CompiledBatch(task._replace(limit=model.time_limit or NO_LIMIT), layouts, count)


class _Lookup(nn.Module):
    """An encoder whose features are a row of a table."""

    def __init__(self, states: int, width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(states, width))

    def forward(self, parts: dict[str, Tensor]) -> Tensor:
        return self.table.gather(0, parts["observation"].long().expand(-1, self.table.shape[-1]))
