"""Splitting a task's rows by patient."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from histocl.data.tables import Row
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


def set_aside(rows: Sequence[Row], task: str, seed: int) -> tuple[list[Row], list[Row]]:
    """(train, val), with about 15% of each class in val. The order of the rows plays no part."""
    shuffled = sorted(rows, key=lambda row: row.id)
    random.Random(seed).shuffle(shuffled)
    sizes = Counter(row.label for row in rows)
    patients = defaultdict(list)
    for row in shuffled:
        patients[row.case].append(row)
    val = _take(list(patients.values()), sizes, _PATIENT_SHARE)
    covered = {row.label for row in val}
    short = [c for c, size in sizes.items() if c not in covered and size >= _ROWS_WORTH_SPLITTING]
    if short:
        val = _take([[row] for row in shuffled], sizes, _ROW_SHARE)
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
