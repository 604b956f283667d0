"""Times Rejax's PPO, without its compiling. Runs in that peer's own environment."""

import json
import math
import sys
import time
from typing import Any

import jax
from rejax import PPO


def main(job: dict[str, Any]) -> None:
    name, options = job["env"], {}
    if name.startswith("MiniGrid"):
        from navix.observations import symbolic_first_person

        name, options = (
            name.replace("MiniGrid", "navix/Navix"),
            {"observation_fn": symbolic_first_person},
        )
    rollout = job["envs"] * 128
    steps = math.ceil(job["steps"] / rollout) * rollout
    algorithm = PPO.create(
        env=name,
        env_params=options,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
        num_envs=job["envs"],
        num_steps=128,
        num_epochs=4,
        num_minibatches=4,
        max_grad_norm=0.5,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
    ).replace(eval_callback=lambda *_: ())
    key, train, seeds = jax.random.PRNGKey(0), algorithm.train, job["seeds"]
    if seeds > 1:
        key, train = jax.random.split(key, seeds), jax.vmap(train)
    # Its state's class is made anew by each call, so only the weights leave the function.
    compiled = jax.jit(lambda key: _weights(train(key)[0])).lower(key).compile()
    began = time.perf_counter()
    jax.block_until_ready(compiled(key))
    print(json.dumps({"steps_per_second": seeds * steps / (time.perf_counter() - began)}))


def _weights(state: Any) -> Any:
    return state.actor_ts.params, state.critic_ts.params


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
