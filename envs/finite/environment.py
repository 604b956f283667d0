"""The Gymnasium environment that runs any finite model."""

from typing import Any

import gymnasium

from oppg.envs.finite.model import FiniteModel


class FiniteEnv(gymnasium.Env[int, int]):
    """Shows the state's index. Each reset and each step draws exactly one `np_random.random()`."""

    def __init__(self, model: FiniteModel) -> None:
        self.model = model
        self.observation_space = gymnasium.spaces.Discrete(model.states)  # type: ignore[assignment]
        self.action_space = gymnasium.spaces.Discrete(model.actions)  # type: ignore[assignment]
        self.state = 0
        self.steps = 0

    def finite_model(self) -> FiniteModel:
        return self.model

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = int(self.model.start_thresholds.searchsorted(self.np_random.random(), "right"))
        self.steps = 0
        return self.state, self._info()

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        model = self.model
        if not 0 <= action < model.actions:
            raise ValueError(f"Actions run from 0 to {model.actions - 1}, but {action} was given.")
        outcome = model.offsets[self.state * model.actions + int(action)]
        draw = self.np_random.random()
        while model.thresholds[outcome] <= draw:
            outcome += 1
        reward = model.reward[outcome]
        if model.reward_scale is not None:
            reward = reward * model.reward_scale[self.steps]
        self.state = int(model.next_state[outcome])
        self.steps += 1
        truncated = self.steps == model.time_limit
        return self.state, float(reward), bool(model.terminated[outcome]), truncated, self._info()

    def _info(self) -> dict[str, Any]:
        mask = self.model.mask
        return {} if mask is None else {"action_mask": mask[self.state].astype("int8")}
