"""A training loop of your own, on oppg's operators and environments alone: python own_loop.py

The default pair is PPO's. Any pair that needs Q only at the action taken can stand in for it.
"""

import numpy as np
import torch
from torch import nn

from oppg.agents import operators as ops
from oppg.parts import EnvSpec, discounted_sums, make_batch, td_errors

ENVS, STEPS, GAMMA, LAMBDA = 16, 32, 0.98, 0.9


def train(target: ops.ImprovementTarget, projection: ops.ProjectionLoss, seed: int = 0) -> float:
    """Trains on CartPole, and returns the steps for each episode's end in the last 20 rollouts."""
    torch.manual_seed(seed)
    actor, critic = (nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, n)) for n in (2, 1))
    optimiser = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 1e-2)
    seen, actions, ends = torch.zeros(ENVS, STEPS, 4), torch.zeros(ENVS, STEPS, 1), []
    with make_batch(EnvSpec("CartPole-v1"), ENVS) as envs:
        envs.reset(range(seed * ENVS, (seed + 1) * ENVS))
        outcomes = envs.allocate(STEPS)
        for _ in range(80):
            with torch.no_grad():
                for step in range(STEPS):  # collect
                    seen[:, step] = torch.from_numpy(envs.observations)
                    actions[:, step] = actor(seen[:, step]).softmax(-1).multinomial(1)
                    envs.step(np.ascontiguousarray(actions[:, step]), outcomes, step)
                after, rewards, fell, cut = (torch.tensor(x).transpose(0, 1) for x in outcomes[:4])
                ends.append(int((fell | cut).sum()))

                v, next_v = critic(seen)[..., 0], critic(after)[..., 0]  # estimate
                errors = td_errors((1 - GAMMA) * rewards.float(), v, next_v, fell, GAMMA)
                returns = (v + discounted_sums(errors, fell | cut, GAMMA * LAMBDA)).view(-1, 1)
                rows, taken, v = seen.view(-1, 4), actions.view(-1, 1, 1), v.view(-1, 1)
                floor, std = torch.minimum(returns, v).min(), (returns - v).std()
                q, v = (returns - floor) / std + 1, (v[:, 0] - floor) / std + 1  # both positive

                pi = ops.Categorical(actor(rows).log_softmax(-1))  # improve
                weight, log_mass, log_prob = torch.ones_like(v), 0 * q, pi.log_prob(taken)
                improved = target(ops.Evaluation(pi, weight, taken, log_mass, log_prob, q, v))
            for _ in range(6):  # project
                loss = projection(improved, ops.Categorical(actor(rows).log_softmax(-1))).loss
                optimiser.zero_grad()
                (loss.mean() + (critic(rows) - returns).square().mean()).backward()
                optimiser.step()
    return 20 * ENVS * STEPS / max(1, sum(ends[-20:]))


if __name__ == "__main__":
    steps = train(ops.SoftmaxTarget(), ops.ReverseKLProjection(clip=0.2))
    print(f"Lately, {steps:.0f} steps were taken for each episode that ended.")
