"""Which of a table's rows belong to which task, each read as the task's target reads them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

from histocl.base.errors import HistoclError, UsageError
from histocl.data.classes import CLASS, Classes
from histocl.data.problems import Problem
from histocl.data.tables.read import TableLike
from histocl.data.tables.row_checks import frozen_sections, without_normal_tissue
from histocl.data.tables.rows import Row
from histocl.data.tables.sheet import Columns, column_key
from histocl.data.tables.table import Table, scan_table
from histocl.data.targets import Target, find_target
from histocl.store.manifest import Manifest, updates_of

_REMEMBERED = (("label",), ("time",), ("event", "censored"), ("site",))


@dataclass(frozen=True)
class TableInput:
    """A table as the user gave it. ``slide_table`` gives the slides of a table of patients."""

    table: TableLike
    columns: Columns = field(default_factory=Columns)
    splits: TableLike | None = None
    slide_table: TableLike | None = None


@dataclass(frozen=True)
class TaskRows:
    """One task's rows, with label and outcome, and what was wrong in reading them."""

    task: str
    target: Target
    table: Table
    rows: list[Row]
    problems: list[Problem]

    @classmethod
    def read(
        cls, task: str, target: Target, table: Table, rows: Sequence[Row], known: Classes
    ) -> "TaskRows":
        """From the rows as they were scanned."""
        found, problems = target.read(rows, table, task, known.labels(task))
        found, normal = without_normal_tissue(found, task)
        problems = [*table.problems, *problems, *normal, *frozen_sections(found, task)]
        return cls(task, target, table, found, problems)


def answer_column(columns: Columns) -> str:
    """The key of the column that a task's answers come from."""
    return column_key(columns.time or columns.label or "label")


class LabelReader:
    """Reads a table for a model, whose tasks remember their targets and their columns.

    ``target`` is that of new tasks, or of tasks that are taught ``afresh``. ``table`` has every
    row, though maybe no labels.
    """

    def __init__(
        self,
        given: TableInput,
        model: Manifest | None,
        target: str | None = None,
        afresh: bool = False,
    ) -> None:
        self._given, self._afresh = given, afresh
        self._target = None if target is None else find_target(target)
        self._updates = model.updates if model else []
        self._classes = model.classes() if model else Classes()
        self._scan = cache(self._scanned)
        remembers = any(u.columns.label or u.target != CLASS for u in self._updates)
        self.table = self._scan(given.columns, not (remembers or target or given.columns.time))
        self._titles = set(map(column_key, self.table.header))

    def read(self, names: Sequence[str]) -> dict[str, TaskRows]:
        """The named tasks, or all of the table's, under the model's spellings."""
        spelled = [self._classes.spelling(name) for name in names]
        in_columns = spelled[1:] and sorted(spelled) == sorted(self.own_columns(among=spelled))
        tasks = spelled if in_columns else list(self.table.by_task(names, self._classes))
        layouts = {task: self._layout(task) for task in tasks}
        unused = (set(target.foreign(self._given.columns)) for target, _ in layouts.values())
        if strange := sorted(set.intersection(*unused)):
            raise UsageError(
                f"{tasks[0]}: the target '{layouts[tasks[0]][0].name}' has no use for"
                f" `Columns({strange[0]}=)`. Leave it out, or name another `target=`."
            )
        return {task: self._read(task, *layout) for task, layout in layouts.items()}

    def read_as_learned(self, tasks: Sequence[str]) -> dict[str, TaskRows]:
        """Those of the model's tasks that can be read, whatever was named for the ones to teach."""
        given, found = self._given.columns, {}
        unnamed = replace(given, label=None, time=None, event=None, censored=None)
        for task in tasks:
            target = find_target(self._classes.target_of[self._classes.require_task(task)])
            # With a task column, one label column may well serve every task.
            for columns in [unnamed, given] if self.names_tasks else [unnamed]:
                with suppress(HistoclError):  # the report then names it as not checked
                    found[task] = self._read(task, target, self._remembered(task, columns))
                    break
        return found

    def _read(self, task: str, target: Target, columns: Columns) -> TaskRows:
        table = self._scan(columns, "label" in target.columns)
        (rows,) = table.by_task([task], self._classes).values()
        return TaskRows.read(task, target, table, rows, self._classes)

    @property
    def names_tasks(self) -> bool:
        """Whether the table has a task column."""
        return self.table.rows[0].task is not None

    def own_columns(self, among: Collection[str] | None = None) -> list[str]:
        """In a table without a task column, the model's tasks that have a column of their own.

        A column that the user named picks its task, unless the tasks are sought ``among`` some.
        """
        given, found = self._given.columns, {}
        asked = None if among is not None else given.time or given.label
        for update in [] if self.names_tasks else self._updates:
            title = answer_column(update.columns)
            sought = among is None or update.task in among
            if sought and title in self._titles and title == column_key(asked or title):
                found[update.task] = title
        counts = Counter(found.values())
        own = [task for task, title in found.items() if counts[title] == 1]
        if among is not None or asked:
            return own
        # The column label may be any task's, unless it stands beside the columns of its group.
        groups = dict(zip(self._classes.tasks, self._classes.group_of, strict=True))
        named = {groups[task] for task in own if found[task] != "label"}
        return [task for task in own if groups[task] in named]

    def _layout(self, task: str) -> tuple[Target, Columns]:
        updates, columns = updates_of(self._updates, task), self._given.columns
        target = self._target or find_target(updates[-1].target if updates else CLASS)
        if updates and updates[-1].target != target.name:
            if not self._afresh:
                raise HistoclError(
                    f"{task}: the task's target is '{updates[-1].target}', not '{target.name}'."
                    " Name a new task, or teach this one afresh with `replace=True`."
                )
            return target, columns
        return target, self._remembered(task, columns)

    def _remembered(self, task: str, columns: Columns) -> Columns:
        """The columns, with the task's own where the user named none."""
        updates, number = updates_of(self._updates, task), self._classes.find_task(task)
        among_others = (
            number is not None
            and not self.names_tasks
            and (updates[-1].target != CLASS or len(self._classes.grouped_with(number)) > 1)
        )
        for fields in _REMEMBERED:
            if updates and not any(getattr(columns, name) for name in fields):
                # The latest naming that this table has. A default one stands for its own title.
                options = [{n: getattr(u.columns, n) for n in fields} for u in reversed(updates)]
                present = (o for o in options if self._has(o))
                # Among several questions, the column label would be another's answer.
                needed = fields != ("site",) and (fields != ("label",) or among_others)
                columns = replace(columns, **next(present, options[0] if needed else {}))
        return columns

    def _has(self, naming: Mapping[str, str | None]) -> bool:
        return column_key(next(filter(None, [*naming.values(), *naming]))) in self._titles

    def _scanned(self, columns: Columns, labelled: bool) -> Table:
        given = self._given
        return scan_table(given.table, columns, given.splits, given.slide_table, labelled=labelled)
