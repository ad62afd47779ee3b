"""Writing CSV that a spreadsheet shows as it is, and that reads back as it was."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from histocl.base.writing import write_text

_FORMULA = re.compile(r"'*\s*[=+\-@]")
_HARMLESS = re.compile(
    r"[+\-/ ]+|[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
)  # no spreadsheet runs these


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Numbers keep all their digits, None is empty, and a would-be formula gets an apostrophe.

    Labels such as ``+``, ``+/-`` and ``-1`` are no formulas, and stay as they are.
    """
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """`csv_text`, as a UTF-8 file."""
    write_text(path, csv_text(rows))


def without_guard(cell: str) -> str:
    """A cell without the apostrophe that `csv_text` may have added."""
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell


def _cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) and not _HARMLESS.fullmatch(value) else value
    if not isinstance(value, float):
        return value
    if float(short := f"{value:.12g}") == value:
        return short
    # A model computes in float32, and the further digits that a float64 shows are noise.
    with np.errstate(over="ignore"):
        return str(single) if float(single := np.float32(value)) == value else repr(float(value))
