"""Environments whose dynamics are known in full."""

import gymnasium

# Each id's model, and the time limit that rollouts need and the exact path ignores.
_TASKS = {
    "oppg/FourRooms-v0": ("four_rooms", 500),
    "oppg/Grid-v0": ("drawn_grid", 500),
    "oppg/Chain-v0": ("chain", 100),
    "oppg/RandomMDP-v0": ("random_mdp", 100),
}


def register() -> None:
    """Makes our own environments known to Gymnasium. It can be called again."""
    for name, (maker, time_limit) in _TASKS.items():
        if name not in gymnasium.registry:
            entry_point = f"oppg.envs.finite.tasks:{maker}"
            gymnasium.register(name, entry_point, max_episode_steps=time_limit)
