"""Draws on a grid environment's map. With Pillow, which is far quicker than matplotlib."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont

from oppg.envs.boards import FACINGS, MINIGRID_ACTIONS, Board, Move

_GROUND = {"#": "#555555", "S": "#FFF1B8", "G": "#5FBF77", "H": "#E8805F"}
_PALETTE = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#882255", "#777777"
_ACTION_COLOURS = np.array([ImageColor.getrgb(colour) for colour in _PALETTE])
_COLD_TO_HOT = np.array([[48, 18, 94], [33, 145, 140], [253, 231, 37]])
_LINE, _GAP = 22, 12  # pixels for a line of text, and between panels


class Painter:
    def __init__(self, board: Board) -> None:
        self._board = board
        rows, columns = board.cells.shape
        self._side = side = int(np.clip(360 // max(rows, columns), 8, 60))
        self._font = ImageFont.load_default(13)
        self._map = Image.new("RGB", (columns * side, rows * side))
        pen, font = ImageDraw.Draw(self._map), ImageFont.load_default(max(6, side // 2))
        for (row, column), letter in np.ndenumerate(board.cells):
            pen.rectangle(self._square(row, column), _GROUND.get(letter, "white"), "#dddddd")
            if letter not in "#.S":
                pen.text(self._centre(row, column), letter, "black", font, "mm")

    def overview(
        self, policy: NDArray[Any], target: NDArray[Any], values: NDArray[Any]
    ) -> Image.Image:
        """From chances [S, A] and values [S]."""
        played = values[self._board.is_played]
        panels = {
            "policy": self._chances(policy),
            "target": self._chances(target),
            f"V: {played.min():.3g} (dark) to {played.max():.3g}": self._heat(values),
        }
        width, height = self._map.size
        stride = max(width, 220) + _GAP
        image = Image.new("RGB", (3 * stride - _GAP, height + 2 * _LINE), "white")
        pen = ImageDraw.Draw(image)
        for place, (title, panel) in enumerate(panels.items()):
            pen.text((place * stride, 3), title, "black", self._font)
            image.paste(panel, (place * stride, _LINE))
        for place, name in enumerate(() if self._board.moves else MINIGRID_ACTIONS):
            x, y = 90 * place, height + _LINE + 5
            pen.rectangle((x, y + 2, x + 12, y + 14), _PALETTE[place])
            pen.text((x + 17, y), name, "black", self._font)
        return image

    def with_agent(self, state: int) -> Image.Image:
        image = self._map.copy()
        centre = self._centre(*self._board.places[state])
        ImageDraw.Draw(image).circle(centre, 0.35 * self._side, _PALETTE[0])
        return image

    def _chances(self, chances: NDArray[Any]) -> Image.Image:
        """An arrow for each move, whose area is its chance; or the likeliest action's colour."""
        if not self._board.moves:
            strength = chances.max(-1, keepdims=True)
            return self._filled(255 + strength * (_ACTION_COLOURS[chances.argmax(-1)] - 255))
        image = self._map.copy()
        pen = ImageDraw.Draw(image)
        for (row, column), shares in self._played(chances):
            for move, share in zip(self._board.moves, shares, strict=True):
                if share > 0.02:
                    pen.polygon(self._arrow(row, column, move, share), _PALETTE[0])
        return image

    def _heat(self, values: NDArray[Any]) -> Image.Image:
        played = values[self._board.is_played]
        stops = np.linspace(played.min(), played.max(), len(_COLD_TO_HOT))
        return self._filled(np.stack([np.interp(values, stops, x) for x in _COLD_TO_HOT.T], -1))

    def _filled(self, colours: NDArray[Any]) -> Image.Image:
        """Each cell, or in MiniGrid the quarter of it that the agent faces."""
        image = self._map.copy()
        pen = ImageDraw.Draw(image)
        for (row, column, *facing), colour in self._played(colours):
            if facing:
                pen.polygon(
                    self._quarter(row, column, FACINGS[facing[0]]), _colour(colour), "white"
                )
            else:
                pen.rectangle(self._square(row, column), _colour(colour))
        return image

    def _played(self, rows: NDArray[Any]) -> Iterator[tuple[list[int], list[float]]]:
        chosen = self._board.is_played
        return zip(self._board.places[chosen].tolist(), rows[chosen].tolist(), strict=True)

    def _centre(self, row: float, column: float) -> tuple[float, float]:
        return (column + 0.5) * self._side, (row + 0.5) * self._side

    def _square(self, row: int, column: int) -> list[tuple[float, float]]:
        return [self._centre(row + half, column + half) for half in (-0.5, 0.5)]

    def _arrow(self, row: int, column: int, move: Move, share: float) -> list[tuple[float, float]]:
        corners = (0.5 * share**0.5, 0), (0, 0.22 * share**0.5), (0, -0.22 * share**0.5)
        return self._turned(row, column, move, corners)

    def _quarter(self, row: int, column: int, move: Move) -> list[tuple[float, float]]:
        return self._turned(row, column, move, [(0, 0), (0.5, 0.5), (0.5, -0.5)])

    def _turned(
        self, row: int, column: int, move: Move, corners: Sequence[tuple[float, float]]
    ) -> list[tuple[float, float]]:
        """`corners` are in cells, ahead of the centre and to its side."""
        down, right = move
        return [
            self._centre(row + ahead * down + aside * right, column + ahead * right + aside * down)
            for ahead, aside in corners
        ]


def _colour(channels: Any) -> tuple[int, ...]:
    return tuple(map(int, channels))
