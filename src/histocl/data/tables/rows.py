"""One slide or tile of a table, and how its cells are read as names and numbers."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from histocl.data.paths import slide_id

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
_NUMBER = re.compile(r"[+-]?(\d+[.,]\d+|\d+\.?|\.\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
LARGEST = 1e15


@dataclass(frozen=True)
class Row:
    """A slide, or a tile whose ``id`` is its path.

    ``task`` and ``split`` are None where the table has no such column. An empty cell is ``""``.
    ``domain`` is the cell of a further column, where one was asked for. ``site`` is empty where
    it is not known, and ``outcome`` has the numbers that a target read. ``cells`` holds the row's
    text in every column, by `column_key`. An ``inferred`` label is another model's answer. A
    ``picked`` row was chosen for being hard, so it stays out of the track record.
    """

    id: str
    case: str
    label: str
    task: str | None = None
    split: str | None = None
    domain: str = ""
    site: str = ""
    outcome: tuple[float, ...] = ()
    inferred: bool = False
    picked: bool = False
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


class Unreadable(ValueError):
    """A cell that is not what its column must hold: (what it is, the remedy, the cell)."""


def parse_number(cell: str) -> float | None:
    """The number in a cell, whose comma or point marks decimals; None if it holds anything else."""
    text = tidy_value(cell).replace("\N{MINUS SIGN}", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def number_reader(column: Iterable[str]) -> Callable[[str], float]:
    """A reader for the cells of one column, whose other cells say what a comma or a point means.

    A percent sign is dropped if every cell has one.
    """
    cells = {tidy_name(cell) for cell in column if tidy_value(cell)}
    percent = all(cell.endswith("%") for cell in cells)

    def bare(cell: str) -> str:
        cell = tidy_name(cell).replace("\N{MINUS SIGN}", "-")
        return cell.removesuffix("%").rstrip() if percent else cell

    doubtful = _doubtful_marks(
        {t: n for t in map(bare, cells) if (n := parse_number(t)) is not None}
    )

    def read(cell: str) -> float:
        if (number := parse_number(text := bare(cell))) is None:
            remedy = "Give a bare number, or empty the cell if it is unknown."
            raise Unreadable("text in place of a number", remedy, cell)
        if "," in doubtful and "," in tidy_value(text):
            what = "a comma that may mark decimals or thousands"
            raise Unreadable(what, "Write numbers as 1234.5.", cell)
        if "." in doubtful and "." in text:
            what = "a point that may mark decimals or thousands"
            raise Unreadable(what, "Write 1250 for a thousand and more, or else 1.2500.", cell)
        if not abs(number) < LARGEST:
            raise Unreadable("a number too large to compute with", "Use larger units.", cell)
        return number

    return read


def _doubtful_marks(numbers: dict[str, float]) -> str:
    """Which of the comma and the point may be marking thousands among these cells."""
    points, commas = ([text for text in numbers if mark in text] for mark in ".,")
    doubtful = "," if points or all(map(_THOUSANDS.fullmatch, commas)) else ""
    whole = [abs(number) for text, number in numbers.items() if number and "." not in text]
    if points and whole and all(map(_THOUSANDS.fullmatch, points)):
        # Whoever writes 612 for 612.000 would write 1.25 for 1.250.
        padded = any(text.endswith("0") for text in points)
        if padded or max(whole) > max(abs(numbers[text]) for text in points):
            doubtful += "."
    return doubtful
