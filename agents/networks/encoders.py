"""Flat observations [B, D] become features [B, F], each part in the way that suits its kind."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from oppg.agents.networks.grids import GridEncoder
from oppg.agents.networks.layers import joined, one_hots
from oppg.agents.networks.moments import RunningMoments
from oppg.envs.actions import nested
from oppg.envs.observations import (
    MISSION_VOCABULARY,
    ObservationLayout,
    ObservationPart,
)

# A user's encoder is built from each part's shape, and is called with each part's tensor.
CustomEncoder = Callable[[dict[str, tuple[int, ...]]], nn.Module]


def structured(layout: ObservationLayout, flat: Tensor) -> Any:
    """Returns copies of flat observations [..., D], nested and shaped as their space has them.

    Categories and words are int64, and all else is float32. A mask is left out.
    """
    leaves = []
    for part, where in layout.slices[: -1 if layout.masked else None]:
        dtype = torch.int64 if part.kind in ("categories", "mission") else torch.float32
        values = flat[..., where].to(dtype, copy=True)
        if part.starts:
            values += values.new_tensor(part.starts)
        values = values.reshape((*flat.shape[:-1], *part.shape))
        leaves.append((part.path, values.movedim(-3, -1) if part.channels_last else values))
    return nested(leaves)


class Encoder(nn.Module):
    def __init__(
        self, layout: ObservationLayout, kind: str | CustomEncoder, network: nn.Module | None = None
    ) -> None:
        """A user's `network` takes the place of any `kind`."""
        super().__init__()
        self._layout = layout
        self._chosen = [part for part in layout.parts if part.kind != "mask"]
        self.is_network = network is not None
        self.custom = network
        if self.is_network:
            return
        if callable(kind):
            self.custom = kind({_name(part): part.shape for part in self._chosen})
        elif kind == "flatten":
            self._chosen = [part for part in self._chosen if part.kind == "grid"] or self._chosen
            self.parts = nn.ModuleList(nn.Flatten() for _ in self._chosen)
        else:
            self.parts = nn.ModuleList(_KINDS[part.kind](part) for part in self._chosen)

    def forward(self, observations: Tensor) -> Tensor:
        if self.custom is not None:
            if self.is_network:
                given = structured(self._layout, observations)
            else:  # copies, which it may change in place
                copies = map(Tensor.clone, self._split(observations))
                given = dict(zip(map(_name, self._chosen), copies, strict=True))
            features: Tensor = self.custom(given)
            return features
        tensors = self._split(observations)
        missions = [
            x for part, x in zip(self._chosen, tensors, strict=True) if part.kind == "mission"
        ]
        found: list[Tensor] = []
        for encode, tensor in zip(self.parts, tensors, strict=True):
            is_grid = isinstance(encode, GridEncoder)
            found += encode(tensor, *missions[:1]) if is_grid else [encode(tensor)]
        return joined(found)

    def observe(self, observations: Tensor, valid: Tensor | None = None) -> None:
        """Updates the normalisers."""
        if self.custom is None:
            for encoder, tensor in zip(self.parts, self._split(observations), strict=True):
                if isinstance(encoder, _Numbers):
                    encoder.moments.observe(tensor.flatten(1), valid)

    def _split(self, observations: Tensor) -> list[Tensor]:
        parts = self._layout.parts
        columns = observations.split([part.size for part in parts], -1)
        return [
            tensor.float().reshape(tensor.shape[0], *(part.shape or (1,)))
            for part, tensor in zip(parts, columns, strict=True)
            if part in self._chosen
        ]


def _name(part: ObservationPart) -> str:
    return ".".join(map(str, part.path)) or "observation"


class _Numbers(nn.Module):
    def __init__(self, part: ObservationPart) -> None:
        super().__init__()
        self.moments = RunningMoments((part.size,))

    def forward(self, numbers: Tensor) -> Tensor:
        return self.moments.standardise(numbers.flatten(1)).clamp(-10, 10)


class _Categories(nn.Module):
    def __init__(self, part: ObservationPart) -> None:
        super().__init__()
        self._counts = part.counts

    def forward(self, indices: Tensor) -> Tensor:
        return one_hots(indices.flatten(1), self._counts)


class _Mission(nn.Module):
    """The mean of its words' vectors, each scaled by its place so that order counts.

    They are random and stay so: a gradient here would have to pass through all the grid's inputs.
    """

    words: Tensor
    places: Tensor

    def __init__(self, part: ObservationPart, size: int = 32) -> None:
        super().__init__()
        self.register_buffer("words", torch.randn(MISSION_VOCABULARY, size))
        self.register_buffer("places", 1 + torch.randn(part.size, size) / 2)

    def forward(self, tokens: Tensor) -> Tensor:
        present = (tokens > 0).float().unsqueeze(-1)
        vectors = nn.functional.embedding(tokens.long(), self.words) * self.places * present
        return vectors.sum(-2) / present.sum(-2).clamp(min=1)


class _Image(nn.Module):
    """Strided convolutions, until the picture is at most 8 pixels a side."""

    def __init__(self, part: ObservationPart) -> None:
        super().__init__()
        channels, *sides = part.shape
        self.layers = nn.Sequential()
        while not self.layers or max(sides) > 8:
            stride = 4 if max(sides) > 48 else 2 if max(sides) > 8 else 1
            width = min(64, 16 * 2 ** (len(self.layers) // 2))
            layer = nn.Conv2d(channels, width, 2 * stride + 1, stride, padding=stride)
            self.layers.extend([layer, nn.ReLU()])
            channels, sides = width, [(side - 1) // stride + 1 for side in sides]

    def forward(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.layers(pixels / 127.5 - 1)
        return features.flatten(1)


_KINDS: dict[str, Callable[[ObservationPart], nn.Module]] = {
    "numbers": _Numbers,
    "categories": _Categories,
    "grid": GridEncoder,
    "mission": _Mission,
    "image": _Image,
}
