"""Brings what format 1 stored up to format 2, as it is read."""

import re
from typing import Any

from numpy.typing import NDArray

_RENAMED = {
    r"^agent/critic\.": "agent.estimator.critic.",
    r"^agent/teacher\.": "agent.collector.teacher.",
    r"^agent/": "agent.",
    r"^episodes/critic_memory$": "agent.estimator.memory",
    r"^bonus/(?!seen)": "agent.rewards.episodic_bonus.moments.",
    r"^((agent\.)?(policy|collector\.teacher))\.log_std$": r"\1.distribution.log_std",
    r"^(?!.*\.custom\.)(.*\.(moments|returns)\.(inverse_)?)spread$": r"\1std",
}
# In the order of the tensors of an `Experience`.
_REPLAYED = (
    "observations next_observations actions outputs memory rewards terminated truncated ages valid"
)


def migrate_arrays(arrays: dict[str, NDArray[Any]], notes: dict[str, Any]) -> None:
    """Changes a checkpoint or a policy in place."""
    import torch

    from oppg.agents.state import encode

    for old in [*arrays]:
        new = old
        for pattern, replacement in _RENAMED.items():
            new = re.sub(pattern, replacement, new)
        arrays[new] = arrays.pop(old)
        if ".critic.returns." in new:  # the trajectory form keeps these without a critic
            arrays[new.replace(".critic.", ".")] = arrays[new]
    notes |= {"modules": {}, "parts": {}}
    if "generator" not in notes:
        return
    arrays["agent.estimator.batches_with_outliers"] = torch.zeros(()).numpy()
    for role in "policy", "critic":
        stored = {
            k.partition("/")[2]: x for k, x in arrays.items() if k.startswith(f"{role}_solver/")
        }
        moments = {
            k.replace("critic.", "estimator."): torch.from_numpy(x) for k, x in stored.items()
        }
        notes[f"{role}_optimiser"] = encode(moments, f"{role}_optimiser", arrays)
    notes |= {
        "plain_functions": [],
        "solver": ["dict", []],
        "global_generators": None,
        "own_generators": None,
    }
    if "bonus/seen" in arrays:
        seen = arrays["bonus/seen"].reshape(len(arrays["episodes/age"]), -1)
        notes["modules"]["agent.rewards.episodic_bonus"] = {"seen": encode(seen, "seen", arrays)}
    if "replay/written" in arrays:
        arrays["replay/rewards"] = arrays["replay/rewards"].astype("float32")
        names = [name for field in _REPLAYED.split() if (name := f"replay/{field}") in arrays]
        rings = encode([torch.from_numpy(arrays.pop(name)) for name in names], "replay", arrays)
        notes["modules"]["agent.collector"] = {
            "stored": rings,
            "written": int(arrays["replay/written"]),
        }


def migrate_settings(config: dict[str, Any]) -> None:
    """Gives a stored configuration the settings that format 2 added, as they were in effect."""
    config = config.get("training", config)  # a search holds its own in there
    groups = [config.get(name) for name in ("update", "rollout", "network", "target", "projection")]
    if all(isinstance(group, dict) for group in groups) and "optimiser" not in config["update"]:
        classes = (str(config[role].get("_target_")) for role in ("target", "projection"))
        is_shipped = all(name.startswith("oppg.") for name in classes)
        # A user's modules were always in evaluation mode. oppg's own have no modes.
        has_no_modes = is_shipped and config["network"].get("encoder") in ("auto", "flatten")
        config["update"] |= {"optimiser": "adam", "training_mode": has_no_modes}
        config["rollout"]["info"] = []
