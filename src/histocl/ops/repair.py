"""`drop`, `rename` and the rollback of one task: each makes a new version from stored parts."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from histocl.base.errors import HistoclError, UsageError, listing
from histocl.data.classes import spelling_key
from histocl.data.grades import outside
from histocl.data.tables.rows import tidy_label, tidy_name
from histocl.ops.comparison import Comparison
from histocl.ops.eval_sets import EvalSets, named_tables
from histocl.ops.info import write_card
from histocl.ops.intake.cohort import Cohort
from histocl.ops.intake.consent import Consent
from histocl.ops.intake.groups import Groups, regrouped
from histocl.ops.opened import OpenModel
from histocl.ops.options import Checks, InputOptions
from histocl.ops.training import Trainer, store_version
from histocl.scoring.answers import Predictor
from histocl.store.manifest import Action, Manifest, Report
from histocl.store.migration import WHY_IDS_ONLY
from histocl.store.task import Task, Tasks, by_name, in_order, rules_of

Changes = Mapping[str, tuple[Task, Trainer, str] | None]
"""By name: a task as it is to be, with the trainer that has its weights and its name there."""


def drop(model: OpenModel, name: str, checks: Checks) -> int:
    """A version that is as if the task had never been taught."""
    with model.changing() as current:
        name = current.task(name).name
        if len(current.tasks) == 1:
            raise HistoclError(
                f"{name} is the model's only task. Delete the model's folder instead."
            )
        require_independent(model, current, "drop a task", [name])
        return store_change(
            model, current, changed(model, current, {name: None}), "drop", name, checks
        )


def restore_task(model: OpenModel, version: int, name: str, checks: Checks) -> int:
    """A version with one task as it was in another version, and the others as they are."""
    with model.changing() as current:
        old = model.folder.require(version)
        then, now = (m.tasks.get(m.classes.spelling(name)) for m in (old, current))
        then = then or next(
            (task for task in old.tasks.values() if now and task.id == now.id), None
        )
        if not then:
            raise HistoclError(
                f"Version {old.version} has no task '{name}'. It knows:"
                f" {listing(old.tasks, 20)}. `histocl.drop()` removes a task."
            )
        now = now or next((task for task in current.tasks.values() if task.id == then.id), None)
        require_independent(model, current, "roll back one task", [(now or then).name])
        if conflict := current.recipe.features.conflict(old.recipe.features):
            raise HistoclError(
                f"Version {version} learned from features with {conflict[1]}, and the current one"
                f" with {conflict[0]}. Roll back the whole model instead."
            )
        task = _in_place_of(now, then) if now else _added_back(then, old, current)
        trainer = changed(
            model, current, {task.name: (task, Trainer.resume(model, old), then.name)}
        )
        return store_change(model, current, trainer, "rollback", task.name, checks)


def _in_place_of(now: Task, then: Task) -> Task:
    """It keeps today's name, group and place in the order."""
    shift = now.updates[0].step - then.updates[0].step
    updates = tuple(replace(update, step=update.step + shift) for update in then.updates)
    return replace(then, id=now.id, name=now.name, group=now.group, updates=updates)


def _added_back(then: Task, old: Manifest, current: Manifest) -> Task:
    """A task that was dropped. Its group may have been renamed since."""
    alone = sum(task.group == then.group for task in old.tasks.values()) == 1
    found = (
        None
        if then.group_stated and alone
        else Groups(current.tasks.values()).to_join(then.updates)
    )
    return replace(then, group=found or then.group)


def rename(model: OpenModel, old: str, new: str, checks: Checks) -> int:
    """``old`` is a task, or ``task/label``. An export can be renamed too, so that it can merge."""
    folder, old, new = model.folder, tidy_name(str(old)), tidy_name(str(new))
    folder.require()
    with folder.files.locked():
        current = folder.require()
        if current.classes.find_task(old) is None:
            task = _with_label_renamed(current, old, new)
            name, tasks = task.name, current.tasks | {task.name: task}
        else:
            name, tasks = new, by_name(_with_task_renamed(current.tasks, current.task(old), new))
        if model.predictor(current).learner.reads_names:
            raise HistoclError(
                f"The method {current.recipe.method} has learned the words of its tasks and labels,"
                " so they cannot be renamed. Teach a new model with the right names."
            )
        return store_tasks(model, current, tasks, "rename", name, checks)


def store_tasks(
    model: OpenModel, current: Manifest, tasks: Tasks, action: Action, name: str, checks: Checks
) -> int:
    """Store a version with the ``current`` weights, whose tasks have other names or rules."""
    folder, before = model.folder, model.predictor(current)
    new = replace(current, version=folder.next_number(), parent=current.version, tasks=tasks)
    after = Predictor(before.learner, new.classes, rules_of(tasks))
    if action == "rename":  # no answer changes, so only the names must be the same on both sides
        current, before = new, after
    report = _compare(model, current, before, after, tasks, checks)
    if new.exported:  # its card goes first, so that a kill leaves the change still to do
        new = folder.write(new, {})
        folder.point(card=None)
        folder.point(version=new.version, card=write_card(model, new))
    else:
        store_version(folder, new, {}, report, name, action)
    return new.version


