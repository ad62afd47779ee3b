"""Telling tissue, in any bright-field stain, from glass, ink and black surroundings.

Colour settles most of the overview. But a trichrome's blue is also a pen's, and a pale counterstain
is as grey as a shadow, so such areas are sampled at high magnification. There tissue has fine
detail and clear gaps, whereas glass is smooth, and ink is a film that darkens the gaps too.

The thresholds are fixed. One taken from the image, such as Otsu's, would cut a slide that is all
tissue, or all glass, in two. Hues are in degrees; saturation and brightness run from 0 to 1.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

TISSUE_RULE = 3
"""Raised whenever a slide's tiles come to be chosen or read otherwise. Feature files record it.

A file without it has rule 1, which knew only H&E. Rule 2 lost fat, and misread padded levels.
"""

CloseUps = Callable[[np.ndarray], list[np.ndarray | None]]
"""For each of ``[N, 2]`` (row, column) of the overview, ``[S, S, 3]`` uint8 at about 0.5 µm/px."""

_OPAQUE, _BLACK, _DARKEST, _DARK = 0.08, 0.15, 0.2, 0.55  # brightness
_PALEST_STAIN, _PALEST_OTHER = 0.03, 0.1  # saturation
_PINK_TO_PURPLE, _YELLOW_TO_CYAN, _GREEN_TO_BLUE = (250, 10), (40, 200), (70, 265)
_INKS = (  # hues, and the least saturation
    ((70, 200), 0.15),  # green
    ((200, 230), 0.2),  # blue
    ((230, 250), 0.65),  # deep blue, past the bluest haematoxylin
    ((350, 15), 0.7),  # red
)
_FAINT, _VISIBLE = 0.97, 0.92  # shares of the glass's light, in the channel that loses most
_LEAST_DETAIL, _LEAST_COLOUR = 2.5, 4  # levels of 255
_MANY, _FEW = 15, 5  # close-ups of an area, at most
_BLOCK, _SMALL_BLOCK = 32, 8  # pixels of the overview
_SQUARE = np.ones((3, 3), bool)


@dataclass(frozen=True)
class Masks:
    """``[H, W]`` booleans. ``visible`` is all that is neither glass nor black."""

    tissue: np.ndarray
    ink: np.ndarray
    visible: np.ndarray


def find_tissue(pixels: np.ndarray, scanned: np.ndarray, close_ups: CloseUps) -> Masks:
    """From the ``[H, W, 3]`` uint8 overview, and the ``[H, W]`` places that were scanned."""
    from scipy import ndimage  # slow to import, and `predict` may want only TISSUE_RULE

    gains = (255 / _glass(pixels, scanned)).astype(np.float32)
    balanced = (pixels * gains).round().clip(0, 255).astype(np.uint8)
    hue, saturation, brightness = _hsv(balanced)
    passed = balanced.min(-1) / np.float32(255)
    palest = np.where(_between(hue, _PINK_TO_PURPLE), _PALEST_STAIN, _PALEST_OTHER)
    stained = (saturation > palest) & ~_between(hue, _YELLOW_TO_CYAN) & (brightness > _DARKEST)
    coloured = np.any([_between(hue, hues) & (saturation > least) for hues, least in _INKS], 0)
    black = (brightness < _BLACK) | ((brightness < 0.5) & (saturation < 0.25))
    # A stain that takes much of one channel takes more of another. Grey ink takes all alike.
    dulled = (brightness < _DARK) & (brightness < (1 - saturation) ** 1.1 * 0.9)
    inky = coloured | _between(hue, _GREEN_TO_BLUE)

    def votes(areas: np.ndarray, samples: int) -> np.ndarray:
        """At each place, the share of its area's close-ups that show tissue. Area 0 is none."""
        shares = np.zeros(areas.max() + 1, np.float32)
        for number, places in _sampled(areas * ndimage.binary_erosion(areas > 0, _SQUARE), samples):
            views = zip(close_ups(places), inky[*places.T], strict=True)
            seen = [_shows_tissue(view * gains, tint) for view, tint in views if view is not None]
            shares[number] = np.mean(seen or 0)
        return shares[areas]

    suspect = _patches(coloured | black | dulled)
    share = votes(ndimage.label(suspect)[0], _MANY)
    mixed = (share > 0.2) & (share < 0.8)  # a stroke that touches a stain of its own colour
    cleared = (share >= 0.8) | (votes(_in_blocks(mixed, _SMALL_BLOCK), _FEW) > 0.3)
    strokes = ndimage.binary_opening(suspect & ~cleared, _SQUARE)
    if (cleared & _patches(coloured)).any():  # a stain has an ink's colour, and so its specks too
        cleared |= coloured & ~strokes
    ink = (strokes | coloured | black) & ~cleared
    stained = (stained | cleared) & ~ink

    unsettled = scanned & ~stained & ~ink
    if votes((unsettled & (passed >= _FAINT)).view(np.uint8), _MANY).max() <= 0.5:
        unsettled &= passed < _FAINT  # or else the palest places were tissue, not glass
    unsettled &= ndimage.morphological_gradient(balanced[..., 1], 3) >= _LEAST_DETAIL
    stained |= (votes(_in_blocks(_patches(unsettled), _BLOCK), _FEW) > 0.5) & ~ink

    solid = ndimage.grey_closing(ndimage.median_filter(stained.view(np.uint8), 3), 3)
    rims = ndimage.binary_dilation(strokes, _SQUARE)  # which are pale, and of another hue
    return Masks(solid.astype(bool) & ~rims, strokes, (passed < _VISIBLE) & (brightness > _OPAQUE))


