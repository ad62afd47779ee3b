"""Stratified folds that test every row once, and keep patients or sites whole."""

import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import StratifiedGroupKFold

from histocl.base.errors import HistoclError, counted, listing
from histocl.data.classes import spelling_key
from histocl.data.tables.rows import Row

Stratum = tuple[str, str]
"""A task, and a label or another name that rows with a like answer share."""


def draw_folds(
    rows: Sequence[Row], strata: Sequence[Stratum], count: int, by: str, seed: int
) -> dict[str, int]:
    """Each patient's fold, by `spelling_key`. A patient has one fold for all tasks."""
    cases = [spelling_key(row.case) for row in rows]
    units = _numbers(cases)
    if by == "site":
        units = _sites(rows, units)
    if (distinct := len(set(units))) < count:
        raise HistoclError(
            f"folds: the data has {counted(distinct, by)}, too few for {count} folds. Lower count."
        )
    if max(Counter(strata).values()) < count:
        raise HistoclError(f"folds: no class has a row for each of {count} folds. Lower count.")
    units = np.random.default_rng(seed).permutation(units.max() + 1)[units]
    folds, classes = np.zeros(len(rows), int), _numbers([repr(stratum) for stratum in strata])
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of rare classes
        for fold, (_, test) in enumerate(StratifiedGroupKFold(count).split(folds, classes, units)):
            folds[test] = fold
    _require_enough(strata, folds.tolist(), count, by)
    return dict(zip(cases, folds.tolist(), strict=True))


def _sites(rows: Sequence[Row], patients: np.ndarray) -> np.ndarray:
    """Each row's site as a number. Sites that share a patient are held out together."""
    if unknown := sorted({row.id for row in rows if not row.site}):
        raise HistoclError(
            f"folds: by = 'site' needs every row's site, but {counted(len(unknown), 'row')} lack"
            f" it: {listing(unknown)}. Fill in the column site, or name another as"
            ' columns = { site = "hospital" }.'
        )
    sites = _numbers([spelling_key(row.site) for row in rows])
    visits = coo_array((np.ones(len(rows)), (patients, sites)))
    joined: np.ndarray = connected_components(visits.T @ visits, directed=False)[1]
    return joined[sites]


def _require_enough(strata: Sequence[Stratum], folds: Sequence[int], count: int, by: str) -> None:
    placed = set(zip(strata, folds, strict=True))
    homes = Counter(stratum for stratum, _ in placed)
    if alone := sorted("/".join(stratum) for stratum in homes if homes[stratum] == 1):
        raise HistoclError(
            f"folds: all rows of {listing(alone)} fall in one fold, which then has none to train"
            f" on. Add another {by} that has them, or leave them out."
        )
    tested = Counter(task for task, _ in {(task, fold) for (task, _), fold in placed})
    if thin := sorted(task for task in tested if tested[task] < count):
        raise HistoclError(
            f"folds: {listing(thin)} has too few {by}s for a test row in each of {count} folds."
            " Lower count."
        )


def _numbers(names: Sequence[str]) -> np.ndarray:
    return np.unique(names, return_inverse=True)[1]
