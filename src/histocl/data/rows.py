"""One slide or tile of a table, and the rules for its cells."""

import re
import unicodedata
from dataclasses import dataclass

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_TCGA_PATIENT = re.compile(r"TCGA-\w\w-\w{4}(?=-|$)")


@dataclass(frozen=True)
class Row:
    """A slide, or a tile whose ``id`` is its path.

    ``task`` and ``split`` are None where the table has no such column. An empty cell is ``""``.
    ``domain`` is the cell of a further column, where one was asked for.
    """

    id: str
    case: str
    label: str
    task: str | None = None
    split: str | None = None
    domain: str = ""


def tidy_name(cell: str) -> str:
    """A task or label with single spaces, and with accents in one Unicode form."""
    return unicodedata.normalize("NFC", " ".join(cell.split()))


def own_case(name: str) -> str:
    """The patient of a row that names none: a TCGA barcode's, or else the row itself."""
    barcode = _TCGA_PATIENT.match(name.rpartition("/")[2])
    return barcode.group() if barcode else name
