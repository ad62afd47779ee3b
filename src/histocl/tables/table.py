"""Label tables: one row per slide or tile."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from histocl.data.classes import Classes, spelling_key
from histocl.errors import HistoclError, UsageError, listing
from histocl.tables import patchcamelyon
from histocl.tables.columns import Columns
from histocl.tables.folders import folder_rows, patchcamelyon_rows
from histocl.tables.patient_tables import join_slides
from histocl.tables.patients_in_ids import with_patients_from_ids
from histocl.tables.problems import Problem, settle, warning
from histocl.tables.read import FRAME, Header, TableLike, as_path, scan_sheet
from histocl.tables.rows import Row, tidy_name
from histocl.tables.sheet import Sheet, column_key
from histocl.tables.sheet_rows import lists_tiles, sheet_rows, unused_folds
from histocl.tables.split_files import apply_splits

UNNAMED_TASK = "default"
_NO_HEADER = (
    "Add the header, or name the column with `Columns(id=)`. If the rows are patients, add"
    " `slide_table=`."
)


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
    settle(table.problems)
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
        settle(problem for problem in problems if problem.severity == "error")
        raise HistoclError(f"{sheet.name}: the table has a header but no rows.")
    if splits is not None:
        rows, more = apply_splits(rows, splits, of_tiles)
        problems += more
        if sheet.has("split"):
            problems.append(warning(f"{sheet.name}: its column split gives way to `splits=`."))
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
