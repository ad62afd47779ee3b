"""File types, the ids that file names stand for, and the files that a user means by a folder."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from histocl.base.errors import HistoclError, UsageError, listing

FEATURE_SUFFIXES = (  # where a slide has several files, the first of these is read
    *(".h5", ".hdf5", ".pt", ".pth", ".npy"),
    *(".hdf", ".h5ad", ".npz", ".safetensors", ".zarr", ".parquet", ".csv"),
)
UNSUPPORTED = {  # scans that are found only so that the user hears how to convert them
    ".vsi": "Olympus VSI",
    ".oir": "Olympus OIR",
    ".isyntax": "Philips iSyntax",
    ".i2syntax": "Philips iSyntax",
    ".kfb": "KFBIO",
    ".sdpc": "Sqray SDPC",
    ".tmap": "UNIC TMAP",
    ".mds": "Motic",
    ".mdsx": "Motic",
    ".lif": "Leica LIF",
    ".nd2": "Nikon ND2",
    ".zvi": "Zeiss ZVI",
    ".ims": "Imaris",
    ".jp2": "bare JPEG 2000",
    ".zarr": "OME-Zarr",
}
SLIDE_SUFFIXES = (
    *(".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".czi", ".dcm"),
    *(".avs", ".btf", ".tif", ".tiff", ".qptiff", ".tf2", ".tf8", ".ptif", ".ptiff"),
    *(suffix for suffix in UNSUPPORTED if suffix not in FEATURE_SUFFIXES),
)
PLAIN_SUFFIXES = (".png", ".jpg", ".jpeg")
IMAGE_SUFFIXES = (*PLAIN_SUFFIXES, ".bmp", ".tif", ".tiff")
_KNOWN = {*FEATURE_SUFFIXES, *SLIDE_SUFFIXES, *IMAGE_SUFFIXES}

Admits = Callable[[Path], bool]
PathLike = str | os.PathLike[str]


def slide_id(name: str) -> str:
    """A file name without its extension, and without the ``.ome`` of ``a.ome.tif``.

    Only known extensions go: TCGA's names have a dot inside.
    """
    for known in (_KNOWN, {".ome"}):
        stem, dot, suffix = name.rpartition(".")
        name = stem if stem and dot + suffix.lower() in known else name
    return name


def is_store(path: Path) -> bool:
    """Whether this is a Zarr store: a folder that stands for one file."""
    return path.suffix.lower() == ".zarr" and path.is_dir()


def walk(
    folder: Path, suffixes: Collection[str], also: Admits | None = None
) -> tuple[list[Path], list[Path]]:
    """Files of these types at any depth, and the broken links and folders that cannot be listed.

    Both are sorted. ``also`` admits files of other types. Hidden files and folders are passed over.
    Links are followed, except to a folder on the way down, or to one that holds such a folder.
    """
    files, blocked = [], []
    waiting: list[tuple[Path, set[Path]]] = [(folder, set())]
    while waiting:
        here, above = waiting.pop()
        if (real := Path(os.path.realpath(here))) in above:
            continue
        above = {*above, real, *real.parents}
        try:
            with os.scandir(here) as listed:
                entries = [e for e in listed if e.name[0] != "." and e.name != "lost+found"]
        except OSError:
            blocked.append(here)
            continue
        for entry in entries:
            path, target = here / entry.name, entry.path
            if entry.is_symlink() and not os.path.exists(target):  # noqa: PTH110 (never raises)
                if path.suffix.lower() in suffixes:
                    files.append(path)
                elif path.suffix.lower() not in _KNOWN:
                    blocked.append(path)
            elif entry.is_dir() and not is_store(path):
                waiting.append((path, above))
            elif path.suffix.lower() in suffixes or (
                also and (entry.is_file() or entry.is_dir()) and also(path)
            ):
                files.append(path)
    return sorted(files), sorted(blocked)


def as_paths(given: PathLike | Iterable[PathLike]) -> list[Path]:
    """One path or several, and at least one."""
    if not (items := as_several(given)):
        raise UsageError("No input was given. Name at least one file or folder.")
    paths = [Path(item) for item in items if isinstance(item, str | os.PathLike)]
    if len(paths) < len(items):
        raise UsageError("Give the inputs as paths, or features as a dict {slide_id: array}.")
    return paths


def gather(
    given: PathLike | Iterable[PathLike],
    suffixes: Collection[str],
    sift: Callable[[Sequence[Path]], list[Path]] = list,
    also: Admits | None = None,
) -> list[Path]:
    """Each named file, and each folder's files of these types; once each, in the order given.

    ``also`` admits files of other types, and ``sift`` chooses among a folder's files. A broken link
    or a closed folder is passed on like a file, so that `require_file` can name it.
    """
    found: dict[str, Path] = {}
    for path in as_paths(given):
        files, blocked = [path], list[Path]()
        if os.path.isdir(path) and not is_store(path):  # noqa: PTH112 (never raises)
            files, blocked = walk(path, suffixes, also)
            files = sift(files)
        if not files and not blocked:
            raise HistoclError(f"{path}: the folder holds no file of type {listing(suffixes, 16)}.")
        for file in files + blocked:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def as_several(given: Any) -> list[Any]:
    """One thing, several in any container, or none."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def as_list(names: object) -> list[str]:
    """One name, several or none. A DataFrame's cell may be a number."""
    return [str(name) for name in as_several(names)]


def require_file(path: Path) -> None:
    """Refuse a path that names no file."""
    try:
        if path.is_file() or is_store(path):
            return
        if path.is_dir():
            next(path.iterdir(), None)
        fault = (
            "the link leads nowhere"
            if path.is_symlink() and not path.exists()
            else "there is no such file"
        )
    except OSError as error:
        fault = f"it cannot be read ({error.strerror})"
    raise HistoclError(f"{path}: {fault}.")
