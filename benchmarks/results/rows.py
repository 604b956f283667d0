"""What a table's row is made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

FIVE, THREE = range(40, 45), range(40, 43)  # settings are tuned on seeds from 100
PEER = "sb3"  # in an agent's place


@dataclass(frozen=True)
class Task:
    name: str  # also its preset's
    id: str
    budget: int  # no run takes more steps
    has_preset: bool = field(default=True, kw_only=True)  # if not, the budget is its total_steps
    seeds: Sequence[int] = field(default=FIVE, kw_only=True)
    agents: Sequence[str] = field(default=("alpha", "ppo"), kw_only=True)


@dataclass(frozen=True)
class Threshold(Task):
    """Scored by the steps and seconds until the last 20 training episodes average `threshold`."""

    threshold: float
    quoted: tuple[int, float] | None = None  # the peer's steps and seconds, where it is not rerun


@dataclass(frozen=True)
class Return(Task):
    """Scored by the saved policy's mean return in the upstream environment."""

    published: str = ""
    floor: float | None = None
    goal: float | None = None
    goal_steps: int | None = None  # where the goal must be met in less than the budget
    stop_at: float | None = None  # a run ends once 200 training episodes average this


@dataclass(frozen=True)
class Row:
    table: str
    task: Task
    agent: str
    label: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)  # as for oppg.train

    @property
    def is_timed(self) -> bool:
        """By the clock, and so with nothing beside it."""
        return self.table == "thresholds"
