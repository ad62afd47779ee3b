"""A whole slide image with a trusted scale."""

import io
import math
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageCms
from torch.nn import functional as F

from histocl.base.errors import HistoclError
from histocl.data.fingerprint import is_plausible, same_mpp
from histocl.slides.backends.base import Layout, Unreadable, Unsupported
from histocl.slides.isolation import Crash, IsolatedDecoder

_MOST_PIXELS = 250 * 10**9
_PIXELS_A_CALL = 2**21
_LEVEL_SLACK = 1.02
_GIVE_SCALE = "Pass `slide_mpp=`, or `slide_list=` with an mpp column."


class Slide:
    """Reads regions. Positions and sizes are in level-0 pixels. Use it in a ``with`` block.

    ``mpp`` replaces the file's µm per pixel. With ``icc``, colours go from the file's ICC profile
    to sRGB; a file without a profile is taken to be in sRGB.
    """

    def __init__(self, path: Path, mpp: float | None = None, icc: bool = False) -> None:
        self.path, self.name, self._given_mpp, self._icc = path, path.name, mpp, icc
        self._one_call = threading.Lock()  # held until the decoder's answer has been copied
        self._decoder = IsolatedDecoder.borrow()
        try:
            self.layout = self._open()
            self._coloured = self._colour_conversion()
        except HistoclError:
            self._decoder.give_back()
            raise
        self.size, self.bounds = self.layout.size, self.layout.bounds
        self.downsamples = self.layout.downsamples

    def __enter__(self) -> "Slide":
        return self

    def __exit__(self, *_: object) -> None:
        self._decoder.give_back()

    def again(self) -> "Slide | None":
        """The slide with a decoder of its own; None for a plain image, which is decoded whole."""
        return Slide(self.path, self._given_mpp, self._icc) if self.layout.tiled else None

    def interrupt(self) -> None:
        """End a read that another thread is waiting for."""
        if self._one_call.locked():
            self._decoder.kill()

    @property
    def stated_mpp(self) -> float | None:
        """The file's own µm per pixel, if it is believable and the file agrees with itself."""
        sides = [side for pair in self._believable() for side in pair]
        return sides[0] if sides and all(same_mpp(sides[0], side) for side in sides) else None

    @property
    def mpp(self) -> float:
        """The user's µm per pixel, or else the file's. A magnification is too vague to stand in."""
        if found := self._given_mpp or self.stated_mpp:
            return found
        if believable := self._believable():
            if oblong := [pair for pair in believable if not same_mpp(*pair)]:
                raise HistoclError(
                    f"{self.name}: the pixels are not square, at {oblong[0][0]:.3g} x"
                    f" {oblong[0][1]:.3g} µm. If that is wrong: {_GIVE_SCALE}"
                )
            raise HistoclError(
                f"{self.name}: the file's description gives {believable[0][0]:.3g} µm/px, and its"
                f" resolution tags {believable[-1][0]:.3g}. Say which is right. {_GIVE_SCALE}"
            )
        sizes, power = self.layout.pixel_sizes, self.layout.magnification
        said = (
            f"{sizes[0][0]:.4g} µm/px, which no scanner makes" if sizes else "no microns per pixel"
        )
        hint = f" It states {power:g}x, which is often about {10 / power:.2g}." if power > 0 else ""
        raise HistoclError(f"{self.name}: the file gives {said}.{hint} {_GIVE_SCALE}")

    def level_for(self, shrink: float) -> int:
        """The smallest level that has the detail for one pixel per ``shrink``."""
        enough = (n for n, own in enumerate(self.downsamples) if own <= shrink * _LEVEL_SLACK)
        return max(enough, default=0)

    def read(
        self, corner: tuple[int, int], shrink: float, size: tuple[int, int], level: int
    ) -> np.ndarray:
        """``[height, width, 4]`` uint8, one pixel per ``shrink``. Damage raises `Unreadable`.

        The last channel is 0 where nothing was scanned.
        """
        box = tuple(side * shrink / self.downsamples[level] for side in size)
        with self._one_call:
            piece = self._call("reduced", corner, level, box, size)
            return np.dstack([self._coloured(piece[..., :3]), piece[..., 3]])

    def tile(self, x: int, y: int, side: float, pixels: int) -> np.ndarray | None:
        """The square at (x, y) as ``[pixels, pixels, 3]`` uint8, or None if it is damaged."""
        return self.tiles([(x, y)], side, pixels)[0]

    def tiles(
        self, corners: Sequence[Sequence[int]], side: float, pixels: int
    ) -> list[np.ndarray | None]:
        """As `tile`, for each (x, y)."""
        level = self.level_for(side / pixels)
        box = side / self.downsamples[level]
        size, found = (math.ceil(box),) * 2, list[np.ndarray | None]()
        step = max(1, _PIXELS_A_CALL // math.prod(size))
        for start in range(0, len(corners), step):
            with self._one_call:
                regions, whole = self._call("regions", corners[start : start + step], level, size)
                tiles = zip(resampled(regions, box, pixels), whole, strict=True)
                found += [self._coloured(tile) if is_whole else None for tile, is_whole in tiles]
        return found

    def _open(self) -> Layout:
        try:
            layout: Layout = self._call("open", self.path.absolute())
        except Unsupported as error:
            raise HistoclError(f"{self.name}: {error}") from error
        except Unreadable as error:
            raise HistoclError(
                f"{self.name}: the image cannot be opened ({str(error).rstrip('.')}). Check that it"
                " is a slide, copied in full and with any files that belong to it."
            ) from error
        width, height = layout.bounds[2:]
        if width * height > _MOST_PIXELS:
            raise HistoclError(
                f"{self.name}: a slide may have {_MOST_PIXELS:,} pixels, and this is {width:,} x"
                f" {height:,}. Save a part of it, or a coarser level."
            )
        return layout

    def _colour_conversion(self) -> Callable[[np.ndarray], np.ndarray]:
        if not (self._icc and self.layout.profile):
            return np.asarray
        try:
            return to_srgb(self.layout.profile)
        except (OSError, ValueError) as error:
            raise HistoclError(
                f"{self.name}: its ICC profile cannot be applied ({error}). Scan it again, or"
                " extract every slide without `icc=True`."
            ) from error

    def _believable(self) -> list[tuple[float, float]]:
        return [pair for pair in self.layout.pixel_sizes if is_plausible(pair[0])]

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            return self._decoder.call(method, *arguments)
        except Crash as error:
            raise HistoclError(
                f"{self.name}: the image reader crashed or hung on this file, which is probably"
                " damaged. Copy or scan it again."
            ) from error


def resampled(regions: np.ndarray, box: float, pixels: int) -> np.ndarray:
    """The first ``box`` pixels each way of ``[B, S, S, 3]`` uint8, as new squares of ``pixels``.

    This is Pillow's bicubic filter, which torch runs about nine times faster.
    """
    if math.isclose(box, pixels):
        return regions[:, :pixels, :pixels].copy()
    image = torch.from_numpy(np.require(regions, requirements="W")).permute(0, 3, 1, 2)
    # A factor, unlike a size, can stand for a box that ends within a pixel.
    factor = pixels / box * (1 + 1e-12)
    scaled = F.interpolate(image, scale_factor=factor, mode="bicubic", antialias=True)
    return scaled[:, :, :pixels, :pixels].permute(0, 2, 3, 1).numpy()


def to_srgb(profile: bytes) -> Callable[[np.ndarray], np.ndarray]:
    """The conversion of ``[H, W, 3]`` uint8 from an ICC profile. A bad one raises OSError."""
    source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    intent = ImageCms.Intent(source.profile.rendering_intent)
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
    transform = ImageCms.ImageCmsTransform(source, srgb, "RGB", "RGB", intent)
    return lambda pixels: np.asarray(transform.apply(Image.fromarray(pixels)))
