"""A map as a picture, over a slide's thumbnail or a blank ground."""

import io
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from histocl.base.writing import MARK
from histocl.data.features.coords import TileCoords
from histocl.report.tile_maps import TileMap

PIXELS = 1400
"""A heatmap's longer side."""

OPACITY = 0.75
"""Of the full colour."""

UNREAD = (70, 70, 70, 200)
"""The colour of a tile that was not read."""

_GLASS, _TISSUE = (244, 244, 244), (212, 212, 216)
_LEGEND_HEIGHT, _LEAST_WIDTH, _MARGIN = 90, 700, 24


@cache
def palette() -> np.ndarray:
    """``[256, 4]`` uint8 RGBA, from the shade 0 to 1.

    This is the upper half of viridis, whose purple would pass for haematoxylin.
    """
    from matplotlib import colormaps

    shades = np.linspace(0, 1, 256)
    return colormaps["viridis"]((1 + shades) / 2, (2.2 * shades**2).clip(0, 1), bytes=True)


def inks(shown: TileMap) -> np.ndarray:
    """``[N]``: each tile's row of `palette`."""
    return (255 * shown.shades.clip(0, 1)).round().astype(int)


def extent(coords: TileCoords) -> tuple[float, ...]:
    """The x, y, width and height that a picture covers: the slide's bounds, or all the tiles."""
    if coords.bounds:
        return coords.bounds
    start = coords.corners.min(0).clip(max=0)
    return (*start.tolist(), *(coords.corners.max(0) + coords.side - start).tolist())


def blank_ground(coords: TileCoords) -> Image.Image:
    """In place of a thumbnail: the tiles in grey."""
    size, boxes = _layout(coords)
    pen = ImageDraw.Draw(ground := Image.new("RGB", size, _GLASS))
    for box in boxes.tolist():
        pen.rectangle(box, _TISSUE)
    return ground


def draw(coords: TileCoords, shown: TileMap, ground: Image.Image) -> Image.Image:
    """The picture covers the `extent`. Top tiles are outlined, unless they have little colour."""
    size, boxes = _layout(coords)
    colours = [tuple(ink) for ink in (palette() * (1, 1, 1, OPACITY)).astype(int).tolist()]
    rows, layer = inks(shown), Image.new("RGBA", size)
    pen = ImageDraw.Draw(layer)
    for box in boxes[len(rows) :].tolist():
        pen.rectangle(box, (*UNREAD[:3], round(UNREAD[3] * OPACITY)))
    for tile in rows.argsort():  # where tiles share a pixel, the highest shows
        pen.rectangle(boxes[tile].tolist(), colours[rows[tile]])
    for box in boxes[shown.top[shown.shades[shown.top] >= 0.5]]:
        pen.rectangle(np.add(box, (-1, -1, 1, 1)).tolist(), outline="black", width=2)
    picture = ground.resize(size)
    picture.paste(layer, mask=layer)
    return picture


def with_title(picture: Image.Image, shown: TileMap, unread: int) -> Image.Image:
    """The picture, with the map's title in its corner."""
    pen, title = ImageDraw.Draw(titled := picture.copy()), " ".join(shown.title.split())
    title += f" (dark grey: {unread:,} tiles that were not read)" if unread else ""
    pen.fontmode = "1"
    *_, right, bottom = pen.textbbox((8, 6), title, _font())
    pen.rectangle((0, 0, right + 8, bottom + 8), _GLASS)
    pen.text((8, 6), title, "black", _font())
    return titled


def with_legend(picture: Image.Image, shown: TileMap) -> Image.Image:
    """The picture, above its colour scale."""
    width, top = max(picture.width, _LEAST_WIDTH), picture.height
    sheet = Image.new("RGB", (width, top + _LEGEND_HEIGHT), "white")
    sheet.paste(picture, ((width - picture.width) // 2, 0))
    length = _LEAST_WIDTH - 2 * _MARGIN
    scale = Image.fromarray(palette()[None]).resize((length, 24))
    sheet.paste(scale, (_MARGIN, top + 16), scale)
    pen = ImageDraw.Draw(sheet)
    pen.rectangle((_MARGIN, top + 16, _MARGIN + length, top + 40), outline="grey")
    for step, (text, anchor) in enumerate(zip(shown.legend, ("la", "ma", "ra"), strict=True)):
        pen.text((_MARGIN + step * length / 2, top + 46), text, "black", _font(), anchor)
    return sheet


def write_jpeg(path: Path, image: Image.Image, quality: int = 85) -> None:
    """Save a new file with the mark. A slide has thousands, so they are not synced one by one."""
    image.save(encoded := io.BytesIO(), "JPEG", quality=quality, comment=MARK)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(exist_ok=False)
    try:
        path.write_bytes(encoded.getbuffer())
    except BaseException:
        path.unlink()  # without the mark, it would pass for the user's
        raise


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Pillow's own font lacks the Greek letters of biomarkers' names."""
    from matplotlib import get_data_path

    return ImageFont.truetype(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 24)


def _layout(coords: TileCoords) -> tuple[tuple[int, int], np.ndarray]:
    """A picture's size, and the first and last pixels of its tiles, the unread ones last."""
    x, y, width, height = extent(coords)
    zoom, starts = PIXELS / max(width, height), coords.of_tissue() - (x, y)
    first, after = (np.round(zoom * edge).astype(int) for edge in (starts, starts + coords.side))
    size = max(1, round(width * zoom)), max(1, round(height * zoom))
    return size, np.c_[first, np.maximum(first, after - 1)]
