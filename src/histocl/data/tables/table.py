"""Label tables: one row per slide or tile."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from histocl.base.errors import HistoclError, UsageError, listing
from histocl.data.classes import Classes, spelling_key
from histocl.data.paths import IMAGE_SUFFIXES, walk
from histocl.data.problems import SKIP_MISSING, Problem, error, raise_errors, raise_or_warn, warning
from histocl.data.tables import patchcamelyon
from histocl.data.tables.patient_tables import join_slides
from histocl.data.tables.patients import (
    case_title,
    overlooked_patients,
    spelled_alike,
    unnamed_patients,
    with_patients_from_ids,
)
from histocl.data.tables.read import FRAME, Header, TableLike, as_path, scan_sheet
from histocl.data.tables.row_checks import answers_as_truth, misspellings, near_twins
from histocl.data.tables.rows import (
    SPLITS,
    Row,
    is_spreadsheet_error,
    own_case,
    slide_name,
    split_name,
    tidy_id,
    tidy_label,
    tidy_name,
)
from histocl.data.tables.sheet import Cells, Columns, Sheet, column_key
from histocl.data.tables.split_files import apply_splits, unused_folds

UNNAMED_TASK = "default"
FOR_RECORD = "for_record"
_IS_PICKED = {"": False, "yes": False, "no": True}
_NO_HEADER = (
    "Add the header, or name the column with `Columns(id=)`. If the rows are patients, add"
    " `slide_table=`."
)
_DITTO = {'"', "''", "\u201c", "\u201d", "\u201e", "\u3003", "ditto", "same as above"}
# The published folders of NCT-CRC-HE, so that their parent can be given as it was unpacked.
_SPLIT_FOLDERS = SPLITS | {"nct-crc-he-100k": "train", "crc-val-he-7k": "test"}


@dataclass(frozen=True)
class Table:
    """The rows of a table. Tile paths and the default feature folder start from ``folder``.

    ``problems`` are those met in reading it; a line that could not be read has no row.
    """

    name: str
    folder: Path
    rows: list[Row]
    of_tiles: bool
    problems: list[Problem] = field(default_factory=list)
    columns: Columns = field(default_factory=Columns)
    header: list[str] = field(default_factory=list)

    def column(self, name: str, argument: str) -> str:
        """A column's key into each row's ``cells``. ``argument`` is what the user named it with."""
        sheet = Sheet(self.name, self.header, [])
        if sheet.column(name) is None:
            raise HistoclError(sheet.lacks(name, argument))
        return column_key(name)

    def by_task(self, names: Sequence[str], known: Classes) -> dict[str, list[Row]]:
        """The rows of the named tasks, or of all, under the spellings that a model ``known`` uses.

        Without a task column, the one name given is the task of every row.
        """
        names = [tidy_name(name) for name in names]
        if not all(names) or len({spelling_key(name) for name in names}) < len(names):
            raise UsageError("A `tasks=` is empty or given twice. Name each task once.")
        groups: dict[str, list[Row]] = {}
        spelled: dict[str, str] = {}
        for row in self.rows:
            task = row.task or self._only_task(names, known)
            groups.setdefault(spelled.setdefault(spelling_key(task), task), []).append(row)
        if absent := [name for name in names if spelling_key(name) not in spelled]:
            raise HistoclError(
                f"{self.name}: no row has the task '{absent[0]}'. Its tasks are:"
                f" {listing(groups, 20)}."
            )
        chosen = [spelled[spelling_key(name)] for name in names] or list(groups)
        return {known.spelling(task): groups[task] for task in chosen}

    def _only_task(self, names: Sequence[str], known: Classes) -> str:
        if len(names) == 1:
            return names[0]
        if not names and known.tasks in ([], [UNNAMED_TASK]):
            return UNNAMED_TASK
        has = f" The model knows: {listing(known.tasks, 20)}." if known.tasks else ""
        raise UsageError(f"{self.name} has no task column, so name its task with `tasks=`.{has}")


def read_table(path: TableLike, columns: Columns) -> Table:
    """`scan_table`, but a table with an error is refused."""
    table = scan_table(path, columns)
    raise_or_warn(table.problems)
    return replace(table, problems=[])


def scan_table(
    table: TableLike,
    columns: Columns,
    splits: TableLike | None = None,
    slide_table: TableLike | None = None,
    *,
    labelled: bool = True,
) -> Table:
    """Read a CSV, TSV, xlsx or Parquet file, a DataFrame, or a folder of tiles.

    ``splits`` is a split file, and ``slide_table`` gives the slides of a table of patients.
    A table that is not ``labelled`` needs no label column.
    """
    path = as_path(table)
    if splits is not None and columns.split:
        raise UsageError("Give `splits=` or `Columns(split=)`, not both.")
    if path and (path.is_dir() or patchcamelyon.is_images(path)):
        if splits is not None or slide_table is not None:
            raise UsageError(f"{path} is no table. Leave out `splits=` and `slide_table=`.")
        return _tiles_alone(path, columns.site)
    if slide_table is not None:
        sheet = join_slides(table, slide_table, columns)
    else:
        renamed = columns.path or columns.id
        header = Header([renamed] if renamed else ["slide_id", "path"], 1 + labelled, _NO_HEADER)
        sheet = scan_sheet(table, header, columns.sheet)
    of_tiles = lists_tiles(sheet, columns)
    rows, problems = sheet_rows(sheet, columns, labelled, with_splits=splits is None)
    if not rows:
        raise_errors(problems)
        raise HistoclError(f"{sheet.name}: the table has a header but no rows.")
    if splits is not None:
        rows, more = apply_splits(rows, splits, of_tiles)
        problems += more
        if sheet.has("split"):
            problems.append(
                warning(f"{sheet.name}: its column split gives way to `splits=`.", harm="low")
            )
    elif rows[0].split is None:
        problems += unused_folds(sheet)
    name, folder = (path.name, path.parent) if path else (FRAME, Path())
    return Table(name, folder, rows, of_tiles, problems, columns, list(filter(None, sheet.header)))


def _tiles_alone(path: Path, column: str | None) -> Table:
    if column:
        raise HistoclError(f"{path}: tiles without a table have no column '{column}'.")
    if not path.is_dir():
        return Table(path.name, path.parent, patchcamelyon_rows(path, path.parent), of_tiles=True)
    rows, problems = folder_rows(path)
    rows, more = with_patients_from_ids(rows, path.name, of_tiles=True)
    return Table(path.name, path, rows, of_tiles=True, problems=problems + more)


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
    picked = read(FOR_RECORD, lambda cell: _IS_PICKED.get(cell.casefold()), None)
    dittos = {i: titles[r] for r in cells for i, c in enumerate(cells[r]) if c.casefold() in _DITTO}
    rows, faults = [], defaultdict(list)
    for i, (number, line) in enumerate(sheet.lines):
        if not names[i] or tasks[i] == "":
            faults[f"the {'task' if names[i] else 'id'} is empty.", "Fill it in."].append(number)
        elif i in dittos:
            faults[f"{dittos[i]} is a ditto mark.", "Write the value out."].append(number)
        elif "split" in cells and sides[i] is None:
            faults[f"the split is '{cells['split'][i]}'.", "Use train, val or test."].append(number)
        elif FOR_RECORD in cells and picked[i] is None:
            faults[f"{FOR_RECORD} is '{cells[FOR_RECORD][i]}'.", "Use yes or no."].append(number)
        else:
            # A column that only repeats the id says nothing, unless the user chose it.
            stated = cases[i] and (columns.case or tidy(cases[i]) != names[i])
            case = cases[i] if stated else own_case(names[i])
            known = names[i], case, labels[i], tasks[i], sides[i]
            own = Cells(sheet.places, line)
            rows.append(Row(*known, site=sites[i], picked=bool(picked[i]), cells=own))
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
        raise_or_warn(sheet.problems + missing)
    optional = ("task", "site", FOR_RECORD, *(["split"] if with_splits else []))
    usual = {role: role for role in optional if sheet.has(role)}
    if patients := case_title(sheet, (titles[role] for role in titles.keys() - {"id"})):
        usual["case"] = patients
    return usual | titles


def folder_rows(folder: Path) -> tuple[list[Row], list[Problem]]:
    """``folder/<class>/...``, ``folder/<split>/<class>/...``, or PatchCamelyon's files."""
    files, blocked = walk(folder, (*IMAGE_SUFFIXES, ".h5"))
    message = f"{folder}: cannot look into {listing(blocked)}, a broken link or a closed folder."
    problems = [error(message, "Mend it.", blocked, SKIP_MISSING)] if blocked else []
    if pairs := [path for path in files if patchcamelyon.is_images(path)]:
        return [row for path in pairs for row in patchcamelyon_rows(path, folder)], problems
    paths = [path.relative_to(folder) for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    paths = [path for path in paths if len(path.parts) > 1]
    if not paths:
        raise HistoclError(
            f"{folder}: the folder has no subfolders of images. Give a table, or a folder with one"
            " subfolder of tiles per class."
        )
    is_split = all(len(p.parts) > 2 and p.parts[0].casefold() in _SPLIT_FOLDERS for p in paths)
    rows = []
    for path in paths:
        split = _SPLIT_FOLDERS[path.parts[0].casefold()] if is_split else None
        name = path.as_posix()
        rows.append(Row(name, own_case(name), tidy_name(path.parts[is_split]), None, split))
    return rows, problems


def patchcamelyon_rows(path: Path, folder: Path) -> list[Row]:
    """The tiles of one ``_x.h5`` file under ``folder``. Its name may give their split."""
    words = re.split(r"[\W_]+", path.name.casefold())
    split = next((SPLITS[word] for word in words if word in SPLITS), None)
    rows = []
    for tile, label, slide in patchcamelyon.describe(path):
        name = tile.relative_to(folder).as_posix()
        rows.append(Row(name, slide or name, label, None, split))
    return rows
