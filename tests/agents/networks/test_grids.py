import gymnasium
import numpy as np
import pytest
import torch
from minigrid.core.constants import COLOR_NAMES, COLOR_TO_IDX, OBJECT_TO_IDX
from minigrid.core.grid import Grid
from minigrid.core.world_object import Ball, Box, Door, Floor, Goal, Key, Lava, Wall
from minigrid.wrappers import FullyObsWrapper

from oppg.agents.networks.encoders import Encoder
from oppg.agents.networks.grids import COLOURS, TYPES, GridEncoder
from oppg.envs.missions import mission_tokens
from oppg.envs.observations import ObservationPart
from oppg.envs.spaces import layouts

VIEW = ObservationPart(("image",), "grid", (7, 7, 3))


def views(*contents):
    grids = [Grid(7, 7) for _ in contents]
    for grid, things in zip(grids, contents, strict=True):
        for place, thing in things.items():
            grid.set(*place, thing)
    return torch.from_numpy(np.stack([grid.encode() for grid in grids])).float()


def test_the_names_are_minigrids():
    assert {name: code for code, name in enumerate(TYPES)} == OBJECT_TO_IDX
    assert {name: code for code, name in enumerate(COLOURS)} == COLOR_TO_IDX


def test_any_one_thing_in_any_cell_is_told_from_every_other():
    things = [Goal(), Lava()]
    for colour in COLOR_NAMES:
        things += [kind(colour) for kind in (Key, Ball, Box, Floor, Wall, Door)]
        things += [Door(colour, is_open=True), Door(colour, is_locked=True)]
    images = views({}, *({place: thing} for thing in things for place in np.ndindex(7, 7)))
    features = torch.cat(GridEncoder(VIEW)(images), -1)
    assert len(features.unique(dim=0)) == len(images)


@pytest.mark.parametrize(
    ("mission", "cells"),
    [("get a red key", [(1, 2)]), ("go to the blue ball", []), ("a red ball", [(5, 0), (6, 6)])],
)
def test_the_cells_that_the_mission_names_are_marked(mission, cells):
    things = {(1, 2): Key("red"), (3, 3): Key("blue"), (5, 0): Ball("red"), (6, 6): Ball("red")}
    tokens = torch.tensor(mission_tokens(mission, 20)).float().unsqueeze(0)
    *_, named, _ = GridEncoder(VIEW)(views(things), tokens)
    assert [tuple(cell) for cell in named.view(7, 7).nonzero().tolist()] == cells


def test_from_above_the_agents_direction_is_seen():
    env = FullyObsWrapper(gymnasium.make("MiniGrid-Empty-5x5-v0"))
    layout, _ = layouts(env, masks=False)
    rows = np.zeros((4, layout.size), np.uint8)
    env.reset(seed=0)
    for row in rows:
        layout.encode(env.step(env.unwrapped.actions.left)[0] | {"direction": 0}, row)
    assert len(Encoder(layout, "auto")(torch.from_numpy(rows)).unique(dim=0)) == 4
