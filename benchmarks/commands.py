"""Each agent and command, from start to exit, at its usual size and at ten times that.

python -m benchmarks.commands [agents] [commands]
"""

import sys
import tempfile
import timeit
from collections.abc import Callable

import gymnasium

import oppg
from benchmarks.peers import OPPG, print_header, print_row, run, train
from oppg.conf.composition import Composer
from oppg.conf.schema import TrainConfig

STEPS = 2_000
# The methods that are no agent's name.
VARIANTS = (
    "target=transformed projection=kl",
    "agent=alpha solver=repeated_kl",
    "agent=alpha formulation=trajectory",
    "agent=op_reinforce teacher={teacher}",
    "target=teacher projection=kl teacher={teacher}",
)


def agents() -> None:
    """With `env=cartpole`, each at its own settings, so they do not do the same work."""
    print_header("method", f"steps/s, {STEPS:,} steps", f"{10 * STEPS:,} steps", "peak memory")
    names = [f"agent={name}" for name in Composer(TrainConfig, "train").options("agent")]
    with tempfile.TemporaryDirectory() as teacher:
        run([OPPG, "train", "env=cartpole", "total_steps=1e4", f"out={teacher}"])
        for method in *names, *VARIANTS:
            settings = (
                *method.format(teacher=teacher).split(),
                "env=cartpole",
                "evaluation.episodes=0",
            )
            results = [train([*settings, f"total_steps={size * STEPS}"]) for size in (1, 10)]
            speeds = [f"{summary['steps_per_second']:,.0f}" for _, [summary] in results]
            memory = f"{results[1][0].peak_megabytes:.0f} MB"
            print_row(f"`{method.format(teacher='RUN')}`", *speeds, memory)


def commands() -> None:
    print_header("command", "usual", "ten times")
    with tempfile.TemporaryDirectory() as scratch:
        run([OPPG, "train", "env=cartpole", "total_steps=4e4", f"out={scratch}/run"])
        sized: dict[str, Callable[[int], str]] = {
            "`evaluate`, 100 episodes": lambda n: f"evaluate run={scratch}/run episodes={100 * n}",
            "`exact`, 50 iterations on four rooms": lambda n: (
                "exact agent=alpha env=four_rooms policy=shared "
                f"iterations={50 * n} out={scratch}/e{n}"
            ),
            "`validate`, a random MDP of 10 states": lambda n: (
                "validate agent=alpha env.id=oppg/RandomMDP-v0 "
                f"env.kwargs.states={10 * n} out={scratch}/v{n}"
            ),
        }
        for name, arguments in sized.items():
            print_row(name, *(_timed(arguments(size)) for size in (1, 10)))
        for arguments_alone in "--help", "train --help":
            print_row(f"`{arguments_alone}`", _timed(arguments_alone), "")

        run(
            [
                OPPG,
                "train",
                "env=cartpole",
                "total_steps=1",
                "network.hidden=[208,208]",
                f"out={scratch}/large",
            ]
        )
        print_row(
            "`policy.act`, 4,600 weights", *(_act(f"{scratch}/{name}") for name in ("run", "large"))
        )


def _timed(arguments: str) -> str:
    finished = run([OPPG, *arguments.split()])
    return f"{finished.seconds:.2f} s, {finished.peak_megabytes:.0f} MB"


def _act(folder: str) -> str:
    policy, (observation, _) = oppg.load(folder), gymnasium.make("CartPole-v1").reset(seed=0)
    return f"{min(timeit.repeat(lambda: policy.act(observation), number=1000)) * 1e3:.0f} µs"


if __name__ == "__main__":
    for part in agents, commands:
        if part.__name__ in sys.argv or not sys.argv[1:]:
            part()
