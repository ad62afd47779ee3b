"""A slide as a table with a row for each tile: DSMIL's CSV files, or a Parquet file."""

import re
from pathlib import Path

import numpy as np

from histocl.features.columns import table_arrays
from histocl.features.container import SLIDE_NAMES, Container
from histocl.tables.frames import column_text, read_parquet, titled_columns
from histocl.tables.sheet import column_key

_NUMBERED = re.compile(rb"(?:\xef\xbb\xbf)?(?:x,y,)?([a-z_]*)0,(?:\1)1,(?:\1)2,(?:\1)3\b")


def is_tile_table(path: Path) -> bool:
    """Whether a CSV file starts with numbered columns, as no table of labels or results does."""
    try:
        with path.open("rb") as file:
            return bool(_NUMBERED.match(file.read(200)))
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
