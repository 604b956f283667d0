"""The solvers' settings."""

from typing import Annotated

from pydantic import Field

from oppg.agents.settings import Settings

ALPHAS = 0.05, 0.1, 0.25, 0.5, 0.75, 1.0


class LineSearchSettings(Settings):
    alphas: tuple[Annotated[float, Field(gt=0, le=1)], ...] = Field(
        ALPHAS, description="what solver=line_search chooses from; 1 is always among them"
    )
