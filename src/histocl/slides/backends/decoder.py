"""The work of the decoder's process: choosing a file's back end, and reading regions with it."""

import math
import re
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import openslide
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from histocl.data.paths import IMAGE_SUFFIXES, UNSUPPORTED
from histocl.slides.backends.base import (
    SPLIT,
    Backend,
    Layout,
    Pair,
    Unreadable,
    Unsupported,
    conversion,
    kind_by_content,
)
from histocl.slides.backends.jpeg import is_ycbcr
from histocl.slides.backends.openslide import OpenSlideBackend, PlainBackend
from histocl.slides.backends.pages import find_pyramids, pixel_sizes
from histocl.slides.backends.scenes import refuse_other_scenes, sharpest
from histocl.slides.backends.tiff import TiffBackend, is_readable

_ORDINARY_TIFF = ("aperio", "generic-tiff", None)  # other vendors' tiles overlap, or have offsets
_MOST_DIFFERENCE = 0.5  # of 255, as a mean over a stored tile
_UNLIKE_SCANS = re.compile("dissimilar main images|Inconsistent main image|multiple macro images")
_NOT_DAMAGE = re.compile("unsupported|not supported|can't handle|can't find main image", re.I)


class Decoder:
    """Holds one open image. Corners are in level-0 pixels, and sizes in those of the level.

    Regions are written straight into the ``shared`` memory, while they are still in the cache.
    """

    _image: Backend

    def __init__(self, shared: memoryview) -> None:
        self._shared = shared

    def open(self, path: Path) -> Layout:
        """Open the file. A plain image is decoded now, so that a damaged one fails only once."""
        self._image = open_backend(path)
        if not self._image.layout.tiled:
            self._image.read((0, 0), 0, (1, 1))
        return self._image.layout

    def regions(
        self, corners: Sequence[Pair], level: int, size: Pair
    ) -> tuple[np.ndarray, list[bool]]:
        """``[B, height, width, 3]`` uint8 laid on white, and whether each is whole."""
        shape, whole = (len(corners), size[1], size[0], 3), []
        found = np.ndarray(
            shape, "u1", self._shared if math.prod(shape) < len(self._shared) else None
        )
        for place, corner in zip(found, corners, strict=True):
            try:
                place[:] = self._image.read(corner, level, size).colours
                whole.append(True)
            except Exception:  # noqa: BLE001 (damaged bytes can raise almost anything)
                place[:] = 0
                whole.append(False)
        return found, whole

    def reduced(self, corner: Pair, level: int, box: tuple[float, float], size: Pair) -> np.ndarray:
        """``box`` pixels, resampled to ``size``: ``[height, width, 4]`` uint8.

        The last channel is 0 where nothing was scanned.
        """
        colours, alpha = self._image.read(corner, level, (math.ceil(box[0]), math.ceil(box[1])))
        small = Image.fromarray(colours).resize(size, Image.Resampling.BICUBIC, (0, 0, *box))
        nearest = Image.Resampling.NEAREST
        small.putalpha(255 if alpha is None else Image.fromarray(alpha).resize(size, nearest))
        return np.asarray(small)

    def close(self) -> None:
        """Release the file, if one is open."""
        if image := vars(self).pop("_image", None):
            image.close()


def open_backend(path: Path) -> Backend:
    """The fast reader where it can be trusted, then OpenSlide, then Pillow."""
    if name := UNSUPPORTED.get(path.suffix.lower()):
        raise Unsupported(f"histocl cannot read {name} files. {conversion(path)}")
    kind, vendor = kind_by_content(path), openslide.OpenSlide.detect_format(path)
    if kind == "TIFF" and vendor in _ORDINARY_TIFF:
        try:
            return _open_tiff(path, vendor)
        except (Unreadable, OSError):
            raise
        except Exception as error:  # tifffile raises almost anything; OpenSlide may be more lenient
            if not vendor:
                raise Unreadable("its TIFF directory is damaged or cut off") from error
    if not vendor and path.suffix.lower() in IMAGE_SUFFIXES:
        return PlainBackend(path)
    try:
        return OpenSlideBackend(path)
    except openslide.OpenSlideError as error:
        cause = str(error).replace(f"Reading {path}: ", "")
        if _UNLIKE_SCANS.search(cause):
            raise Unsupported(
                f"the file holds several scans that OpenSlide cannot join ({cause}). {SPLIT}"
            ) from error
        if kind in ("CZI", "DICOM"):
            raise Unsupported(
                f"OpenSlide reads only some {kind} files, and refuses this one ({cause}). Check"
                f" that it is a whole bright-field scan. {conversion(path)}"
            ) from error
        if vendor and _NOT_DAMAGE.search(cause):
            raise Unsupported(
                f"OpenSlide does not read this form of {vendor} file ({cause}). {conversion(path)}"
            ) from error
        raise


def _open_tiff(path: Path, vendor: str | None) -> Backend:
    with ExitStack() as stack:
        file = stack.enter_context(TiffFile(path))
        pyramids, others = find_pyramids(file)
        scan = pyramids[0][1]
        refuse_other_scenes(file, scan, others)
        page = scan[0].keyframe
        # The other readers see the first page alone, and turn each stored tile by itself.
        upright = page.tags.valueof("Orientation", 1) == 1
        ordinary = upright and scan[0].offset == file.pages.first.offset and not scan[1:]
        if is_readable(file, pyramids[0]):
            fast = TiffBackend(file, pyramid := sharpest(file, pyramids))
            compare = vendor and ordinary and pyramid is pyramids[0]
            if not (compare and _openslide_is_better(fast, path, page.compression)):
                stack.pop_all()
                return fast
        if not ordinary or (page.compression == COMPRESSION.JPEG and _is_mistagged(file, page)):
            raise Unsupported(
                "a TIFF that is rotated by a tag, has a page for each colour, starts with another"
                " image or mislabels its colours is read only if it is complete 8-bit RGB without"
                f" alpha. {conversion(path)}"
            )
        other: Backend = OpenSlideBackend(path) if vendor else PlainBackend(path)
        other.layout = replace(other.layout, pixel_sizes=pixel_sizes(file, page))
        return other


def _is_mistagged(file: TiffFile, page: TiffPage) -> bool:
    """Whether JPEG tiles are YCbCr and tagged RGB. OpenSlide would believe the tag."""
    if (page.photometric, page.samplesperpixel, page.planarconfig) != (PHOTOMETRIC.RGB, 3, 1):
        return False
    fullest = int(np.argmax(page.databytecounts))
    file.filehandle.seek(page.dataoffsets[fullest])
    data = file.filehandle.read(page.databytecounts[fullest])
    return is_ycbcr(data[:2] + (page.jpegtables or b"")[2:-2] + data[2:])


def _openslide_is_better(fast: TiffBackend, path: Path, compression: int) -> bool:
    """It forgives more, and knows the colour spaces of Aperio's JPEG 2000. One tile shows it."""
    corner, size = fast.fullest_tile()
    try:
        found = fast.read(corner, 0, size).colours
    except (ValueError, RuntimeError):  # the codecs' errors
        found = None
    if found is not None and compression == COMPRESSION.JPEG:
        return False  # the stream says how its colours are stored, and OpenSlide heeds the tag
    try:
        with closing(OpenSlideBackend(path)) as reference:
            if reference.layout.size != fast.layout.size:
                return False
            expected = reference.read(corner, 0, size).colours
    except openslide.OpenSlideError:  # a codec that it lacks, or damage
        return False
    return found is None or np.abs(found.astype(np.int16) - expected).mean() > _MOST_DIFFERENCE
