"""Steps and seconds until the last 20 training episodes average a threshold.

    python -m benchmarks.learning [--agents alpha ppo] [--envs cartpole] [--seeds 5] [key=value ...]

Each run stops there. With --whole it goes on to its preset's end, and its saved policy then plays
in the upstream environment, made by Gymnasium alone.
"""

import argparse
import math
import tempfile
from statistics import fmean, median
from typing import Any, NamedTuple

import gymnasium
import minigrid  # noqa: F401  # registers its environments
import yaml

import oppg
from benchmarks.peers import print_header, print_row
from oppg.agents.runs.folder import RunFolder

THRESHOLDS = {"cartpole": 475, "acrobot": -100, "pendulum": -250, "doorkey": 0.9}


class Reached(NamedTuple):
    steps: float = math.inf
    seconds: float = math.inf


def measure(
    agent: str, env: str, threshold: float, whole: bool, settings: dict[str, Any]
) -> tuple[list[Reached], list[float]]:
    """For each seed: when it got there, and if `whole` its saved policy's return upstream."""
    reached: dict[float, Reached] = {}

    def watch(metrics: dict[str, float]) -> bool:
        if metrics.get("return_mean", -math.inf) >= threshold:
            reached.setdefault(metrics["seed"], Reached(metrics["steps"], metrics["seconds"]))
        return metrics["seed"] in reached and not whole

    with tempfile.TemporaryDirectory() as out:
        run = oppg.train(
            env, agent, callback=watch, out=out, evaluation={"episodes": 0}, **settings
        )
        folders = [RunFolder(each.path) for each in run.seeds or [run]]
        upstream = [_upstream_return(folder) for folder in folders] if whole else []
        return [reached.get(folder.config()["seed"], Reached()) for folder in folders], upstream


def _upstream_return(folder: RunFolder, episodes: int = 20) -> float:
    policy, env = oppg.load(folder.path), gymnasium.make(folder.config()["env"]["id"])
    deterministic, total = isinstance(env.action_space, gymnasium.spaces.Box), 0.0
    for episode in range(episodes):
        observation, _ = env.reset(seed=episode)
        policy.reset(seed=episode)
        over = False
        while not over:
            observation, reward, *flags, _ = env.step(policy.act(observation, deterministic))
            total, over = total + float(reward), any(flags)
    return total / episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="key=value")
    parser.add_argument("--agents", nargs="+", default=["op_reinforce", "alpha", "ppo", "mpo"])
    parser.add_argument("--envs", nargs="+", default=list(THRESHOLDS), choices=THRESHOLDS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0, help="presets were tuned from 100 on")
    parser.add_argument("--threshold", type=float)
    parser.add_argument("--whole", action="store_true")
    parser.add_argument("--together", action="store_true", help="as one study: seconds are of all")
    options = parser.parse_args()
    settings = {k: yaml.safe_load(v) for k, v in (each.split("=", 1) for each in options.settings)}
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    groups = [{"seed": seed} for seed in seeds]
    if options.together:
        groups = [{"seed": seeds[0], "seeds": len(seeds)}]
    extra = ["saved policy upstream: mean (worst seed)"] if options.whole else []
    print_header("environment", "agent", "steps of each seed (k)", "median", "seconds", *extra)
    for env in options.envs:
        threshold = THRESHOLDS[env] if options.threshold is None else options.threshold
        for agent in options.agents:
            results = [measure(agent, env, threshold, options.whole, settings | g) for g in groups]
            reached = [each for result in results for each in result[0]]
            upstream = [each for result in results for each in result[1]]
            steps, seconds = map(median, zip(*reached, strict=True))
            print_row(
                env,
                f"`{agent}`",
                " ".join(f"{each.steps / 1e3:.0f}" for each in reached).replace("inf", "never"),
                f"{steps / 1e3:.0f}k" if steps < math.inf else "never",
                f"{seconds:.1f}" if steps < math.inf else "",
                *([f"{fmean(upstream):.4g} ({min(upstream):.4g})"] if upstream else []),
            )


if __name__ == "__main__":
    main()
