"""Telling tissue, in any bright-field stain, from glass, ink and black surroundings.

Colour settles most of the overview. But a trichrome's blue is also a pen's, and a pale counterstain
is as grey as a shadow, so such areas are sampled at high magnification. There tissue has fine
detail and clear gaps, whereas glass is smooth, and ink is a film that darkens the gaps too. Fat
is nearly all gap, and is told from glass by its mesh of thin membranes.

The thresholds are fixed. One taken from the image, such as Otsu's, would cut a slide that is all
tissue, or all glass, in two. Hues are in degrees; saturation and brightness run from 0 to 1.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

TISSUE_RULE = 3
"""Raised whenever a slide's tiles come to be chosen or read otherwise. Feature files record it.

A file without it has rule 1.
"""

CloseUps = Callable[[np.ndarray, float], list[np.ndarray | None]]
"""At each of ``[N, 2]`` (row, column) of the overview, so many µm a side: ``[64, 64, 3]`` uint8."""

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
_LEAST_MEMBRANE, _LEAST_MESH = 3, 0.2  # levels of 255, and a share of the overview's pixels
_MANY, _FEW = 15, 5  # close-ups of an area, at most
_BLOCK, _SMALL_BLOCK = 32, 8  # pixels of the overview
_NEAR_VIEW, _WIDE_VIEW, _FAT_CELL = 32, 96, 120  # µm
_COARSEST_FOR_FAT = 4  # µm/px of the scan; a coarser one shows no membranes
_MOST_TINT, _DIMMEST_GLASS = 0.25, 0.45  # saturation and brightness
_SQUARE = np.ones((3, 3), bool)


@dataclass(frozen=True)
class Masks:
    """``[H, W]`` booleans. ``visible`` is all that is neither glass nor black."""

    tissue: np.ndarray
    ink: np.ndarray
    visible: np.ndarray


def find_tissue(
    pixels: np.ndarray, scanned: np.ndarray, close_ups: CloseUps, mpp: float, scan_mpp: float
) -> Masks:
    """From the ``[H, W, 3]`` uint8 overview at ``mpp``, and the ``[H, W]`` scanned places."""
    from scipy import ndimage  # slow to import, and `predict` may want only TISSUE_RULE

    glass, tinted = _tinted_glass(pixels, scanned, _clearest(pixels, scanned), close_ups)
    gains = (255 / glass).astype(np.float32)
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
            views = zip(close_ups(places, _NEAR_VIEW), inky[*places.T], strict=True)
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
    stained = (stained | cleared) & ~ink & ~tinted

    unsettled = scanned & ~stained & ~ink
    if votes((unsettled & (passed >= _FAINT)).view(np.uint8), _MANY).max() <= 0.5:
        unsettled &= passed < _FAINT  # or else the palest places were tissue, not glass
    unsettled &= ndimage.morphological_gradient(balanced[..., 1], 3) >= _LEAST_DETAIL
    stained |= (votes(_in_blocks(_patches(unsettled), _BLOCK), _FEW) > 0.5) & ~ink

    solid = ndimage.grey_closing(ndimage.median_filter(stained.view(np.uint8), 3), 3)
    rims = ndimage.binary_dilation(strokes, _SQUARE)  # which are pale, and of another hue
    tissue = solid.astype(bool) & ~rims
    if scan_mpp <= _COARSEST_FOR_FAT:
        tissue |= _fat(
            balanced.mean(-1, np.float32), tissue, scanned & ~ink & ~rims, mpp, close_ups
        )
    return Masks(tissue, strokes, (passed < _VISIBLE) & (brightness > _OPAQUE))


def _fat(
    light: np.ndarray, tissue: np.ndarray, usable: np.ndarray, mpp: float, close_ups: CloseUps
) -> np.ndarray:
    """Where membranes lie no farther apart than a fat cell. A lumen or a tear holds none.

    All are ``[H, W]``, and ``light`` is 255 on glass.
    """
    from scipy import ndimage

    cell = max(3, round(_FAT_CELL / mpp) | 1)
    bulk = ndimage.binary_dilation(ndimage.binary_opening(tissue, _SQUARE), _SQUARE)
    free = usable & ~bulk
    lines = free & (ndimage.black_tophat(light, 5) > _LEAST_MEMBRANE)
    near_lines, near_free = (
        ndimage.uniform_filter(m.astype("f4"), cell + 2) for m in (lines, free)
    )
    mesh = (near_lines > _LEAST_MESH * near_free) & (near_free > 0.3)
    mesh &= ndimage.grey_closing(lines | tissue, cell) & usable
    mesh = ndimage.grey_opening(mesh | tissue, cell) & mesh & ~tissue
    blocks = _in_blocks(mesh, _BLOCK)
    is_fat = np.zeros(blocks.max() + 1, bool)
    for number, places in _sampled(blocks * free, _FEW):
        views = [view for view in close_ups(places, _WIDE_VIEW) if view is not None]
        is_fat[number] = np.mean([_shows_membrane(view) for view in views] or 0) > 0.5
    return is_fat[blocks]


def _shows_membrane(view: np.ndarray) -> bool:
    """Whether a wide view has a long thin line of some colour. Dust is short, a scratch grey."""
    from scipy import ndimage

    balanced = view * (255 / np.quantile(view, 0.8, axis=(0, 1)).clip(1))
    lines, _ = ndimage.label(ndimage.black_tophat(balanced.mean(-1), 7) > 6, _SQUARE)
    return any(
        max(lines[box].shape) >= len(view) / 4
        and np.ptp(balanced[box][lines[box] == number].mean(0)) > _LEAST_COLOUR
        for number, box in enumerate(ndimage.find_objects(lines), 1)
    )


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
    colour = np.quantile(np.ptp(_cells(view), axis=-1), 0.95)
    dimmest, _, brightest = np.sort(np.quantile(view, 0.99, axis=(0, 1))) / 255
    # Dense tissue has dim gaps too, but unlike most ink it spares one channel.
    gaps = dimmest > 0.6 or (dimmest > 0.35 and brightest > 0.8) if inky else brightest > 0.66
    return bool(_has_detail(view) and colour > _LEAST_COLOUR and gaps)


def _has_detail(view: np.ndarray) -> bool:
    cells = _cells(view)
    return bool(np.median(np.abs(cells[4:] - cells[:-4]).max(-1)) > _LEAST_DETAIL)


def _cells(view: np.ndarray) -> np.ndarray:
    """A close-up in squares of 2 µm, to quieten noise."""
    return view.reshape(-1, 4, len(view) // 4, 4, 3).mean((1, 3))


def _clearest(pixels: np.ndarray, scanned: np.ndarray) -> np.ndarray:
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


def _tinted_glass(
    pixels: np.ndarray, scanned: np.ndarray, clearest: np.ndarray, close_ups: CloseUps
) -> tuple[np.ndarray, np.ndarray]:
    """The ``[3]`` colour of the glass, and the ``[H, W]`` glass that is unlike the clearest colour.

    Glass may be as pink as a stain, vary across the scan, and lie beside a scanner's white filling.
    But it is smooth at any magnification, and it is what surrounds the tissue.
    """
    from scipy import ndimage

    def unlike(colours: np.ndarray) -> np.ndarray:
        passed = np.minimum(colours / clearest.astype(np.float32), 1)
        return (np.ptp(passed, axis=-1) > 0.8 * _PALEST_STAIN) | (passed.min(-1) < _VISIBLE)

    _, saturation, brightness = _hsv(pixels)
    smooth = ndimage.morphological_gradient(pixels, (3, 3, 1)).max(-1) <= 4
    smooth &= scanned & (saturation < _MOST_TINT) & (brightness > _DIMMEST_GLASS)
    rough = ndimage.grey_opening(~smooth, 7) | (saturation >= _MOST_TINT)
    rough &= scanned & (brightness > _OPAQUE)
    outside = smooth & ~ndimage.binary_fill_holes(rough)
    if 2 * outside.sum() > smooth.sum():  # colloid and mucin are smooth too, but enclosed
        beside = ndimage.maximum_filter(rough, 7)
        nearest = outside & beside
        tint = np.median(pixels[nearest if nearest.any() else outside], 0).astype(np.float32)
        glass = ndimage.binary_propagation(smooth & (abs(pixels - tint) <= 3).all(-1), mask=smooth)
        brighter = smooth & ~glass & (pixels > tint + 8).any(-1)
        if not brighter.any() or (nearest & glass).sum() > 4 * (beside & brighter).sum():
            tinted = glass & unlike(pixels)
            for _, places in _sampled(tinted.view(np.uint8), _MANY):
                seen = [_has_detail(v) for v in close_ups(places, _NEAR_VIEW) if v is not None]
                if np.mean(seen or 1) < 0.2:
                    return tint if unlike(tint) else clearest, tinted
    return clearest, np.zeros_like(smooth)


def _hsv(pixels: np.ndarray) -> np.ndarray:
    channels = np.asarray(Image.fromarray(pixels).convert("HSV")).transpose(2, 0, 1)
    return channels * np.array([360, 1, 1], np.float32)[:, None, None] / 255


def _between(hue: np.ndarray, hues: tuple[int, int]) -> np.ndarray:
    first, last = hues
    return (hue - first) % 360 <= (last - first) % 360
