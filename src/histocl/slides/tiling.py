"""The grid of tiles that covers a slide's tissue at a true scale."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from histocl.data.fingerprint import MOST_TILES, Scale, check_mpp
from histocl.errors import HistoclError, UsageError
from histocl.slides.overview import Overview
from histocl.slides.reader import Slide
from histocl.slides.regions import Regions
from histocl.slides.tissue import find_tissue

_MASK_PIXELS = 8  # along one side of a tile, unless the overview would then be too large
_MOST_OVERVIEW, _LEAST_PICTURE = 2048**2, 700
_LEAST_TISSUE, _MOST_INK, _LEAST_OUTLINED, _LEAST_VISIBLE = 0.25, 0.25, 0.5, 0.5  # shares of a tile
_CLOSE_UP_PIXELS = 64
_MOST_ENLARGEMENT = 1.1
_TILE_SIDES = (16, 4096)
_KEPT, _LEFT_OUT, _BLURRED, _DAMAGED = (0, 150, 60), (220, 0, 0), (0, 110, 255), (255, 140, 0)


@dataclass(frozen=True)
class Tiling:
    """``kept`` ``[rows, columns]`` marks tiles of ``side`` level-0 pixels, from ``origin``.

    ``left_out`` marks those that are not glass and yet not kept, such as tiles under ink.
    """

    kept: np.ndarray
    left_out: np.ndarray
    side: int
    origin: tuple[int, int]
    overview: Overview

    def coords(self) -> np.ndarray:
        """Top-left corners ``[N, 2]`` as (x, y), row by row."""
        return np.argwhere(self.kept)[:, ::-1] * self.side + self.origin

    def grid(self, coords: np.ndarray) -> np.ndarray:
        """``[rows, columns]``, marking the tiles at these ``[N, 2]`` corners."""
        marked = np.zeros_like(self.kept)
        marked[*((coords - self.origin) // self.side).T[::-1]] = True
        return marked

    def picture(self, blurred: np.ndarray | None = None) -> Image.Image:
        """The overview, with the kept tiles outlined and the rest dimmed.

        ``blurred`` has the ``[N, 2]`` corners of tiles to tint.
        """
        pixels = self.overview.pixels
        shown = np.where(self._grown(self.kept)[..., None], pixels, pixels - pixels // 4)
        if blurred is not None:
            tinted = self._grown(self.grid(blurred))
            shown[tinted] = shown[tinted] // 2 + np.array(_BLURRED, np.uint8) // 2
        for tiles, colour in ((self.left_out, _LEFT_OUT), (self.kept, _KEPT)):
            around = np.pad(inside := self._grown(tiles), 2)
            core = around[:-4, 2:-2] & around[4:, 2:-2] & around[2:-2, :-4] & around[2:-2, 4:]
            shown[inside & ~core] = colour
        shown[self.overview.damaged] = _DAMAGED
        return Image.fromarray(shown)

    def _grown(self, tiles: np.ndarray) -> np.ndarray:
        """From the grid to the overview's pixels."""
        each = round(self.side / self.overview.shrink)
        grown = np.zeros_like(self.overview.scanned)
        grown[: len(tiles) * each, : tiles.shape[1] * each] = tiles.repeat(each, 0).repeat(each, 1)
        return grown


def checked_scale(mpp: float, tile: int) -> Scale:
    """The scale that a user asked for."""
    check_mpp(mpp, "`mpp=`")
    if not _TILE_SIDES[0] <= tile <= _TILE_SIDES[1]:
        raise UsageError(f"`tile=` is {tile}. Give {_TILE_SIDES[0]} to {_TILE_SIDES[1]} pixels.")
    return Scale(mpp=mpp, tile=tile)


def find_tiles(slide: Slide, scale: Scale, regions: Regions | None = None) -> Tiling:
    """The tiles, without overlap, that have enough tissue and little ink. There may be none."""
    if slide.mpp > scale.mpp * _MOST_ENLARGEMENT:
        raise HistoclError(
            f"{slide.name}: the scan has {slide.mpp:.3g} µm/px, too coarse for {scale}. Use a finer"
            " scan, or extract every slide with a larger `mpp=`."
        )
    side = round(scale.tile * scale.mpp / slide.mpp)
    x, y, width, height = slide.bounds
    columns, rows = width // side, height // side
    if not columns or not rows:
        raise HistoclError(f"{slide.name}: the image is smaller than one tile. Check its scale.")
    if columns * rows > MOST_TILES:
        raise HistoclError(
            f"{slide.name}: the slide has room for {columns * rows:,} {scale}, and the limit is"
            f" {MOST_TILES:,}. Check its scale, or use a larger `mpp=` or `tile=`."
        )
    origin = regions.origin(slide.bounds, slide.mpp) if regions else (0, 0)
    each = max(1, min(_MASK_PIXELS, int((_MOST_OVERVIEW / (columns * rows)) ** 0.5)))
    # A small slide is read more finely than its mask needs, for the picture's sake.
    finer = max(1, min(side // each, _LEAST_PICTURE // (each * max(columns, rows))))
    overview = Overview(slide, side / (each * finer))
    pixels = np.asarray(Image.fromarray(overview.pixels).reduce(finer))

    def close_ups(places: np.ndarray, microns: float) -> list[np.ndarray | None]:
        span = max(_CLOSE_UP_PIXELS, round(microns / slide.mpp))
        corners = (places[:, ::-1] + 0.5) * side / each + (x, y) - span / 2
        return slide.tiles(corners.astype(int).tolist(), span, _CLOSE_UP_PIXELS)

    def share(mask: np.ndarray) -> np.ndarray:
        return mask[: rows * each, : columns * each].reshape(rows, each, columns, each).mean((1, 3))

    scanned = overview.scanned[::finer, ::finer]
    found = find_tissue(pixels, scanned, close_ups, slide.mpp * side / each, slide.mpp)
    # Damage may hide tissue, so those tiles are tried, and counted if they cannot be read.
    tissue = found.tissue | overview.damaged[::finer, ::finer]
    kept = (share(tissue) >= _LEAST_TISSUE) & (share(found.ink) <= _MOST_INK)
    left_out = ~kept & (share(found.visible) >= _LEAST_VISIBLE)
    if regions:
        outlined = share(regions.mask(tissue.shape, side / each, origin)) >= _LEAST_OUTLINED
        if kept.any() and not (kept & outlined).any():
            raise HistoclError(
                f"{slide.name}: no tile of tissue lies half inside the outlines in {regions.name}."
                " Check that they were drawn on this slide, and are in its pixels."
            )
        kept, left_out = kept & outlined, left_out & outlined
    return Tiling(kept, left_out, side, (x, y), overview)
