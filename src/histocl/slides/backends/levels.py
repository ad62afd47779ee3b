"""By how much a pyramid's level is reduced, which its size alone need not tell.

Some scanners pad each level to whole stored tiles, so the ratio of the sizes is too small, and a
tile read by it would come from the wrong place. A level in doubt is not used: a finer one holds
the same picture.
"""

import math

from histocl.slides.backends.base import Pair

_USUAL = (*(2**n for n in range(1, 12)), 3, 9, 27)
_ROUNDING = 2  # pixels that a level may lose or gain through repeated halving


def downsample(base: Pair, size: Pair, tile: Pair, stated: float | None = None) -> float | None:
    """The level's factor, or None if it is in doubt. ``stated`` is the file's own word on it."""
    found = possible_downsamples(base, size, tile)
    if stated and (near := [factor for factor in found if abs(factor / stated - 1) < 0.02]):
        return min(near, key=lambda factor: abs(factor - stated))
    return found[0] if len(found) == 1 else None


def possible_downsamples(base: Pair, size: Pair, tile: Pair) -> list[float]:
    """Each factor that could turn level 0 of size ``base`` into ``size``, stored in ``tile``s."""
    axes = list(zip(base, size, tile, strict=True))

    def error(factor: float) -> float:
        return max(abs(whole / factor - side) for whole, side, _ in axes)

    padded = [
        float(factor)
        for factor in _USUAL
        if all(-_ROUNDING < side - whole / factor < step for whole, side, step in axes)
    ]
    in_whole_tiles = all(side % step == 0 for _, side, step in axes)
    ratio = (base[0] / size[0] + base[1] / size[1]) / 2  # as OpenSlide has it
    if error(ratio) > 1:  # the short side's rounding would move the far end of the long one
        ratio = max(base) / max(size)
    if error(ratio) > _ROUNDING or ratio < 1.2:
        return padded if in_whole_tiles else []
    if error(round(ratio)) <= _ROUNDING:
        halved = math.log2(round(ratio)).is_integer() and size != tile
        if halved or not in_whole_tiles:
            return [ratio]
    return [ratio, *(factor for factor in padded if error(factor) > _ROUNDING)]
