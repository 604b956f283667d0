"""Trains briefly on every id that Gymnasium and MiniGrid register. Each must work or be refused.

python -m benchmarks.every_env
"""

import contextlib
import io
import sys
import tempfile
import traceback
import warnings
from collections import Counter

import gymnasium
import minigrid  # noqa: F401  # registers its environments

import oppg
from oppg.errors import UsageError

AGENTS = "alpha", "ppo", "mpo", "op_reinforce"


def outcome(name: str, agent: str) -> tuple[str, str]:
    # BabyAI's generators print each layout that they reject.
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        try:
            oppg.train(
                name,
                agent,
                out=out,
                total_steps=64,
                rollout={"num_envs": 2, "length": 16},
                update={"epochs": 1},
                evaluation={"episodes": 1, "max_steps": 20},
            )
        except UsageError as error:
            return "refused", str(error)
        except Exception:
            return "failed", traceback.format_exc()
    return "trained", ""


def main() -> int:
    warnings.simplefilter("ignore")  # that an id has a newer version
    counts: Counter[str] = Counter()
    for place, name in enumerate(list(gymnasium.registry)):
        kind, message = outcome(name, AGENTS[place % len(AGENTS)])
        counts[kind] += 1
        if message:
            print(f"{name} {kind}: {message}", flush=True)
    print(", ".join(f"{counts[kind]} {kind}" for kind in ("trained", "refused", "failed")))
    return int(counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
