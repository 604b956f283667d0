"""From settings to the parts that the loop is handed. Only here is it known which go together."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn

from oppg.agents.acceleration import MakePopulation, population_for
from oppg.agents.collectors.collector import Collector, EpisodeCollector, TeacherCollector
from oppg.agents.collectors.episodes import RecentEpisodes
from oppg.agents.collectors.replay import ReplayCollector
from oppg.agents.collectors.rollouts import Rollouts
from oppg.agents.estimators.dual import DualEstimator
from oppg.agents.estimators.estimator import Estimator
from oppg.agents.estimators.gae import GAE
from oppg.agents.estimators.retrace import Retrace
from oppg.agents.estimators.rewards import EpisodicBonus
from oppg.agents.estimators.trajectories import EpisodeReturns
from oppg.agents.networks import critics
from oppg.agents.networks.encoders import CustomEncoder
from oppg.agents.networks.policy import Policy
from oppg.agents.networks.trunk import Trunk
from oppg.agents.operators import Evaluation, ImprovementTarget, ProjectionLoss
from oppg.agents.operators.pairs import needs_q_critic
from oppg.agents.part import Part, Setup, Spaces, enter_eval_mode
from oppg.agents.solvers.interface import Descent, Solver
from oppg.agents.solvers.shapes import check_shapes
from oppg.agents.solvers.sources import check_source
from oppg.agents.state import copied, preserved
from oppg.agents.training.agent import Agent
from oppg.agents.training.learner import Learner
from oppg.agents.training.optimisers import Adam, Optimiser, TorchOptimiser
from oppg.agents.training.schedules import Schedules
from oppg.agents.training.settings import LearningSettings
from oppg.agents.training.streams import Streams
from oppg.envs.batch import EnvBatch
from oppg.envs.generators import forked_generators, global_state
from oppg.errors import UsageError

COLLECTORS = {"on_policy": Collector, "replay": ReplayCollector, "episodes": EpisodeCollector}
ESTIMATORS = {"gae": GAE, "retrace": Retrace, "dual": DualEstimator}
_OF_A_CRITIC = "network.critic", "critic.head"


@dataclass(frozen=True)
class Method:
    """The parts of an agent that are code, not settings."""

    target: ImprovementTarget
    projection: ProjectionLoss
    encoder: CustomEncoder | None = None
    solver: Solver = field(default_factory=Descent)
    teacher: Policy | None = None  # frozen; it acts and is evaluated in the policy's place
    parts: Mapping[str, Part] = field(default_factory=dict)  # the user's others, by their setting
    optimiser: Callable[..., torch.optim.Optimizer] | None = None
    # By setting, what gives a seed its own part. A part that has none is copied.
    builders: Mapping[str, Callable[[], Any]] = field(default_factory=dict)

    @property
    def every_part(self) -> dict[str, Part]:
        return {"target": self.target, "projection": self.projection, **self.parts}

    def info_keys(self, settings: LearningSettings) -> tuple[str, ...]:
        """Returns the keys of each step's `info` that the settings or any part ask for."""
        asked = [settings.rollout.info, *(part.info_keys for part in self.every_part.values())]
        return tuple(
            dict.fromkeys(
                key for keys in asked for key in ([keys] if isinstance(keys, str) else keys)
            )
        )

    def new(self, key: str) -> Any:
        """Returns one seed's part for a setting, or None if the user has given none."""
        return self.builders[key]() if key in self.builders else copied(self.every_part.get(key))


