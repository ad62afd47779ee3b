"""A DataFrame's cells as text, so that it gets the checks that a file does."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from histocl.base.errors import HistoclError

if TYPE_CHECKING:
    from pandas import DataFrame
    from typing_extensions import TypeIs

_EXACT = 2**53  # the floats below this hold every whole number


def is_frame(given: object) -> "TypeIs[DataFrame]":
    """Whether this is a DataFrame. Whoever made one has imported pandas, so we need not."""
    return "pandas" in sys.modules and isinstance(given, sys.modules["pandas"].DataFrame)


def read_parquet(path: Path) -> "DataFrame":
    """A Parquet file's table."""
    import pandas as pd

    try:
        return pd.read_parquet(path, engine="pyarrow")
    except (ValueError, TypeError, NotImplementedError) as fault:
        raise HistoclError(
            f"{path.name}: the file is no Parquet table, or it is damaged. Copy it again."
        ) from fault


def titled_columns(frame: "DataFrame") -> list[tuple[str, np.ndarray]]:
    """Each column's title and values, after the index, unless that only counts or repeats."""
    import pandas as pd

    titles = [
        " ".join(map(cell_text, title)).strip() if isinstance(title, tuple) else cell_text(title)
        for title in frame.columns
    ]
    titles = [re.sub(r"^Unnamed: \d+$", "", title) for title in titles]  # as `read_csv` has it
    found = []
    if frame.index.name is not None or not frame.index.equals(pd.RangeIndex(len(frame))):
        for level, name in enumerate(map(cell_text, frame.index.names)):
            if not name or name not in titles:
                found.append((name, frame.index.get_level_values(level).to_numpy()))
    for title, (_, column) in zip(titles, frame.items(), strict=True):
        plain = isinstance(column.dtype, np.dtype)  # or else a gap would turn integers into floats
        found.append((title, (column if plain else column.astype(object)).to_numpy()))
    return found


def column_text(values: np.ndarray) -> list[str]:
    """`cell_text` of each value. NaN, None and the like are empty."""
    import pandas as pd

    gaps = pd.isna(values)
    return ["" if gap else cell_text(value) for value, gap in zip(values, gaps, strict=True)]


def cell_text(value: object) -> str:
    """A value as its user would type it: ``7.0`` is ``7``."""
    if isinstance(value, float | np.floating) and abs(float(value)) < _EXACT and value.is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None else str(value)
