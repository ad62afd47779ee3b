"""Numbers such as 999, which registries write where a value is missing."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from histocl.errors import counted, listing
from histocl.tables.problems import Problem, error
from histocl.tables.rows import Row, tidy_value

_CODE = re.compile(r"-1|-?(9+([.,]9+)?|9+8|99+[5-7]|8{2,}|7{2,}|6{3,})")
_LEAST_OTHERS = 3
_FAR_IF_REPEATED, _FAR = 2, 4  # times the largest other value
_LARGEST_SCORE = 10


def missing_codes(rows: Sequence[Row], cells: Mapping[str, str], task: str) -> list[Problem]:
    """An error for codes that stand apart from the other rows' first outcomes.

    ``cells`` has the text from which each number was read, by the row's id.
    """
    written = {name: tidy_value(cell).rstrip("% ") for name, cell in cells.items()}
    coded = [row for row in rows if row.outcome and _CODE.fullmatch(written[row.id])]
    patients = Counter(number for _, number in {(r.case, r.outcome[0]) for r in rows if r.outcome})
    codes = {row.outcome[0] for row in coded}
    others = {number: count for number, count in patients.items() if number not in codes}
    if sum(others.values()) < _LEAST_OTHERS:
        return []
    apart = {code for code in codes if _stands_apart(code, patients[code], others)}
    if not (found := {row.id: written[row.id] for row in coded if row.outcome[0] in apart}):
        return []
    message = (
        f"{task} has {counted(len(found), 'row')} with what seems a code for a missing value, among"
        f" values from {min(others):g} to {max(others):g}:"
        f" {listing(f'{name} ({cell})' for name, cell in found.items())}."
    )
    remedy = f"Empty these cells. Write a true value with an exponent, as {max(apart):g}e0."
    return [error(message, remedy, found)]


def _stands_apart(code: float, count: int, others: Mapping[float, int]) -> bool:
    """Whether it is far from the others, the only negative number, or long and oddly common."""
    largest = max(map(abs, others))
    if code == -1 and largest <= _LARGEST_SCORE and all(n.is_integer() for n in others):
        return False  # a score such as -1, 0, 1
    if code < 0 <= min(others):
        return True
    if abs(code) >= 100 and count > 2 * max(others.values()):
        return True
    return 0 < largest * (_FAR_IF_REPEATED if count > 1 else _FAR) < abs(code) != 1
