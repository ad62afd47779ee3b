"""The rows on which updates can be judged: whichever the user still has."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from histocl.api.cohort import Cohort
from histocl.api.crossings import optimism
from histocl.api.paths import PathLike
from histocl.api.planning import Plan
from histocl.data.columns import Columns
from histocl.data.examples import Example
from histocl.data.problems import settle
from histocl.data.rows import Row
from histocl.data.tables import Table, read_table
from histocl.errors import HistoclError, UsageError, counted, listing
from histocl.progress import log
from histocl.store.ledger import Roll
from histocl.store.manifest import Manifest

CheckTables = PathLike | Sequence[PathLike | tuple[str, PathLike]] | Mapping[str, PathLike]


@dataclass(frozen=True)
class Exhibit:
    """One table's rows of one task. Unless ``of_test``, they are only rows not trained on."""

    cohort: Cohort
    rows: list[Row]
    of_test: bool


class Evidence:
    """For each task that the model will know, rows of patients that it will not have trained on."""

    def __init__(self, model: Manifest | None, cohort: Cohort, plans: Sequence[Plan]) -> None:
        self.classes = plans[-1].classes
        coming = [cohort.source.identity(row) for plan in plans for row in plan.train]
        self._trained = Roll([*(model.ledger()["train"] if model else []), *coming])
        self._exhibits: dict[str, list[Exhibit]] = {task: [] for task in self.classes.tasks}
        self._add(cohort, None if cohort.table.rows[0].task else plans[0].task, asked=False)

    def add_table(self, cohort: Cohort, task: str | None) -> None:
        """Add a table that the user named. ``task`` is that of a table without a task column."""
        if task is not None:
            task = self.classes.tasks[self.classes.require_task(task)]
        elif cohort.table.rows[0].task is None:
            task = self._task_by_labels(cohort.table)
        if not self._add(cohort, task, asked=True):
            raise HistoclError(
                f"--check-on {cohort.table.name}: no row has a task and a label that the model"
                f" knows, a file under {cohort.source.folder}, and a patient not trained on."
            )

    def exhibits(self, task: str) -> list[Exhibit]:
        """A task's tables. Test rows, where there are any, outrank all others."""
        return [e for e in self._exhibits[task] if e.of_test] or self._exhibits[task]

    def examples(self, task: str) -> list[tuple[str, Example]]:
        """A task's rows, each once, with the names that their tables give them."""
        found: dict[str, tuple[str, Example]] = {}
        for exhibit in self.exhibits(task):
            source = exhibit.cohort.source
            names = {source.identity(row)[0]: row.id for row in exhibit.rows}
            for example in source.examples(exhibit.rows, task, self.classes):
                found.setdefault(example.id, (names[example.id], example))
        return list(found.values())

    def _add(self, cohort: Cohort, only: str | None, asked: bool) -> bool:
        added, source = False, cohort.source
        for task, rows in cohort.table.by_task([only] if only else [], self.classes).items():
            of_test = any(row.split == "test" for row in rows)
            wanted = ("test",) if of_test else ("val", None)
            known = [r for r in rows if self.classes.find(task, r.label) is not None]
            fit = [row for row in known if row.split in wanted]
            present = [row for row in fit if source.has(row)]
            unseen = [row for row in present if source.identity(row) not in self._trained]
            if asked and of_test:
                settle(optimism(self._trained, map(source.identity, present), cohort.table.name))
            if not unseen:
                continue
            unfit = {name for problem in source.inspect(unseen, task) for name in problem.ids}
            if lost := [*unfit, *(row.id for row in fit if asked and not source.has(row))]:
                what = counted(len(lost), source.noun)
                log.warning(
                    "%s: the report leaves out %s with no usable file: %s.",
                    task,
                    what,
                    listing(sorted(lost)),
                )
            if usable := [row for row in unseen if row.id not in unfit]:
                self._exhibits[task].append(Exhibit(cohort, usable, of_test))
                added = True
        return added

    def _task_by_labels(self, table: Table) -> str:
        labels = {row.label for row in table.rows}
        fitting = [
            task
            for task in self.classes.tasks
            if any(self.classes.find(task, label) is not None for label in labels)
        ]
        if len(fitting) != 1:
            raise UsageError(
                f"{table.name} has no task column, and its labels fit"
                f" {listing(fitting) or 'no task'}. Name its task: --check-on TASK={table.name}."
            )
        return fitting[0]


def check_tables(given: CheckTables | None, columns: Columns) -> list[tuple[str | None, Table]]:
    """Each table, with any task named for it. Its columns are the update's, or the usual ones."""
    entries: Sequence[PathLike | tuple[str, PathLike]]
    if isinstance(given, Mapping):
        entries = list(given.items())
    else:
        entries = [given] if isinstance(given, str | os.PathLike) else given or []
    found = []
    for entry in entries:
        task, path = entry if isinstance(entry, tuple) else (None, entry)
        found.append((task, _read(Path(path), columns)))
    return found


def _read(path: Path, columns: Columns) -> Table:
    try:
        return read_table(path, columns)
    except HistoclError:
        with suppress(HistoclError):
            return read_table(path, Columns())
        raise
