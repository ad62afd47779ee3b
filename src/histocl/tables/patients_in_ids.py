"""Patients who are named only inside their slides' ids, as in ``patient_004_node_1``."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from histocl.errors import counted, listing
from histocl.tables.problems import Problem, warning
from histocl.tables.rows import Row

_CALLED_PATIENT = re.compile(
    r"(?<![a-z])(patient|pat|case|subject|subj|sub|participant|donor)[-_ ]?(id[-_ ]?)?\d+"
    r"([-_]\d{3,})?",  # the second number of case_2019_0042
    re.IGNORECASE,
)
_DATE = re.compile(r"\D*(19|20)\d\d([-_.]?(0[1-9]|1[0-2])([-_.]?[0-3]\d)?)?")
_LEAST_PATIENTS, _MOST_SLIDES_EACH, _MOST_NUMBERS = 8, 20, 4


def with_patients_from_ids(
    rows: Sequence[Row], table: str, of_tiles: bool
) -> tuple[list[Row], list[Problem]]:
    """The rows, where those that are their own patients have the patient that their id shows."""
    alone = {row.id: row for row in rows if row.case == row.id}
    cases = {}
    for name in alone:
        if found := _CALLED_PATIENT.search(name):
            start = name.rfind("/", 0, found.start()) + 1  # a tile's folders are its class
            cases[name] = name[start : found.end()]
    if not of_tiles and len(set(cases.values())) == len(cases):
        cases = _called_alike(cases) or _shared_starts(alone) or cases
    sizes = Counter(cases.values())
    joined = [name for name, case in cases.items() if sizes[case] > 1]
    message = (
        f"{table}: the ids seem to name patients, so {counted(len(cases), 'row')} count as"
        f" {counted(len(sizes), 'patient')}: {listing((f'{n} as {cases[n]}' for n in joined), 2)}."
        " To state the patients, add a column case_id. If each row is a patient of its own, name"
        " the ids' column with `Columns(case=)`."
    )
    found_rows = [replace(r, case=cases[r.id]) if r.id in cases else r for r in rows]
    return found_rows, [warning(message, joined)] if joined else []


def _called_alike(cases: Mapping[str, str]) -> dict[str, str]:
    """The patients of ``slide7_patient2``, where what stands first counts the slides."""
    ends = {n: found.group() for n in cases if (found := _CALLED_PATIENT.search(n))}
    starts = {case.removesuffix(ends[name]) for name, case in cases.items()}
    return ends if all(re.match(r"slide|wsi|scan|img|image", s, re.I) for s in starts) else {}


def _shared_starts(rows: Mapping[str, Row]) -> dict[str, str]:
    """Each id up to one of its numbers, if that makes many small groups with names of one form."""
    for numbers in range(1, _MOST_NUMBERS + 1):
        start = re.compile(rf"(\D*\d++){{{numbers}}}")
        starts = {name: found.group() if (found := start.match(name)) else name for name in rows}
        sizes = Counter(starts.values())
        if len(sizes) < _LEAST_PATIENTS or sum(size > 1 for size in sizes.values()) < 2:
            continue
        forms = Counter(re.sub(r"\d+", "0", each) for each in sizes)
        if (
            len(rows) / len(sizes) <= min(len(sizes), _MOST_SLIDES_EACH)
            and sum(count for _, count in forms.most_common(3)) >= 0.9 * len(sizes)
            and not all(map(_DATE.fullmatch, sizes))
            and not _names_something_else(starts, rows)
        ):
            return starts
    return {}


def _names_something_else(starts: Mapping[str, str], rows: Mapping[str, Row]) -> bool:
    """Whether there is one start for each site, or one for each class that it spells."""
    count = len(set(starts.values()))
    for cells in ({n: r.site for n, r in rows.items()}, {n: r.label for n, r in rows.items()}):
        pairs = {(starts[name], cell) for name, cell in cells.items()}
        if len(pairs) == len(set(cells.values())) == count and all(
            cell in start or not cell[:1].isdigit() for start, cell in pairs
        ):
            return True
    return False
