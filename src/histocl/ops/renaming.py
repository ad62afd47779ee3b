"""`rename`: a new version in which a task or a label has another name. No weight changes."""

from collections.abc import Callable
from dataclasses import replace

from histocl.base.errors import HistoclError, UsageError, listing
from histocl.data.classes import Classes, spelling_key
from histocl.data.tables.rows import tidy_label, tidy_name
from histocl.ops.export import write_card
from histocl.ops.opened import OpenModel
from histocl.ops.repair import Checks
from histocl.ops.storing import add_with_report
from histocl.ops.training import now
from histocl.store.manifest import Change, UpdateRecord, operating_points

Renamer = Callable[[UpdateRecord], UpdateRecord]


def rename(model: OpenModel, old: str, new: str, checks: Checks) -> int:
    """``old`` is a task, or ``task/label``. An export can be renamed too, so that it can merge."""
    folder = model.folder
    folder.require()
    with folder.writing():
        current = folder.require()
        before = model.predictor(current)
        task, renamer = _renamer(before.classes, tidy_name(str(old)), tidy_name(str(new)))
        if before.learner.reads_names:
            raise HistoclError(
                f"The method {current.recipe.method} has learned the words of its tasks and labels,"
                " so they cannot be renamed. Teach a new model with the right names."
            )
        updates = list(map(renamer, current.updates))
        renamed = current.model_copy(
            update={
                "version": folder.next_number(),
                "parent": current.version,
                "change": Change(action="rename", task=task, created=now()),
                "held_back": False,
                "updates": updates,
            }
        )
        same = replace(before, classes=renamed.classes(), points=operating_points(updates))
        report = checks.compare(model, renamed, same, same, updates)
        head = folder.with_lineages(folder.head())
        names = {was.task: now.task for was, now in zip(current.updates, updates, strict=True)}
        lineages = {spelling_key(b): head.lineage(a) | head.lineage(b) for a, b in names.items()}
        head = head.model_copy(update={"lineages": head.lineages | lineages})
        if current.exported:  # its card goes first, so that a kill leaves the rename still to do
            renamed = folder.write(renamed, {})
            folder.point(card=None)
            folder.point(head, version=renamed.version, card=write_card(model, renamed, None))
        else:
            add_with_report(folder, renamed, {}, report, head)
        return renamed.version


def _renamer(classes: Classes, old: str, new: str) -> tuple[str, Renamer]:
    """The task's name afterwards, and what to do to each update."""
    if (number := classes.find_task(old)) is not None:
        return new, _of_task(classes, classes.tasks[number], new)
    names = {"/".join(pair): pair for pair in classes.answerable.values()}
    like = (pair for name, pair in names.items() if spelling_key(name) == spelling_key(old))
    if not (pair := names.get(old) or next(like, None)):
        raise HistoclError(
            f"The model has no task or class '{old}'. Name a task, or task/label: "
            f"{listing([*classes.tasks, *names], 30)}."
        )
    task, label = pair
    for other in classes.tasks:  # the new name may be written as task/label too
        if new.casefold().startswith(f"{other.casefold()}/"):
            if other != task:
                raise HistoclError(f"A class cannot move from {task} to {other}. Teach it there.")
            new = new[len(task) + 1 :]
            break
    return task, _of_label(classes, task, label, tidy_label(new))


def _of_task(classes: Classes, old: str, new: str) -> Renamer:
    _require_new(old, new, [task for task in classes.tasks if task != old], "a task")
    # A group that is named after the task follows it, unless another group has that name.
    follows = classes.group_of[classes.tasks.index(old)] == old and new not in classes.group_of

    def renamed(update: UpdateRecord) -> UpdateRecord:
        task, group = new if update.task == old else update.task, update.group
        if (group or update.task) == old:
            group = (group and new) if follows else old
        return update.model_copy(update={"task": task, "group": group})

    return renamed


def _of_label(classes: Classes, task: str, old: str, new: str) -> Renamer:
    _require_new(old, new, [label for label in classes.labels(task) if label != old], "a class")

    def renamed(update: UpdateRecord) -> UpdateRecord:
        own = update.task == task
        return update.relabelled(lambda label: new if own and label == old else label)

    return renamed


def _require_new(old: str, new: str, others: list[str], kind: str) -> None:
    if not new or new == old:
        raise UsageError(f"Give '{old}' a new name that is not empty, and no word for unknown.")
    if spelling_key(new) in map(spelling_key, others):
        raise HistoclError(
            f"The model has {kind} '{new}' already, and a rename cannot make two into one. Correct"
            " the table, and teach the task afresh: `histocl.learn()` with `replace=True`."
        )
