"""The ways in which a TIFF file states the size of its pixels."""

import re
from collections.abc import Iterator
from contextlib import suppress
from xml.etree import ElementTree

from tifffile import TiffFile, TiffPage

from histocl.slides.backends.base import PixelSize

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
