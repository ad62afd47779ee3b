"""What the pages of a TIFF file are: levels, colours and focal planes, and their pixels' size."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

import numpy as np
from tifffile import TiffFile, TiffPage, TiffPageSeries

from histocl.slides.backends.base import SPLIT, Pair, PixelSize, Unsupported
from histocl.slides.backends.levels import downsample

_ASSOCIATED = re.compile("(?<![a-z])(label|macro|overview|thumbnail|preview)(?![a-z])")
_MOST_MACRO_PIXELS = 8192**2  # a larger image is a scan, whatever its name
_COLOURS = {  # by an OME channel's name, or by its colour as signed RGBA
    **dict.fromkeys(("red", "r", "-16776961"), 0),
    **dict.fromkeys(("green", "g", "16711935"), 1),
    **dict.fromkeys(("blue", "b", "65535"), 2),
}
DYES = "it has a page for each dye, as in fluorescence, and no RGB image. Use a bright-field scan."

Planes = Sequence[Any]
"""One level: a TIFF page of three samples, or a page each for red, green, blue and maybe alpha."""

Pyramid = dict[float, Planes]
"""The levels by their factors, finest first."""
MICRONS = {
    **dict.fromkeys(("um", "μm", "\\u00b5m", "micron", "microns", "micrometer", "micrometre"), 1),
    **{"pm": 1e-6, "å": 1e-4, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6},
    **dict.fromkeys(("in", "inch"), 25_400),
}
"""The length of each unit, by its case-folded name."""

_TAG_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
_NUMBER = r"(\d*[.,]?\d+(?:e[-+]?\d+)?)"
_IN_TEXT = re.compile(  # Aperio's MPP = 0.25, Akoya's <PixelSizeMicrons>, and JSON's "mpp": 0.25
    rf"\b(?:mpp|PixelSizeMicrons|microns_?per_?pixel)\"?\s*[=:>]\s*\"?{_NUMBER}", re.IGNORECASE
)
_MAGNIFICATION = re.compile(rf"(?:AppMag\s*=\s*|<Magnification>|Magnification=\"){_NUMBER}")


def find_pyramids(file: TiffFile) -> tuple[list[Pyramid], list[TiffPage]]:
    """The scan in each focal plane; and the other pages that are not said to be part of it.

    In an OME-TIFF, the scan is the largest image. Labels and macro images are left out.
    """
    first = file.pages.first
    if file.is_qpi and first.samplesperpixel == 1:
        raise Unsupported(DYES)
    stacks: list[list[Planes]] = [[[first]]]
    others, count = [], 1
    if file.is_ome or file.is_imagej or file.is_shaped:
        here = [series for series in file.series if series.keyframe.parent is file]
        plainest = min((s.name for s in here), key=lambda n: len(_ASSOCIATED.findall(n.lower())))
        images = [s for s in here if not _is_associated(s.keyframe, s.name, plainest)]
        scan = max(images, key=lambda s: _area(s.keyframe)) if file.is_ome else here[0]
        numbers = _page_numbers(file, scan)
        levels = scan.levels if file.is_ome or numbers.size > 1 else [scan]
        stacks = [[[level[n] for n in plane] for level in levels] for plane in numbers.tolist()]
        first, count = scan.keyframe, len(scan)
        others = [series.keyframe for series in images if series is not scan]
    if not file.is_ome:
        pages = (page.aspage() for page in file.pages[count:])
        others = [page for page in pages if not _is_associated(page, _text(page), _text(first))]
    if count == 1 and not stacks[0][1:]:
        below = [page.aspage() for page in first.pages or ()]
        below += [page for page in others if page.is_reduced or file.is_svs]
        stacks[0] += [[page] for page in sorted(below, key=_area, reverse=True) if page.is_tiled]
    others = [page for page in others if not (page.is_reduced or page.is_mask)]
    return [_pyramid(file, levels) for levels in stacks], others


def _page_numbers(file: TiffFile, scan: TiffPageSeries) -> np.ndarray:
    """``[focal planes, colours]``, as places in the series."""
    within = "YXSZ" if scan.keyframe.imagedepth > 1 else "YXS"
    sizes = {a: n for a, n in zip(scan.axes, scan.shape, strict=True) if a not in within and n > 1}
    if len(scan) == 1 and scan.keyframe.size == scan.size:  # whatever its axes are called
        sizes = {}
    colours = sizes.get("C", 1) if scan.keyframe.samplesperpixel == 1 else 1
    if colours not in (1, 3, 4):
        raise Unsupported(DYES)
    if (images := math.prod(sizes.values()) // sizes.get("Z", 1) // colours) > 1:
        raise Unsupported(
            f"the file holds {images} scans of one size, and does not call them colours or focal"
            f" planes. {SPLIT}"
        )
    numbers = np.arange(math.prod(sizes.values())).reshape(*sizes.values() or (1,))
    numbers = (numbers.T if list(sizes) == ["C", "Z"] else numbers).reshape(-1, colours)
    return numbers[:, _colour_order(file, scan.keyframe, colours)]


def _colour_order(file: TiffFile, page: TiffPage, colours: int) -> list[int]:
    """Which page is red, green, blue and alpha. That is the order unless one is stated."""
    pixels = ome_pixels(file, page)
    channels = [] if pixels is None else pixels.findall("{*}Channel")
    for key in ("Name", "Color"):
        said = [_COLOURS.get(channel.get(key, "").lower(), 3) for channel in channels]
        if sorted(said) == list(range(colours)):
            return [said.index(colour) for colour in range(colours)]
    return list(range(colours))


def _pyramid(file: TiffFile, levels: Sequence[Planes]) -> Pyramid:
    if any(page is None or page.parent is not file for planes in levels for page in planes):
        raise Unsupported("some of its planes are in other files. Export it as one OME-TIFF.")
    first = levels[0][0].keyframe
    pyramid: Pyramid = {1.0: levels[0]}
    for planes in levels[1:]:
        page = planes[0].keyframe
        stated = coarseness(file, page, first)
        if factor := downsample(size_of(first), size_of(page), tile_size(page), stated):
            pyramid.setdefault(factor, planes)
    return dict(sorted(pyramid.items()))


def coarseness(file: TiffFile, page: TiffPage, first: TiffPage) -> float | None:
    """The page's stated pixel size as a multiple of the first one's."""
    own, base = pixel_sizes(file, page), pixel_sizes(file, first)
    return own[0][0] / base[0][0] if own and base and base[0][0] else None


def _is_associated(page: TiffPage, text: str, scans_text: str) -> bool:
    """Whether an image, unlike the scan, calls itself a label or the like."""
    own, usual = (set(_ASSOCIATED.findall(said.lower())) for said in (text, scans_text))
    return bool(own - usual) and _area(page) <= _MOST_MACRO_PIXELS


def _text(page: TiffPage) -> str:
    return f"{page.description} {page.tags.valueof('PageName')}"


def _area(page: TiffPage) -> int:
    return page.imagewidth * page.imagelength


def size_of(page: TiffPage) -> Pair:
    """Width and height."""
    return page.imagewidth, page.imagelength


def tile_size(page: TiffPage) -> Pair:
    """A strip counts as a wide tile."""
    if page.is_tiled:
        return page.tilewidth, page.tilelength
    return page.imagewidth, page.rowsperstrip


def pixel_sizes(file: TiffFile, page: TiffPage) -> tuple[PixelSize, ...]:
    """Every statement about this page. In an Aperio file, the description alone counts."""
    found = list(_in_ome(file, page) if file.is_ome else _in_text(page))
    return tuple(found if found and file.is_svs else [*found, *_in_tags(file, page)])


def magnification(file: TiffFile) -> float:
    """The objective's power, or 0."""
    found = _MAGNIFICATION.search(file.pages.first.description)
    return float(found[1].replace(",", ".")) if found else 0


