"""The encoder of MiniGrid's view. Shapes: B observations of C cells."""

import torch
from torch import Tensor, nn

from oppg.agents.networks.layers import one_hot
from oppg.envs.missions import MISSION_VOCABULARY, TOKENS
from oppg.envs.observations import GRID_CODES, ObservationPart

# MiniGrid's names, in the order of its codes.
TYPES = "unseen", "empty", "wall", "floor", "door", "key", "ball", "box", "goal", "lava", "agent"
COLOURS = "red", "green", "blue", "purple", "yellow", "grey"


class GridEncoder(nn.Module):
    """A map of each kind of cell, and a summary of where each object and colour lies.

    What is learnt from a map holds for one cell only; the summary carries it to the others.
    Colours have no maps, which halves the work, and keeps most tasks from depending on them.
    """

    _strides: Tensor
    _kinds: Tensor
    _marks: Tensor
    _places: Tensor
    _names: Tensor

    def __init__(self, part: ObservationPart) -> None:
        super().__init__()
        _, colours, states = GRID_CODES
        words = torch.tensor([TOKENS.get(name, -1) for name in (*TYPES, *COLOURS)])
        kinds, marks = _cell_tables(part.shows_agent)
        tables = {
            "_strides": torch.tensor([colours * states, states, 1.0]),
            "_kinds": kinds,
            "_marks": marks,
            "_places": _places(*part.shape[:2]),
            "_names": one_hot(words, MISSION_VOCABULARY).T.contiguous(),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def forward(self, image: Tensor, mission: Tensor | None = None) -> list[Tensor]:
        cells = image.flatten(1, 2)  # [B, C, 3]
        # Looking rows up is several times as fast as comparing each code with each value.
        rows = (cells @ self._strides).long()
        maps = nn.functional.embedding(rows, self._kinds).flatten(1)
        marks = nn.functional.embedding(rows.T, self._marks)  # cells first, for one large product
        summary = (self._places @ marks.flatten(1)).unflatten(1, marks.shape[1:])
        features = [maps, *summary.unbind()]
        if mission is not None:
            said = nn.functional.embedding(mission.long(), self._names).amax(1)
            types, colours = said.split([len(TYPES), len(COLOURS)], -1)
            named = types.gather(1, cells[..., 0].long()) * colours.gather(1, cells[..., 1].long())
            features += [named, named @ self._places.T]
        return features


def _cell_tables(shows_agent: bool) -> tuple[Tensor, Tensor]:
    """For every cell that the codes can describe: its kind, and what marks it as an object."""
    code, colour, state = torch.cartesian_prod(*map(torch.arange, GRID_CODES)).T
    is_a = {name: code == place for place, name in enumerate(TYPES)}
    ground = [is_a["empty"] | is_a["floor"], is_a["wall"], is_a["lava"]]
    objects = [is_a[name] for name in ("key", "ball", "box", "goal")]
    objects += [is_a["door"] & (state == each) for each in range(3)]  # open, closed and locked
    painted = is_a["floor"] | (is_a["wall"] & (colour != COLOURS.index("grey")))
    coloured = torch.stack([painted, *objects]).any(0)
    objects += [is_a["agent"] & (state == direction) for direction in range(4) if shows_agent]
    colours = [coloured & (colour == each) for each in range(len(COLOURS))]
    return torch.stack([*ground, *objects], -1).float(), torch.stack(
        [*objects, *colours], -1
    ).float()


def _places(width: int, height: int) -> Tensor:
    """[5, C]: any cell, how far right, how far ahead, the cell faced, and the one carried."""
    column, row = torch.cartesian_prod(torch.arange(width), torch.arange(height)).T
    right, ahead = column - width // 2, height - 1 - row
    faced, carried = ((right == 0) & (ahead == distance) for distance in (1, 0))
    return torch.stack([~carried, right / 2, ahead / 3, faced, carried]).float()
