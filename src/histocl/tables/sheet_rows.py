"""A sheet's lines as rows: which column holds what, and which lines are at fault."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from histocl.errors import listing
from histocl.tables.columns import Columns
from histocl.tables.labels import misspellings
from histocl.tables.own_results import answers_as_truth
from histocl.tables.patients import case_title, overlooked_patients, spelled_alike, unnamed_patients
from histocl.tables.patients_in_ids import with_patients_from_ids
from histocl.tables.problems import Problem, error, settle, warning
from histocl.tables.row_checks import near_twins
from histocl.tables.rows import (
    Row,
    is_spreadsheet_error,
    own_case,
    slide_name,
    split_name,
    tidy_id,
    tidy_label,
    tidy_name,
)
from histocl.tables.sheet import Cells, Sheet

_DITTO = {'"', "''", "\u201c", "\u201d", "\u201e", "\u3003", "ditto", "same as above"}


def lists_tiles(sheet: Sheet, columns: Columns) -> bool:
    """Whether the rows are tiles, and not slides."""
    return bool(columns.path) if columns.path or columns.id else not sheet.has("slide_id")


def sheet_rows(
    sheet: Sheet, columns: Columns, labelled: bool, with_splits: bool
) -> tuple[list[Row], list[Problem]]:
    """The rows of the lines that can be read, and every problem of the sheet."""
    of_tiles = lists_tiles(sheet, columns)
    titles = _titles(sheet, columns, labelled, with_splits)
    cells = {role: sheet.column(title) or [] for role, title in titles.items()}

    def read(role: str, tidy: Callable[[str], Any], absent: str | None = "") -> Sequence[Any]:
        return list(map(cache(tidy), cells[role])) if role in cells else [absent] * len(sheet.lines)

    tidy = tidy_id if of_tiles else slide_name
    names = read("id", lambda cell: "" if is_spreadsheet_error(cell) else tidy(cell))
    tasks = read("task", lambda cell: "" if is_spreadsheet_error(cell) else tidy_name(cell), None)
    labels, sides = read("label", tidy_label), read("split", split_name, None)
    cases, sites = spelled_alike(read("case", str)), spelled_alike(read("site", str))
    dittos = {i: titles[r] for r in cells for i, c in enumerate(cells[r]) if c.casefold() in _DITTO}
    rows, faults = [], defaultdict(list)
    for i, (number, line) in enumerate(sheet.lines):
        if not names[i] or tasks[i] == "":
            faults[f"the {'task' if names[i] else 'id'} is empty.", "Fill it in."].append(number)
        elif i in dittos:
            faults[f"{dittos[i]} is a ditto mark.", "Write the value out."].append(number)
        elif "split" in cells and sides[i] is None:
            faults[f"the split is '{cells['split'][i]}'.", "Use train, val or test."].append(number)
        else:
            # A column that only repeats the id says nothing, unless the user chose it.
            stated = cases[i] and (columns.case or tidy(cases[i]) != names[i])
            case = cases[i] if stated else own_case(names[i])
            known = names[i], case, labels[i], tasks[i], sides[i]
            rows.append(Row(*known, site=sites[i], cells=Cells(sheet.places, line)))
    named = Counter(row.task for row in rows if row.task)
    problems = [
        *sheet.problems,
        *(error(f"{sheet.at(at)}: {fault}", remedy, at) for (fault, remedy), at in faults.items()),
        *near_twins(named, "tasks", sheet.name),
        *misspellings(named, (), "tasks", sheet.name),
    ]
    problems += answers_as_truth(sheet, filter(None, [titles.get("label"), columns.time]))
    if not columns.case and all(row.case == own_case(row.id) for row in rows):
        rows, more = with_patients_from_ids(rows, sheet.name, of_tiles)
        problems += more
    if "case" in titles:
        problems += unnamed_patients(rows, titles["case"], sheet.name)
    if not columns.case:
        problems += overlooked_patients(rows, sheet, titles.get("case"), list(titles.values()))
    return rows, problems


def fold_places(sheet: Sheet) -> list[int]:
    """The places of the columns that hold nothing but names of splits."""
    columns = (set(sheet.cells_at(place)) for place in range(len(sheet.header)))
    return [
        place
        for place, cells in enumerate(columns)
        if all(split_name(cell) is not None for cell in cells) and any(map(split_name, cells))
    ]


def unused_folds(sheet: Sheet) -> list[Problem]:
    """A warning of such columns, for a table whose rows have no split."""
    folds = [sheet.header[place] for place in fold_places(sheet)]
    message = (
        f"{sheet.name} has splits in {listing(folds)}, but none was picked with `Columns(split=)`,"
        " so its rows have no split."
    )
    return [warning(message, folds)] if folds else []


def _titles(sheet: Sheet, columns: Columns, labelled: bool, with_splits: bool) -> dict[str, str]:
    """The column that plays each role. All that are needed and missing are refused together."""
    needed = {
        "id": columns.path or columns.id or ("path" if lists_tiles(sheet, columns) else "slide_id"),
        "label": (columns.label or "label") if labelled else None,
        **{role: getattr(columns, role) for role in ("case", "task", "split", "site")},
    }
    titles = {role: title for role, title in needed.items() if title}
    if missing := [
        error(sheet.lacks(title, f"`Columns({role}=)`"), "", [title])
        for role, title in titles.items()
        if not sheet.has(title)
    ]:
        settle(sheet.problems + missing)
    usual = {role: role for role in ("task", "site", *["split"] * with_splits) if sheet.has(role)}
    if patients := case_title(sheet, (titles[role] for role in titles.keys() - {"id"})):
        usual["case"] = patients
    return usual | titles
