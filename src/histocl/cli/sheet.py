"""Predictions as CSV."""

import csv
import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from histocl.atomic import replacing
from histocl.errors import UsageError, counted
from histocl.progress import log

if TYPE_CHECKING:
    from histocl import Prediction

_HEADER = ("slide_id", "task", "label", "probability", "status")


def refuse_bad_target(out: Path | None) -> None:
    """Find out before the work, not after, that its result cannot or must not be written."""
    if out is None:
        return
    if out.exists() and not out.is_file():
        raise UsageError(f"--out {out}: this is a folder or a device. Name a .csv file.")
    out.parent.mkdir(parents=True, exist_ok=True)
    if out.is_file() and out.stat().st_size:
        with out.open("rb") as file:
            if not file.readline(100).startswith(",".join(_HEADER).encode()):
                raise UsageError(
                    f"--out {out}: the file holds something other than predictions. Name another."
                )


def write_predictions(
    predictions: Sequence["Prediction"], classes: Sequence[tuple[str, str]], out: Path | None
) -> None:
    """Write a row per prediction and a column per class, to ``out`` or to standard output."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*_HEADER, *(_as_text(f"{task}/{label}") for task, label in classes)])
    for p in predictions:
        names = [_as_text(name or "") for name in (p.slide_id, p.task, p.label)]
        each = [_number(p.probabilities.get(pair)) for pair in classes]
        writer.writerow([*names, _number(p.probability), p.status, *each])
    if out is None:
        sys.stdout.write(text.getvalue())
        return
    with replacing(out.resolve()) as temporary:
        temporary.write_text(text.getvalue(), encoding="utf-8", errors="backslashreplace")
    log.info("Wrote %s to %s.", counted(len(predictions), "row"), out)


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe stops it."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.6g}"
