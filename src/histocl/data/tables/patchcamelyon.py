"""PatchCamelyon's layout: ``*_x.h5`` of tiles, ``*_y.h5`` of labels, ``*_meta.csv`` of slides.

The tile in row 7 of ``a_x.h5`` has the path ``a_x.h5#7``.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from histocl.base.errors import HistoclError
from histocl.data.tables.read import read_sheet

LABELS = ("normal", "tumor")
_ENDING = "_x.h5"
_TILE = re.compile(r".*_x\.h5#\d+")


def is_images(path: Path) -> bool:
    """Whether the name is that of a file of tiles."""
    return path.name.endswith(_ENDING)


def is_tile(path: Path) -> bool:
    """Whether the path stands for one row of such a file."""
    return bool(_TILE.fullmatch(path.name))


def file_of(tile: Path) -> Path:
    """The file that holds a tile."""
    return tile.with_name(tile.name.rpartition("#")[0])


def tiles_in(path: Path) -> list[Path]:
    """The path of each of a file's tiles."""
    with _dataset(path, "x") as images:
        return [path.with_name(f"{path.name}#{row}") for row in range(len(images))]


def read_tile(tile: Path) -> np.ndarray:
    """``[H, W, 3]`` uint8."""
    with _dataset(file_of(tile), "x") as images:
        if images.ndim != 4 or images.shape[3] != 3 or images.dtype != np.uint8:
            raise HistoclError(f"{file_of(tile)}: 'x' must be [N, H, W, 3] of uint8.")
        return np.asarray(images[int(tile.name.rpartition("#")[2])])


def describe(path: Path) -> list[tuple[Path, str, str | None]]:
    """Each tile's path, its label, and its slide where the ``_meta.csv`` file is there."""
    stem, tiles = path.name.removesuffix(_ENDING), tiles_in(path)
    partner, meta = path.with_name(f"{stem}_y.h5"), path.with_name(f"{stem}_meta.csv")
    with _dataset(partner, "y") as found:
        numbers = found[()].ravel()
    if len(numbers) != len(tiles) or not np.isin(numbers, (0, 1)).all():
        raise HistoclError(f"{partner}: 'y' must hold a 0 or a 1 for each of {len(tiles)} tiles.")
    slides = (
        read_sheet(meta, ["wsi"], 1, "Download it again.").column("wsi") if meta.is_file() else None
    )
    if slides and len(slides) != len(tiles):
        raise HistoclError(f"{meta}: it has {len(slides)} rows for {len(tiles)} tiles.")
    return [
        (tile, LABELS[int(numbers[row])], slides[row] if slides else None)
        for row, tile in enumerate(tiles)
    ]


@contextmanager
def _dataset(path: Path, name: str) -> Iterator[h5py.Dataset]:
    try:
        with h5py.File(path, "r") as file:
            yield file[name]
    except (OSError, KeyError, IndexError) as error:
        raise HistoclError(
            f"{path}: the file is missing, or its dataset '{name}' cannot be read. PatchCamelyon"
            " comes as pairs of _x.h5 and _y.h5 files; unpack both."
        ) from error
