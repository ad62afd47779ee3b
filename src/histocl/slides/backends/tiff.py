"""The fast reader, for 8-bit RGB TIFF: Aperio's SVS, Akoya's QPTIFF, OME-TIFF and generic files.

Stored tiles go straight from their codec into the region, and are kept for its neighbours.
"""

import math
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
import simplejpeg
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from histocl.slides.backends.base import Layout, Pair, Region, Unreadable, Unsupported, refuse_huge
from histocl.slides.backends.jpeg import STORED_AS_RGB, is_ycbcr
from histocl.slides.backends.pages import (
    DYES,
    Planes,
    Pyramid,
    magnification,
    pixel_sizes,
    tile_size,
)

_CACHE_PIXELS, _LEAST_CACHED = 2**24, 16
_CONVERTING = (COMPRESSION.JPEG, 33003, 33004, 33005, 34712)  # and JPEG 2000: they undo YCbCr


class TiffBackend:
    """Takes over an open file, for which `is_readable` holds.

    Pixels are read as they are stored, whatever the Orientation tag says. Outlines count them so.
    """

    def __init__(self, file: TiffFile, pyramid: Pyramid) -> None:
        self._file, self._levels = file, list(pyramid.values())
        self._markers: dict[int, bytes] = {}  # by the page's offset
        pages = [planes[0].keyframe for planes in self._levels]
        first, width, height = pages[0], pages[0].imagewidth, pages[0].imagelength
        if not first.is_tiled:
            refuse_huge(width, height)
        self.layout = Layout(
            (width, height),
            (0, 0, width, height),
            tuple(pyramid),
            pixel_sizes(file, first),
            first.is_tiled,
            magnification(file),
            first.iccprofile,
        )
        self._tiles_in_plane = list(map(_tiles_in_plane, pages))
        cached = max(_LEAST_CACHED, _CACHE_PIXELS // math.prod(tile_size(first)))
        self._stored_tile = lru_cache(cached if first.is_tiled else None)(self._decode)
        for fourth in self._levels[0][3:]:
            alpha = self._decode_segment(fourth, int(np.argmax(fourth.databytecounts)))
            if np.sum(alpha == 255) <= np.sum(alpha % 255 > 0):
                raise Unsupported(DYES)

    def read(self, corner: Pair, level: int, size: Pair) -> Region:
        (left, right_share), (top, lower_share) = (
            divmod(round(128 * place / self.layout.downsamples[level]), 128) for place in corner
        )
        if not (right_share or lower_share):
            return self._assemble(level, left, top, *size)
        colours, alpha = self._assemble(level, left, top, size[0] + 1, size[1] + 1)
        shares = right_share, lower_share
        return Region(
            _shifted(colours, *shares), None if alpha is None else _shifted(alpha, *shares)
        )

    def close(self) -> None:
        self._stored_tile.cache_clear()
        self._file.close()

    def fullest_tile(self) -> tuple[Pair, Pair]:
        """The corner and size of level 0's stored tile of most bytes, which will show tissue."""
        page = self._levels[0][0].keyframe
        wide, tall = tile_size(page)
        number = int(np.argmax(page.databytecounts[: self._tiles_in_plane[0]]))
        row, column = divmod(number, math.ceil(page.imagewidth / wide))
        return (column * wide, row * tall), (wide, tall)

    def _assemble(self, level: int, left: int, top: int, width: int, height: int) -> Region:
        page = self._levels[level][0].keyframe
        wide, tall = tile_size(page)
        across = math.ceil(page.imagewidth / wide)
        colours, filled = np.empty((height, width, 3), np.uint8), []
        rows = _overlaps(top, height, tall, page.imagelength)
        columns = _overlaps(left, width, wide, page.imagewidth)
        for (row, from_rows, to_rows), (column, from_columns, to_columns) in product(rows, columns):
            if (tile := self._stored_tile(level, row * across + column)) is not None:
                colours[to_rows, to_columns] = tile[from_rows, from_columns]
                filled.append((to_rows, to_columns))
        if sum((y.stop - y.start) * (x.stop - x.start) for y, x in filled) == width * height:
            return Region(colours)
        alpha = np.zeros((height, width), np.uint8)
        for place in filled:
            alpha[place] = 255
        colours[alpha == 0] = 255
        return Region(colours, alpha)

    def _decode(self, level: int, number: int) -> np.ndarray | None:
        """``[H, W, 3]`` uint8, or None where nothing was scanned."""
        pages, each = self._levels[level], self._tiles_in_plane[level]
        each *= math.ceil(pages[0].keyframe.imagedepth / pages[0].keyframe.tiledepth)
        parts = [(page, n) for page in pages for n in range(number, len(page.dataoffsets), each)]
        if not parts:
            raise Unreadable("the file lists too few tiles")
        if not all(page.databytecounts[index] for page, index in parts):
            return None
        planes = [self._decode_segment(*part) for part in parts]
        colours = np.concatenate(planes[:3], -1) if planes[1:] else planes[0]
        if planes[3:]:  # alpha
            return (255 - (255 - colours) * (planes[3] / 255)).round().astype(np.uint8)
        return colours

    def _decode_segment(self, page: Any, index: int) -> np.ndarray:
        self._file.filehandle.seek(page.dataoffsets[index])
        data, kind = self._file.filehandle.read(page.databytecounts[index]), page.keyframe
        if len(data) < page.databytecounts[index]:
            raise Unreadable("the file ends too early")
        if kind.compression != COMPRESSION.JPEG:
            return kind.decode(data, index)[0][0]
        tables = (page.jpegtables or b"")[2:-2]
        grey = kind.samplesperpixel == 1 or kind.planarconfig == 2
        if page.offset not in self._markers:
            tagged = kind.photometric == PHOTOMETRIC.RGB and not grey
            rgb = tagged and not is_ycbcr(data[:2] + tables + data[2:])
            self._markers[page.offset] = STORED_AS_RGB if rgb else b""
        stream = data[:2] + self._markers[page.offset] + tables + data[2:]
        # Unlike tifffile's codec, this one raises on a corrupt stream, and does not paint it grey.
        return simplejpeg.decode_jpeg(stream, "GRAY" if grey else "RGB", strict=True)


def is_readable(file: TiffFile, pyramid: Pyramid) -> bool:
    """Whether every level is 8-bit RGB, in a codec that is known here."""

    def fits(planes: Planes) -> bool:
        page = planes[0].keyframe
        jpeg = page.compression == COMPRESSION.JPEG
        ycbcr = page.photometric == PHOTOMETRIC.YCBCR and page.compression in _CONVERTING
        return bool(
            (page.bitspersample, page.dtype) == (8, np.uint8)
            and page.samplesperpixel == (1 if planes[1:] else 3)
            and (page.photometric == PHOTOMETRIC.RGB or ycbcr or planes[1:])
            and not (jpeg and ycbcr and page.planarconfig == 2)
            and page.compression != COMPRESSION.OJPEG
            # OpenSlide fills a gap in Aperio's levels from the level below.
            and (not file.is_svs or all(page.databytecounts))
        )

    return all(map(fits, pyramid.values()))


def _tiles_in_plane(page: TiffPage) -> int:
    wide, tall = tile_size(page)
    return math.ceil(page.imagewidth / wide) * math.ceil(page.imagelength / tall)


def _overlaps(start: int, length: int, step: int, end: int) -> list[tuple[int, slice, slice]]:
    """Along one axis: each stored tile that a span meets, its part, and that part of the span."""
    first, last = max(start, 0), min(start + length, end)
    found = []
    for number in range(first // step, math.ceil(last / step)) if first < last else ():
        edge = number * step
        low, high = max(first, edge), min(last, edge + step)
        found.append((number, slice(low - edge, high - edge), slice(low - start, high - start)))
    return found


def _shifted(pixels: np.ndarray, right: int, down: int) -> np.ndarray:
    """Moved by so many 128ths of a pixel, and so one smaller each way. OpenSlide blends alike."""
    wide = pixels.astype(np.uint16)
    wide = (wide[:, :-1] * (128 - right) + wide[:, 1:] * right).astype(np.uint32)
    return ((wide[:-1] * (128 - down) + wide[1:] * down + 2**13) >> 14).astype(np.uint8)
