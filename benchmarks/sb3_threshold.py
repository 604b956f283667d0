"""Trains Stable-Baselines3's PPO up to a threshold. Runs in that peer's own environment."""

import json
import sys
import time
from collections import deque
from statistics import fmean
from typing import Any

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

# RL Baselines3 Zoo's hyperparams/ppo.yml. A function is given the share of the run that is left.
ZOO: dict[str, dict[str, Any]] = {
    "CartPole-v1": {
        "envs": 8,
        "steps": 100_000,
        "n_steps": 32,
        "batch_size": 256,
        "n_epochs": 20,
        "gamma": 0.98,
        "gae_lambda": 0.8,
        "learning_rate": lambda left: 1e-3 * left,
        "clip_range": lambda left: 0.2 * left,
    },
    "Acrobot-v1": {
        "envs": 16,
        "steps": 1_000_000,
        "normalise": True,
        "n_steps": 256,
        "n_epochs": 4,
        "gamma": 0.99,
        "gae_lambda": 0.94,
    },
    "Pendulum-v1": {
        "envs": 4,
        "steps": 100_000,
        "n_steps": 1024,
        "n_epochs": 10,
        "gamma": 0.9,
        "gae_lambda": 0.95,
        "learning_rate": 1e-3,
        "use_sde": True,
        "sde_sample_freq": 4,
    },
}


def main(job: dict[str, Any]) -> None:
    torch.set_num_threads(1)
    settings = dict(ZOO[job["env"]])
    envs, steps = make_vec_env(job["env"], settings.pop("envs"), job["seed"]), settings.pop("steps")
    if settings.pop("normalise", False):
        envs = VecNormalize(envs, gamma=settings["gamma"])
    model = PPO("MlpPolicy", envs, seed=job["seed"], device="cpu", **settings)
    returns: deque[float] = deque(maxlen=20)

    def goes_on(variables: dict[str, Any], _: object) -> bool:
        """At every step, so the peer never waits for the end of one of its long rollouts."""
        returns.extend(info["episode"]["r"] for info in variables["infos"] if "episode" in info)
        return len(returns) < 20 or fmean(returns) < job["threshold"]

    began = time.perf_counter()
    model.learn(steps, goes_on)
    seconds = round(time.perf_counter() - began, 2)
    print(json.dumps({"steps": model.num_timesteps, "seconds": seconds, "score": fmean(returns)}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
