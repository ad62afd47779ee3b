"""OpenSlide and Pillow behind one face. Only the scanned image is read: no label, no macro."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openslide
from PIL import Image

from histocl.data.names import IMAGE_SUFFIXES

_MOST_PLAIN_PIXELS = 10**9  # decoded whole, at 4 bytes each


class Unreadable(Exception):
    """The file, or a part of it, cannot be decoded."""


@dataclass(frozen=True)
class Layout:
    """What a file states. ``bounds`` is x, y, width and height in level-0 pixels; 0 is unstated."""

    size: tuple[int, int]
    bounds: tuple[int, int, int, int]
    downsamples: tuple[float, ...]
    mpp: tuple[float, float]
    magnification: float
    tiled: bool


class Decoder:
    """Holds one open image."""

    def __init__(self) -> None:
        self._path = Path()
        self._image: openslide.AbstractSlide | None = None

    def open(self, path: Path) -> Layout:
        """Open the file without decoding its pixels."""
        self._path, self._image = path, (image := _open(path))

        def stated(key: str, otherwise: float = 0) -> float:
            return float(image.properties.get(f"openslide.{key}", otherwise))

        whole = zip(("x", "y", "width", "height"), (0, 0, *image.dimensions), strict=True)
        x, y, width, height = (int(stated(f"bounds-{key}", value)) for key, value in whole)
        return Layout(
            image.dimensions,
            (x, y, width, height),
            tuple(image.level_downsamples),
            (stated("mpp-x"), stated("mpp-y", stated("mpp-x"))),
            stated("objective-power"),
            isinstance(image, openslide.OpenSlide),
        )

    def load(self) -> None:
        """Decode a plain image, so that a damaged one fails once and not in every region."""
        if isinstance(self._image, openslide.ImageSlide):
            self._image.read_region((0, 0), 0, (1, 1))

    def read(
        self, corner: tuple[int, int], level: int, box: tuple[float, float], size: tuple[int, int]
    ) -> np.ndarray:
        """``box`` pixels of a level, resampled to ``size``: ``[height, width, 4]`` uint8.

        The colours are laid on white, and the last channel is 0 where nothing was scanned.
        """
        image = self._image = self._image or _open(self._path)
        try:
            region = image.read_region(corner, level, (math.ceil(box[0]), math.ceil(box[1])))
        except openslide.OpenSlideError:
            self.close()  # after one error, OpenSlide fails every read until it is opened again
            raise
        if region.getchannel("A").getextrema() == (255, 255):
            if box != size:
                region = region.convert("RGB").resize(size, Image.Resampling.BICUBIC, (0, 0, *box))
                region = region.convert("RGBA")
            return np.asarray(region)
        colours = Image.new("RGB", region.size, "white")
        colours.paste(region, mask=region)
        colours = colours.resize(size, Image.Resampling.BICUBIC, (0, 0, *box))
        colours.putalpha(region.resize(size, Image.Resampling.NEAREST).getchannel("A"))
        return np.asarray(colours)

    def close(self) -> None:
        """Release the file."""
        if self._image:
            self._image.close()
        self._image = None


def _open(path: Path) -> openslide.AbstractSlide:
    if path.suffix.lower() not in IMAGE_SUFFIXES or openslide.OpenSlide.detect_format(path):
        return openslide.OpenSlide(path)
    Image.MAX_IMAGE_PIXELS = None
    with Image.open(path) as image:
        if image.width * image.height > _MOST_PLAIN_PIXELS:
            raise Unreadable(
                f"a plain image may have {_MOST_PLAIN_PIXELS:,} pixels, and this is {image.width:,}"
                f" x {image.height:,}: save it as a tiled TIFF"
            )
        if image.mode.startswith(("I", "F")):  # converting would clip them to white
            raise Unreadable("it has more than 8 bits a channel: save it as RGB")
    return openslide.ImageSlide(path)
