"""One update of SB3's PPO on a given batch, from given weights. Runs in that peer's environment."""

import json
import sys
from typing import Any
from unittest import mock

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv


def main(job: dict[str, Any]) -> None:
    given = np.load(job["given"])
    count, length = given["rewards"].shape
    envs = DummyVecEnv([lambda: gymnasium.make(job["env"])] * count)
    model = PPO("MlpPolicy", envs, n_steps=length, **job["settings"])
    model.set_logger(Logger(None, []))
    policy, buffer = model.policy, model.rollout_buffer
    policy.load_state_dict({name: torch.tensor(given[name]) for name in policy.state_dict()})

    # What its collect_rollouts does with each step, but with our steps.
    ended = given["terminated"] | given["truncated"]
    with torch.no_grad():
        for step in range(length):
            seen, actions, following = (
                torch.tensor(given[name][:, step])
                for name in ("observations", "actions", "next_observations")
            )
            taken = (
                actions.flatten()
                if isinstance(envs.action_space, gymnasium.spaces.Discrete)
                else actions
            )
            values, log_probs, _ = policy.evaluate_actions(seen, taken)
            next_values = policy.predict_values(following)
            cut = given["truncated"][:, step] & ~given["terminated"][:, step]
            rewards = given["rewards"][:, step] + cut * model.gamma * next_values.numpy().ravel()
            starts = ended[:, step - 1] if step else np.ones(count)
            buffer.add(seen.numpy(), actions.numpy(), rewards, starts, values, log_probs)
    buffer.compute_returns_and_advantage(next_values, ended[:, -1])
    with mock.patch("numpy.random.permutation", side_effect=list(given["order"])):
        model.train()
    np.savez(job["result"], **{name: x.numpy() for name, x in policy.state_dict().items()})


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
