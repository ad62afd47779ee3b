"""Telling H&E-stained tissue from glass, ink and black surroundings.

The thresholds are fixed. One taken from the image, such as Otsu's, would cut a slide that is all
tissue, or all glass, in two. Hues are in degrees; saturation and brightness run from 0 to 1.
"""

import numpy as np
from PIL import Image
from scipy import ndimage

_BLACK, _DARKEST = 0.15, 0.2
_PALEST_STAIN, _PALEST_OTHER = 0.03, 0.1  # saturation
_PINK_TO_PURPLE, _YELLOW_TO_CYAN = (250, 10), (40, 200)
_INKS = (  # hues, and the least saturation
    ((70, 200), 0.15),  # green
    ((200, 230), 0.2),  # blue
    ((230, 250), 0.65),  # deep blue, past the bluest haematoxylin
    ((350, 15), 0.7),  # red
)
_SQUARE = np.ones((3, 3), bool)


def tissue_and_ink(pixels: np.ndarray, scanned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``[H, W, 3]`` uint8, and where it was scanned, to two masks of ``[H, W]`` booleans."""
    gains = (255 / _glass(pixels, scanned)).astype(np.float32)
    hue, saturation, brightness = _hsv((pixels * gains).round().clip(0, 255).astype(np.uint8))
    palest = np.where(_between(hue, _PINK_TO_PURPLE), _PALEST_STAIN, _PALEST_OTHER)
    stained = (saturation > palest) & ~_between(hue, _YELLOW_TO_CYAN) & (brightness > _DARKEST)
    # Black and grey ink, whose hue is noise or that of the tissue below.
    ink = (brightness < _BLACK) | ((brightness < 0.5) & (saturation < 0.25))
    for hues, least in _INKS:
        ink |= _between(hue, hues) & (saturation > least)
    # A stroke is wider than a speck of blood or pigment, and has a pale rim of another hue.
    strokes = ndimage.binary_opening(ndimage.median_filter(ink, 3), _SQUARE)
    solid = ndimage.grey_closing(ndimage.median_filter((stained & ~ink).view(np.uint8), 3), 3)
    return solid.astype(bool) & ~ndimage.binary_dilation(strokes, _SQUARE), strokes


def _glass(pixels: np.ndarray, scanned: np.ndarray) -> np.ndarray:
    """``[3]``: the colour of the brightest places that cannot be stain; white if there are none."""
    step = max(1, max(scanned.shape) // 256)
    sample = pixels[::step, ::step][scanned[::step, ::step]][None]
    if not sample.size:
        return np.full(3, 255.0)
    hue, saturation, brightness = _hsv(sample)
    tint = np.where(_between(hue, _PINK_TO_PURPLE), 0.06, 0.2)
    clear = sample[(saturation < tint) & (brightness > 0.65)]
    if not len(clear):
        return np.full(3, 255.0)
    dimmest = clear.min(1)
    return np.median(clear[dimmest >= np.quantile(dimmest, 0.9)], 0)


def _hsv(pixels: np.ndarray) -> np.ndarray:
    channels = np.asarray(Image.fromarray(pixels).convert("HSV")).transpose(2, 0, 1)
    return channels * np.array([360, 1, 1], np.float32)[:, None, None] / 255


def _between(hue: np.ndarray, hues: tuple[int, int]) -> np.ndarray:
    first, last = hues
    return (hue - first) % 360 <= (last - first) % 360
