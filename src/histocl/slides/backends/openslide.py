"""OpenSlide, for the scanners' own formats and DICOM; and through it Pillow, for plain images."""

import math
from pathlib import Path

import numpy as np
import openslide
from PIL import Image

from histocl.slides.backends.base import Layout, Pair, Region, Unreadable, refuse_huge
from histocl.slides.backends.levels import downsample
from histocl.slides.backends.pages import MICRONS

_BY_SIZE = ("aperio", "dicom", "generic-tiff")  # OpenSlide knows other vendors' factors
_MOST_EARLIER = 256  # pixels of a level


class OpenSlideBackend:
    """Any file that OpenSlide recognises."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._image: openslide.OpenSlide | None
        self._image = image = openslide.OpenSlide(path)

        def stated(key: str, otherwise: float = 0) -> float:
            return float(image.properties.get(f"openslide.{key}", otherwise))

        whole = zip(("x", "y", "width", "height"), (0, 0, *image.dimensions), strict=True)
        x, y, width, height = (int(stated(f"bounds-{key}", value)) for key, value in whole)
        self._levels = _trusted_levels(image, path)
        across = stated("mpp-x")
        self.layout = Layout(
            image.dimensions,
            (x, y, width, height),
            tuple(factor for _, factor, _ in self._levels),
            ((across, stated("mpp-y", across)),) if across else (),
            tiled=True,
            magnification=stated("objective-power"),
            profile=image.read_region((0, 0), 0, (0, 0)).info.get("icc_profile"),
        )

    def read(self, corner: Pair, level: int, size: Pair) -> Region:
        image = self._image = self._image or openslide.OpenSlide(self._path)
        number, factor, assumed = self._levels[level]
        (x, left), (y, top) = (_asked_for(place, factor, assumed) for place in corner)
        try:
            found = image.read_region((x, y), number, (size[0] + left, size[1] + top))
        except openslide.OpenSlideError:
            self.close()  # after one error, OpenSlide fails every read until it is opened again
            raise
        return on_white(found.crop((left, top, *found.size)) if left or top else found)

    def close(self) -> None:
        if self._image:
            self._image.close()
        self._image = None


def _asked_for(place: int, factor: float, assumed: float) -> Pair:
    """Along one axis: what to give OpenSlide for a level-0 place, and how many pixels to cut off.

    OpenSlide divides a whole number by its own factor, and blurs what falls between two pixels. So
    the read starts a little earlier, where that division comes out even.
    """
    if math.isclose(factor, assumed):
        return place, 0
    earlier = np.arange(min(max(0, int(place / factor)), _MOST_EARLIER) + 1)
    starts = (place / factor - earlier) * assumed
    best = int(np.argmin(np.maximum(abs(starts - starts.round()), assumed / 300)))
    return round(starts[best]), best


def _trusted_levels(image: openslide.OpenSlide, path: Path) -> list[tuple[int, float, float]]:
    """Each level's number, its true factor, and the factor that OpenSlide assumes."""
    vendor, stated = image.properties.get("openslide.vendor"), {}
    if vendor == "dicom":
        from histocl.slides.backends.dicom import stated_downsamples  # pydicom is slow to import

        stated = stated_downsamples(path, image.dimensions)
    levels = []
    for number, size in enumerate(image.level_dimensions):
        assumed = image.level_downsamples[number]
        factor: float | None = assumed
        if number and vendor in _BY_SIZE:
            key = f"openslide.level[{number}].tile-"
            wide, tall = (int(image.properties.get(key + side, 1)) for side in ("width", "height"))
            factor = downsample(image.dimensions, size, (wide, tall), stated.get(size))
        if factor:
            levels.append((number, factor, assumed))
    return levels


def on_white(image: Image.Image) -> Region:
    """An RGBA image as a region."""
    alpha = image.getchannel("A")
    if alpha.getextrema() == (255, 255):
        return Region(np.asarray(image.convert("RGB")))
    colours = Image.new("RGB", image.size, "white")
    colours.paste(image, mask=alpha)
    return Region(np.asarray(colours), np.asarray(alpha))


class PlainBackend:
    """The first read decodes the whole image."""

    def __init__(self, path: Path) -> None:
        Image.MAX_IMAGE_PIXELS = None
        with Image.open(path) as image:
            refuse_huge(*image.size)
            if image.mode.startswith(("I", "F")):  # converting would clip them to white
                raise Unreadable("it has more than 8 bits a channel: save it as RGB")
            across, down = map(float, image.info.get("dpi", (0, 0)))
            inch = MICRONS["inch"]
            self.layout = Layout(
                image.size,
                (0, 0, *image.size),
                (1.0,),
                ((inch / across, inch / down),) if across > 1 and down > 1 else (),
                tiled=False,
                profile=image.info.get("icc_profile"),
            )
        self._image = openslide.ImageSlide(path)

    def read(self, corner: Pair, level: int, size: Pair) -> Region:
        return on_white(self._image.read_region(corner, level, size))

    def close(self) -> None:
        self._image.close()