def build_learner(
    method: Method,
    settings: LearningSettings,
    envs: EnvBatch,
    seeds: Sequence[int],
    make_population: MakePopulation | None = None,
    device: str = "cpu",
) -> Learner:
    """Returns all that the loop needs. `envs` holds each seed's environments in turn."""
    solver = method.builders["solver"]() if "solver" in method.builders else copied(method.solver)
    solver.check(method.target, method.projection)
    check_source(method.target, solver, settings.formulation, method.teacher is not None)
    schedules = Schedules(settings.schedule, torch.device(device))
    moving, spaces = (
        schedules.applied_to(settings),
        Spaces(envs.observation_layout, envs.action_layout),
    )
    streams, agents, parts, generator_states = [Streams(seed) for seed in seeds], [], [], []
    for own in streams:
        with forked_generators(own.weights_seed):
            parts.append({key: method.new(key) for key in method.every_part})
            agents.append(_build_agent(method, parts[-1], moving, spaces, solver, own))
            generator_states.append(global_state())
    agent = agents[0]
    _check(agent, solver)
    is_linear = not needs_q_critic(agent.target, agent.projection)
    schedules.attach([{**own, "solver": solver} for own in parts])
    if is_linear and needs_q_critic(agent.target, agent.projection):
        raise UsageError(
            "That schedule would part the projection's power from the target's. Schedule the "
            "target's setting, and the projection's follows it."
        )
    make_population = make_population or population_for("auto")
    population = make_population(agents, torch.device(device), generator_states)

    def optimiser(children: list[str], objective: Any, rate: Any, max_kl: Any = None) -> Optimiser:
        fitted = [child for child in children if child in population.weights]
        make = partial(TorchOptimiser, method.optimiser) if method.optimiser else Adam
        return make(population, fitted, objective, rate, moving.update.max_grad_norm, max_kl)

    actor, rate = agent.collector.actor_name, moving.update.learning_rate
    policy_optimiser = optimiser(
        ["policy", "projection", "losses", *(["estimator"] if agent.is_joint else [])],
        partial(Agent.policy_loss, stand_in=solver.stand_in),
        rate,
        # The guard measures from the policy that acted, and another may be any distance away.
        None if actor else moving.update.max_kl,
    )
    critic_optimiser = None
    if "estimator" in population.weights and not agent.is_joint:
        rate = rate if moving.critic.learning_rate is None else moving.critic.learning_rate
        critic_optimiser = optimiser(["estimator"], Agent.critic_loss, rate)
    return Learner(
        settings,
        streams,
        agents,
        parts,
        [RecentEpisodes(actor and f"{actor}/") for _ in seeds],
        generator_states.copy(),
        population,
        Rollouts(population, "actor", envs, settings.rollout.length),
        schedules,
        solver,
        policy_optimiser,
        critic_optimiser,
        overlaps=type(agent.estimator) is GAE and agent.estimator.critic.advantages is None,
    )


def _build_agent(
    method: Method,
    parts: Mapping[str, Any],
    settings: LearningSettings,
    spaces: Spaces,
    solver: Solver,
    streams: Streams,
) -> Agent:
    """Draws one seed's first weights from the global generators."""
    network, target, projection = settings.network, parts["target"], parts["projection"]
    own = parts.get("network.policy"), parts.get("network.distribution")
    encoder = method.encoder and partial(_own_encoder, method.encoder, {})
    policy = Policy(spaces.observations, spaces.actions, network, encoder, *own)
    unused = {key: parts.get(key) for key in _OF_A_CRITIC}

    def make_critic(with_q: bool) -> critics.Critic:
        own: list[Any] = [unused.pop(k, None) or copied(method.parts.get(k)) for k in _OF_A_CRITIC]
        body, head = own
        trunk = policy.trunk if network.shared else Trunk(spaces, network, encoder, body)
        advantages: nn.Module | None = None
        if with_q and critics.can_list(spaces.actions):
            advantages = critics.ListedAdvantages(trunk.width, spaces.actions)
        elif with_q:
            advantages = critics.DrawnAdvantages(trunk.width, spaces.actions, network.activation)
        head = head or critics.LinearHead()
        head.build_for(Spaces(spaces.observations, spaces.actions, trunk.width))
        return critics.Critic(trunk, head, advantages, settings.critic.normalise, network.shared)

    collector, estimator = _sources(method, parts, settings)
    is_by_action = settings.formulation == "state_action"
    needs_q = is_by_action and (solver.needs_q or needs_q_critic(target, projection))
    if needs_q and not estimator.gives_q:
        raise UsageError(
            f"{type(target).__name__} with {type(projection).__name__} needs Q at several actions, "
            f"and {type(estimator).__name__} scores only the one taken. Use agent=alpha, ppo or "
            "op_reinforce, or a subclass of GAE."
        )
    losses, rewards = (
        nn.ModuleDict({k.removeprefix(p): x for k, x in parts.items() if k.startswith(p)})
        for p in ("losses.", "rewards.")
    )
    if "bonus.weight" in settings.schedule or settings.bonus.weight:
        rewards["episodic_bonus"] = EpisodicBonus()
    setup = Setup(
        spaces.observations,
        spaces.actions,
        policy.trunk.width,
        settings=settings,
        policy=policy,
        target=target,
        needs_q=needs_q,
        make_critic=make_critic,
    )
    others: list[Any] = [
        target,
        projection,
        estimator,
        *losses.values(),
        *rewards.values(),
        collector,
    ]
    for part in others:
        try:
            part.build_for(setup)
        except ValueError as error:  # as from a constructor
            raise UsageError(f"{type(part).__name__}: {error}") from error
    if idle := [key for key, part in unused.items() if part is not None]:
        raise UsageError(f"{idle[0]} is given, but {type(estimator).__name__} has no critic.")
    for part in policy, *others:
        enter_eval_mode(part)
    rng = streams.learning()
    return Agent(policy, target, projection, estimator, losses, rewards, collector, settings, rng)


