"""What a user says of a task's classes: their order, and which is the lack of a finding."""

from collections.abc import Sequence
from dataclasses import replace

from histocl.base.errors import UsageError, listing
from histocl.data.classes import CLASS, spelling_key
from histocl.data.grades import GRADE, joined_order, outside, read_order, shown
from histocl.data.problems import Problem, error, warning
from histocl.data.tables.rows import Row, tidy_label
from histocl.methods.learner import Learner
from histocl.ops.options import LearnOptions
from histocl.store.task import Task

_NORMAL = "normal"
_AFRESH = "teach it afresh with `replace=True`"


def with_order(
    task: Task, old: Task, rows: Sequence[Row], options: LearnOptions
) -> tuple[Task, list[Problem]]:
    """With the order that is given, or else the ``old`` one. A taught one can only grow."""
    given = () if options.order is None else read_order(options.order)
    kind = options.target.lower() if options.target else GRADE if given else old.kind
    if given and kind != GRADE:
        raise UsageError(f"`order=` is for grades, not for the target '{kind}'. Leave one out.")
    if task.updates and (kind == GRADE) != bool(old.order):
        message = f"{task.name}: the task's target is '{old.kind}', not '{kind}'."
        return task, [error(message, f"Name a new task, or {_AFRESH}.", [])]
    if kind != GRADE:
        return task, []
    if not (order := given or old.order):
        raise UsageError(f"{task.name}: list its grades from the lowest with `order=`.")
    if task.updates and not (order := joined_order(old.order, order) or ()):
        message = (
            f"{task.name} has the order {shown(old.order)}, which {shown(given)} does not fit."
        )
        return task, [error(message, f"List all its grades in that order, or {_AFRESH}.", [])]
    if strays := outside(order, (row.label for row in rows)):
        message = f"{task.name}: the order {shown(order)} has no place for {strays}."
        remedy = "Add it with `order=`, or empty the cells that mean an unknown grade, such as GX."
        return task, [error(message, remedy, [])]
    return replace(task, order=order), []


def with_normal(task: Task, old: Task, options: LearnOptions) -> tuple[Task, list[Problem]]:
    """With the normal class that is given, or else the ``old`` one, or else that of this name."""
    spelled = {spelling_key(label): label for label in task.labels}
    plain = task.target == CLASS and not task.order
    if options.normal is None:
        found = spelled.get(spelling_key(old.normal or "")) or spelled.get(_NORMAL)
        return replace(task, normal=found if plain else None), []
    if not plain:
        raise UsageError(f"`normal=` is for classes, not for the target '{task.kind}'.")
    if found := spelled.get(spelling_key(tidy_label(str(options.normal)))):
        return replace(task, normal=found), []
    message = f"{task.name} has no class '{options.normal}'. It has: {listing(task.labels)}."
    return task, [error(message, "Name one of them with `normal=`.", [])]


def unused_roles(task: Task, options: LearnOptions, learner: Learner) -> list[Problem]:
    """What the user has said and the method makes no use of."""
    unused = {
        "learns grades as plain classes, so its probabilities need not follow their order": (
            task.order and not learner.keeps_order
        ),
        "uses `normal=` only to read all of such a slide": options.normal is not None
        and not learner.finds_lesions,
    }
    return [warning(f"{task.name}: this method {what}.") for what, so in unused.items() if so]


def unapplied_roles(task: Task, rows: Sequence[Row], options: LearnOptions) -> list[Problem]:
    """For a task that has nothing new to learn, since either takes effect only in training."""
    ordered, problems = with_order(task, task, rows, options)
    named, more = with_normal(ordered, task, options)
    if named.order != task.order or (options.normal is not None and named.normal != task.normal):
        message = f"{task.name} has no new rows to learn, so `order=` or `normal=` has no effect."
        more.append(error(message, f"Give it with the next update, or {_AFRESH}.", []))
    return problems + more
