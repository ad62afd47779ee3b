"""Synthetic slides that are mosaics of real tiles."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

MPP = 0.5


def write_mosaic(path: Path, cells: Sequence[Image.Image], picks: np.ndarray, stored: int) -> None:
    """A pyramidal JPEG TIFF of the ``cells`` that a square grid ``picks``, in ``stored`` tiles."""
    across, side = len(picks), cells[0].width
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for shrink in (1, 4, 16):
            small, step = np.stack([cell.reduce(shrink) for cell in cells]), stored * shrink // side
            starts = range(0, across, step)
            blocks = (small[picks[r : r + step, c : c + step]] for r in starts for c in starts)
            file.write(
                (np.hstack(np.hstack(block)) for block in blocks),
                shape=(across * side // shrink,) * 2 + (3,),
                dtype="uint8",
                tile=(stored, stored),
                compression="jpeg",
                compressionargs={"level": 80},
                subfiletype=int(shrink > 1),
                resolution=(1e4 / MPP / shrink,) * 2,
                resolutionunit="centimeter",
            )
