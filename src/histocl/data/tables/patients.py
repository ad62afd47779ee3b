"""Which patient a row belongs to. Without that, one may stand on both sides of a split."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from histocl.base.errors import counted, listing
from histocl.data.classes import spelling_key
from histocl.data.problems import ALLOW_LEAKS, Problem, error, warning
from histocl.data.tables.rows import Row, tidy_value
from histocl.data.tables.sheet import Sheet, column_key

_PEOPLE = ("patient", "subject", "participant", "donor", "person", "individual", "case")
_ENDINGS = ("_id", "_barcode", "_number", "_no", "_nr", "_code")
CASE_NAMES = (
    *("case_id", "patient", "patient_id"),
    *("case_submitter_id", "cases.submitter_id", "bcr_patient_barcode"),  # the GDC's and TCGA's
    *(person + ending for person in _PEOPLE for ending in _ENDINGS),
    *("subject", "participant", "donor", "pat_id", "pt_id", "usubjid", "mrn", "pid"),
)
"""The usual titles. The first that a table has is taken."""

_PERSONAL = re.compile(r"patient|pa[cz]iente|subj|particip|donor|person|individ|case|fall")
_IDENTIFYING = re.compile(r"(id|no|nr|num|number|nummer|code|key|ref|name|accession|specimen)$")
_OF_OTHER_THINGS = re.compile(
    r"site|hospital$|cent(er|re)|scanner|batch|fold|class|label|stain|project|date|day|icd|age$"
    r"|type|grade|width|height|size|tiles"
)
_LEAST_PATIENTS = 8  # fewer values than this are more likely grades or stages
_MOST_ROWS_EACH = 20
_LEAST_MERGED, _MERGED_SHARE = 3, 0.1
_CALLED_PATIENT = re.compile(
    r"(?<![a-z])(patient|pat|case|subject|subj|sub|participant|donor)[-_ ]?(id[-_ ]?)?\d+"
    r"([-_]\d{3,})?",  # the second number of case_2019_0042
    re.IGNORECASE,
)
_DATE = re.compile(r"\D*(19|20)\d\d([-_.]?(0[1-9]|1[0-2])([-_.]?[0-3]\d)?)?")
_LEAST_GROUPS, _MOST_SLIDES_EACH, _MOST_NUMBERS = 8, 20, 4


def case_title(sheet: Sheet, used: Iterable[str]) -> str | None:
    """The usual title that the sheet has, unless that column is ``used`` for something else."""
    taken = set(map(column_key, used))
    free = [
        name for name in (*CASE_NAMES, "case") if sheet.has(name) and column_key(name) not in taken
    ]
    if free != ["case"]:
        return next(iter(free), None)
    values = set(map(tidy_value, sheet.column("case") or [])) - {""}
    return "case" if len(values) > 2 else None  # and not cases and controls


def spelled_alike(cells: Sequence[str]) -> list[str]:
    """One spelling for each patient or site, since ``p-1`` beside ``P-1`` would hide a leak."""
    values = {cell: tidy_value(cell) for cell in set(cells)}
    spelled = {spelling_key(value): value for value in sorted(values.values(), reverse=True)}
    final = {cell: spelled[spelling_key(value)] for cell, value in values.items()}
    return [final[cell] for cell in cells]


def unnamed_patients(rows: Sequence[Row], title: str, table: str) -> list[Problem]:
    """A warning of gaps in the patients' column; an error if merged cells seem the cause."""
    key = column_key(title)
    gaps = [row.id for row in rows if row.case == row.id and not tidy_value(row.cells[key])]
    message = (
        f"{table}: the column {title} names no patient for {counted(len(gaps), 'row')}, so each"
        f" counts as a patient of its own: {listing(gaps)}."
    )
    named = [row.case for row in rows if tidy_value(row.cells[key])]
    once_each = len(set(named)) == len(named) > 1 and tidy_value(rows[0].cells[key])
    if once_each and len(gaps) >= max(_LEAST_MERGED, _MERGED_SHARE * len(rows)):
        remedy = "If a patient is named only in their first row, fill in the others."
        return [error(message, remedy, gaps, ALLOW_LEAKS)]
    return [warning(message, gaps, "high")] if gaps else []


def overlooked_patients(
    rows: Sequence[Row], sheet: Sheet, title: str | None, used: Sequence[str]
) -> list[Problem]:
    """Columns that are not ``used``, and that join rows which count as different patients.

    That is an error if the title says that the column names patients, and otherwise a warning.
    """
    taken, usual = set(map(column_key, used)), set(map(column_key, CASE_NAMES))
    found, sure = [], False
    for key, place in sheet.places.items():
        if key in taken or (key not in usual if title else _OF_OTHER_THINGS.search(key)):
            continue
        values = set(sheet.cells_at(place))
        if len(values) < len(sheet.lines) and (title or _might_be_patients(key, values, len(rows))):
            pairs = {(row.cells[key], row.case) for row in rows if tidy_value(row.cells[key])}
            if len(pairs) > len(dict(pairs)):
                found.append(sheet.header[place])
                sure |= key in ("patient", "mrn") or _titled_as_patients(key)
    state = f"the patients were read from {title}" if title else "no patient column was found"
    message = (
        f"{sheet.name}: {state}, but rows that count as different patients have the same"
        f" {listing(found)}."
    )
    remedy = "Pick the patients' column with `Columns(case=)`, to keep each on one side of a split."
    if sure:
        return [error(message, remedy, found, ALLOW_LEAKS)]
    return [warning(f"{message} {remedy}", found, "high")] if found else []


def _titled_as_patients(key: str) -> bool:
    """Tiles of one slide are of one patient too."""
    personal = _PERSONAL.search(key) and _IDENTIFYING.search(key)
    return bool(personal) or key in ("slide", "slideid", "wsi")


def _might_be_patients(key: str, values: set[str], rows: int) -> bool:
    """By its title, or by values that all have the form of one kind of identifier."""
    if _titled_as_patients(key):
        return True
    values = set(filter(tidy_value, values))
    if len(values) < max(_LEAST_PATIENTS, rows / _MOST_ROWS_EACH):
        return False
    forms = {re.sub(r"[0-9a-f-]{16,}|\d{5,}", "x0", value, flags=re.I) for value in values}
    forms = {re.sub(r"\d+", "0", form) for form in forms}
    coded = len(forms) <= 2 and all(
        re.fullmatch(r"(?=.*0)[\w/ -]*[^\W\d_][\w/ -]*", f) for f in forms
    )
    return coded or bool(_IDENTIFYING.search(key) or _PERSONAL.search(key))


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
        if len(sizes) < _LEAST_GROUPS or sum(size > 1 for size in sizes.values()) < 2:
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
