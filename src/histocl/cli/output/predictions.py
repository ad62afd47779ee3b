"""Predictions as CSV."""

import sys
from collections.abc import Sequence
from pathlib import Path

from histocl.base.errors import counted
from histocl.base.progress import log
from histocl.data.tables.write import csv_text, write_csv


def write_predictions(table: Sequence[Sequence[object]], out: Path | None) -> None:
    """Write the header and the rows to ``out``, or to standard output."""
    if out is None:
        sys.stdout.write(csv_text(table))
        return
    write_csv(out.resolve(), table)
    log.info("Wrote %s to %s.", counted(len(table) - 1, "row"), out)
