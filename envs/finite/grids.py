"""Grid worlds drawn as text."""

from pathlib import Path

import numpy as np

from oppg.envs.finite.model import FiniteModel
from oppg.errors import UsageError

MOVES = (1, 0), (0, -1), (-1, 0), (0, 1)  # down, left, up, right, as (row, column)
_LEGEND = "Draw # for a wall, . for the floor, S for a start and G for a goal, one row a line."


def read_grid(path: str | Path) -> FiniteModel:
    try:
        drawing = Path(path).expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read the grid {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"The grid {path} is not UTF-8 text. Save it as UTF-8.") from None
    return grid_model(drawing, f"The grid {path}")


def grid_model(drawing: str, name: str = "The grid") -> FiniteModel:
    """The states are the cells that are not walls, in reading order.

    A wall or the edge leaves the agent in place. Entering a goal pays 1 and ends the episode.
    """
    cells = np.pad([list(row) for row in _rows(drawing, name)], 1, constant_values="#")
    rows, columns = np.nonzero(cells != "#")
    here = np.arange(len(rows))
    index = np.full(cells.shape, -1)
    index[rows, columns] = here
    start, goal = (cells[rows, columns] == letter for letter in "SG")
    ahead = np.stack([index[rows + down, columns + right] for down, right in MOVES], -1)
    next_state = np.where((ahead < 0) | goal[:, None], here[:, None], ahead)  # [S, A]
    return FiniteModel(
        start=start / start.sum(),
        offsets=np.arange(next_state.size + 1),
        probability=np.ones(next_state.size),
        next_state=next_state.ravel(),
        reward=(goal[next_state] & ~goal[:, None]).ravel().astype(np.float64),
        terminated=goal[next_state].ravel(),
        cells=cells[1:-1, 1:-1],
    )


def _rows(drawing: str, name: str) -> list[str]:
    rows: list[str] = []
    for number, line in enumerate(drawing.splitlines(), 1):
        row = line.strip()
        if unknown := row.strip("#.SGsg"):
            raise UsageError(f"{name} has {unknown[0]!r} on line {number}. {_LEGEND}")
        if row and rows and len(row) != len(rows[0]):
            raise UsageError(
                f"{name} has {len(row)} cells on line {number}, but {len(rows[0])} in its first "
                "row. Make the rows equally long, with # where there is no floor."
            )
        if row:
            rows.append(row.upper())
    for letter in "SG":
        if not any(letter in row for row in rows):
            raise UsageError(f"{name} has no {letter}. {_LEGEND}")
    return rows
