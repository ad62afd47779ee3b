"""What kind of input a file is, and whether a server may read it."""

import hashlib
import math
from collections.abc import Iterable
from pathlib import Path

import h5py

from histocl.base.errors import HistoclError
from histocl.data.features.hdf5 import Hdf5File
from histocl.data.features.origins import LAYOUTS, PICKLE_SUFFIXES, naming_faults, opened
from histocl.data.paths import PLAIN_SUFFIXES, SLIDE_SUFFIXES, UNSUPPORTED
from histocl.serve.options import MOST_NUMBERS

FEATURE_FILES = tuple(suffix for suffix in LAYOUTS if suffix != ".zarr")
_IN_SEVERAL_FILES = (".mrxs", ".vms", ".vmu", ".dcm")  # some name the files to be read
_PIECE = 2**20


class Unsupported(HistoclError):
    """The server takes no such file."""


class TooLarge(HistoclError):
    """The input is beyond a stated limit."""


def is_features(name: str, suffix: str) -> bool:
    """Whether an upload is a feature file, and not a scan. Anything else is refused."""
    if suffix in _IN_SEVERAL_FILES:
        raise Unsupported(f"{name}: such a slide is several files. Copy them into the inbox.")
    if suffix in PICKLE_SUFFIXES:
        raise Unsupported(f"{name}: a pickle is never run. Save it as .h5, .pt or .npz.")
    if suffix in UNSUPPORTED and suffix != ".zarr":
        raise Unsupported(f"{name}: {UNSUPPORTED[suffix]} cannot be read. Convert it to OME-TIFF.")
    if suffix not in (*FEATURE_FILES, *SLIDE_SUFFIXES, *PLAIN_SUFFIXES):
        raise Unsupported(
            f"{name}: by its extension, this is neither a slide nor a feature file. Send it under"
            " its own name, such as a.svs or a.h5."
        )
    return suffix in FEATURE_FILES


def require_one_bag(path: Path) -> None:
    """Refuse a feature file that points to other files, or that is too large once unpacked."""
    if LAYOUTS[path.suffix.lower()] is Hdf5File:
        with naming_faults(path.name), h5py.File(path, locking=False) as file:
            if outside := _pointing_outside(file):
                raise HistoclError(
                    f"{path.name}: '{outside}' points to another file, which a server never reads."
                    " Save the array itself."
                )
    with opened(path) as container:
        numbers = max((math.prod(each.shape) for each in container.arrays.values()), default=0)
    if numbers > MOST_NUMBERS:
        raise TooLarge(
            f"{path.name}: it holds {numbers:,} numbers, and a server takes {MOST_NUMBERS:,}. Use"
            " `histocl.predict()` for it."
        )


def _pointing_outside(file: h5py.File) -> str | None:
    """The name of a link or a dataset whose data lies elsewhere. No link is followed."""

    def check(name: str, link: object) -> str | None:
        if isinstance(link, h5py.ExternalLink):
            return name
        item = file[name] if isinstance(link, h5py.HardLink) else None
        return (
            name if isinstance(item, h5py.Dataset) and (item.is_virtual or item.external) else None
        )

    return file.visititems_links(check)


def hash_of(paths: Iterable[Path]) -> str:
    """The SHA-256 of the files, one after another."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while piece := file.read(_PIECE):
                digest.update(piece)
    return digest.hexdigest()