def _patches(mask: np.ndarray) -> np.ndarray:
    """Without what is narrower than a pen's stroke, such as a speck of blood or pigment."""
    from scipy import ndimage

    return ndimage.binary_opening(ndimage.median_filter(mask, 3), _SQUARE)


def _in_blocks(mask: np.ndarray, side: int) -> np.ndarray:
    """The mask cut by a grid into areas, numbered from 1."""
    rows, columns = np.ogrid[: mask.shape[0], : mask.shape[1]]
    blocks = 1 + rows // side * (columns.size // side + 1) + columns // side
    return mask * blocks.astype(np.int32)


def _sampled(areas: np.ndarray, samples: int) -> Iterator[tuple[int, np.ndarray]]:
    """Each area's number, and up to so many of its places as ``[N, 2]`` (row, column)."""
    from scipy import ndimage

    spread = np.arange(1, samples + 1) * 0.618034 % 1  # the golden ratio favours no column
    for number, (rows, columns) in ndimage.value_indices(areas, ignore_value=0).items():
        picks = np.unique((spread[: 3 + len(rows) // 16] * len(rows)).astype(int))
        yield number, np.stack([rows[picks], columns[picks]], 1)


def _shows_tissue(view: np.ndarray, inky: bool) -> bool:
    """Whether a close-up has fine detail, some colour and clear gaps.

    ``inky`` says that it has a coloured ink's hue. Otherwise only grey ink could lie on it.
    """
    cells = view.reshape(-1, 4, len(view) // 4, 4, 3).mean((1, 3))  # of 2 µm, to quieten noise
    detail = np.median(np.abs(cells[4:] - cells[:-4]).max(-1))
    colour = np.quantile(np.ptp(cells, axis=-1), 0.95)
    dimmest, _, brightest = np.sort(np.quantile(view, 0.99, axis=(0, 1))) / 255
    # Dense tissue has dim gaps too, but unlike most ink it spares one channel.
    gaps = dimmest > 0.6 or (dimmest > 0.35 and brightest > 0.8) if inky else brightest > 0.66
    return bool(detail > _LEAST_DETAIL and colour > _LEAST_COLOUR and gaps)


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
