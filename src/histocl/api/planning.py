"""Turning a table into updates. Everything that can be refused is refused here, before training."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from histocl.api.cohort import Cohort
from histocl.data.classes import Classes
from histocl.data.examples import Update
from histocl.data.rows import Row
from histocl.data.splits import refuse_leaks, set_aside
from histocl.errors import HistoclError, counted, listing
from histocl.progress import log
from histocl.runtime import derive_seed
from histocl.store.manifest import Manifest


@dataclass(frozen=True)
class Leniency:
    """The faults that the user has agreed to pass over."""

    skip_missing: bool
    skip_learned: bool
    allow_leaks: bool


@dataclass(frozen=True)
class Plan:
    """One update's rows. ``classes`` are all that the model will know after it."""

    task: str
    classes: Classes
    train: list[Row]
    val: list[Row]

    def update(self, cohort: Cohort) -> Update:
        """The rows as examples."""
        train, val = (
            cohort.source.examples(r, self.task, self.classes) for r in (self.train, self.val)
        )
        return Update(self.classes, train, val)


def plan_updates(
    cohort: Cohort, tasks: Sequence[str], model: Manifest | None, seed: int, leniency: Leniency
) -> list[Plan]:
    """An update for each task that has something new, in order."""
    classes = model.classes() if model else Classes()
    plans = []
    for task, rows in cohort.table.by_task(tasks, classes).items():
        if not leniency.allow_leaks:
            refuse_leaks(rows, task)
        usable = cohort.usable(rows, task, ("train", "val"), leniency.skip_missing)
        if not any(row.split != "val" for row in usable):
            raise HistoclError(f"{cohort.table.name}: {task} has no training rows to learn from.")
        if model:
            usable = _unlearned(usable, task, cohort, model, leniency.skip_learned)
        train = [row for row in usable if row.split != "val"]
        if not train:
            log.info("%s: nothing new to learn.", task)
            continue
        classes = classes.extended(task, (row.label for row in train))
        val = [r for r in usable if r.split == "val" and classes.find(task, r.label) is not None]
        if not val:
            train, val = set_aside(train, task, derive_seed(seed, "split"))
        plans.append(Plan(task, classes, train, val))
        _warn_of_thin_classes(plans[-1], rows)
    for plan in plans:  # last, because it reads every file
        cohort.source.inspect([*plan.train, *plan.val], plan.task)
    return plans


def earlier_plans(cohort: Cohort, model: Manifest) -> list[Plan]:
    """The model's past updates, found again in the table. Only joint training needs them."""
    source, plans = cohort.source, []
    present = [row for row in cohort.table.rows if source.has(row)]
    for record, classes in zip(model.updates, model.history(), strict=True):
        rows = {
            source.identity(row)[0]: row
            for row in present
            if classes.spelling(row.task or record.task) == record.task
            and classes.find(record.task, row.label) is not None
        }
        if absent := [key for key in (*record.train, *record.val) if key not in rows]:
            raise HistoclError(
                f"{cohort.table.name}: joint training needs all earlier data again, but for"
                f" {counted(len(absent), source.noun)} of {record.task} the row or the file is"
                f" missing: {listing(absent)}. List old and new rows in one table; pass"
                " --skip-learned if they share a task."
            )
        train, val = ([rows[key] for key in keys] for keys in (record.train, record.val))
        source.inspect([*train, *val], record.task)
        plans.append(Plan(record.task, classes, train, val))
    return plans


def _unlearned(
    rows: list[Row], task: str, cohort: Cohort, model: Manifest, skip: bool
) -> list[Row]:
    keys = {row: cohort.source.identity(row)[0] for row in rows}
    learned, validated = model.trained_on(task), model.validated_on(task)
    again = [row.id for row in rows if keys[row] in learned]
    if again and not skip:
        raise HistoclError(
            f"{task}: the model has already learned {counted(len(again), cohort.source.noun)}:"
            f" {listing(again)}. Remove those rows, or pass --skip-learned."
        )
    if again:
        log.info("%s: leaving out %s already learned.", task, counted(len(again), "row"))
        # Rows that were set aside with them are not news either.
        rows = [
            row
            for row in rows
            if keys[row] not in learned and (row.split == "val" or keys[row] not in validated)
        ]
    anywhere = model.trained_on()
    if shared := [row.id for row in rows if keys[row] in anywhere]:
        log.warning(
            "%s: another task has learned %s of these: %s. Tell the task when you predict, since"
            " the same input now has two right answers.",
            task,
            len(shared),
            listing(shared),
        )
    return rows


def _warn_of_thin_classes(plan: Plan, rows: Sequence[Row]) -> None:
    task, classes = plan.task, plan.classes
    if untaught := {r.label for r in rows if r.label and classes.find(task, r.label) is None}:
        log.warning(
            "%s: no training row has %s, so it is not learned.", task, listing(sorted(untaught))
        )
    sizes = Counter(row.label for row in plan.train)
    if unchecked := sorted(sizes.keys() - {row.label for row in plan.val}):
        log.warning(
            "%s: no validation row has %s, so stopping and confidence cannot take it into account.",
            task,
            listing(unchecked),
        )
    if len(classes.members(classes.require_task(task))) == 1:
        log.warning("%s: the task has one class so far, %s.", task, *sizes)
