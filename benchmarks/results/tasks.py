"""The tasks of each table. After a change here or in a preset, delete the runs that it affects."""

from collections.abc import Sequence
from typing import Any

from benchmarks.results.rows import PEER, THREE, Return, Row, Task, Threshold

K, M = 1_000, 1_000_000
FOUR = "op_reinforce", "alpha", "ppo", "mpo"

# fmt: off
THRESHOLDS = [
    Threshold("cartpole", "CartPole-v1", 100 * K, 475, agents=(PEER, *FOUR)),
    Threshold("acrobot", "Acrobot-v1", 150 * K, -100, agents=(PEER, *FOUR)),
    Threshold("pendulum", "Pendulum-v1", 150 * K, -250, agents=(PEER, *FOUR)),
    Threshold("doorkey", "MiniGrid-DoorKey-5x5-v0", 100 * K, 0.9, (100 * K, 130), agents=FOUR),
]

RETURNS = [
    Return("unlock", "MiniGrid-Unlock-v0", 100 * K, "Zoo 0.963",
           floor=0.9, goal=0.96, goal_steps=50 * K, stop_at=0.96,
           seeds=range(45, 50)),  # the usual five led to a change of its preset
    Return("keycorridor", "MiniGrid-KeyCorridorS3R1-v0", 500 * K, "Zoo 0.949",
           floor=0.9, goal=0.94, goal_steps=250 * K, stop_at=0.945),
    Return("redbluedoors", "MiniGrid-RedBlueDoors-6x6-v0", 1 * M, "Zoo 0.860",
           floor=0.86, goal=0.95, stop_at=0.96),
    Return("fourrooms_grid", "MiniGrid-FourRooms-v0", 5 * M, "Zoo 0.573",
           floor=0.57, goal=0.7, stop_at=0.7),
    Return("gotodoor", "MiniGrid-GoToDoor-5x5-v0", 5 * M, "Zoo 0.525",
           floor=0.85, goal=0.95, stop_at=0.96),
    Return("multiroom", "MiniGrid-MultiRoom-N4-S5-v0", 10 * M, "Zoo 0.000",
           floor=0.5, goal=0.7, stop_at=0.72),
    Return("obstructedmaze", "MiniGrid-ObstructedMaze-2Dlh-v0", 10 * M, "Zoo 0.000",
           goal=0.8, stop_at=0.8),
    Return("memory", "MiniGrid-MemoryS7-v0", 2 * M, "chance without memory",
           floor=0.85, goal=0.95, stop_at=0.96),
    Return("mountaincar", "MountainCar-v0", 1 * M, "Zoo −110.4",
           floor=-115, goal=-105),
    Return("lunarlander", "LunarLander-v3", 1 * M, "Zoo 242 (an earlier version)",
           floor=240, goal=280),
    Return("halfcheetah", "HalfCheetah-v5", 1 * M,
           "Zoo 5819, Tianshou 5784, CleanRL 1443 (earlier versions)",
           floor=4000, goal=7000),
    Return("hopper", "Hopper-v5", 1 * M, "Tianshou 2609, Zoo 2410 (earlier versions)",
           floor=2400, goal=3200),
    # Hopper's preset is for on-policy agents, and would replace this one's own settings.
    Return("hopper_200k", "Hopper-v5", 200 * K, has_preset=False, agents=["mpo_dual"], seeds=THREE),
]
# fmt: on

# Chosen before any tuning, and never tuned on.
HELD_OUT = [
    Return(name, env_id, 3 * M, floor=0.8, stop_at=0.85, has_preset=False, agents=["alpha"])
    for name, env_id in {
        "lavacrossing": "MiniGrid-LavaCrossingS9N1-v0",
        "simplecrossing": "MiniGrid-SimpleCrossingS9N3-v0",
        "unlockpickup": "MiniGrid-UnlockPickup-v0",
        "fetch": "MiniGrid-Fetch-6x6-N2-v0",
        "gotoobject": "MiniGrid-GoToObject-6x6-N2-v1",
    }.items()
]

_OPERATOR_ABLATIONS: list[tuple[str, str, dict[str, Any]]] = [
    ("alpha", "α = 0.1", {"target.alpha": 0.1}),
    ("alpha", "α from 0.1 to 1", {"target.alpha": 0.1, "schedule.target.alpha": 1}),
    ("alpha", "floor 10 standard deviations down", {"advantage.floor_margin": 10}),
    ("alpha", "32 epochs", {"update.epochs": 32}),
    ("ppo", "32 epochs", {"update.epochs": 32}),
    ("line_search", "α chosen by the bound", {}),
]
# A task's name from above, an agent, a label, and the settings that differ.
ABLATIONS: list[tuple[str, str, str, dict[str, Any]]] = [
    *((task, *each) for task in ("acrobot", "doorkey") for each in _OPERATOR_ABLATIONS),
    ("multiroom", "alpha", "no bonus", {"bonus.weight": 0, "total_steps": 300 * K}),
    ("memory", "alpha", "no memory", {"network.memory": 0, "total_steps": 300 * K}),
]


def all_rows() -> list[Row]:
    tables: dict[str, Sequence[Task]] = {
        "thresholds": THRESHOLDS,
        "returns": RETURNS,
        "held_out": HELD_OUT,
    }
    tasks = {task.name: task for table in tables.values() for task in table}
    rows = [
        Row(name, task, agent)
        for name, table in tables.items()
        for task in table
        for agent in task.agents
    ]
    return rows + [Row("ablations", tasks[each[0]], *each[1:]) for each in ABLATIONS]
