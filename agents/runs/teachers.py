"""A saved run's policy, as the one to learn from."""

from collections.abc import Mapping
from typing import Any

from oppg.agents.networks.encoders import CustomEncoder
from oppg.agents.networks.policy import Policy
from oppg.agents.runs.saved_policy import SavedPolicy, read_policy
from oppg.envs.actions import ActionLayout
from oppg.envs.observations import ObservationLayout
from oppg.errors import UsageError


def load_teacher(
    run: str,
    observations: ObservationLayout,
    actions: ActionLayout,
    encoder: CustomEncoder | None = None,
    parts: Mapping[str, Any] | None = None,
) -> Policy:
    """Frozen. Nothing that the run names is imported, so its own classes are the pupil's."""
    notes = read_policy(run)[1]
    theirs = ActionLayout.from_json(notes["actions"])
    fits = (theirs.counts, theirs.bounded) == (actions.counts, actions.bounded)
    if not fits or observations != ObservationLayout.from_json(notes["observations"]):
        raise UsageError(f"teacher={run} was trained on other observation or action spaces.")
    if notes["custom_encoder"] and encoder is None:
        raise UsageError(
            f"teacher={run} needs network.encoder={notes['network']['encoder']}, which only oppg "
            "train takes."
        )
    given = {"network": "network.policy", "distribution": "network.distribution"}
    own = {role: (parts or {}).get(key) for role, key in given.items()}
    saved = SavedPolicy(run, encoder if notes["custom_encoder"] else None, False, **own)
    return saved.network.requires_grad_(False)
