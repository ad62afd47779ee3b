"""Label tables: one row per slide or tile."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from histocl.data.classes import Classes, spelling_key
from histocl.data.columns import Columns
from histocl.data.names import IMAGE_SUFFIXES, files_under, slide_id
from histocl.data.sheets import Sheet, read_sheet
from histocl.errors import HistoclError, UsageError, listing

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
UNNAMED_TASK = "default"
_TCGA_PATIENT = re.compile(r"TCGA-\w\w-\w{4}(?=-|$)")


@dataclass(frozen=True)
class Row:
    """A slide, or a tile whose ``id`` is its path.

    ``task`` and ``split`` are None where the table has no such column. An empty cell is ``""``.
    """

    id: str
    case: str
    label: str
    task: str | None = None
    split: str | None = None


@dataclass(frozen=True)
class Table:
    """The rows of a table. Tile paths and the default feature folder start from ``folder``."""

    name: str
    folder: Path
    rows: list[Row]
    of_tiles: bool

    def by_task(self, names: Sequence[str], known: Classes) -> dict[str, list[Row]]:
        """The rows of the named tasks, or of all, under the spellings that a model ``known`` uses.

        Without a task column, the one name given is the task of every row.
        """
        names = [_name(name) for name in names]
        if not all(names) or len({spelling_key(name) for name in names}) < len(names):
            raise UsageError("A --task is empty or given twice. Name each task once.")
        groups: dict[str, list[Row]] = {}
        for row in self.rows:
            groups.setdefault(row.task or self._only_task(names, known), []).append(row)
        spelled = {spelling_key(task): task for task in groups}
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
        raise UsageError(f"{self.name} has no task column, so name its one task with --task.{has}")


def read_table(path: Path, columns: Columns) -> Table:
    """Read a CSV, TSV or xlsx file, or a folder with one subfolder of tiles per class."""
    if not path.exists():
        raise HistoclError(f"{path}: there is no such table or folder.")
    if path.is_dir():
        return _read_folder(path)
    renamed = columns.path or columns.id
    sheet = read_sheet(path, [renamed] if renamed else ["slide_id", "path"])
    of_tiles = _lists_tiles(sheet, columns)
    ids = _column(sheet, renamed or ("path" if of_tiles else "slide_id"), True)
    labels = _column(sheet, columns.label or "label", True, "label")
    cases = _column(sheet, columns.case or "case_id", bool(columns.case), "case")
    tasks = _column(sheet, columns.task or "task", bool(columns.task), "task")
    splits = _column(sheet, columns.split or "split", bool(columns.split), "split")
    rows = []
    for i, (line, _) in enumerate(sheet.lines):
        where = f"{path.name}, line {line}"
        if not ids[i] or (tasks and not tasks[i]):
            raise HistoclError(f"{where}: the {'task' if ids[i] else 'id'} is empty. Fill it in.")
        name = ids[i].replace("\\", "/")
        name = name if of_tiles else slide_id(name.rpartition("/")[2])
        case = cases[i] if cases and cases[i] else _own_case(name)
        task = _name(tasks[i]) if tasks else None
        rows.append(
            Row(name, case, _name(labels[i]), task, _split(splits[i], where) if splits else None)
        )
    if not rows:
        raise HistoclError(f"{path.name}: the table has a header but no rows.")
    _refuse_near_twins((row.task for row in rows if row.task), "tasks", path.name)
    return Table(path.name, path.parent, rows, of_tiles)


def check_task_rows(rows: Sequence[Row], table: str) -> None:
    """Refuse one task's rows if an id repeats or a label is spelled in two ways."""
    repeated = [name for name, count in Counter(row.id for row in rows).items() if count > 1]
    if repeated:
        raise HistoclError(f"{table}: more than one row for {listing(repeated)}. Keep one of each.")
    _refuse_near_twins((row.label for row in rows), "labels", table)


def _column(sheet: Sheet, name: str, required: bool, option: str = "id") -> list[str]:
    cells = sheet.column(name)
    if cells is None and required:
        raise HistoclError(
            f"{sheet.name}: there is no column '{name}'. Pick one with --{option}-column:"
            f" {listing(filter(None, sheet.header), 20)}."
        )
    return cells or []


def _lists_tiles(sheet: Sheet, columns: Columns) -> bool:
    if columns.path or columns.id:
        return bool(columns.path)
    return sheet.column("slide_id") is None


def _name(cell: str) -> str:
    return unicodedata.normalize("NFC", " ".join(cell.split()))


def _split(cell: str, where: str) -> str:
    if cell and cell.casefold() not in SPLITS:
        raise HistoclError(f"{where}: the split is '{cell}'. Use train, val or test.")
    return SPLITS.get(cell.casefold(), "")


def _own_case(name: str) -> str:
    barcode = _TCGA_PATIENT.match(name.rpartition("/")[2])
    return barcode.group() if barcode else name


def _refuse_near_twins(names: Iterable[str], kind: str, table: str) -> None:
    spellings = defaultdict(set)
    for name in names:
        spellings[spelling_key(name)].add(f"'{name}'")
    for twins in spellings.values():
        if len(twins) > 1:
            raise HistoclError(
                f"{table}: the {kind} {' and '.join(sorted(twins))} differ only in letter case or"
                " spacing. Spell them alike, or give them different names."
            )


def _read_folder(folder: Path) -> Table:
    """``folder/<class>/...``, or ``folder/<split>/<class>/...``."""
    paths = [path.relative_to(folder) for path in files_under(folder, IMAGE_SUFFIXES)]
    paths = [path for path in paths if len(path.parts) > 1]
    if not paths:
        raise HistoclError(
            f"{folder}: the folder has no subfolders of images. Give a table, or a folder with one"
            " subfolder of tiles per class."
        )
    is_split = all(len(path.parts) > 2 and path.parts[0].casefold() in SPLITS for path in paths)
    rows = []
    for path in paths:
        split = SPLITS[path.parts[0].casefold()] if is_split else None
        name = path.as_posix()
        rows.append(Row(name, _own_case(name), _name(path.parts[is_split]), None, split))
    return Table(folder.name, folder, rows, of_tiles=True)
