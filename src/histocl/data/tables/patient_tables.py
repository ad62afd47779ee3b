"""STAMP's two tables: one row for each patient, and one for each slide."""

from collections import defaultdict
from collections.abc import Sequence

from histocl.base.errors import HistoclError, counted, listing
from histocl.data.classes import spelling_key
from histocl.data.problems import SKIP_MISSING, Problem, error, raise_or_warn, warning
from histocl.data.tables.patients import CASE_NAMES
from histocl.data.tables.read import Header, TableLike, scan_sheet
from histocl.data.tables.row_checks import with_near_misses
from histocl.data.tables.rows import means_none, split_name, tidy_value
from histocl.data.tables.sheet import Columns, Sheet, column_key

Record = list[str]


def join_slides(table: TableLike, slide_table: TableLike, columns: Columns) -> Sheet:
    """A sheet with a line for each slide, which has the columns of both tables.

    Where both have a column, the slide's own counts. As in STAMP, a patient's ``NA`` is no value.
    """
    case_names = [columns.case, *CASE_NAMES] if columns.case else list(CASE_NAMES)
    id_names = [columns.id] if columns.id else ["slide_id", "filename"]
    of_patients = Header(case_names, 2, "Name the patients' column with `Columns(case=)`.")
    of_slides = Header(id_names, 2, "Name the slides' column with `Columns(id=)`.")
    patients = scan_sheet(table, of_patients, columns.sheet)
    slides = scan_sheet(slide_table, of_slides, called="the DataFrame of slides")
    having = {name: patients.has(name) + slides.has(name) for name in case_names}
    if not columns.case:  # a name that both tables have is the one meant to join them
        case_names.sort(key=lambda name: -having[name])
    owners = slides.first_column(case_names)
    if owners is None or (columns.case and not having[columns.case]):
        raise HistoclError(
            f"{slides.name}: no column names the slides' patients. Name it with `Columns(case=)`:"
            f" {listing(slides.header, 20)}."
        )
    taken = [columns.id or "slide_id", columns.case or "case_id"]
    own = _other_places(slides, taken)
    shared = _other_places(patients, [*taken, *slides.header])
    names, with_slides = patients.first_column(case_names) or [], set(map(_key, owners)) - {""}
    records, clashes = _records(patients, names, with_slides, shared, columns)
    found = [*patients.problems, *slides.problems, *clashes]
    lines, orphans = [], {}
    ids = slides.first_column(id_names) or []
    for name, case, (number, cells) in zip(ids, owners, slides.lines, strict=True):
        if _key(case) not in records:
            orphans[name] = case or "no patient"
        for values in records.get(_key(case), []):
            lines.append((number, [name, case, *_at(cells, own), *values]))
    if orphans:
        near = listing(with_near_misses(dict.fromkeys(orphans.values()), names))
        message = f"{patients.name} has no row for the patients of {counted(len(orphans), 'slide')}"
        if not records:
            raise_or_warn(
                [
                    *found,
                    error(f"{message}: {near}.", "Spell the patients alike in both tables.", []),
                ]
            )
        found.append(error(f"{message}: {near}.", "Add them.", orphans, SKIP_MISSING))
    if idle := [name for name in dict.fromkeys(names) if name and _key(name) not in with_slides]:
        message = f"{slides.name} has no slide of {counted(len(idle), 'patient')}: {listing(idle)}."
        found.append(warning(message, idle))
    header = [*taken, *_at(slides.header, own), *_at(patients.header, shared)]
    return Sheet(f"{patients.name} with {slides.name}", header, lines, found, slides.unit)


def _records(
    patients: Sheet, names: Sequence[str], wanted: set[str], places: list[int], columns: Columns
) -> tuple[dict[str, list[Record]], list[Problem]]:
    """The cells at ``places`` of each wanted patient, as one record for each task.

    The GDC gives a row for each treatment. Such rows count once, if they agree in what is learned.
    """
    titles = _at(patients.header, places)
    tasks = patients.column(columns.task or "task") or [""] * len(names)
    groups = defaultdict(list)
    for name, task, (_, cells) in zip(names, tasks, patients.lines, strict=True):
        if _key(name) in wanted:
            groups[_key(name), task].append((name, _at(cells, places)))
    learned = columns.label or "label", columns.split or "split", columns.time, columns.event
    keys = {column_key(title) for title in (*learned, columns.censored, columns.site) if title}
    records: dict[str, list[Record]] = {key: [] for key, _ in groups}
    clashes = defaultdict(list)
    for (key, _), rows in groups.items():
        values = [_distinct(cells) for cells in zip(*(cells for _, cells in rows), strict=True)]
        torn = [
            t for t, each in zip(titles, values, strict=True) if each[1:] and column_key(t) in keys
        ]
        for title in torn:
            clashes[title].append(rows[0][0])
        if not torn:
            records[key].append(["; ".join(each) for each in values])
    return records, [
        error(
            f"{patients.name}: the rows of one patient differ in {title}: {listing(cases)}.",
            "Keep the right row of each.",
            cases,
        )
        for title, cases in clashes.items()
    ]


def _distinct(cells: Sequence[str]) -> list[str]:
    """The different values among the cells, less those that mean none."""
    known = [cell for cell in cells if not means_none(cell)]
    if len(known) < 2:
        return known
    return sorted({split_name(cell) or _key(cell): cell for cell in known}.values())


def _key(cell: str) -> str:
    return spelling_key(tidy_value(cell))


def _other_places(sheet: Sheet, taken: list[str]) -> list[int]:
    keys = set(map(column_key, taken))
    return [place for place, title in enumerate(sheet.header) if column_key(title) not in keys]


def _at(cells: list[str], places: list[int]) -> list[str]:
    return [cells[place] if place < len(cells) else "" for place in places]
