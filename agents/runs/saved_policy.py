"""A trained policy in one file, which holds no code and names none."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oppg.agents.networks.architecture import Architecture
from oppg.agents.networks.encoders import CustomEncoder
from oppg.agents.networks.policy import Policy
from oppg.agents.networks.trunk import Inputs
from oppg.agents.programs.population import Population
from oppg.agents.programs.program import Program, Runtime
from oppg.agents.runs.folder import RunFolder
from oppg.agents.runs.storage import Arrays, read_arrays, write_arrays
from oppg.envs.actions import ActionLayout
from oppg.envs.normalisers import Statistics, freeze, statistics_in
from oppg.envs.observations import ObservationLayout, allowed_choices
from oppg.errors import UsageError


def write_policy(
    path: Path,
    policy: Policy,
    weights: dict[str, Tensor],
    statistics: Statistics | None = None,
    **notes: Any,
) -> None:
    """`weights` are an agent's; those of its policy are kept."""
    arrays = {k: tensor.cpu().numpy() for k, tensor in weights.items() if k.startswith("policy.")}
    notes["observations"] = policy.observation_layout.to_json()
    notes["actions"] = policy.action_layout.to_json()
    notes["network"] = policy.architecture.model_dump(mode="json")
    notes["custom_encoder"] = policy.trunk.encoder.custom is not None
    write_arrays(path, arrays | (statistics or {}), notes)


def read_policy(location: str | Path, best: bool = False) -> tuple[Arrays, dict[str, Any]]:
    """From a run's folder, or from the file itself."""
    path = Path(location).expanduser()
    if path.is_file():
        return read_arrays(path)
    if (file := RunFolder(path).policy_file(best)).is_file():
        return read_arrays(file)
    if seeds := sorted(path.glob("seed_*")):
        raise UsageError(f"{path} is a study. Name one of its runs, such as {seeds[0]}.")
    hint = " It is kept only where evaluation.every_steps is set." if best else ""
    raise UsageError(f"There is no {file}.{hint}")


class SavedPolicy:
    """Takes the environment's own observations, and gives its own actions."""

    def __init__(
        self, location: str | Path, encoder: CustomEncoder | None = None, best: bool = False
    ) -> None:
        arrays, notes = read_policy(location, best)
        if notes["custom_encoder"] and encoder is None:
            raise UsageError(
                f"{location} was trained with the encoder {notes['network']['encoder']}. Loading "
                "imports nothing by itself, so pass that class: oppg.load(run, encoder=...)."
            )
        with torch.random.fork_rng(devices=[]):
            self.network = Policy(
                ObservationLayout.from_json(notes["observations"]),
                ActionLayout.from_json(notes["actions"]),
                Architecture(**notes["network"]),
                encoder,
            )
        self.statistics = statistics_in(arrays)
        weights = {k: torch.from_numpy(x) for k, x in arrays.items() if k not in self.statistics}
        holder = nn.ModuleDict({"policy": self.network})
        try:
            holder.load_state_dict(weights)
        except RuntimeError as error:
            raise UsageError(f"The encoder is not the one that {location} has: {error}") from None
        self.runtime = Runtime(Population([holder], torch.device("cpu")), "replay")
        layout = self.network.observation_layout
        self._observation = np.zeros((1, layout.size), layout.dtype)
        self._noise = self.network.noise(None, 1)
        self._memory = torch.zeros(1, self.network.trunk.memory_size)
        self._rng = np.random.default_rng()
        self._connect()

    def _connect(self) -> None:
        self._ends = torch.from_numpy(self._observation), torch.from_numpy(self._noise)
        self._act = Program(self.runtime, self._act_once)

    def __getstate__(self) -> dict[str, Any]:
        """A replay holds addresses. So it stays here, and `multiprocessing` must move no tensor."""
        return copy.deepcopy(vars(self) | {"_ends": None, "_act": None})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._connect()

    def restore_normalisers[Env](self, env: Env) -> Env:
        """Freezes Gymnasium's normalising wrappers in `env` at training's statistics."""
        freeze(env, self.statistics)
        return env

    def reset(self, seed: int | None = None) -> None:
        """Call at each episode's start. A seed makes the sampled actions repeatable."""
        self._memory.zero_()
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def act(self, observation: Any, deterministic: bool = False, action_mask: Any = None) -> Any:
        layout = self.network.observation_layout
        layout.encode(observation, self._observation[0], action_mask)
        if not np.isfinite(self._observation).all():
            raise UsageError("The observation holds NaN or an infinity.")
        self._noise[:] = 0 if deterministic else self.network.noise(self._rng, 1)
        if action_mask is not None and not layout.masked:
            self._noise[0, : sum(self.network.action_layout.counts)] += self._penalty(action_mask)
        return self.network.action_layout.decode(self._act(*self._ends).numpy()[0])

    def _penalty(self, mask: Any) -> Any:
        """A policy that was trained without masks obeys one through its noise."""
        return np.where(allowed_choices(mask, self.network.action_layout.counts), 0, -np.inf)

    @torch.no_grad()
    def _act_once(self, observation: Tensor, noise: Tensor) -> Tensor:
        inputs = Inputs(observation, self._memory, torch.zeros(1, dtype=torch.bool))
        action, _, memory = self.network.act(inputs, noise)
        if memory.numel():
            self._memory.copy_(memory)
        return action
