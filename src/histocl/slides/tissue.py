"""Telling stained tissue from glass."""

import numpy as np
from skimage.filters import median
from skimage.morphology import closing, footprint_rectangle

_LEAST_SATURATION = 0.06
_DARKEST = 50


def tissue_mask(overview: np.ndarray) -> np.ndarray:
    """``[H, W, 3]`` uint8 to ``[H, W]`` booleans: coloured, and not black.

    The threshold is fixed. One taken from the image, such as Otsu's, would cut a slide that is all
    tissue, or all glass, in two.
    """
    brightest, dimmest = overview.max(-1), overview.min(-1)
    coloured = (brightest - dimmest > np.float32(_LEAST_SATURATION) * brightest) & (
        brightest > _DARKEST
    )
    square = footprint_rectangle((3, 3))
    return closing(median(coloured.view(np.uint8), square), square).astype(bool)
