"""What every back end offers. Only the scanned image is read: no label, no macro."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

MOST_WHOLE_PIXELS = 10**9  # of an image without tiles, which is decoded whole

Pair = tuple[int, int]
PixelSize = tuple[float, float]
"""A pixel's width and height in micrometres."""
_NOT_IN_BIO_FORMATS = (".isyntax", ".i2syntax", ".kfb", ".sdpc", ".tmap", ".mds", ".mdsx")
SPLIT = (
    "Save each as a file of its own: in QuPath with File > Export images, or with"
    " `bfconvert SLIDE part_%s.ome.tif`."
)


class Unreadable(Exception):
    """The file, or a part of it, cannot be decoded."""


@dataclass(frozen=True)
class Layout:
    """What a file states. ``bounds`` is x, y, width and height in level-0 pixels.

    ``pixel_sizes`` has each statement of the scale, believable or not. ``profile`` is the ICC
    profile.
    """

    size: Pair
    bounds: tuple[int, int, int, int]
    downsamples: tuple[float, ...]
    pixel_sizes: tuple[PixelSize, ...]
    tiled: bool
    magnification: float = 0
    profile: bytes | None = None


class Region(NamedTuple):
    """``[H, W, 3]`` uint8 laid on white, and its ``[H, W]`` uint8 opacity unless all is opaque."""

    colours: np.ndarray
    alpha: np.ndarray | None = None


class Backend(Protocol):
    """One open image. Opening it decodes no pixels."""

    layout: Layout

    def read(self, corner: Pair, level: int, size: Pair) -> Region:
        """``size`` pixels of a level, from ``corner`` in level-0 pixels. Damage raises an error."""

    def close(self) -> None:
        """Release the file."""


def refuse_huge(width: int, height: int) -> None:
    """For an image without tiles."""
    if width * height > MOST_WHOLE_PIXELS:
        raise Unreadable(
            f"a plain image may have {MOST_WHOLE_PIXELS:,} pixels, and this is {width:,} x"
            f" {height:,}: save it as a tiled TIFF"
        )


class Unsupported(Unreadable):
    """The file is of a kind that is not read. The message is whole, with its remedy."""


def kind_by_content(path: Path) -> str | None:
    """``TIFF``, ``CZI`` or ``DICOM``, whatever the file is called."""
    with path.open("rb") as file:
        start = file.read(132)
    if start[128:] == b"DICM":  # first, since a DICOM file may be a TIFF file as well
        return "DICOM"
    if start[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
        return "TIFF"
    return "CZI" if start.startswith(b"ZISRAWFILE") else None


def conversion(path: Path) -> str:
    """How to turn the file into one that is read."""
    if path.suffix.lower() in _NOT_IN_BIO_FORMATS:
        return "Convert it to SVS, tiled TIFF or DICOM with the scanner's own software."
    return (
        "Convert it to OME-TIFF: in QuPath with File > Export images, or with bioformats2raw and"
        " then `raw2ometiff --rgb`."
    )
