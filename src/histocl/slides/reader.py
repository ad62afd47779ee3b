"""A whole slide image with a trusted scale."""

import math
from pathlib import Path

import numpy as np
import openslide
from PIL import Image

from histocl.errors import HistoclError, UsageError

_PLAUSIBLE_MPP = (0.05, 50.0)
_LEVEL_SLACK = 1.02
_PIECE = 2048  # source pixels read at once for an overview


def check_mpp(mpp: float | None, option: str) -> None:
    """Refuse a pixel size that a user gave, if no scanner makes it."""
    least, most = _PLAUSIBLE_MPP
    if mpp is not None and not least <= mpp <= most:
        raise UsageError(
            f"{option} is {mpp}. Give µm per pixel, from {least} to {most:g}; 20x is 0.5."
        )


class Slide:
    """Reads RGB regions. Positions and sizes are in level-0 pixels; ``mpp`` is their size in µm."""

    def __init__(self, path: Path, mpp: float | None = None) -> None:
        self.name, self.bytes = path.name, path.stat().st_size
        try:
            self._slide = openslide.OpenSlide(path)
        except openslide.OpenSlideError as error:
            raise HistoclError(
                f"{self.name}: OpenSlide cannot open the file ({error}). Check that it is a whole"
                " slide image, copied in full."
            ) from error
        stated = self._slide.properties
        self.size: tuple[int, int] = self._slide.dimensions
        self.bounds = tuple(
            int(stated.get(f"openslide.bounds-{key}", whole))
            for key, whole in zip(("x", "y", "width", "height"), (0, 0, *self.size), strict=True)
        )
        self.mpp = mpp or float(stated.get(openslide.PROPERTY_NAME_MPP_X, 0))
        if not _PLAUSIBLE_MPP[0] <= self.mpp <= _PLAUSIBLE_MPP[1]:
            self.close()
            said = (
                f"{self.mpp:.4g} µm/px, which no scanner makes"
                if self.mpp
                else "no microns per pixel"
            )
            raise HistoclError(f"{self.name}: the file gives {said}. Pass --slide-mpp.")

    def read(
        self, x: int, y: int, extent: tuple[float, float], size: tuple[int, int]
    ) -> np.ndarray:
        """The ``extent`` at (x, y), resampled to ``size``: ``[height, width, 3]`` uint8."""
        level = self._slide.get_best_level_for_downsample(extent[0] / size[0] * _LEVEL_SLACK)
        width, height = (side / self._slide.level_downsamples[level] for side in extent)
        try:
            region = self._slide.read_region((x, y), level, (math.ceil(width), math.ceil(height)))
        except openslide.OpenSlideError as error:
            raise HistoclError(
                f"{self.name}: the image is damaged near ({x}, {y}): {error}. Copy it again."
            ) from error
        image = Image.new("RGB", region.size, "white")
        image.paste(region, mask=region)  # unscanned areas are transparent
        return np.asarray(image.resize(size, Image.Resampling.BICUBIC, (0, 0, width, height)))

    def overview(self, shrink: float, size: tuple[int, int]) -> np.ndarray:
        """``[height, width, 3]`` from the corner of the bounds, one pixel per ``shrink``.

        Read in pieces, because a slide need not have a small level.
        """
        level = self._slide.get_best_level_for_downsample(shrink * _LEVEL_SLACK)
        step = max(1, int(_PIECE * self._slide.level_downsamples[level] / shrink))
        whole = np.empty((size[1], size[0], 3), np.uint8)
        for top in range(0, size[1], step):
            for left in range(0, size[0], step):
                piece = whole[top : top + step, left : left + step]
                height, width, _ = piece.shape
                x, y = self.bounds[0] + round(left * shrink), self.bounds[1] + round(top * shrink)
                piece[:] = self.read(x, y, (width * shrink, height * shrink), (width, height))
        return whole

    def close(self) -> None:
        """Release the file."""
        self._slide.close()
