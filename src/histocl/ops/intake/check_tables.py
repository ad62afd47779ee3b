"""Reading the tables of ``check_on``, each as its task's own table was read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

from histocl.base.errors import HistoclError, UsageError, listing
from histocl.data.classes import Classes
from histocl.data.problems import settle
from histocl.data.tables.read import TableLike, as_path
from histocl.data.tables.sheet import Columns
from histocl.data.tables.table import Table, scan_table
from histocl.data.targets import find_target
from histocl.ops.intake.labels import TaskRows

Layout = tuple[str, Columns]
"""A task, and the columns from which one of its updates was read."""


def named_tables(given: object) -> list[tuple[str | None, TableLike]]:
    """Each table, with any task that was named for it. There may be none, one or a list."""
    if isinstance(given, tuple) and len(given) == 2 and not _is_table(given[0]):
        given = [given]
    entries = given if isinstance(given, list | tuple) else [] if given is None else [given]
    found = [entry if isinstance(entry, tuple) else (None, entry) for entry in entries]
    for _, table in found:
        as_path(table)  # refuses what is not there
    return found


def _is_table(entry: object) -> bool:
    """Whether the first of a pair is a table, and not the name of the second's task."""
    return not isinstance(entry, str) or Path(entry).exists() or bool(Path(entry).suffix)


def tables_by_task(
    given: TableLike,
    named: str | None,
    layouts: Sequence[Layout],
    classes: Classes,
    slide_table: TableLike | None,
) -> list[TaskRows]:
    """The table's rows of each task that it serves. Later ``layouts`` outrank earlier ones.

    One table may serve several tasks through several label columns, so no task is ever read through
    another's.
    """
    wanted = classes.tasks if named is None else [classes.tasks[classes.require_task(named)]]
    own: dict[tuple[Columns, str], list[str]] = defaultdict(list)
    plain: dict[tuple[Columns, str], list[str]] = defaultdict(list)
    for task, columns in reversed(layouts):
        if task in wanted:
            target = classes.target_of[classes.require_task(task)]
            own[columns, target].append(task)
            plain[Columns(), target].append(task)
    found: dict[str, TaskRows] = {}
    faults = []
    joins = [None] if slide_table is None else [None, slide_table]
    for readings in (own, plain):
        for ((columns, target), tasks), slides in product(readings.items(), joins):
            if set(tasks) <= found.keys():
                continue
            labelled = "label" in find_target(target).columns
            try:
                table = scan_table(given, columns, slide_table=slides, labelled=labelled)
                settle(p for p in table.problems if p.severity == "error" and not p.waiver)
                fitting = list(_shared_out(table, target, tasks, classes))
            except HistoclError as fault:
                faults.append(fault)
                continue
            if fitting[1:] and table.rows[0].task is None:
                raise UsageError(
                    f"{table.name} has no task column, and its labels fit"
                    f" {listing(rows.task for rows in fitting)}. Name its task:"
                    f" `check_on=[('TASK', '{table.name}')]`."
                )
            found = {rows.task: rows for rows in fitting} | found
        if found:
            return list(found.values())
    if faults:
        raise HistoclError(f"`check_on=` {faults[0]}")
    name = path.name if (path := as_path(given)) else "the DataFrame"
    raise HistoclError(f"`check_on=` {name}: no row has a task and a label that the model knows.")


def _shared_out(
    table: Table, target: str, tasks: Sequence[str], classes: Classes
) -> Iterator[TaskRows]:
    in_column = table.rows[0].task is not None
    groups = table.by_task([], classes) if in_column else dict.fromkeys(tasks, table.rows)
    for task in (task for task in classes.tasks if task in tasks and task in groups):
        found = TaskRows.read(task, find_target(target), table, groups[task], classes)
        if in_column or any(classes.find(task, row.label) is not None for row in found.rows):
            yield found
