"""The rows on which a change to a model can be scored: whichever the user still has."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from histocl.base.errors import HistoclError, counted, listing
from histocl.base.progress import log
from histocl.data.classes import Classes
from histocl.data.examples import Example
from histocl.data.problems import settle
from histocl.data.tables.read import TableLike
from histocl.data.tables.rows import Row
from histocl.data.tables.table import Table
from histocl.ops.intake.check_tables import Layout, tables_by_task
from histocl.ops.intake.cohort import Cohort
from histocl.ops.intake.consent import Consent
from histocl.ops.intake.labels import TaskRows
from histocl.ops.intake.plans import examples_of, hashes_of
from histocl.ops.intake.sources import Source
from histocl.store.ledger import Identity, PatientSet


@dataclass(frozen=True, eq=False)
class EvalSet:
    """One table's rows of one task. Tables are scored apart, so that none hides another's loss.

    ``validation`` marks rows that a task validates on, which are used for want of others. ``own``
    marks the update's own table.
    """

    task: str
    target: str
    table: str
    source: Source
    rows: list[Row]
    by_patient: bool
    validation: bool
    own: bool

    def known_rows(self, classes: Classes) -> list[Row]:
        """The rows that a model of these classes could answer rightly."""
        number = classes.find_task(self.task)
        if number is None or classes.target_of[number] != self.target:
            return []
        return [row for row in self.rows if classes.find(self.task, row.label) is not None]

    def examples(self, classes: Classes) -> list[Example]:
        """`known_rows`, as examples."""
        rows = self.known_rows(classes)
        return examples_of(self.source, rows, self.task, classes, self.by_patient) if rows else []


class EvalSets:
    """For each task of the ``classes`` that a model will know, rows of patients not trained on.

    ``ledger`` has everyone whom the model has met or will meet, ``hashes`` those of the inputs
    that it trains on, and ``by_patient`` the tasks that are taught by patient. ``consent`` keeps
    forgotten patients out of the report.
    """

    def __init__(
        self,
        classes: Classes,
        ledger: dict[str, list[Identity]],
        hashes: Collection[str],
        by_patient: Collection[str],
        consent: Consent | None = None,
    ) -> None:
        self.classes, self._hashes, self._by_patient = classes, hashes, by_patient
        self._trained, self._validated = PatientSet(ledger["train"]), PatientSet(ledger["val"])
        self._consent = consent
        self.sets: list[EvalSet] = []

    def add_own(self, found: TaskRows, source: Source) -> None:
        """Add a task's rows of the update's own table, if their files are still there."""
        if found.task in self.classes.tasks:
            self._add(found, source, own=True)

    def add_tables(
        self,
        tables: Sequence[tuple[str | None, TableLike]],
        layouts: Sequence[Layout],
        join: Callable[[Table], Cohort],
        slide_table: TableLike | None = None,
    ) -> None:
        """Add the tables that the user named, each with any task that was named for it."""
        for named, table in tables:
            for found in tables_by_task(table, named, layouts, self.classes, slide_table):
                if not self._add(found, source := join(found.table).source, own=False):
                    raise HistoclError(
                        f"`check_on=` {found.table.name}: no row of {found.task} has a label that"
                        f" the model knows, a usable file under {source.where}, and a patient not"
                        " trained on."
                    )

    def can_guard(self, before: Classes, retaught: Collection[str]) -> bool:
        """Whether a loss in the classes known ``before`` would show.

        An update's own validation rows say nothing of the earlier cases of a ``retaught`` task.
        """
        return any(
            each.known_rows(before) and not (each.validation and each.own and each.task in retaught)
            for each in self.sets
        )

    def _add(self, found: TaskRows, source: Source, own: bool) -> bool:
        if self._consent:
            known, found = found.problems, self._consent.admit(found, source)
            settle(problem for problem in found.problems if problem not in known)
        task, of_test = found.task, any(row.split == "test" for row in found.rows)
        wanted = ("test",) if of_test else ("val", None)
        rows = [row for row in found.rows if row.label and row.split in wanted]
        if own and not any(map(source.has, rows)):
            return False

        def keep(passes: Callable[[Row], bool], why: str | None) -> None:
            nonlocal rows
            if (lost := [row.id for row in rows if not passes(row)]) and why:
                what = f"{counted(len(lost), source.noun)} of {task} {why}"
                log.warning(
                    "%s: the report leaves out %s: %s.", found.table.name, what, listing(lost)
                )
            rows = [row for row in rows if passes(row)]

        trained = "whose patients are trained on" if of_test else None
        keep(lambda row: source.identity(row) not in self._trained, trained)
        keep(lambda row: self.classes.find(task, row.label) is not None, "with an unknown label")
        keep(source.has, "with no file")
        if errors := [p for p in source.inspect(rows, task) if p.severity == "error"]:
            unfit = {name for problem in errors for name in problem.ids}
            keep(lambda row: row.id not in unfit, f"with an unfit file ({errors[0].message})")
        keep(lambda row: hashes_of(source, row).isdisjoint(self._hashes), "with copies in training")
        fresh = rows if of_test else [r for r in rows if source.identity(r) not in self._validated]
        if rows:
            about = task, found.target.name, found.table.name, source
            self.sets.append(
                EvalSet(*about, fresh or rows, task in self._by_patient, not fresh, own)
            )
        return bool(rows)
