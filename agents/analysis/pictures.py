"""Shows the policy, its target and the critic's values on a grid environment, in TensorBoard."""

import io
import logging
from typing import Any, Literal

import torch
from numpy.typing import NDArray
from torch import Tensor

from oppg.agents.estimators.gae import GAE
from oppg.agents.experience import Batch
from oppg.agents.networks.critics import Critic
from oppg.agents.networks.trunk import Inputs
from oppg.agents.operators import Categorical, Evaluation
from oppg.agents.operators.distributions import IMPOSSIBLE
from oppg.agents.population import stacked
from oppg.agents.training.agent import Agent
from oppg.agents.training.learner import Learner
from oppg.agents.training.loop import Iteration
from oppg.envs.boards import Board, find_board
from oppg.envs.making import EnvSpec
from oppg.errors import UsageError

log = logging.getLogger(__name__)
TAG = "grid/policy_target_values"
_PICTURES = 10
# Unasked, they are drawn only as far as they take a small share of the run.
_LEAST_STEPS_BETWEEN = 25_000
_STEPS_FOR_AN_OUTCOME = {"categories": 10, "grid": 500}  # MiniGrid's must each be stepped


def watch_board(
    spec: EnvSpec, wanted: bool | Literal["auto"], total_steps: int, learner: Learner
) -> Pictures | None:
    envs, every_steps = learner.rollouts.envs, -(-total_steps // _PICTURES)
    is_drawable = isinstance(learner.agent.estimator, GAE) and not learner.settings.network.memory
    if wanted is True:
        if not is_drawable or not (board := find_board(spec, env=envs.only_member)):
            raise UsageError(
                "logging.pictures needs a critic, and a policy without a memory, on one of our "
                "grids, FrozenLake, CliffWalking or MiniGrid."
            )
        return Pictures(board, learner, every_steps)
    cost = max(_STEPS_FOR_AN_OUTCOME.get(part.kind, 0) for part in envs.observation_layout.parts)
    may_be_a_grid = cost and spec.id and envs.action_layout.counts in ((4,), (7,))
    is_drawn = wanted and may_be_a_grid and is_drawable
    if is_drawn and (board := find_board(spec, min(total_steps / cost, 10_000), envs.only_member)):
        return Pictures(board, learner, max(every_steps, _LEAST_STEPS_BETWEEN))
    return None


class Pictures:
    def __init__(self, board: Board, learner: Learner, every_steps: int) -> None:
        from oppg.agents.analysis.board_drawing import Painter  # Pillow, only where it is used

        self._board, self._painter = board, Painter(board)
        self._learner, self._every_steps = learner, every_steps
        self._has_failed = False

    def __call__(self, iteration: Iteration) -> None:
        is_due = self._learner.steps % self._every_steps < self._learner.settings.rollout_steps
        if self._has_failed or not (is_due or iteration.is_last):
            return
        try:
            seeds = list(zip(*self.measure(iteration.batch), strict=True))
        except Exception as error:  # a picture is not worth a run
            log.warning("No pictures: the target failed when given every action. %r", error)
            self._has_failed = True
            return
        for seed, parts in enumerate(seeds):
            image = self._painter.overview(*(part.cpu().numpy() for part in parts))
            image.save(png := io.BytesIO(), "png", compress_level=1)
            iteration.images[seed, TAG] = png.getvalue()

    @torch.no_grad()
    def measure(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """π and μ [seeds, S, A], and V [seeds, S]. What a target learns here is undone."""
        with (population := self._learner.population).probing("policy", "estimator", "target"):
            return stacked(population.each(self._measure_seed, batch.advantages, batch.returns))

    def _measure_seed(
        self, agent: Agent, advantages: Tensor, returns: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        settings = self._learner.settings.advantage
        assert isinstance(agent.estimator, GAE)
        critic = agent.estimator.critic
        inputs = Inputs(self._tensor(self._board.observations))
        policy = agent.policy(inputs)
        assert isinstance(policy, Categorical)
        log_pi = policy.log_probs
        every = torch.arange(log_pi.shape[-1]).to(log_pi).expand_as(log_pi).unsqueeze(-1)
        features = critic.trunk(inputs)
        values = critic.value(features)
        if critic.advantages is None:
            q = self._one_step_ahead(critic).view_as(log_pi)
        else:
            q = critic.advantage(features, every)
        gains = q - (log_pi.exp() * q).sum(-1, keepdim=True)

        # The floor and the unit are those of the last rollout, as in training.
        scale = advantages.square().mean().sqrt() + 1e-8
        floor = torch.minimum(returns.amin(), (values + gains.amin(-1)).amin())
        unit = scale if settings.scale == "spread" else 1.0
        v = (values - floor + settings.floor_margin * scale) / unit
        log_mass = log_pi.masked_fill(log_pi < IMPOSSIBLE / 2, -torch.inf)
        q = v.unsqueeze(-1) + gains / unit
        evaluation = Evaluation(policy, torch.ones_like(v), every, log_mass, log_pi, q, v)
        return log_pi.exp(), agent.target(evaluation).log_mass.exp(), values

    def _one_step_ahead(self, critic: Critic) -> Tensor:
        """Q, [S · A], from the true outcomes of each action and the critic's V after them."""
        board = self._board
        after = critic(Inputs(self._tensor(board.next_observations)))
        discount = self._learner.settings.gamma * ~board.terminated
        worth = self._tensor(board.reward) + self._tensor(discount) * after
        q = torch.zeros(int(board.pair[-1]) + 1).to(worth)
        return q.index_add(0, self._tensor(board.pair), self._tensor(board.probability) * worth)

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        tensor = torch.from_numpy(array).to(self._learner.population.device)
        return tensor.float() if tensor.is_floating_point() else tensor
