"""Checks that one `ppo` update equals SB3's, from the same weights on the same batch.

python -m benchmarks.same_update
"""

import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from benchmarks.peers import print_header, print_row, run_peer
from oppg.agents.training import loop
from oppg.agents.training.learner import Learner
from oppg.agents.training.wiring import build_learner
from oppg.conf.composition import Composer
from oppg.conf.planning import plan
from oppg.conf.schema import TrainConfig, validated
from oppg.envs.making import make_batch

TOLERANCE = 1e-5
# SB3 rescales the advantages of each minibatch and we those of the batch. So the two agree with
# one minibatch, or with no rescaling.
CASES: dict[str, tuple[list[str], dict[str, Any]]] = {
    "10 epochs of 1 minibatch, entropy 0.01": (
        ["update.minibatches=1", "target.beta=100"],
        {"batch_size": 2048, "ent_coef": 0.01},
    ),
    "4 epochs of 4 minibatches, raw advantages": (
        [
            "update.epochs=4",
            "update.minibatches=4",
            "advantage.scale=none",
            "advantage.centre=false",
        ],
        {"n_epochs": 4, "batch_size": 512, "normalize_advantage": False},
    ),
}
_SB3_NAMES = {
    "policy.trunk.layers": "mlp_extractor.policy_net",
    "estimator.critic.trunk.layers": "mlp_extractor.value_net",
    "policy.head": "action_net",
    "estimator.critic.head": "value_net",
    "policy.distribution.log_std": "log_std",
}


def weights(learner: Learner) -> dict[str, Any]:
    return {
        name.replace(ours, theirs): tensor.detach().numpy().copy()
        for name, tensor in learner.agent.named_parameters()
        for ours, theirs in _SB3_NAMES.items()
        if name.startswith(ours)
    }


def compare(env: str, ours: list[str], theirs: dict[str, Any]) -> tuple[float, float]:
    """The most that any weight moved, and the most that any differs."""
    shape = "rollout.num_envs=8", "rollout.length=256"
    request = Composer(TrainConfig, "train").compose(
        ["agent=ppo", "+like=sb3", f"env.id={env}", *shape, *ours]
    )
    planned = plan(validated(TrainConfig, request.values))
    with make_batch(planned.env, 8) as envs:
        learner = build_learner(planned.method, planned.settings, envs, [0])
        learner.reset()
        before, shuffle, orders = weights(learner), loop.shuffle, []

        def noted(*arguments: Any) -> Any:
            orders.append(shuffle(*arguments))
            return orders[-1]

        with mock.patch.object(loop, "shuffle", noted):
            loop.train(learner, 1)
    order = orders[0].view(planned.settings.update.epochs, -1).numpy()
    rollout = vars(learner.rollouts.experience).items()
    steps = {k.removeprefix("flat_"): x[0].numpy() for k, x in rollout if torch.is_tensor(x)}
    with tempfile.TemporaryDirectory() as scratch:
        files = {name: str(Path(scratch, f"{name}.npz")) for name in ("given", "result")}
        np.savez(files["given"], **before, **steps, order=order)
        run_peer("sb3", "sb3_update.py", {"env": env, "settings": theirs, **files})
        after, expected = weights(learner), dict(np.load(files["result"]))
    moved, differs = (
        max(abs(after[k] - other[k]).max() for k in expected) for other in (before, expected)
    )
    return moved, differs


def main() -> int:
    print_header("environment", "update", "largest move of a weight", "largest difference from SB3")
    worst = 0.0
    for env in "CartPole-v1", "Pendulum-v1":
        for name, (ours, theirs) in CASES.items():
            moved, differs = compare(env, ours, theirs)
            print_row(env, name, f"{moved:.1e}", f"{differs:.1e}")
            worst = max(worst, differs)
    return int(not worst <= TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
