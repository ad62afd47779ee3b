"""The grid of tiles that covers a slide's tissue at a true scale."""

from dataclasses import dataclass

import numpy as np

from histocl.data.fingerprint import Scale
from histocl.errors import HistoclError, UsageError
from histocl.slides.reader import Slide, check_mpp
from histocl.slides.tissue import tissue_mask

_MASK_PIXELS = 8  # along one side of a tile
_LEAST_TISSUE = 0.25
_MOST_ENLARGEMENT = 1.1
_TILE_SIDES = (16, 4096)


@dataclass(frozen=True)
class Tiling:
    """Top-left corners ``[N, 2]`` as (x, y), row by row, and a tile's side; in level-0 pixels."""

    coords: np.ndarray
    side: int


def checked_scale(mpp: float, tile: int) -> Scale:
    """The scale that a user asked for."""
    check_mpp(mpp, "--mpp")
    if not _TILE_SIDES[0] <= tile <= _TILE_SIDES[1]:
        raise UsageError(f"--tile is {tile}. Give {_TILE_SIDES[0]} to {_TILE_SIDES[1]} pixels.")
    return Scale(mpp=mpp, tile=tile)


def find_tiles(slide: Slide, scale: Scale) -> Tiling:
    """The tiles, without overlap, that are at least a quarter tissue."""
    if slide.mpp > scale.mpp * _MOST_ENLARGEMENT:
        raise HistoclError(
            f"{slide.name}: the scan has {slide.mpp:.3g} µm/px, too coarse for {scale}. Use a finer"
            " scan, or extract every slide with a larger --mpp."
        )
    side = round(scale.tile * scale.mpp / slide.mpp)
    x, y, width, height = slide.bounds
    columns, rows = width // side, height // side
    if not columns or not rows:
        raise HistoclError(f"{slide.name}: the image is smaller than one tile. Check its scale.")
    overview = slide.overview(side / _MASK_PIXELS, (columns * _MASK_PIXELS, rows * _MASK_PIXELS))
    cover = tissue_mask(overview).reshape(rows, _MASK_PIXELS, columns, _MASK_PIXELS).mean((1, 3))
    places = np.argwhere(cover >= _LEAST_TISSUE)[:, ::-1]
    if not len(places):
        raise HistoclError(
            f"{slide.name}: no tissue was found. Check that it is a stained section."
        )
    return Tiling(places * side + (x, y), side)
