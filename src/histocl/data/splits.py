"""Splitting a task's rows by patient, or by site."""

import random
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

from histocl.base.errors import listing
from histocl.data.classes import spelling_key
from histocl.data.problems import Problem, warning
from histocl.data.tables.rows import Row

_PATIENT_SHARE, _LEAST_SHARE = 0.15, 0.08
_ENOUGH_SITES, _SITE_SHARE, _MOST_FROM_SITES = 5, 0.12, 0.21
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


def set_aside(
    rows: Sequence[Row], task: str, seed: int, earlier: Mapping[str, str] | None = None
) -> tuple[set[Row], list[Problem]]:
    """Rows for validation, about 15% of each class, and a warning if they had to cut patients.

    They are whole sites where enough sites are known, so that validation shows what a new hospital
    will see. ``earlier`` has the side, train or val, on which a patient has stood before, by
    `spelling_key`. They stay there, unless validation would take over half of a class.
    """
    sizes, patients = Counter(row.label for row in rows), defaultdict(list)
    for row in rows:
        patients[spelling_key(row.case)].append(row)
    sides = earlier or {}
    # A patient's lot follows from their id alone, so that tasks agree without knowing each other.
    lots = {key: -1.0 if sides.get(key) == "val" else _lot(seed, key) for key in patients}
    free = {key: patients[key] for key in sorted(lots, key=lots.__getitem__)}
    free = {key: own for key, own in free.items() if sides.get(key) != "train"}
    kept = [own for key, own in free.items() if lots[key] < 0]
    if val := _whole_sites(patients, free, kept, sizes, seed):
        return val, []
    drawn = sum(lots[key] < _PATIENT_SHARE for key in free)
    val = _take(list(free.values()), sizes, _LEAST_SHARE, sure=drawn)
    covered, open_ = {row.label for row in val}, [row for own in free.values() for row in own]
    counts = Counter(row.label for row in open_)
    short = [c for c, size in counts.items() if c not in covered and size >= _ROWS_WORTH_SPLITTING]
    if not short:
        return val, []
    message = (
        f"{task}: too few patients have {listing(short)} to set some aside. Validating on a tenth"
        " of each class's rows instead, so validation scores and confidence will be optimistic."
    )
    singly = _take([[row] for row in shuffled(open_, seed)], sizes, _ROW_SHARE)
    return singly, [warning(message, short, "high")]


def _whole_sites(
    patients: Mapping[str, list[Row]],
    free: Container[str],
    kept: list[list[Row]],
    sizes: Counter[str],
    seed: int,
) -> set[Row]:
    """Sites that bring a fair share of every class, or none. ``kept`` patients come in any case."""
    sites = defaultdict(list)
    for key, own in patients.items():
        sites[min(spelling_key(row.site) for row in own)].append(key)
    sites.pop("", None)
    if len(sites) < _ENOUGH_SITES:
        return set()
    staying = {row for own in kept for row in own}
    groups = [
        [row for key in sites[site] for row in patients[key] if row not in staying]
        for site in sorted(sites, key=lambda site: _lot(seed, site))
        if all(key in free for key in sites[site])
    ]
    val = _take([*kept, *groups], sizes, _SITE_SHARE, len(kept), _MOST_FROM_SITES)
    taken = Counter(row.label for row in val)
    fair = all(taken[label] >= int(_LEAST_SHARE * size + 0.5) for label, size in sizes.items())
    return val if fair and staying < val else set()


def _lot(seed: int, name: str) -> float:
    """Evenly distributed from 0 to 1."""
    return random.Random(f"{seed} {name}").random()


def _take(
    groups: list[list[Row]],
    sizes: Counter[str],
    share: float,
    sure: int = 0,
    most: float = _MOST_SET_ASIDE,
) -> set[Row]:
    """The first ``sure`` groups, then more until each class has its share; never over ``most``."""
    taken: Counter[str] = Counter()
    val: set[Row] = set()
    for place, group in enumerate(groups):
        brings = Counter(row.label for row in group)
        wanted = place < sure or any(taken[label] < share * sizes[label] for label in brings)
        if wanted and all(taken[c] + count <= most * sizes[c] for c, count in brings.items()):
            taken += brings
            val.update(group)
    return val
