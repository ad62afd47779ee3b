"""The grid of tiles that covers a slide's tissue at a true scale."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from PIL import Image

from histocl.base.errors import HistoclError, UsageError
from histocl.base.progress import track
from histocl.data.fingerprint import MOST_TILES, Scale, check_mpp
from histocl.slides.backends.base import Unreadable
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
_UNREAD = (70, 70, 70)
_PIECE, _LEAST_PIECE, _STORED_TILE = 2048, 32, 512  # pixels of the level that is read
_MOST_FAILURES = 5000


class Overview:
    """The slide's bounds at one pixel per ``shrink`` level-0 pixels.

    ``pixels`` is ``[H, W, 3]`` uint8. ``scanned`` and ``damaged`` are ``[H, W]`` booleans.
    """

    def __init__(self, slide: Slide, shrink: float) -> None:
        self.shrink, self._slide, self._failures = shrink, slide, 0
        width, height = (math.ceil(side / shrink - 1e-6) for side in slide.bounds[2:])
        self.pixels = np.full((height, width, 3), 255, np.uint8)
        self.scanned, self.damaged = np.zeros((2, height, width), bool)
        level = slide.level_for(shrink)
        step = max(1, int(_PIECE * slide.downsamples[level] / shrink))
        corners = list(product(range(0, height, step), range(0, width, step)))
        for top, left in track(corners, f"{slide.name}: overview"):
            self._fill(top, left, min(step, height - top), min(step, width - left), level)

    def _fill(self, top: int, left: int, height: int, width: int, level: int) -> None:
        x, y = self._slide.bounds[:2]
        corner = x + round(left * self.shrink), y + round(top * self.shrink)
        place = np.s_[top : top + height, left : left + width]
        try:
            piece = self._slide.read(corner, self.shrink, (width, height), level)
        except Unreadable as error:
            self._failures += 1
            if self._failures > _MOST_FAILURES:
                raise HistoclError(
                    f"{self._slide.name}: much of the image is damaged ({error}). Copy or scan it"
                    " again."
                ) from error
            self._work_around(top, left, height, width, level)
        else:
            self.pixels[place], self.scanned[place] = piece[..., :3], piece[..., 3] == 255

    def _work_around(self, top: int, left: int, height: int, width: int, level: int) -> None:
        """Close in on the damage, and look for the same place in the next finer level."""
        span = max(height, width) * self.shrink / self._slide.downsamples[level]
        if span > (_STORED_TILE if level else _LEAST_PIECE) and height * width > 1:
            rows = (top, height // 2), (top + height // 2, height - height // 2)
            columns = (left, width // 2), (left + width // 2, width - width // 2)
            for (y, tall), (x, wide) in product(rows, columns):
                if tall and wide:
                    self._fill(y, x, tall, wide, level)
        elif level:
            self._fill(top, left, height, width, level - 1)
        else:
            self.damaged[top : top + height, left : left + width] = True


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

    def picture(
        self, blurred: np.ndarray | None = None, unread: np.ndarray | None = None
    ) -> Image.Image:
        """The overview, with the kept tiles outlined and the rest dimmed.

        ``blurred`` and ``unread`` have the ``[N, 2]`` corners of tiles to tint blue and grey.
        """
        pixels = self.overview.pixels
        shown = np.where(self._grown(self.kept)[..., None], pixels, pixels - pixels // 4)
        for corners, tint in ((blurred, _BLURRED), (unread, _UNREAD)):
            if corners is not None:
                tinted = self._grown(self.grid(corners))
                shown[tinted] = shown[tinted] // 2 + np.array(tint, np.uint8) // 2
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
