"""Splitting a task's rows by patient."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from histocl.data.rows import Row
from histocl.errors import HistoclError, counted, listing
from histocl.progress import log

_PATIENT_SHARE = 0.15
_ROW_SHARE = 0.1
_MOST_SET_ASIDE = 0.5
_ROWS_WORTH_SPLITTING = 10


def refuse_leaks(rows: Sequence[Row], task: str) -> None:
    """Refuse a split that has a patient on two sides."""
    sides = defaultdict(set)
    for row in rows:
        if row.split:
            sides[row.case].add(row.split)
    leaks = [f"{case} ({' and '.join(sorted(s))})" for case, s in sides.items() if len(s) > 1]
    if leaks:
        raise HistoclError(
            f"{task}: the split has {counted(len(leaks), 'patient')} on two sides, which inflates"
            f" scores: {listing(leaks)}. Split by patient, or pass --allow-leaks."
        )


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


def set_aside(rows: Sequence[Row], task: str, seed: int) -> tuple[list[Row], list[Row]]:
    """(train, val), with about 15% of each class in val."""
    sizes = Counter(row.label for row in rows)
    val = draw_patients(rows, _PATIENT_SHARE, seed)
    covered = {row.label for row in val}
    short = [c for c, size in sizes.items() if c not in covered and size >= _ROWS_WORTH_SPLITTING]
    if short:
        val = _take([[row] for row in shuffled(rows, seed)], sizes, _ROW_SHARE)
        log.warning(
            "%s: too few patients have %s to set some aside. Validating on a tenth of each class's"
            " rows instead, so validation scores and confidence will be optimistic.",
            task,
            listing(short),
        )
    else:
        count = counted(len({row.case for row in val}), "patient")
        log.info("%s: no validation rows were given, so %s set aside.", task, count)
    return [row for row in rows if row not in val], [row for row in rows if row in val]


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
