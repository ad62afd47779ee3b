"""Telling a scan by its first bytes, and what to do with one that cannot be read."""

from pathlib import Path

from histocl.slides.backends.base import Unreadable

_NOT_IN_BIO_FORMATS = (".isyntax", ".i2syntax", ".kfb", ".sdpc", ".tmap", ".mds", ".mdsx")
SPLIT = (
    "Save each as a file of its own: in QuPath with File > Export images, or with"
    " `bfconvert SLIDE part_%s.ome.tif`."
)


class Unsupported(Unreadable):
    """The file is of a kind that is not read. The message is whole, with its remedy."""


def kind_by_content(path: Path) -> str | None:
    """``TIFF``, ``CZI`` or ``DICOM``, whatever the file is called."""
    with path.open("rb") as file:
        start = file.read(132)
    if start[128:] == b"DICM":  # first, since a DICOM file may be a TIFF file as well
        return "DICOM"
    if start[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
        return "TIFF"
    return "CZI" if start.startswith(b"ZISRAWFILE") else None


def conversion(path: Path) -> str:
    """How to turn the file into one that is read."""
    if path.suffix.lower() in _NOT_IN_BIO_FORMATS:
        return "Convert it to SVS, tiled TIFF or DICOM with the scanner's own software."
    return (
        "Convert it to OME-TIFF: in QuPath with File > Export images, or with bioformats2raw and"
        " then `raw2ometiff --rgb`."
    )
