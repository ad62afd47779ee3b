"""Where a slide's bag comes from: a file among others of its name, or memory."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from histocl.base.errors import HistoclError, listing
from histocl.data.features.arrays import (
    NpzFile,
    open_npy,
    open_object,
    open_safetensors,
    open_torch,
)
from histocl.data.features.columns import is_tile_table, open_tile_table
from histocl.data.features.container import Container
from histocl.data.features.hdf5 import Hdf5File
from histocl.data.features.zarr_store import ZarrStore
from histocl.data.paths import FEATURE_SUFFIXES, slide_id

LAYOUTS: dict[str, Callable[[Path], Container]] = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".h5ad"), Hdf5File),
    **dict.fromkeys((".pt", ".pth"), open_torch),
    **dict.fromkeys((".csv", ".parquet"), open_tile_table),
    ".npy": open_npy,
    ".npz": NpzFile,
    ".safetensors": open_safetensors,
    ".zarr": ZarrStore,
}
PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")
COORDS_ENDING = re.compile(
    r"(^|[._-])(index|patches|coord(s|inates)?|locations|positions?|xy)$", re.IGNORECASE
)
_PLAIN_NAMES = ("features", "feats", "embeddings", "embedding", "tile_features", "patch_features")


def open_file(path: Path) -> Container:
    """The arrays of a file, by its extension."""
    suffix = path.suffix.lower()
    if suffix not in LAYOUTS:
        fault = "a pickle, which is never run" if suffix in PICKLE_SUFFIXES else "no feature file"
        raise HistoclError(f"{path.name}: this is {fault}. Save the features as .h5, .pt or .npz.")
    container = LAYOUTS[suffix](path)
    arrays = list(container.arrays.values())
    bare = len(arrays) == 1 and not {"coords", "features", "feats"} & container.arrays.keys()
    if bare and is_named_as_coords(path) and tuple(arrays[0].shape[1:]) == (2,):
        container.arrays = {"coords": arrays[0]}
        if path.stem.endswith(".index"):  # Slideflow's
            container.said = {**container.said, "anchor": "centre"}
    return container


def is_named_as_coords(path: Path) -> bool:
    """Whether the file's name or its folder's says that it holds positions."""
    return bool(COORDS_ENDING.search(path.stem) or COORDS_ENDING.fullmatch(path.parent.name))


@dataclass(frozen=True, eq=False)
class HeldBag:
    """A slide's array, ``(array, coords)`` or dict of arrays. ``name`` is for messages."""

    name: str
    value: Any


Origin = Path | HeldBag


@contextmanager
def naming_faults(name: str) -> Iterator[None]:
    """Turn whatever a reader raises into an error that names the file."""
    try:
        yield
    except HistoclError:
        raise
    except Exception as error:  # damaged bytes make these readers raise almost anything
        cause = str(error).partition("\n")[0].partition(". ")[0] or "it ends too early"
        raise HistoclError(
            f"{name}: the features cannot be read ({cause}). Extract or copy them again."
        ) from error


@contextmanager
def opened(origin: Origin) -> Iterator[Container]:
    """The origin's arrays, unread where its layout allows it."""
    with (
        naming_faults(origin.name),
        closing(
            open_object(origin.name, origin.value)
            if isinstance(origin, HeldBag)
            else open_file(origin)
        ) as container,
    ):
        yield container


def is_feature_file(path: Path) -> bool:
    """By its extension. Of CSV files, only those with numbered columns are."""
    suffix = path.suffix.lower()
    return suffix in FEATURE_SUFFIXES and (suffix != ".csv" or is_tile_table(path))


def group_by_slide(paths: Iterable[Path]) -> dict[str, list[Path]]:
    """Slide ids, each with the files of features or coordinates that bear its name.

    A file with a plain name, as in Owkin's ``a.svs/features.npy``, has the name of its folder.
    """
    names = {path: slide_id(path.name) for path in paths}
    plain = {path.parent for path, name in names.items() if name.casefold() in _PLAIN_NAMES}
    groups = defaultdict(list)
    for path, name in names.items():
        if COORDS_ENDING.search(name) and lacks_features(path):
            name = slide_id(COORDS_ENDING.sub("", name))
        if path.parent in plain and name.casefold() in ("", *_PLAIN_NAMES):
            folder = path.absolute().parent.name
            name = slide_id(folder) if len(plain) > 1 or slide_id(folder) != folder else name
        groups[name or names[path]].append(path)
    return dict(groups)


def pick_file(paths: list[Path]) -> Path:
    """One slide's file. CLAM writes three, of which the .h5 with features says the most."""
    if len(paths) > 1:  # a linked folder shows a file a second time
        paths = list({os.path.realpath(path): path for path in paths}.values())
        paths = [path for path in paths if not lacks_features(path)] or paths
    first, *others = sorted(paths, key=lambda path: FEATURE_SUFFIXES.index(path.suffix.lower()))
    if others and others[0].suffix.lower() == first.suffix.lower():
        raise HistoclError(
            f"{slide_id(first.name)}: several feature files have this name ({listing(paths)})."
            " Give the folder that holds the right one."
        )
    return first


def lacks_features(path: Path) -> bool:
    """Whether the file holds something else, such as coordinates alone."""
    quick_to_open = LAYOUTS.get(path.suffix.lower()) in (Hdf5File, ZarrStore)
    if not (quick_to_open or is_named_as_coords(path)):
        return False
    try:
        with opened(path) as container:
            return not container.candidates()
    except HistoclError:
        return False  # reading it will say what is wrong
