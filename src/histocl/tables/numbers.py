"""Reading numbers as people type them."""

import re
from collections.abc import Callable, Iterable

from histocl.tables.rows import tidy_name, tidy_value

_NUMBER = re.compile(r"[+-]?(\d+[.,]\d+|\d+\.?|\.\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_LARGEST = 1e15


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
        if not abs(number) < _LARGEST:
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