def _own_encoder(make: CustomEncoder, copies: dict[int, Any], shapes: Any) -> nn.Module:
    """Returns a new encoder, or this seed's copy of one that `make` hands out again and again."""
    with forked_generators():
        other = make(shapes)
    module = make(shapes)
    is_new = {module, *module.parameters()}.isdisjoint({other, *other.parameters()})
    return module if is_new else copy.deepcopy(module, copies)


def _sources(
    method: Method, parts: Mapping[str, Any], settings: LearningSettings
) -> tuple[Collector, Estimator]:
    """Returns the collector and the estimator. Some methods leave no choice of them."""
    asked = settings.rollout.collector, settings.critic.learner
    collector = parts.get("rollout.collector") or COLLECTORS[asked[0]]()
    estimator = parts.get("critic.learner") or ESTIMATORS[asked[1]]()
    names, owner = f"{type(collector).__name__} and {type(estimator).__name__}", None
    if settings.formulation == "trajectory":
        owner, collector, estimator = "formulation=trajectory", EpisodeCollector(), EpisodeReturns()
    elif kind := method.target.critic_learner:
        owner, estimator = type(method.target).__name__, ESTIMATORS[kind]()
    if method.teacher is not None:
        owner, usual = owner or "teacher=", type(collector) is Collector
        collector = (TeacherCollector if usual else _TeacherEpisodes)(copied(method.teacher))
    if owner and asked != ("on_policy", "gae"):
        raise UsageError(
            f"{owner} has its own way to collect and evaluate rollouts, so it does not work with "
            f"{names}. Leave out rollout.collector and critic.learner."
        )
    if isinstance(collector, ReplayCollector) and not estimator.off_policy:
        raise UsageError(
            f"{type(estimator).__name__} takes every step for the current policy's, and replayed "
            "ones are not. Set critic.learner=retrace."
        )
    return collector, estimator


class _TeacherEpisodes(TeacherCollector, EpisodeCollector):
    traceable = False


def _check(agent: Agent, solver: Solver) -> None:
    """Tries the operators on a made-up batch, and refuses what cannot work before training."""
    target, projection, policy = agent.target, agent.projection, agent.policy
    if any(weight.requires_grad for weight in target.parameters()):
        raise UsageError(
            f"{type(target).__name__} has parameters, but no loss reaches a target. Keep its "
            "learnt state in buffers or attributes, and update them in forward."
        )
    if not solver.descends and (agent.is_joint or any(True for _ in agent.losses.parameters())):
        raise UsageError(
            f"{type(solver).__name__} fits the policy alone, so the critic needs its own network "
            "and loss, and an extra loss can have no weights. Set network.shared=false and "
            "update.joint=false, or solver=adam."
        )
    needs_q = agent.settings.formulation == "state_action" and needs_q_critic(target, projection)
    states, count = 5, 3 if needs_q else 1
    with forked_generators(), preserved([target, projection, policy.distribution]):
        z = policy.distribution(torch.zeros(states, policy.output_size))
        actions = z.sample(torch.from_numpy(policy.noise(None, states, count)))
        q = torch.arange(1.0, states * count + 1).view(states, count)
        log_mass, v = torch.zeros_like(q).log_softmax(-1), q.mean(-1)
        improved = target(
            Evaluation(z, torch.ones_like(v), actions, log_mass, z.log_prob(actions), q, v)
        )
        check_shapes(target, projection, improved)
    if improved.prior == "uniform" and needs_q and agent.estimator.draws:
        raise UsageError(
            f"{type(target).__name__} with {type(projection).__name__} cannot be estimated here. "
            "The target ignores π, so it needs Q at every action, and these are continuous or more "
            f"than {critics.MOST_LISTED}. Use target=exponential, or target=softmax with "
            "projection=reverse_kl."
        )
