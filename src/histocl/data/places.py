"""Where a bag's tiles lie on their slide, from the coordinates that each tool writes."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np

from histocl.data.bags import as_text, without_copies

_OLD_STAMP_STRIDE, _OLD_STAMP_MICRONS = 224, 256


@dataclass(frozen=True)
class Places:
    """Top-left corners ``[N, 2]`` as (x, y), and a tile's side: in level-0 pixels, or in µm.

    ``bounds`` is the slide's x, y, width and height, where they are known.
    """

    corners: np.ndarray
    side: float
    in_microns: bool = False
    bounds: tuple[int, int, int, int] | None = None

    def in_pixels(self, mpp: float | None) -> "Places":
        """In level-0 pixels, if they are so already or the scan's µm per pixel is known."""
        if not self.in_microns or not mpp:
            return self
        corners = (self.corners / mpp).round().astype(np.int64)
        return replace(self, corners=corners, side=self.side / mpp, in_microns=False)


def read_places(paths: Iterable[Path], tiles: int) -> Places | None:
    """The places of a bag of so many tiles, from the first of a slide's files that has them.

    CLAM's .pt files have none, but its file of patches lists the same rows.
    """
    for path in paths:
        with (
            suppress(OSError, KeyError, ValueError, TypeError),
            h5py.File(path, locking=False) as f,
        ):
            if f["coords"].size == 2 * len(f.get("augmented", range(tiles))):
                places = _places(f)
                if len(places.corners) == tiles and np.isfinite(places.corners).all():
                    return places if 0 < places.side < np.inf else None
    return None


def _places(file: h5py.File) -> Places:
    said = {**file.attrs, **file["coords"].attrs}
    corners = without_copies(file, file["coords"][()].reshape(-1, 2))
    corners = corners.astype(np.float64 if corners.dtype.kind == "f" else np.int64)
    if as_text(said.get("unit")) == "um":
        side = said.get("tile_size_um") or said.get("tile_size") or _stride(corners)
        return Places(corners, float(side), in_microns=True)
    if "feats" in file and not (corners % _OLD_STAMP_STRIDE).any():
        microns = corners / _OLD_STAMP_STRIDE * _OLD_STAMP_MICRONS
        return Places(microns, _OLD_STAMP_MICRONS, in_microns=True)
    side = said.get("patch_size_level0")
    if side is None and "patch_size" in said and "downsample" in said:  # CLAM's patches
        side = said["patch_size"] * np.ravel(said["downsample"])[0]
    whole = 0, 0, said.get("level0_width", 0), said.get("level0_height", 0)
    x, y, width, height = map(int, said.get("slide_bounds", whole))
    bounds = (x, y, width, height) if width and height else None
    return Places(corners, float(side or _stride(corners)), bounds=bounds)


def _stride(corners: np.ndarray) -> float:
    """The commonest step between neighbours in a row or a column; 0 if there are none."""
    steps = []
    for x, y in (corners.T, corners.T[::-1]):
        order = np.lexsort((x, y))
        steps.append(np.diff(x[order])[np.diff(y[order]) == 0])
    found = np.concatenate(steps)
    values, counts = np.unique(found[found > 0], return_counts=True)
    return float(values[counts.argmax()]) if len(values) else 0.0