def _with_task_renamed(tasks: Tasks, task: Task, new: str) -> Iterator[Task]:
    """A group that is named after the task follows it, unless another group has that name."""
    _require_new(task.name, new, tasks, "a task")
    follows = task.group == task.name and all(other.group != new for other in tasks.values())
    for other in tasks.values():
        group = new if follows and other.group == task.group else other.group
        yield replace(other, name=new if other is task else other.name, group=group)


def find_class(current: Manifest, name: str) -> tuple[Task, str]:
    """The task and the label that ``task/label`` names."""
    names = {"/".join(pair): pair for pair in current.classes.answerable.values()}
    like = (pair for each, pair in names.items() if spelling_key(each) == spelling_key(name))
    if not (pair := names.get(name) or next(like, None)):
        raise HistoclError(
            f"The model has no task or class '{name}'. Name a task, or task/label: "
            f"{listing([*current.tasks, *names], 30)}."
        )
    return current.tasks[pair[0]], pair[1]


def label_within(current: Manifest, task: Task, name: str) -> str:
    """A label of the task, which may be written as ``task/label`` too."""
    for other in current.tasks:
        if name.casefold().startswith(f"{other.casefold()}/"):
            if other != task.name:
                raise HistoclError(
                    f"A class cannot move from {task.name} to {other}. Teach it there."
                )
            return tidy_label(name[len(other) + 1 :])
    return tidy_label(name)


def _with_label_renamed(current: Manifest, old: str, new: str) -> Task:
    task, label = find_class(current, old)
    new = label_within(current, task, new)
    _require_new(label, new, [*task.labels, *_untaught(task)], "a class")
    retired = tuple(each for each in task.retired if spelling_key(each) != spelling_key(new))
    labels = [new if each == label else each for each in task.labels]
    return replace(task.with_labels(labels), retired=retired)


def _untaught(task: Task) -> list[str]:
    """The grades that have a place in its order, but no slide yet."""
    return [grade for grade in task.order if outside(task.labels, [grade])]


def _require_new(old: str, new: str, names: Collection[str], kind: str) -> None:
    if not new or new == old:
        raise UsageError(f"Give '{old}' a new name that is not empty, and no word for unknown.")
    if spelling_key(new) in (spelling_key(name) for name in names if name != old):
        remedy = "`join=True` does that." if kind == "a class" else "Choose another name."
        raise HistoclError(
            f"The model has {kind} '{new}' already, and a rename cannot make two into one. {remedy}"
        )


def changed(model: OpenModel, manifest: Manifest, changes: Changes) -> Trainer:
    """A version's trainer with some tasks changed or gone, and its groups formed anew."""
    coming = [change for change in changes.values() if change]
    kept = (task for name, task in manifest.tasks.items() if name not in changes)
    tasks = regrouped(manifest.tasks, by_name([*kept, *(task for task, *_ in coming)]), changes)
    sources = {task.id: (trainer, name) for task, trainer, name in coming}
    return Trainer.resume(model, manifest).with_tasks(tasks, sources)


def store_change(
    model: OpenModel,
    current: Manifest,
    trainer: Trainer,
    action: Action,
    task: str,
    checks: Checks,
    notes: Sequence[str] = (),
) -> int:
    """Store the trainer as the version after ``current``, with a report that has the ``notes``."""
    before, after = model.predictor(current), trainer.predictor()
    report = _compare(model, current, before, after, trainer.tasks, checks)
    report |= {"notes": list(notes)} if notes else {}
    manifest = trainer.manifest(model.folder.next_number(), current)
    return store_version(
        model.folder, manifest, trainer.learner.state(), report, task, action
    ).version


def _compare(
    model: OpenModel,
    old: Manifest,
    before: Predictor,
    after: Predictor,
    tasks: Tasks,
    checks: Checks,
) -> Report:
    if checks.features is not None and not named_tables(checks.check_on):
        raise UsageError("`features=` is for the tables of `check_on=`. Name one, or leave it out.")
    head, inputs = model.folder.head(), InputOptions(features=checks.features)
    head = head.model_copy(update={"forgotten": [*head.forgotten, *checks.erased]})
    sets = EvalSets(old.tasks, tasks, Consent(head))
    sets.add_tables(checks.check_on, lambda table: Cohort(table, inputs, model, old))
    return Comparison(sets.sets, before, gate=None).after(after)


def require_independent(
    model: OpenModel, manifest: Manifest, action: str, tasks: Sequence[str]
) -> None:
    """Refuse an ``action`` on some tasks if the model's tasks share what they learned."""
    if model.predictor(manifest).learner.independent:
        return
    updates = in_order(manifest.tasks.values())
    first = next((n for n, (task, _) in enumerate(updates) if task.name in tasks), 0)
    way = "Teach a new model"
    if first and (clean := updates[first - 1][1].version) in model.folder.numbers():
        way = (
            f"Roll back to version {clean} and teach the later updates again, or teach a new model"
        )
    raise HistoclError(
        f"{model.folder.path} cannot {action} exactly, because its tasks share what they learned:"
        f" {why_shared(manifest)}. {way}; with the default method, a new model can do this."
    )


def why_shared(manifest: Manifest) -> str:
    """Why a model's tasks are not independent."""
    method = f"that is how the method {manifest.recipe.method} learns, with this model's settings"
    return WHY_IDS_ONLY if manifest.ids_only else method
