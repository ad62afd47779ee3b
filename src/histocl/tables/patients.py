"""Which column names the patients. Without it, one patient may stand on both sides of a split."""

import re
from collections.abc import Iterable, Sequence

from histocl.data.classes import spelling_key
from histocl.errors import counted, listing
from histocl.tables.problems import ALLOW_LEAKS, Problem, error, warning
from histocl.tables.rows import Row, tidy_value
from histocl.tables.sheet import Sheet, column_key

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
    return [warning(message, gaps)] if gaps else []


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
    return [warning(f"{message} {remedy}", found)] if found else []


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
