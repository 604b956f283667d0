"""An agent: two networks and two operators."""

import copy

import torch
from torch import nn

from oppg.agents.networks.critics import (
    MOST_LISTED,
    Critic,
    DrawnAdvantages,
    ListedAdvantages,
    can_list,
)
from oppg.agents.networks.encoders import CustomEncoder
from oppg.agents.networks.policy import Policy
from oppg.agents.networks.trunk import Trunk
from oppg.agents.operators import Evaluation, ImprovementTarget, ProjectionLoss
from oppg.agents.operators.pairs import needs_q_critic
from oppg.agents.sampled.settings import LearningSettings
from oppg.agents.solvers.shapes import check_shapes
from oppg.envs.actions import ActionLayout
from oppg.envs.observations import ObservationLayout
from oppg.errors import UsageError


class Agent(nn.Module):
    def __init__(
        self,
        observations: ObservationLayout,
        actions: ActionLayout,
        target: ImprovementTarget,
        projection: ProjectionLoss,
        settings: LearningSettings,
        encoder: CustomEncoder | None = None,
        needs_q: bool = False,
        teacher: Policy | None = None,
    ) -> None:
        """Draws its first weights from torch's global generator, and copies the operators."""
        super().__init__()
        network = settings.network
        self.policy = Policy(observations, actions, network, encoder)
        trunk = self.policy.trunk if network.shared else Trunk(observations, network, encoder)
        advantages: nn.Module | None = None
        if needs_q or (
            settings.formulation == "state_action" and needs_q_critic(target, projection)
        ):
            advantages = (
                ListedAdvantages(trunk.width, actions)
                if can_list(actions)
                else DrawnAdvantages(trunk.width, actions, network.activation)
            )
        self.critic = Critic(trunk, advantages, settings.critic.normalise)
        self.target = copy.deepcopy(target)
        self.projection = copy.deepcopy(projection)
        if teacher and network.memory:
            raise UsageError(
                "A policy that learns from a teacher never acts, so it has no memory of its own to "
                "learn from. Set network.memory=0."
            )
        self.teacher = copy.deepcopy(teacher)

    def check_pair(self) -> None:
        """Tries copies of the operators on a made-up batch, to refuse before training."""
        target, projection = copy.deepcopy((self.target, self.projection))
        names = f"{type(target).__name__} with {type(projection).__name__}"
        if list(target.parameters()):
            raise UsageError(
                f"{type(target).__name__} has parameters, but no loss reaches a target. Keep its "
                "learnt state in buffers, and update them in place in forward."
            )
        states, count = 5, 1 if self.critic.advantages is None else 3
        policy = self.policy.distribution(torch.zeros(states, self.policy.output_size))
        actions = policy.sample(torch.from_numpy(self.policy.noise(None, states, count)))
        q = torch.arange(1.0, states * count + 1).view(states, count)
        log_mass = torch.zeros_like(q).log_softmax(-1)
        v = q.mean(-1)
        improved = target(
            Evaluation(
                policy, torch.ones_like(v), actions, log_mass, policy.log_prob(actions), q, v
            )
        )
        check_shapes(target, projection, improved)
        if improved.prior == "uniform" and isinstance(self.critic.advantages, DrawnAdvantages):
            raise UsageError(
                f"{names} cannot be estimated here. The target ignores π, so it needs Q at every "
                f"action, and these are continuous or more than {MOST_LISTED}. "
                "Use target=exponential, or target=softmax with projection=reverse_kl."
            )
