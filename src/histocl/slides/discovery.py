"""Which slides a set of files holds. One slide may be several files."""

import hashlib
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from histocl.base.progress import log
from histocl.base.writing import is_ours
from histocl.data.paths import PLAIN_SUFFIXES, SLIDE_SUFFIXES, UNSUPPORTED, is_store, slide_id
from histocl.slides.backends.base import kind_by_content

_STAMPED_BYTES = 2**16
_SERIES = "SeriesInstanceUID"
_OME_ZARR = re.compile(rb'"(multiscales|bioformats2raw\.layout)"')


@dataclass(frozen=True)
class SlideFile:
    """A slide's id, its files (the first one opens it), and the µm/px that the user gave it."""

    id: str
    files: tuple[Path, ...]
    mpp: float | None = None

    @property
    def path(self) -> Path:
        """The file to open."""
        return self.files[0]

    def absolute(self) -> "SlideFile":
        """With paths that hold in any working folder."""
        return replace(self, files=tuple(path.absolute() for path in self.files))

    def stamp(self) -> str:
        """A hash of the files' sizes and ends. Unlike a date, it survives copying."""
        digest = hashlib.sha256()
        for path in self.files:
            with path.open("rb") as file:
                digest.update(file.read(_STAMPED_BYTES))
                size = file.seek(0, os.SEEK_END)
                file.seek(max(0, size - _STAMPED_BYTES))
                digest.update(b"%d" % size + file.read())
        return digest.hexdigest()[:16]


def looks_like_scan(path: Path) -> bool:
    """Whether a file of no known extension is a scan. DICOM files often have none."""
    with suppress(OSError):  # such as a link to nothing
        if is_store(path):
            notes = (path / name for name in (".zattrs", "zarr.json"))
            return any(_OME_ZARR.search(note.read_bytes()) for note in notes if note.is_file())
        return path.name != "DICOMDIR" and path.is_file() and bool(kind_by_content(path))
    return False


def without_companions(paths: Sequence[Path]) -> list[Path]:
    """A folder's files, less histocl's own pictures and the files that belong to a slide.

    ``a.jpg``, ``a_label.jpg`` and ``a(0,1).jpg`` belong to an ``a.vms`` or ``a.svs`` beside them.
    An ``a.vsi``, which cannot be read, gives way to the ``a.ome.tif`` that it was converted to.
    """
    scans = {(path.parent, path.stem) for path in paths if path.suffix.lower() in SLIDE_SUFFIXES}

    def is_companion(path: Path) -> bool:
        starts = (path.name[: end.start()] for end in re.finditer(r"[\W_]", path.name))
        return any((path.parent, start) in scans for start in starts) or is_ours(path)

    kept = [p for p in paths if p.suffix.lower() not in PLAIN_SUFFIXES or not is_companion(p)]
    return _without_originals(kept)


def _without_originals(paths: Sequence[Path]) -> list[Path]:
    """A converted file stands for its original, which need not be readable."""
    copies = {slide_id(p.name): p for p in paths if p.suffix.lower() in (".tif", ".tiff", ".svs")}
    kept = []
    for path in paths:
        unsupported = path.suffix.lower() in UNSUPPORTED and (
            path.is_file() or looks_like_scan(path)
        )
        if unsupported and (copy := copies.get(slide_id(path.name))):
            log.info("%s cannot be read, and %s stands for it.", path.name, copy.name)
        else:
            kept.append(path)
    return kept


def as_slides(paths: Iterable[Path]) -> list[SlideFile]:
    """A slide for each file, but one for all the files of a DICOM series."""
    series_in = cache(_series_in)
    slides = []
    for path in paths:
        series = series_in(path.parent) if _is_dicom(path) else {}
        slides.append(series.get(path) or SlideFile(slide_id(path.name), (path,)))
    return list(dict.fromkeys(slides))


def _series_in(folder: Path) -> dict[Path, SlideFile]:
    """A series of several files is named after its folder if it is the only slide there."""
    listed = sorted(folder.glob("[!.]*"))
    scans = [p for p in listed if p.suffix.lower() in SLIDE_SUFFIXES or _is_dicom(p)]
    groups = defaultdict(list)
    for path in scans:
        groups[(_is_dicom(path) and _series_id(path)) or path].append(path)
    found = {}
    for files in groups.values():
        alone = len(groups) == 1 and len(files) > 1
        name = slide_id(folder.resolve().name if alone else files[0].name)
        found.update(dict.fromkeys(files, SlideFile(name, tuple(files))))
    return found


def _is_dicom(path: Path) -> bool:
    if path.suffix.lower() in SLIDE_SUFFIXES + PLAIN_SUFFIXES:
        return path.suffix.lower() == ".dcm"
    return path.is_file() and looks_like_scan(path) and kind_by_content(path) == "DICOM"


def _series_id(path: Path) -> str | None:
    import pydicom

    try:
        with warnings.catch_warnings(action="ignore"):  # about tags that break the standard
            header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=[_SERIES])
            return str(header[_SERIES].value)
    except Exception:  # noqa: BLE001 (opening it as a slide will say what is wrong)
        return None
