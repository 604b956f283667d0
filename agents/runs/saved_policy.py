"""A trained policy in one file, which holds no code and names none."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oppg.agents.acceleration import population_for
from oppg.agents.networks.actions import CategoricalGaussian
from oppg.agents.networks.architecture import Architecture
from oppg.agents.networks.encoders import CustomEncoder
from oppg.agents.networks.policy import Policy
from oppg.agents.networks.trunk import Inputs
from oppg.agents.operators.records import map_tensors
from oppg.agents.runs.folder import RunFolder
from oppg.agents.runs.storage import Arrays, read_arrays, write_arrays
from oppg.agents.state import copied, load_module
from oppg.envs.actions import ActionLayout
from oppg.envs.generators import forked_generators
from oppg.envs.normalisers import Statistics, freeze, statistics_in
from oppg.envs.observations import ObservationLayout, allowed_choices
from oppg.errors import UsageError


def write_policy(
    path: Path,
    policy: Policy,
    stored: tuple[Arrays, dict[str, Any]],
    statistics: Statistics | None = None,
    **notes: Any,
) -> None:
    """`stored` is an agent's state as `save_module` gives it, of which the policy's is kept."""
    arrays, modules = (
        {k: x for k, x in each.items() if k.startswith("agent.policy.")} for each in stored
    )
    arrays = {name.removeprefix("agent."): array for name, array in arrays.items()}
    encoder = policy.trunk.encoder
    own = {"distribution": policy.distribution, "network": encoder.is_network and encoder.custom}
    notes |= {
        "observations": policy.observation_layout.to_json(),
        "actions": policy.action_layout.to_json(),
        "network": policy.architecture.model_dump(
            mode="json", include=set(Architecture.model_fields)
        ),
        "custom_encoder": encoder.custom is not None and not encoder.is_network,
        "parts": {
            k: type(x).__name__ for k, x in own.items() if x and type(x) is not CategoricalGaussian
        },
        "modules": modules,
    }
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


def load_policy_state(policy: Policy, arrays: Arrays, notes: dict[str, Any]) -> None:
    """Puts what `read_policy` gave into a network."""
    named = {f"agent.{name}": array for name, array in arrays.items()}
    load_module(policy, "agent.policy", named, notes["modules"])


class SavedPolicy:
    """Takes the environment's own observations, and gives its own actions."""

    def __init__(
        self,
        location: str | Path,
        encoder: CustomEncoder | None = None,
        best: bool = False,
        **parts: Any,
    ) -> None:
        """`parts` are the `network` and the `distribution` that it needs, as objects or classes."""
        arrays, notes = read_policy(location, best)
        needed = notes["parts"] | (
            {"encoder": notes["network"]["encoder"]} if notes["custom_encoder"] else {}
        )
        for role, name in needed.items():
            if (parts | {"encoder": encoder}).get(role) is None:
                raise UsageError(
                    f"{location} was trained with the {role} {name}. Loading imports nothing by "
                    f"itself, so pass that class: oppg.load(run, {role}=...)."
                )
        with forked_generators():
            self.network = Policy(
                ObservationLayout.from_json(notes["observations"]),
                ActionLayout.from_json(notes["actions"]),
                Architecture(**notes["network"]),
                encoder,
                **{
                    k: x() if isinstance(x := parts[k], type) else copied(x) for k in notes["parts"]
                },
            ).eval()
        self.statistics = statistics_in(arrays)
        load_policy_state(self.network, arrays, notes)
        layout = self.network.observation_layout
        self._observation = np.zeros((1, layout.size), layout.dtype)
        self._noise = self.network.noise(None, 1)
        self._memory = torch.zeros(1, self.network.trunk.memory_size)
        self._rng = np.random.default_rng()
        self._connect()

    def _connect(self) -> None:
        holder = nn.ModuleDict({"policy": self.network})
        self.population = population_for("auto")([holder], torch.device("cpu"))
        self._action = np.zeros((1, self.network.action_layout.size), np.float32)
        arrays = self._observation, self._noise, self._action
        self._act = self.population.bind(self._act_once, *map(torch.from_numpy, arrays))

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the accelerator, which holds addresses that no copy may move."""
        return copy.deepcopy(vars(self) | {"population": None, "_act": None})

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
        self._act()
        return self.network.action_layout.decode(self._action[0])

    def _penalty(self, mask: Any) -> Any:
        """A policy that was trained without masks obeys one through its noise."""
        return np.where(allowed_choices(mask, self.network.action_layout.counts), 0, -np.inf)

    @torch.no_grad()
    def _act_once(self, observation: Tensor, noise: Tensor, action: Tensor) -> None:
        inputs = Inputs(observation, self._memory, torch.zeros(1, dtype=torch.bool))
        given = map_tensors(lambda x: x.unsqueeze(0), (inputs, noise))
        drawn, _, memory = self.population.map(lambda holder, *x: holder.policy.act(*x), *given)
        action.copy_(drawn[0])
        if memory.numel():
            self._memory.copy_(memory[0])
