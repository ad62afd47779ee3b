"""One slide or tile of a table, and the rules for its cells."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field

from histocl.data.names import slide_id

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_UNKNOWN = {
    *("", "?", ".", "--", "---", "'--", "na", "n/a", "n.a.", "<na>", "nan", "null"),
    *("unknown", "missing", "not available", "not applicable", "not reported", "not evaluated"),
    *("not allowed to collect", "not assessed", "not known", "not recorded", "not stated"),
    *("not performed", "not provided", "not tested", "not done", "no data", "unk"),
    *("[discrepancy]", "[completed]", "[pending]", "[not submitted]", "[redacted]"),
}
_SPREADSHEET_ERROR = re.compile(
    r"#(n/a|nv|div/0!|(ref|value|num|null|spill|calc|field|wert|bezug|valeur|zahl)!|(name|nom)\?)"
    r"|#{3,}|err:\d{3}"
)
_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE]\+0\d")  # as NumPy and Excel write it, unlike a code 12E3
_WHOLE = re.compile(r"([+-]?\d+)(\.0+|,00?)")
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # from East Asian keyboards
_UNSEEN = re.compile(r"[\x00-\x1f\x7f\xad\u200b\u2060\ufeff]")  # left by exports and pasting
_BARCODE = re.compile(r"(TCGA-\w\w-\w{4}|C3[LN]-\d{5}|GTEX-\w{4,5})(?=-|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    """A slide, or a tile whose ``id`` is its path.

    ``task`` and ``split`` are None where the table has no such column. An empty cell is ``""``.
    ``domain`` is the cell of a further column, where one was asked for. ``site`` is empty where
    it is not known, and ``outcome`` has the numbers that a target read. ``cells`` holds the row's
    text in every column, by `column_key`.
    """

    id: str
    case: str
    label: str
    task: str | None = None
    split: str | None = None
    domain: str = ""
    site: str = ""
    outcome: tuple[float, ...] = ()
    cells: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)


def tidy_name(cell: str) -> str:
    """A task or label with single spaces, no invisible marks, and accents in one Unicode form."""
    words = (_UNSEEN.sub("", word) for word in cell.split())
    return unicodedata.normalize("NFC", " ".join(filter(None, words)))


def means_none(text: str) -> bool:
    """Whether a cell is empty, a word for unknown such as the GDC's, or a spreadsheet's error."""
    word = " ".join(text.casefold().replace("_", " ").split())
    return word in _UNKNOWN or word.strip("[]") in _UNKNOWN or is_spreadsheet_error(word)


def is_spreadsheet_error(text: str) -> bool:
    """Whether a cell is what a failed formula leaves, such as ``#N/A``."""
    return bool(_SPREADSHEET_ERROR.fullmatch(text.casefold()))


def tidy_value(text: str) -> str:
    """`tidy_name`, with ``1.0`` as ``1``, and empty where the text `means_none`."""
    name = tidy_name(text)
    if (narrow := name.translate(_FULL_WIDTH)).isascii():
        name = narrow
    if whole := _WHOLE.fullmatch(name):
        return whole[1]
    if _EXPONENT.fullmatch(name) and float(name).is_integer():
        return str(int(float(name)))
    return "" if means_none(name) else name


def tidy_label(text: str) -> str:
    """`tidy_value`, except that ``NA`` stays, since it may stand for a diagnosis."""
    return name if (name := tidy_name(text)).casefold() == "na" else tidy_value(text)


def split_name(text: str) -> str | None:
    """``train``, ``val`` or ``test``; empty if the cell `means_none`; None for any other word."""
    word = tidy_value(text).casefold().removesuffix(".")
    return SPLITS.get(word) if word else ""


def tidy_id(cell: str) -> str:
    """An id or a path with forward slashes, and no invisible marks."""
    return _UNSEEN.sub("", cell).strip().replace("\\", "/")


def slide_name(cell: str) -> str:
    """A slide's id, from a cell that may give its folder and extension too."""
    return slide_id(tidy_id(cell).rpartition("/")[2])


def own_case(name: str) -> str:
    """The patient of a row that names none: a TCGA, CPTAC or GTEx barcode's, or the row itself."""
    barcode = _BARCODE.match(name.rpartition("/")[2])
    return barcode.group().upper() if barcode else name
