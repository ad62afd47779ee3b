"""Where a slide's bag comes from: a file among others of its name, or memory."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from histocl.data.names import FEATURE_SUFFIXES, slide_id
from histocl.errors import HistoclError, listing
from histocl.features.container import Container
from histocl.features.layouts import (
    COORDS_ENDING,
    LAYOUTS,
    Hdf5File,
    ZarrStore,
    is_named_as_coords,
    open_file,
)
from histocl.features.layouts.objects import open_object
from histocl.features.layouts.tile_table import is_tile_table

_PLAIN_NAMES = ("features", "feats", "embeddings", "embedding", "tile_features", "patch_features")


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