def _in_text(page: TiffPage) -> Iterator[PixelSize]:
    if found := _IN_TEXT.search(page.description):
        size = float(found[1].replace(",", "."))
        yield size, size


def _in_ome(file: TiffFile, page: TiffPage) -> Iterator[PixelSize]:
    def along(pixels: ElementTree.Element, axis: str) -> float:
        unit = pixels.get(f"PhysicalSize{axis}Unit", "um").casefold()
        return float(pixels.attrib[f"PhysicalSize{axis}"].replace(",", ".")) * MICRONS[unit]

    if (pixels := ome_pixels(file, page)) is not None:
        with suppress(KeyError, ValueError):  # it then states nothing usable
            yield along(pixels, "X"), along(pixels, "Y" if pixels.get("PhysicalSizeY") else "X")


def ome_pixels(file: TiffFile, page: TiffPage) -> ElementTree.Element | None:
    """The OME-XML element that describes an image of the page's size."""
    size = str(page.imagewidth), str(page.imagelength)
    with suppress(ElementTree.ParseError):
        for pixels in ElementTree.fromstring(file.ome_metadata or "").iterfind(".//{*}Pixels"):
            if (pixels.get("SizeX"), pixels.get("SizeY")) == size:
                return pixels
    return None


def _in_tags(file: TiffFile, page: TiffPage) -> Iterator[PixelSize]:
    """The resolution is in pixels a unit. ImageJ names its unit in the description."""
    unit = (file.imagej_metadata or {}).get("unit") or _TAG_UNITS.get(page.resolutionunit)
    with suppress(KeyError, ZeroDivisionError):
        (x, per_x), (y, per_y) = (page.tags[f"{axis}Resolution"].value for axis in "XY")
        length = MICRONS[str(unit).casefold()]
        if (x, y) != (per_x, per_y) or length == 1:  # writers put 1 where they know nothing
            yield length * per_x / x, length * per_y / y
