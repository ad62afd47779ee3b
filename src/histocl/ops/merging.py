"""`merge`: one model from the tasks of several. A task that two of them have is pooled."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import reduce

from histocl.base.errors import HistoclError, UsageError, listing
from histocl.base.progress import log, track
from histocl.base.runtime import Runtime
from histocl.base.writing import require_empty
from histocl.data.classes import spelling_key
from histocl.data.fingerprint import Fingerprint
from histocl.data.problems import settle
from histocl.ops.comparison import Comparison
from histocl.ops.export import new_folder
from histocl.ops.intake.groups import Groups
from histocl.ops.merge_checks import Contribution, consent, merge_problems
from histocl.ops.opened import OpenModel
from histocl.ops.repair import why_shared
from histocl.ops.storing import store_version
from histocl.ops.training import Trainer, now
from histocl.store.manifest import Change, Head, UpdateRecord, updates_of


def merge(
    out: OpenModel,
    models: Sequence[OpenModel],
    groups: Mapping[str, str],
    renewed_consent: Sequence[str] = (),
) -> None:
    """Write version 1 of ``out``, whole or not at all.

    ``groups`` names, for a task, an earlier task or group to join. ``renewed_consent`` names erased
    patients who may come back.
    """
    if len(models) < 2:
        raise UsageError("Name two models or more to merge.")
    paths = [str(model.folder.path) for model in models]
    names = (f"{p} ({n})" if paths.count(p) > 1 else p for n, p in enumerate(paths, start=1))
    parts = [Contribution.of(name, m.folder) for name, m in zip(names, models, strict=True)]
    known = {spelling_key(task) for part in parts for task in part.manifest.latest()}
    if unknown := [task for task in groups if spelling_key(task) not in known]:
        raise HistoclError(f"`groups=` names {listing(unknown)}, which none of the models knows.")
    if not out.folder.in_memory:
        require_empty(out.folder.path)
    head, problems = consent(parts, renewed_consent)
    settle([*merge_problems(parts), *problems])
    with ExitStack() as stack:
        new = out if out.folder.in_memory else stack.enter_context(new_folder(out.folder.path))
        for model, part in zip(models, parts, strict=True):
            stack.enter_context(model.folder.reading([part.manifest.version]))
        merged = _merged(models, parts, groups, out.runtime)
        merged.updates = [_without_erased(update, head) for update in merged.updates]
        tasks = merged.classes.tasks
        report = {**Comparison([], None).after(merged.predictor()), "unchecked": tasks}
        change = Change(action="merge", task=", ".join(tasks), created=now())
        store_version(new.folder, merged, None, report, change, head)


def _without_erased(update: UpdateRecord, head: Head) -> UpdateRecord:
    """A test row taught nothing, but would bring an erased patient's id back."""
    test = {key: case for key, case in update.test.items() if not head.has_forgotten(case)}
    return update.model_copy(update={"test": test})


def _merged(
    models: Sequence[OpenModel],
    parts: Sequence[Contribution],
    groups: Mapping[str, str],
    runtime: Runtime,
) -> Trainer:
    """Only one of the models is in memory at a time."""
    made = reduce(Fingerprint.completed, (part.manifest.recipe.features for part in parts))
    # An export's settings lack the way to the folders that they name.
    recipe = min(parts, key=lambda part: part.manifest.exported).manifest.recipe
    merged = Trainer(
        recipe.model_copy(update={"features": made, "seed": parts[0].manifest.recipe.seed}), runtime
    )
    if not merged.learner.independent:
        raise HistoclError(
            f"{parts[0].name} cannot merge exactly, because its tasks share what they learned:"
            f" {why_shared(parts[0].manifest)}. Teach one model all the tasks in turn, or teach new"
            " models with the default method and merge those."
        )
    for model, part in track(list(zip(models, parts, strict=True)), "Merging"):
        trainer, placed = Trainer.resume(model, part.manifest), _groups(merged, part, groups)
        for task in trainer.classes.tasks:
            own = updates_of(merged.updates, merged.classes.spelling(task))
            if own and not merged.learner.pools_tasks:
                raise HistoclError(
                    f"{part.name}: another of the models has the task {task} too, and the method"
                    f" {merged.recipe.method} cannot pool a task. Drop or rename one of the two."
                )
            coming = _joined(own, updates_of(trainer.updates, task), placed[task], merged)
            merged.adopt(trainer, task, [*merged.updates, *coming])
    return merged


def _groups(
    merged: Trainer, part: Contribution, stated: Mapping[str, str]
) -> dict[str, str | None]:
    """Each of a model's tasks' group, as if the task had been taught after the merged ones."""
    known, classes, latest = Groups(merged.updates), part.manifest.classes(), part.manifest.latest()
    wanted = {spelling_key(task): group for task, group in stated.items()}
    joins: dict[str, str] = {}
    for task, group in zip(classes.tasks, classes.group_of, strict=True):
        if (number := merged.classes.find_task(task)) is not None:
            joins.setdefault(group, merged.classes.group_of[number])
    for task, group in zip(classes.tasks, classes.group_of, strict=True):
        own = updates_of(part.manifest.updates, task)
        if spelling_key(task) in wanted:
            joins[group] = known.named(wanted[spelling_key(task)])
        elif group == task and group not in joins and not own[-1].group_stated:
            if found := task if task in known else known.of_learned(own):
                log.warning("%s joins the group %s. `groups=` can name another.", task, found)
                joins[group] = found
            elif merged.updates and any(update.anonymous for update in (*merged.updates, *own)):
                log.info(
                    "%s is taken to be about other slides than %s. If not, pass `groups=`.",
                    task,
                    listing(merged.classes.tasks),
                )
    return {task: joins.get(u.group or task, u.group) for task, u in latest.items()}


def _joined(
    own: Sequence[UpdateRecord], coming: Sequence[UpdateRecord], group: str | None, merged: Trainer
) -> list[UpdateRecord]:
    """A task's further updates, in the spelling of the ``own`` ones that came before."""
    changes: dict[str, object] = {"version": 1, "group": own[-1].group if own else group}
    if not own:
        return [update.model_copy(update=changes) for update in coming]
    task = own[-1].task
    if own[-1].operating_point or coming[-1].operating_point:
        log.warning("%s: its operating point no longer holds. Choose one at the next update.", task)

    def name(label: str) -> str:
        number = merged.classes.find(task, label)
        return label if number is None else merged.classes.pairs[number][1]

    changes |= {"task": task, "operating_point": None, "pooled": True}
    return [
        update.relabelled(name).model_copy(
            update={**changes, "patients": own[-1].patients + update.patients}
        )
        for update in coming
    ]
