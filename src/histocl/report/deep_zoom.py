"""A slide's tissue as a pyramid of JPEG pieces, which a browser can read from disk."""

import math
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from histocl.base.progress import track
from histocl.data.features.coords import TileCoords
from histocl.report.heatmap import write_jpeg
from histocl.slides.reader import Slide

PIECE = 512
MOST_PIECES = 6000
"""Of one level. A level that would need more covers only the surroundings of the top tiles."""

_FINEST_MPP = 0.6  # about 20x; a finer scan is halved until its next half would pass this
_QUALITY = 70

Piece = tuple[int, int]
"""A column and a row."""


class Pyramid:
    """Level 0 has one pixel per ``shrink`` of the slide's, and each next level half as many.

    ``levels`` has each level's pieces. Those from ``first_whole`` on cover all of ``coords``, and
    the finer ones the rows ``top``, or without those all as well. The viewer shows the
    ``thumbnail`` wherever there is no piece.
    """

    def __init__(
        self,
        slide: Slide,
        mpp: float | None,
        thumbnail: Image.Image,
        coords: TileCoords,
        top: np.ndarray | None,
    ) -> None:
        self._slide, self._thumbnail = slide, thumbnail
        self.shrink = 2 ** max(0, math.floor(math.log2(_FINEST_MPP / (mpp or _FINEST_MPP))))
        width, height = (math.ceil(side / self.shrink) for side in slide.bounds[2:])
        self.size = width, height
        self.levels: list[set[Piece]] = []
        self.first_whole = 0
        starts, side = coords.of_tissue() - slide.bounds[:2], coords.side
        for level in range(max(0, math.ceil(math.log2(max(self.size) / PIECE))) + 1):
            pieces = self._covering(starts, side, level)
            if top is not None and len(pieces) > MOST_PIECES:
                reach = PIECE * self.shrink / 2
                pieces = self._covering(starts[top] + side / 2 - reach, 2 * reach, level)
                self.first_whole = level + 1
            self.levels.append(pieces)

    def write(self, folder: Path) -> None:
        """Save ``<level>/<column>_<row>.jpg``. Damaged pieces are taken from the thumbnail."""
        # Depth first, so that a piece can be made of the four below it while few are held.
        order = sorted(
            ((level, piece) for level, pieces in enumerate(self.levels) for piece in pieces),
            key=lambda each: self._place_in_order(*each),
        )
        halves: dict[tuple[int, Piece], Image.Image] = {}
        for level, (column, row) in track(order, f"{self._slide.name}: deep zoom"):
            image = (
                self._read(self._slide, level, column, row) if level <= self.first_whole else None
            )
            image = image or self._from_thumbnail(level, column, row)
            for right, down in product(range(2), repeat=2):
                if half := halves.pop((level - 1, (2 * column + right, 2 * row + down)), None):
                    image.paste(half, (right * PIECE // 2, down * PIECE // 2))
            write_jpeg(folder / str(level) / f"{column}_{row}.jpg", image, _QUALITY)
            if level >= self.first_whole:
                halves[level, (column, row)] = image.reduce(2)

    def piece(self, slide: Slide, level: int, column: int, row: int) -> Image.Image:
        """One piece alone, from the ``slide`` as it is open now, unless the thumbnail will do."""
        is_coarse = self._thumbnail.width * 2**level >= self.size[0]
        image = None if is_coarse else self._read(slide, level, column, row)
        return image or self._from_thumbnail(level, column, row)

    def _covering(self, starts: np.ndarray, side: float, level: int) -> set[Piece]:
        """The pieces that squares of one ``side`` touch, given their ``[N, 2]`` corners."""
        span = PIECE * self.shrink << level
        last = (np.array(self._slide.bounds[2:]) - 1) // span
        steps = np.linspace(0, side - 1, math.ceil(side / span) + 1)
        found: set[Piece] = set()
        for offset in product(steps, repeat=2):
            columns, rows = ((starts + offset) // span).clip(0, last).astype(int).T.tolist()
            found.update(zip(columns, rows, strict=True))
        return found

    def _place_in_order(self, level: int, piece: Piece) -> list[Piece]:
        """The piece's ancestors from the top down, then a mark that follows all its children."""
        above = reversed(range(len(self.levels) - level))
        return [*((piece[0] >> up, piece[1] >> up) for up in above), self.size]

    def _piece_size(self, level: int, column: int, row: int) -> tuple[int, int]:
        width, height = (math.ceil(side / 2**level) for side in self.size)
        return min(PIECE, width - column * PIECE), min(PIECE, height - row * PIECE)

    def _read(self, slide: Slide, level: int, column: int, row: int) -> Image.Image | None:
        span, (x, y) = PIECE * self.shrink << level, slide.bounds[:2]
        pixels = slide.tile(x + column * span, y + row * span, span, PIECE)
        width, height = self._piece_size(level, column, row)
        return None if pixels is None else Image.fromarray(pixels[:height, :width])

    def _from_thumbnail(self, level: int, column: int, row: int) -> Image.Image:
        size = self._piece_size(level, column, row)
        zoom = np.divide(self._thumbnail.size, self.size) * 2**level
        start = np.array([column, row]) * PIECE
        box = np.minimum(zoom * np.array([start, start + size]), self._thumbnail.size)
        return self._thumbnail.resize(size, Image.Resampling.BILINEAR, tuple(box.ravel()))
