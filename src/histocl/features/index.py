"""Which slides have a bag among the features that a user gave, and where each one is."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from histocl.data.names import FEATURE_SUFFIXES, is_store, walk
from histocl.errors import listing
from histocl.features import Features
from histocl.features.held import held_bags
from histocl.features.layouts import PICKLE_SUFFIXES
from histocl.features.origins import Origin, group_by_slide, is_feature_file, pick_file
from histocl.tables.frames import is_frame
from histocl.tables.read import TABLE_SUFFIXES


class BagIndex:
    """The ``slides`` that have a bag. ``path`` is the folder or file, and None for memory.

    ``note`` says why a folder may lack bags, in a bracket to follow its name.
    """

    def __init__(self, features: Features, key: str | None, in_use: Collection[str] = ()) -> None:
        self.path = Path(features) if isinstance(features, str | os.PathLike) else None
        self.note = ""
        suffix = self.path.suffix.lower() if self.path else ""
        self.is_table = is_frame(features) or suffix in (*TABLE_SUFFIXES, ".parquet")
        self._files: dict[str, list[Path]] = {}
        self._origins: dict[str, Origin] = {}
        if self.path is None or _is_one_file(self.path):
            self._origins.update(held_bags(features, key, in_use))
        else:
            files, blocked = walk(self.path, FEATURE_SUFFIXES, lambda _: True)
            self._files = group_by_slide(filter(is_feature_file, files))
            self.note = _what_else([] if self._files else files, blocked)
        self.slides = {*self._files, *self._origins}

    def origin(self, slide: str) -> Origin:
        """Where to read a slide's bag. An error if several files could hold it."""
        if slide not in self._origins:
            self._origins[slide] = pick_file(self._files[slide])
        return self._origins[slide]


def _is_one_file(path: Path) -> bool:
    return os.path.isfile(path) or is_store(path)  # noqa: PTH113 (never raises)


def _what_else(files: Sequence[Path], blocked: Sequence[Path]) -> str:
    notes = [f"{listing(blocked, 3)} cannot be opened"] if blocked else []
    if kinds := sorted({path.suffix.lower() or path.name for path in files}):
        notes.append(f"it holds only files of type {listing(kinds)}")
    if set(kinds) & set(PICKLE_SUFFIXES):
        notes.append("pickles are never run, so save them as .h5, .pt or .npz")
    elif set(kinds) & set(TABLE_SUFFIXES):
        notes.append("if one table has all slides' features, name that file")
    return f" ({'; '.join(notes)})" if notes else ""
