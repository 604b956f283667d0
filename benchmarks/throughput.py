"""Environment steps a second of whole training, beside SB3 and Rejax.

python -m benchmarks.throughput [--repeats 3] [workload ...]
"""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median

from benchmarks.peers import print_header, print_row, run_peer, train

# The same work on every side.
SAME_WORK = (
    "kind=plain",
    "network.activation=tanh",
    "network.hidden=[64,64]",
    "rollout.length=128",
    "update.epochs=4",
    "update.minibatches=4",
    "update.learning_rate=3e-4",
    "advantage.gae_lambda=0.95",
)


@dataclass(frozen=True)
class Workload:
    env: str
    envs: int
    steps: int  # ours, over all seeds
    sb3_steps: int
    rejax_steps: int = 0
    seeds: int = 1
    memory: int = 0
    extra: Sequence[str] = ()

    def settings(self, agent: str = "ppo", steps: int | None = None) -> list[str]:
        return [
            f"agent={agent}",
            f"env.id={self.env}",
            f"rollout.num_envs={self.envs}",
            f"total_steps={(steps or self.steps) // self.seeds}",
            f"network.memory={self.memory}",
            *([f"seeds={self.seeds}"] if self.seeds > 1 else []),
            *SAME_WORK,
            *self.extra,
        ]

    def warm_caches(self) -> None:
        train(self.settings(steps=self.seeds))

    def ours(self, agent: str = "ppo") -> tuple[float, float]:
        """Steps a second, and peak megabytes."""
        finished, summaries = train(self.settings(agent))
        return sum(each["steps_per_second"] for each in summaries), finished.peak_megabytes

    def sb3(self, threads: int) -> float:
        job = {"env": self.env, "envs": self.envs, "steps": self.sb3_steps, "memory": self.memory}
        return float(
            run_peer("sb3", "sb3_train.py", job | {"threads": threads}).report["steps_per_second"]
        )

    def rejax(self) -> float:
        job = {
            "env": self.env,
            "envs": self.envs,
            "seeds": self.seeds,
            "steps": self.rejax_steps // self.seeds,
        }
        return float(run_peer("rejax", "rejax_train.py", job).report["steps_per_second"])


WORKLOADS = {
    "narrow": Workload("CartPole-v1", 4, 4_000_000, 8192, 500_000),
    "wide": Workload("CartPole-v1", 64, 4_000_000, 49_152, 500_000),
    "study": Workload("CartPole-v1", 4, 4_000_000, 8192, 500_000, seeds=16),
    "grid": Workload(
        "MiniGrid-DoorKey-8x8-v0", 64, 4_000_000, 16_384, 250_000, extra=["network.encoder=flatten"]
    ),
    # Learnt early on, so that episodes are short and most of the environments' time is resets.
    "grid-learnt": Workload(
        "MiniGrid-DoorKey-5x5-v0", 64, 2_000_000, 16_384, 250_000, extra=["network.encoder=flatten"]
    ),
    "physics": Workload("HalfCheetah-v5", 16, 500_000, 16_384),
    "plug-in": Workload("corridor:Corridor-v0", 16, 500_000, 32_768),
    "memory": Workload("CartPole-v1", 16, 200_000, 8192, memory=64),
    "own-loss": Workload(
        "CartPole-v1",
        4,
        1_000_000,
        8192,
        extra=["projection._target_=benchmarks.own_loss.ClippedSurrogate"],
    ),
    "plain": Workload("CartPole-v1", 4, 100_000, 8192, extra=["compile=false"]),
}


def compare(name: str, workload: Workload, repeats: int) -> None:
    workload.warm_caches()
    first = {threads: workload.sb3(threads) for threads in (1, 2)}
    threads = max(first, key=first.__getitem__)
    ours, sb3, rejax = [], [first[threads]], []
    for repeat in range(repeats):  # in turns, so that a slow spell of the machine hits each side
        ours.append(workload.ours())
        sb3 += [workload.sb3(threads)] if repeat else []
        rejax += [workload.rejax()] if workload.rejax_steps else []
    speed, memory = median(each[0] for each in ours), max(each[1] for each in ours)
    peers = [_beside(speed, speeds) for speeds in (sb3, rejax)]
    print_row(name, f"{speed / 1e3:.0f}k", *peers, f"{memory:.0f} MB")


def _beside(ours: float, speeds: Sequence[float]) -> str:
    return f"{median(speeds) / 1e3:.1f}k, **{ours / median(speeds):.2f}×**" if speeds else ""


def whole_process(repeats: int) -> None:
    """Start to exit, for 100k steps of the narrow workload."""
    settings = WORKLOADS["narrow"].settings(steps=100_000)
    job = {"env": "CartPole-v1", "envs": 4, "steps": 100_000, "seeds": 1, "threads": 1}
    with tempfile.TemporaryDirectory() as empty:
        cold = train(settings, {"XDG_CACHE_HOME": empty, "NUMBA_CACHE_DIR": empty})[0].seconds
    sb3 = run_peer("sb3", "sb3_train.py", job).seconds
    sides: list[Callable[[], float]] = [
        lambda: train(settings)[0].seconds,
        lambda: run_peer("rejax", "rejax_train.py", job).seconds,
    ]
    ours, rejax = map(
        median, zip(*([side() for side in sides] for _ in range(repeats)), strict=True)
    )
    print_header("whole process", "oppg", "peer", "ratio")
    print_row("second launch", f"{ours:.1f} s", f"Rejax {rejax:.1f} s", f"**{rejax / ours:.2f}×**")
    print_row("first launch", f"{cold:.1f} s", f"SB3 {sb3:.1f} s", f"**{sb3 / cold:.2f}×**")


def agents() -> None:
    names = "ppo", "op_reinforce", "alpha", "mpo"
    print_header("steps/s, and the share of ppo's", *(f"`{agent}`" for agent in names))
    for name in "narrow", "wide":
        workload = replace(WORKLOADS[name], steps=2_000_000)
        workload.warm_caches()
        speeds = [workload.ours(agent)[0] for agent in names]
        print_row(name, *(f"{each / 1e3:.0f}k, {each / speeds[0]:.2f}" for each in speeds))


def main() -> None:
    everything = [*WORKLOADS, "process", "agents"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(everything)}; all by default")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    chosen = options.workloads or everything
    print_header(
        "workload", "oppg", "SB3, and our ratio", "Rejax, and our ratio", "our peak memory"
    )
    for name in chosen:
        if name == "process":
            whole_process(options.repeats)
        elif name == "agents":
            agents()
        else:
            compare(name, WORKLOADS[name], options.repeats)


if __name__ == "__main__":
    main()
