"""Writing CSV that a spreadsheet shows as it is, and that reads back as it was."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from histocl.base.errors import UsageError
from histocl.base.writing import write_text

_FORMULA = re.compile(r"'*\s*[=+\-@]")
_HARMLESS = re.compile(r"[+\-/ ]+|[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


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


def refuse_other_file(out: Path | None, header: Sequence[str]) -> None:
    """Results replace only a file that starts with this ``header``. Ask before the work."""
    if out is None:
        return
    with suppress(FileNotFoundError):
        out.stat()  # names the cause if the path cannot be followed
    if out.exists() and not out.is_file():
        raise UsageError(f"`out=` {out}: this is a folder or a device. Name a .csv file.")
    out.parent.mkdir(parents=True, exist_ok=True)
    if out.is_file() and out.stat().st_size:
        with out.open("rb") as file:
            if not file.read(100).startswith(",".join(header).encode()):
                raise UsageError(
                    f"`out=` {out}: the file holds something other than predictions. Name another."
                )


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
