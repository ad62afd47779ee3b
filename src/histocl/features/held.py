"""All slides' bags at once: the user's dict of arrays, one table, or one file of arrays."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from histocl.errors import HistoclError, UsageError, listing
from histocl.features import Features
from histocl.features.columns import ID_NAMES, Column, table_arrays
from histocl.features.container import SOLE, Container, as_numpy
from histocl.features.layouts import open_file
from histocl.features.layouts.tile_table import is_tile_table
from histocl.features.origins import HeldBag, naming_faults, opened
from histocl.tables.frames import cell_text, column_text, is_frame, read_parquet, titled_columns
from histocl.tables.read import FRAME, TABLE_SUFFIXES, read_sheet
from histocl.tables.rows import slide_name
from histocl.tables.sheet import column_key

_ID_TITLES = ("slide_id", *ID_NAMES[1:], "")
_ID_ARRAYS = {*ID_NAMES, *(f"{name}s" for name in ID_NAMES)}
_NO_IDS = "Name the slides in a column slide_id."

Pairs = Iterable[tuple[object, Any]]


def holds_all_slides(path: Path) -> bool:
    """Whether a file is a table or a list of several slides' features, and not one slide's own."""
    suffix = path.suffix.lower()
    if suffix in TABLE_SUFFIXES and not is_tile_table(path):
        return True
    with suppress(HistoclError), opened(path) as file:  # reading it will say what is wrong
        if suffix != ".parquet":
            return file.has_several_slides()
        columns = titled_columns(read_parquet(path))
        ids = (v for t, v in columns if column_key(t) in (*ID_NAMES, "") and v.dtype.kind == "O")
        return file.has_several_slides() or any(len(set(each)) == len(each) for each in ids)
    return False


def held_bags(given: Features, key: str | None, in_use: Collection[str] = ()) -> dict[str, HeldBag]:
    """Each slide's bag, in the order given. A table's columns that are ``in_use`` are left out."""
    if isinstance(given, Mapping):
        where, pairs = "the given features", list(given.items())
    elif is_frame(given):
        where, pairs = FRAME, list(_from_columns(titled_columns(given), FRAME, in_use))
    elif isinstance(given, str | os.PathLike):
        with naming_faults(where := Path(given).name):
            pairs = list(_from_file(Path(given), key, in_use))
    else:
        raise UsageError(
            "Give features as a folder, a table or a dict {slide_id: array}, not as a"
            f" {type(given).__name__}."
        )
    names = [slide_name(cell_text(name)) for name, _ in pairs]
    if not names or not all(names):
        raise UsageError(f"{where}: {'a slide has no id' if names else 'there is no slide'}.")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise HistoclError(f"{where}: more than one bag for {listing(twice)}. Keep one of each.")
    return {name: HeldBag(name, value) for name, (_, value) in zip(names, pairs, strict=True)}


def _from_file(path: Path, key: str | None, in_use: Collection[str]) -> Pairs:
    if path.suffix.lower() == ".parquet":
        return _from_columns(titled_columns(read_parquet(path)), path.name, in_use)
    if path.suffix.lower() not in TABLE_SUFFIXES:
        return _from_arrays(open_file(path), key)  # left open, since the bags are read later
    sheet = read_sheet(path, _ID_TITLES, 1, _NO_IDS)
    cells = (np.array(sheet.cells_at(place), object) for place in range(len(sheet.header)))
    return _from_columns(list(zip(sheet.header, cells, strict=True)), path.name, in_use)


def _from_columns(columns: list[Column], table: str, in_use: Collection[str]) -> Pairs:
    """A row is a slide, or one of its tiles if the table says where it lies."""
    keys = [column_key(title) for title, _ in columns]
    named = next((keys.index(name) for name in (*ID_NAMES, "") if name in keys), None)
    if named is None:
        raise UsageError(f"{table}: no column or index names the slides. {_NO_IDS}")
    ids = column_text(columns[named][1])
    if not ids:
        return []
    arrays, said = table_arrays(columns, table, in_use)
    if "coords" not in arrays and "tileid" not in keys:
        return [(name, _rows(arrays, [row]) | said) for row, name in enumerate(ids)]
    rows = defaultdict(list)
    for row, name in enumerate(ids):
        rows[name].append(row)
    return [(name, _rows(arrays, own) | said) for name, own in rows.items()]


def _rows(arrays: Mapping[str, np.ndarray], rows: list[int]) -> dict[str, Any]:
    """A cell of objects is a whole bag."""
    return {
        n: a[rows[0]] if a.dtype.kind == "O" and len(rows) == 1 else a[rows]
        for n, a in arrays.items()
    }


def _from_arrays(file: Container, key: str | None) -> Pairs:
    """An array or a group for each slide, or one array with a list of its rows' slides."""
    if ids := [name for name in file.arrays if column_key(name) in _ID_ARRAYS]:
        names, values = as_numpy(file.arrays[ids[0]]), as_numpy(file.features(file.choose(key)))
        if len(names) != len(values):
            raise HistoclError(
                f"{file.name}: {ids[0]} has {len(names)} ids for {len(values)} rows."
            )
        return ((name, {SOLE: row, **file.said}) for name, row in zip(names, values, strict=True))
    if {SOLE, "features", "feats", "coords"} & file.arrays.keys():
        raise HistoclError(
            f"{file.name}: the file does not say which slides it holds. Give the folder of feature"
            " files, or a file with an array for each slide."
        )
    slides: dict[str, dict[str, Any]] = defaultdict(dict)
    for name in file.arrays:
        slide, _, part = name.partition("/")
        slides[slide] |= {**file.attributes(name), part: file.features(name)}
    return slides.items()
