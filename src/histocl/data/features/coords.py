"""Where a bag's tiles lie on their slide, from the coordinates that each tool writes."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from histocl.base.errors import HistoclError
from histocl.data.features.container import SOLE
from histocl.data.features.origins import HeldBag, Origin, opened
from histocl.data.tables.frames import cell_text
from histocl.data.tables.rows import parse_number

UNREAD = "unread"
"""The array of a feature file that holds the corners of the tiles that were not read."""


@dataclass(frozen=True)
class TileCoords:
    """Top-left corners ``[N, 2]`` as (x, y), and a tile's side: in level-0 pixels, or in µm.

    ``bounds`` is the slide's x, y, width and height, where they are known. ``unread``
    ``[M, 2]`` has the corners of the tissue's other tiles, if only a part of them was read.
    """

    corners: np.ndarray
    side: float
    in_microns: bool = False
    bounds: tuple[int, int, int, int] | None = None
    unread: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int64))

    def of_tissue(self) -> np.ndarray:
        """``[N + M, 2]``: the ``corners``, and then the ``unread`` ones."""
        return np.concatenate([self.corners, self.unread])

    def in_pixels(self, mpp: float | None) -> "TileCoords":
        """In level-0 pixels, if they are so already or the scan's µm per pixel is known."""
        if not self.in_microns or not mpp:
            return self
        corners = (self.corners / mpp).round().astype(np.int64)
        return replace(self, corners=corners, side=self.side / mpp, in_microns=False)

    def neighbours(self) -> np.ndarray:
        """``[N, 8]``: the rows of the tiles that touch each tile, filled up with the number N."""
        from scipy.spatial import KDTree

        tree = KDTree(self.corners)
        _, near = tree.query(self.corners, k=range(2, 10), distance_upper_bound=1.5 * self.side)
        return np.asarray(near)


FindCoords = Callable[[], TileCoords | None]
"""Reads a bag's coords, which few tasks need."""


def no_coords() -> None:
    """The `FindCoords` of an input that has none."""


def read_coords(origins: Iterable[Origin], tiles: int, key: str | None = None) -> TileCoords | None:
    """The coords of a bag of so many tiles, from a slide's files. A stated size goes first.

    CLAM's .pt files have none and its .h5 files no size, but its file of patches has both.
    """
    origins = list(origins)
    beside = (path.with_suffix(".index.npz") for path in origins[:1] if isinstance(path, Path))
    found = None
    for origin in dict.fromkeys([*origins, *filter(Path.is_file, beside)]):
        corners = None
        with suppress(HistoclError), opened(origin) as container:
            name = container.choose(key) if container.candidates() else SOLE
            corners = container.corners(name)
            if corners is not None and len(corners) == tiles and np.isfinite(corners).all():
                said = container.attributes(name)
                coords = _coords(corners, said)
                if "histocl_format" in said and UNREAD in container.arrays:
                    coords = replace(coords, unread=container.arrays[UNREAD][()])
                if found is None:
                    found = coords
                if _stated_side(said) and _same_places(coords, found):
                    found = replace(coords, corners=found.corners)
                    break
                continue
        if corners is not None and isinstance(origin, HeldBag):
            raise HistoclError(
                f"{origin.name}: the coords must be finite, and [{tiles}, 2] like the bag's tiles."
            )
    return found if found and 0 < found.side < np.inf else None


def _same_places(one: TileCoords, other: TileCoords) -> bool:
    """Whether two files list the same tiles, in any order."""
    return np.array_equal(np.sort(one.corners, axis=0), np.sort(other.corners, axis=0))


def _coords(corners: np.ndarray, said: Mapping[str, Any]) -> TileCoords:
    corners = corners.astype(np.float64 if corners.dtype.kind == "f" else np.int64)
    side = _stated_side(said) or _stride(corners)
    if _in_microns(said):
        return TileCoords(corners, side, in_microns=True)
    if cell_text(said.get("anchor")) == "centre":
        corners = corners - int(side // 2)
    whole = 0, 0, said.get("level0_width", 0), said.get("level0_height", 0)
    x, y, width, height = map(int, said.get("slide_bounds", whole))
    return TileCoords(corners, side, bounds=(x, y, width, height) if width and height else None)


def _in_microns(said: Mapping[str, Any]) -> bool:
    unit = cell_text(said.get("unit", "um" if "stamp_version" in said else "")).casefold()
    return unit in ("um", "\N{GREEK SMALL LETTER MU}m") or unit.startswith("micro")


def _stated_side(said: Mapping[str, Any]) -> float:
    """A tile's side in the unit of the coordinates; 0 if the file does not say."""

    def number(*names: str) -> float:
        cells = (cell_text(np.ravel(said[name])[0]) for name in names if name in said)
        return next(filter(None, map(parse_number, cells)), 0.0)

    if _in_microns(said):
        return number("tile_size_um", "tile_size")
    if side := number("patch_size_level0", "patch_size_lv0", "tile_size_level0"):
        return side
    pixels = number("patch_size", "tile_size", "tile_size_px", "tile_px")
    if factor := number("downsample", "level_downsample"):
        return pixels * factor
    if (base := number("level0_magnification")) and (read_at := number("target_magnification")):
        return pixels * base / read_at
    # Pixels of another level or scale cannot be converted without the slide.
    resampled = number("patch_level", "level", "mpp", "target_magnification", "tile_size_um")
    return 0.0 if resampled else pixels


def _stride(corners: np.ndarray) -> float:
    """The commonest step between neighbours in a row or a column; 0 if there are none."""
    steps = []
    for x, y in (corners.T, corners.T[::-1]):
        order = np.lexsort((x, y))
        steps.append(np.diff(x[order])[np.diff(y[order]) == 0])
    found = np.concatenate(steps)
    values, counts = np.unique(found[found > 0], return_counts=True)
    return float(values[counts.argmax()]) if len(values) else 0.0
