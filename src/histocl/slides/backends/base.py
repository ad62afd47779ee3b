"""What every back end offers. Only the scanned image is read: no label, no macro."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

MOST_WHOLE_PIXELS = 10**9  # of an image without tiles, which is decoded whole

Pair = tuple[int, int]
PixelSize = tuple[float, float]
"""A pixel's width and height in micrometres."""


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
