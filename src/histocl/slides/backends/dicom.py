"""What the files of a DICOM series state, and OpenSlide does not heed."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pydicom
from pydicom.encaps import generate_fragments, parse_basic_offsets
from pydicom.errors import InvalidDicomError
from pydicom.uid import JPEGBaseline8Bit

from histocl.slides.backends.base import Pair, Unsupported, conversion
from histocl.slides.backends.jpeg import is_ycbcr
from histocl.slides.backends.levels import possible_downsamples

_NOT_DICOM = (InvalidDicomError, OSError, EOFError, ValueError, struct.error)


def stated_downsamples(path: Path, base: Pair) -> dict[Pair, float]:
    """By each level's size, its pixel spacing as a multiple of level 0's, which has size ``base``.

    OpenSlide takes every image of a series for a level, so a second scene is refused here.
    """
    spacings, tiles = {}, {}
    with warnings.catch_warnings(action="ignore"):  # about tags that break the standard
        for image in _volumes(path):
            with suppress(AttributeError, IndexError, TypeError, ValueError):  # it states nothing
                size = image.TotalPixelMatrixColumns, image.TotalPixelMatrixRows
                measures = image.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
                if (spacing := float(measures.PixelSpacing[0])) > 0:
                    spacings[size], tiles[size] = spacing, (image.Columns, image.Rows)
    if base not in spacings:
        return {}
    stated = {size: spacing / spacings[base] for size, spacing in spacings.items() if size != base}
    for size, factor in stated.items():
        axes = zip(base, size, tiles[size], strict=True)
        same_area = all(abs(whole / factor - side) < tile + side / 50 for whole, side, tile in axes)
        if factor < 1.1 or not (same_area or possible_downsamples(base, size, tiles[size])):
            raise Unsupported(
                "the DICOM series holds several scans: its images of"
                f" {base[0]} x {base[1]} and {size[0]} x {size[1]} pixels show different areas."
                " Put each scan's files in a folder of their own."
            )
    return stated


def _volumes(path: Path) -> Iterator[pydicom.Dataset]:
    """The headers of the series' scanned images. One that mislabels its colours is refused."""
    series = pydicom.dcmread(path, stop_before_pixels=True).get("SeriesInstanceUID")
    for other in filter(Path.is_file, path.parent.iterdir()):
        with suppress(*_NOT_DICOM), other.open("rb") as file:
            image = pydicom.dcmread(file, stop_before_pixels=True)
            scanned = "VOLUME" in (image.get("ImageType") or ())
            if not scanned or image.get("SeriesInstanceUID") != series:
                continue
            yield image
            jpeg = image.file_meta.get("TransferSyntaxUID") == JPEGBaseline8Bit
            if jpeg and image.get("PhotometricInterpretation") == "RGB":
                file.seek(12, 1)  # past the pixel data's tag and length
                parse_basic_offsets(file)
                if is_ycbcr(next(generate_fragments(file))):
                    raise Unsupported(
                        "its JPEG frames are YCbCr, but tagged RGB, which would give false colours."
                        f" Set PhotometricInterpretation to YBR_FULL_422. Or: {conversion(path)}"
                    )
