"""envpool's MuJoCo tasks, as a vector environment that restarts only when it is told to."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from oppg.envs.registry import find_registration
from oppg.errors import UsageError, require


class MujocoPool(VectorEnv[Any, Any, Any]):
    def __init__(self, env_id: str, count: int) -> None:
        found = find_registration(env_id)
        if found.version != 5 or not str(found.entry_point).startswith("gymnasium.envs.mujoco"):
            raise UsageError(f"env.backend=envpool runs MuJoCo's v5 tasks, and not {env_id}.")
        require("envpool", "envpool")
        self._id, self.num_envs = found.id, count
        self.metadata = {"autoreset_mode": AutoresetMode.DISABLED}
        self._pool = self._open(seed=0)
        self.single_observation_space = self._pool.observation_space
        self.single_action_space = self._pool.action_space
        self.observation_space = batch_space(self.single_observation_space, count)
        self.action_space = batch_space(self.single_action_space, count)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:  # a pool takes its seed only when it is made
            self._pool.close()
            self._pool = self._open(seed)
        chosen = np.flatnonzero(options["reset_mask"]) if options else np.arange(self.num_envs)
        fresh, info = self._pool.reset(chosen.astype(np.int32))
        observations = np.zeros((self.num_envs, *fresh.shape[1:]))
        observations[info["env_id"]] = fresh
        return observations, {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, _ = self._pool.step(actions)
        return observations, rewards, terminated, truncated, {}

    def close_extras(self, **kwargs: Any) -> None:
        self._pool.close()

    def _open(self, seed: int) -> Any:
        import envpool

        # It gives environment i the seed + i, which must fit in an int32.
        spread = int(np.random.SeedSequence(seed).generate_state(1)[0]) // 4
        return envpool.make_gymnasium(self._id, num_envs=self.num_envs, seed=spread)
