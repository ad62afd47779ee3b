"""Splitting a task's rows by patient."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from histocl.errors import listing
from histocl.tables.problems import Problem, warning
from histocl.tables.rows import Row

_PATIENT_SHARE = 0.15
_ROW_SHARE = 0.1
_MOST_SET_ASIDE = 0.5
_ROWS_WORTH_SPLITTING = 10


def shuffled(rows: Iterable[Row], seed: int) -> list[Row]:
    """The rows in a random order, in which their own order plays no part."""
    found = sorted(rows, key=lambda row: (row.id, row.task or ""))
    random.Random(seed).shuffle(found)
    return found


def draw_patients(rows: Sequence[Row], share: float, seed: int) -> set[Row]:
    """All rows of some patients, who bring about this share of each class."""
    patients = defaultdict(list)
    for row in shuffled(rows, seed):
        patients[row.case].append(row)
    return _take(list(patients.values()), Counter(row.label for row in rows), share)


def deal(rows: Sequence[Row], parts: int, seed: int) -> list[list[Row]]:
    """Random parts, each with its share of every class in every split."""
    dealt = sorted(shuffled(rows, seed), key=lambda r: (r.split or "", r.task or "", r.label))
    return [dealt[start::parts] for start in range(parts)]


def set_aside(rows: Sequence[Row], task: str, seed: int) -> tuple[set[Row], list[Problem]]:
    """Rows for validation, about 15% of each class, and a warning if they had to cut patients."""
    sizes = Counter(row.label for row in rows)
    val = draw_patients(rows, _PATIENT_SHARE, seed)
    covered = {row.label for row in val}
    short = [c for c, size in sizes.items() if c not in covered and size >= _ROWS_WORTH_SPLITTING]
    if not short:
        return val, []
    message = (
        f"{task}: too few patients have {listing(short)} to set some aside. Validating on a tenth"
        " of each class's rows instead, so validation scores and confidence will be optimistic."
    )
    singly = _take([[row] for row in shuffled(rows, seed)], sizes, _ROW_SHARE)
    return singly, [warning(message, short)]


def _take(groups: list[list[Row]], sizes: Counter[str], share: float) -> set[Row]:
    """Whole groups, until each class has its share; never more than half of a class."""
    taken: Counter[str] = Counter()
    val: set[Row] = set()
    for group in groups:
        brings = Counter(row.label for row in group)
        wanted = any(taken[label] < share * sizes[label] for label in brings)
        fits = all(taken[c] + count <= _MOST_SET_ASIDE * sizes[c] for c, count in brings.items())
        if wanted and fits:
            taken += brings
            val.update(group)
    return val
