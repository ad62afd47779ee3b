"""Features in the columns of a table, whose rows are slides or one slide's tiles."""

import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from histocl.base.errors import HistoclError, UsageError, listing
from histocl.data.features.container import SLIDE_NAMES, SOLE, Container, as_numpy
from histocl.data.tables.frames import column_text, read_parquet, titled_columns
from histocl.data.tables.patients import CASE_NAMES
from histocl.data.tables.rows import means_none, parse_number, tidy_value
from histocl.data.tables.sheet import column_key

Column = tuple[str, np.ndarray]

ID_NAMES = (*SLIDE_NAMES, "filename", "file", "image", "imageid", "sample", "id", "name", "index")
_KNOWN = {
    *(*ID_NAMES, *map(column_key, CASE_NAMES), "case", "label", "split", "task", "site"),
    *("x", "y", "tileid", "tissueid", "mpp", ""),
}
_NUMBERED = re.compile(r"(.*?)[ _.-]?(\d+)")
_LOOKED_AT = 20
_LONG_RUN = 16  # a shorter one, such as fold_0 to fold_4, counts only in a narrow table
_TILE_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?(?:x,y,)?([a-z_]*)0,(?:\1)1,(?:\1)2,(?:\1)3\b")


def table_arrays(
    columns: Sequence[Column], table: str, in_use: Collection[str] = ()
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """``[rows, D]`` arrays by name, with ``coords`` from ``x`` and ``y``; and their attributes.

    An array is a column of vectors, or a run of numbered columns such as ``f0``, ``f1``, which is
    called ``f``. Columns with other titles are features only if the table has nothing else. Those
    that are ``in_use``, as a label for one, never are.
    """
    taken, said = set(map(column_key, in_use)), {}
    keyed = {key: values for title, values in columns if (key := column_key(title)) not in taken}
    free = keyed.keys() - _KNOWN
    rest = [(title, values) for title, values in columns if column_key(title) in free]
    arrays = {title: _stacked(values) for title, values in rest if _holds_arrays(values)}
    numeric = {title for title, values in rest if _holds_numbers(values)}
    runs = defaultdict(list)
    for title, values in sorted(rest, key=lambda column: _numbered(column[0])[1]):
        runs[_numbered(title)[0]].append((title, values))
    least = max(2, min(_LONG_RUN, len(numeric) / 10))
    long = {name: run for name, run in runs.items() if sum(t in numeric for t, _ in run) >= least}
    if sum(map(len, long.values())) > len(numeric) / 2:
        arrays |= {name or "numbered": _numbers(run, table) for name, run in long.items()}
    elif not arrays and len(numeric) == len(rest) > 1:
        arrays["features"] = _numbers(rest, table)
        # A model keeps this, and so refuses other columns, or these in another order.
        keys = [column_key(title) for title, _ in rest]
        mark = zlib.crc32("\n".join(keys).encode())
        said["transform"] = f"'columns {listing(keys)}' ({mark:08x})"
    if not arrays:
        titles = listing(title for title, _ in columns if title)
        raise UsageError(
            f"{table}: found no features among the columns {titles}. Number their columns, as f0,"
            " f1 and so on. If this is a list of slides, pass it as `slide_list=`, beside the"
            " slides' folder."
        )
    if len(arrays) == 1:
        arrays = {SOLE: next(iter(arrays.values()))}
    if "x" in keyed and "y" in keyed:
        arrays["coords"] = _numbers([("x", keyed["x"]), ("y", keyed["y"])], table, np.float64)
    return arrays, said


def _numbered(title: str) -> tuple[str, int]:
    """``f12`` as ``("f", 12)``. A title without a number is in no run."""
    found = _NUMBERED.fullmatch(title)
    return (found[1], int(found[2])) if found else (f"{title}\n", -1)


def _holds_arrays(values: np.ndarray) -> bool:
    return values.dtype.kind == "O" and any(
        hasattr(each, "__len__") and not np.isscalar(each) for each in values[:_LOOKED_AT]
    )


def _holds_numbers(values: np.ndarray) -> bool:
    """Whether most of the first cells that are filled do. An empty column may be a lost feature."""
    if values.dtype.kind != "O" or _holds_arrays(values):
        return values.dtype.kind in "fiu"
    texts = [text for text in column_text(values[:_LOOKED_AT]) if not means_none(text)]
    return 2 * sum(parse_number(text) is not None for text in texts) >= len(texts)


def _numbers(columns: Sequence[Column], table: str, kind: type = np.float32) -> np.ndarray:
    """``[rows, columns]``. A gap is NaN, which is later laid to its own slide."""
    found: np.ndarray = np.empty((len(columns[0][1]), len(columns)), kind)
    for place, (title, values) in enumerate(columns):
        with suppress(ValueError, TypeError), np.errstate(over="ignore"):
            found[:, place] = values
            continue
        texts = column_text(values)
        numbers = [parse_number(text) if tidy_value(text) else np.nan for text in texts]
        if None in numbers:
            text = texts[numbers.index(None)]
            raise HistoclError(
                f"{table}: the column {title} has '{text}'. Features are bare numbers."
            )
        found[:, place] = numbers
    return found


def _stacked(values: np.ndarray) -> np.ndarray:
    """``[rows, D]``; or the cells as they are, if they are whole bags or some are missing."""
    vectors = [as_numpy(each) if hasattr(each, "shape") else np.asarray(each) for each in values]
    alike = len({vector.shape for vector in vectors}) == 1 and vectors[0].ndim == 1
    return np.stack(vectors) if alike else values


def is_tile_table(path: Path) -> bool:
    """Whether a CSV file starts with numbered columns, as no table of labels or results does."""
    try:
        with path.open("rb") as file:
            return bool(_TILE_HEADER.match(file.read(200)))
    except OSError:
        return False


def open_tile_table(path: Path) -> Container:
    """The numbered columns, or a column of vectors, with any ``x`` and ``y``."""
    import pandas as pd

    is_csv = path.suffix.lower() == ".csv"
    frame = pd.read_csv(path, float_precision="round_trip") if is_csv else read_parquet(path)
    columns = titled_columns(frame)
    slides = {t: np.array(column_text(v)) for t, v in columns if column_key(t) in SLIDE_NAMES}
    arrays, said = table_arrays(columns, path.name)
    return Container(path.name, arrays | slides, said=said)
