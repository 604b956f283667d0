"""Times Stable-Baselines3's PPO. Runs in that peer's own environment."""

import json
import sys
import time
from typing import Any

import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor


def make(name: str) -> gymnasium.Env[Any, Any]:
    if not name.startswith("MiniGrid"):
        return gymnasium.make(name)
    from minigrid.wrappers import ImgObsWrapper

    return gymnasium.wrappers.FlattenObservation(ImgObsWrapper(gymnasium.make(name)))


def main(job: dict[str, Any]) -> None:
    torch.set_num_threads(job["threads"])
    vector = SubprocVecEnv if job.get("processes") else DummyVecEnv
    envs = VecMonitor(vector([lambda: make(job["env"])] * job["envs"]))
    algorithm, policy, network = PPO, "MlpPolicy", {"net_arch": [64, 64]}
    if job.get("memory"):
        from sb3_contrib import RecurrentPPO

        algorithm, policy = RecurrentPPO, "MlpLstmPolicy"
        network["lstm_hidden_size"] = job["memory"]
    model = algorithm(
        policy, envs, n_steps=128, batch_size=job["envs"] * 32, n_epochs=4, policy_kwargs=network
    )
    began = time.perf_counter()
    model.learn(job["steps"])
    print(json.dumps({"steps_per_second": model.num_timesteps / (time.perf_counter() - began)}))
    envs.close()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
