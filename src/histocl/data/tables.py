"""Label tables: one row per slide or tile."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from histocl.data import patchcamelyon
from histocl.data.classes import Classes, spelling_key
from histocl.data.columns import Columns
from histocl.data.folders import folder_rows, patchcamelyon_rows
from histocl.data.names import slide_id
from histocl.data.rows import SPLITS, Row, own_case, tidy_name
from histocl.data.sheets import Sheet, read_sheet
from histocl.errors import HistoclError, UsageError, listing

UNNAMED_TASK = "default"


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
        names = [tidy_name(name) for name in names]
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


def read_table(path: Path, columns: Columns, domain: str | None = None) -> Table:
    """Read a CSV, TSV or xlsx file, or a folder of tiles. ``domain`` names a further column."""
    if not path.exists():
        raise HistoclError(f"{path}: there is no such table or folder.")
    if path.is_dir() or patchcamelyon.is_images(path):
        if domain:
            raise HistoclError(f"{path}: tiles without a table have no column '{domain}'.")
        if path.is_dir():
            return Table(path.name, path, folder_rows(path), of_tiles=True)
        return Table(path.name, path.parent, patchcamelyon_rows(path, path.parent), of_tiles=True)
    renamed = columns.path or columns.id
    remedy = "Add the header, or name the column with --id-column."
    sheet = read_sheet(path, [renamed] if renamed else ["slide_id", "path"], 2, remedy)
    of_tiles = _lists_tiles(sheet, columns)
    ids = _column(sheet, renamed or ("path" if of_tiles else "slide_id"), True)
    labels = _column(sheet, columns.label or "label", True, "label")
    cases = _column(sheet, columns.case or "case_id", bool(columns.case), "case")
    tasks = _column(sheet, columns.task or "task", bool(columns.task), "task")
    splits = _column(sheet, columns.split or "split", bool(columns.split), "split")
    domains = sheet.column(domain) if domain else []
    if domains is None:
        raise HistoclError(
            f"{path.name}: there is no column '{domain}': {listing(sheet.header, 20)}."
        )
    rows = []
    for i, (line, _) in enumerate(sheet.lines):
        where = f"{path.name}, line {line}"
        if not ids[i] or (tasks and not tasks[i]):
            raise HistoclError(f"{where}: the {'task' if ids[i] else 'id'} is empty. Fill it in.")
        name = ids[i].replace("\\", "/")
        name = name if of_tiles else slide_id(name.rpartition("/")[2])
        case = cases[i] if cases and cases[i] else own_case(name)
        task = tidy_name(tasks[i]) if tasks else None
        split = _split(splits[i], where) if splits else None
        origin = tidy_name(domains[i]) if domains else ""
        rows.append(Row(name, case, tidy_name(labels[i]), task, split, origin))
    if not rows:
        raise HistoclError(f"{path.name}: the table has a header but no rows.")
    _refuse_near_twins((row.task for row in rows if row.task), "tasks", path.name)
    _refuse_near_twins((row.domain for row in rows), "domains", path.name)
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


def _split(cell: str, where: str) -> str:
    if cell and cell.casefold() not in SPLITS:
        raise HistoclError(f"{where}: the split is '{cell}'. Use train, val or test.")
    return SPLITS.get(cell.casefold(), "")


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
