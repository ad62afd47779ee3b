"""Telling a TIFF file's second scan from its label, its unmarked levels and its focal planes."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image
from tifffile import TiffFile, TiffPage

from histocl.data.fingerprint import is_plausible
from histocl.slides.backends.base import SPLIT, Pair, Unsupported
from histocl.slides.backends.levels import possible_downsamples
from histocl.slides.backends.pages import (
    Planes,
    Pyramid,
    coarseness,
    pixel_sizes,
    size_of,
    tile_size,
)
from histocl.slides.backends.tiff import TiffBackend, is_readable

_MOST_COMPARED = 16  # a smaller image of the scan's shape is taken for a level unseen
_MOST_LABEL_PIXELS, _FINEST_MACRO = 2048**2, 4  # the latter in µm/px


def refuse_other_scenes(file: TiffFile, scan: Planes, others: Sequence[TiffPage]) -> None:
    """Scenes have no common coordinates, and a tissue microarray's are different patients."""
    first = scan[0].keyframe
    if scenes := [p for p in others if not (_is_label(file, p, first) or _is_view(file, p, scan))]:
        if first.samplesperpixel == len(scan) == 1:
            raise Unsupported(
                f"the file holds {len(scenes) + 1} grey pages, and does not say whether they are"
                " colours, dyes or scans. Save each scan as an RGB image."
            )
        raise Unsupported(
            f"the file holds {len(scenes) + 1} scans, such as several sections or cores. {SPLIT}"
        )


def _is_label(file: TiffFile, page: TiffPage, first: TiffPage) -> bool:
    """For a label, a macro image or a thumbnail that is not named so."""
    sizes = [size for size, _ in pixel_sizes(file, page) if is_plausible(size)]
    strips = first.is_tiled and not page.is_tiled
    if sizes and sizes[0] < _FINEST_MACRO and (file.is_ome or not strips):
        return False
    if sizes and (coarseness(file, page, first) or 0) > 2:
        return True
    area, whole = math.prod(size_of(page)), math.prod(size_of(first))
    return strips or area < min(whole / 20, _MOST_LABEL_PIXELS)


def _is_view(file: TiffFile, page: TiffPage, scan: Planes) -> bool:
    """Whether the page shows the scan again: smaller, or in another of Aperio's focal planes."""
    size = size_of(scan[0].keyframe)
    factors = possible_downsamples(size, size_of(page), tile_size(page))
    if file.is_svs:  # which marks no level, and may be damaged in any
        return size_of(page) == size or max([size[0] / page.imagewidth, *factors]) > 1.9
    return any(
        factor > 1.9 and (factor > _MOST_COMPARED or _agree(file, {1: scan, factor: [page]}))
        for factor in factors
    )


def _agree(file: TiffFile, pyramid: Pyramid) -> bool:
    """Whether two levels show the same picture at a place with tissue."""
    if not is_readable(file, pyramid):
        return True
    image, factor = TiffBackend(file, pyramid), max(pyramid)
    side = min(round(128 * factor), *image.layout.size)
    places = zip(image.fullest_tile()[0], image.layout.size, strict=True)
    x, y = (min(place, whole - side) for place, whole in places)
    fine = _blocks(image, (x, y), 0, side)
    coarse = _blocks(image, (x, y), 1, max(1, round(side / factor)))
    return bool(np.abs(fine - coarse).mean() < 2 + 0.6 * fine.std((0, 1)).mean())


def _blocks(image: TiffBackend, corner: Pair, level: int, side: int) -> np.ndarray:
    colours = image.read(corner, level, (side, side)).colours
    return np.asarray(Image.fromarray(colours).resize((12, 12), Image.Resampling.BOX), float)


def sharpest(file: TiffFile, pyramids: Sequence[Pyramid]) -> Pyramid:
    """The first focal plane, unless another is clearly sharper at a place with tissue."""
    if not pyramids[1:]:
        return pyramids[0]
    planes = [TiffBackend(file, pyramid) for pyramid in pyramids]
    corner, size = planes[0].fullest_tile()
    greens = (plane.read(corner, 0, size).colours[..., 1].astype(int) for plane in planes)
    detail = [np.abs(np.diff(green)).mean() for green in greens]
    return pyramids[int(np.argmax(detail)) if max(detail) > 1.1 * detail[0] else 0]
