"""What a heatmap shows, on a scale that is the same for every slide; and its overlay for QuPath."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from histocl.base.writing import MARK, replacing
from histocl.data.classes import VALUE
from histocl.data.features.coords import TileCoords

TOP_TILES = 20
_NEIGHBOURS = 0.2
_TILES_AT_ONCE = 1000


@dataclass(frozen=True, eq=False)
class TileMap:
    """``scores`` and ``shades`` are ``[N]``. A shade of 0 or less is clear, and 1 is full colour.

    ``measurement`` names the scores in QuPath. ``legend`` has those at the shades 0, 0.5 and 1.
    """

    task: str
    label: str
    measurement: str
    scores: np.ndarray
    shades: np.ndarray
    legend: tuple[str, str, str]

    @property
    def title(self) -> str:
        """``colon: tumor``."""
        return f"{self.task}: {self.label}"

    @cached_property
    def top(self) -> np.ndarray:
        """The rows of the top tiles, the highest first."""
        return np.argsort(-self.shades, kind="stable")[:TOP_TILES]


def with_neighbours(scores: np.ndarray, coords: TileCoords) -> np.ndarray:
    """``[N]`` scores, each a fifth of the way to the mean of the tiles that touch it.

    A lesion is seldom one tile and a false alarm often is, yet a lone bright tile still shows.
    """
    near = coords.neighbours()
    touching = near < len(scores)
    steps = scores[near.clip(max=len(scores) - 1)] - scores[:, None]
    pull = (steps * touching).sum(1) / touching.sum(1).clip(1)
    return (scores + _NEIGHBOURS * pull).astype(scores.dtype)


def class_map(task: str, label: str, scores: np.ndarray) -> TileMap:
    """For scores from 0 to 1."""
    return TileMap(task, label, f"{task}/{label}", scores, scores, ("0", "0.5", "1"))


def value_maps(task: str, noun: str, scores: np.ndarray) -> list[TileMap]:
    """For scores around 0.5, the training mean: the tiles that speak for more, and for less."""
    name = f"{task}/{VALUE}"
    return [
        TileMap(task, f"higher {noun}", name, scores, 2 * scores - 1, ("0.5 or less", "0.75", "1")),
        TileMap(task, f"lower {noun}", name, scores, 1 - 2 * scores, ("0.5 or more", "0.25", "0")),
    ]


def attention_map(task: str, shares: np.ndarray) -> TileMap:
    """For attention in which 1 is an even share. It belongs to no class."""
    shades = np.log2(shares.clip(1e-30)) / 2
    legend = "1 or less", "2", "4 or more"
    return TileMap(task, "attention", f"{task}/attention", shares, shades, legend)


def write_geojson(
    path: Path, coords: TileCoords, scores: np.ndarray, named: Mapping[str, np.ndarray] = {}
) -> None:
    """The file of `geojson_pieces`."""
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.writelines(geojson_pieces(coords, scores, named))


def geojson_pieces(
    coords: TileCoords, scores: np.ndarray, named: Mapping[str, np.ndarray]
) -> Iterator[str]:
    """A square for each tile, with the ``[N]`` measurements ``score`` and ``named``.

    QuPath counts level-0 pixels from the corner of the bounds. The text comes in pieces, since
    millions of tiles would not fit in memory as objects.
    """
    columns = {"score": scores, **named}
    corners, side = coords.corners - (coords.bounds or (0, 0))[:2], round(coords.side)

    def square(row: int) -> str:
        x, y = corners[row].tolist()
        ring = [[x, y], [x + side, y], [x + side, y + side], [x, y + side], [x, y]]
        measured = {name: float(str(column[row])) for name, column in columns.items()}
        feature = {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [ring]},
            "properties": {"objectType": "tile", "measurements": measured},
        }
        return ("," if row else "") + "\n" + json.dumps(feature, separators=(",", ":"))

    yield f'{{"type": "FeatureCollection", "note": "{MARK}", "features": ['
    for start in range(0, len(scores), _TILES_AT_ONCE):
        yield "".join(map(square, range(len(scores))[start : start + _TILES_AT_ONCE]))
    yield "\n]}\n"
