"""`merge`: one model from the tasks of several. A task that two of them have is pooled."""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce

from histocl.base.errors import HistoclError, UsageError, listing
from histocl.base.progress import log, track
from histocl.base.writing import require_empty
from histocl.data.classes import spelling_key
from histocl.data.fingerprint import Fingerprint, TissueChoice
from histocl.data.grades import joined_order
from histocl.data.problems import raise_or_warn
from histocl.ops.comparison import Comparison
from histocl.ops.export import filling
from histocl.ops.intake.groups import Groups
from histocl.ops.intake.points import with_point
from histocl.ops.merge_checks import Part, consent, merge_problems
from histocl.ops.opened import OpenModel
from histocl.ops.recording import with_threshold
from histocl.ops.repair import why_shared
from histocl.ops.training import Trainer, store_version
from histocl.store.manifest import Head, Manifest
from histocl.store.task import Task, Tasks


def merge(
    out: OpenModel, models: Sequence[OpenModel], groups: Mapping[str, str], renewed: Sequence[str]
) -> None:
    """Write version 1 of ``out``, whole or not at all.

    ``groups`` names, for a task, an earlier task or group to join. ``renewed`` names erased
    patients who may come back.
    """
    if len(models) < 2:
        raise UsageError("Name two models or more to merge.")
    paths = [str(model.folder.path) for model in models]
    names = (f"{p} ({n})" if paths.count(p) > 1 else p for n, p in enumerate(paths, start=1))
    parts = [
        Part(n, m.folder.require(), m.folder.head()) for n, m in zip(names, models, strict=True)
    ]
    known = {spelling_key(task) for part in parts for task in part.manifest.tasks}
    if unknown := [task for task in groups if spelling_key(task) not in known]:
        raise HistoclError(f"`groups=` names {listing(unknown)}, which none of the models knows.")
    if not out.folder.in_memory:
        require_empty(out.folder.path)
    head, problems = consent(parts, renewed)
    raise_or_warn([*merge_problems(parts), *problems])
    made = reduce(Fingerprint.completed, (part.manifest.recipe.features for part in parts))
    # An export's settings lack the paths of the folders that they name.
    recipe = min(parts, key=lambda part: part.manifest.exported).manifest.recipe
    recipe = recipe.model_copy(update={"features": made, "seed": parts[0].manifest.recipe.seed})
    if not (merged := Trainer(recipe, out.runtime)).learner.independent:
        raise HistoclError(
            f"{parts[0].name} cannot merge exactly, because its tasks share what they learned:"
            f" {why_shared(parts[0].manifest)}. Teach one model all the tasks in turn, or teach new"
            " models with the default method and merge those."
        )
    with filling(out) as new, ExitStack() as stack:
        for model, part in track(list(zip(models, parts, strict=True)), "Merging"):
            stack.enter_context(model.folder.reading([part.manifest.version]))
            _add(merged, Trainer.resume(model, part.manifest), part, groups, head)
        report = {
            **Comparison([], None, None).after(merged.predictor()),
            "unchecked": [*merged.tasks],
        }
        new.folder.point(head)
        state, tasks = merged.learner.state(), ", ".join(merged.tasks)
        store_version(new.folder, merged.manifest(1), state, report, tasks, "merge")


def _add(
    merged: Trainer, other: Trainer, part: Part, stated: Mapping[str, str], head: Head
) -> None:
    groups = _groups(merged.tasks, part.manifest, stated)
    for name, coming in other.tasks.items():
        own = merged.tasks.get(merged.classes.spelling(name))
        if own and not merged.learner.pools_tasks:
            raise HistoclError(
                f"{part.name}: another of the models has the task {name} too, and the method"
                f" {merged.recipe.method} cannot pool a task. Drop or rename one of the two."
            )
        if any(head.has_forgotten(entry.case) for entry in coming.entries("inherited")):
            log.warning(
                "%s: %s was taught by a model that had learned from an erased patient. Their id is"
                " removed, but that influence stays.",
                part.name,
                name,
            )
        step = sum(len(task.updates) for task in merged.tasks.values())
        task, labels = _joined(own, replace(coming, group=groups[name]), step, head)
        merged.know((merged.tasks | {task.name: task}).values())
        merged.adopt(other, name, task.name, labels)


def _joined(own: Task | None, coming: Task, step: int, head: Head) -> tuple[Task, list[str]]:
    """A task with the ``coming`` one's updates from ``step`` on, and that one's labels in it."""
    task = own or replace(coming, id=secrets.token_hex(8), updates=(), ancestors=(), patients=0)
    spelled = {spelling_key(label): label for label in reversed(task.labels)}
    names = [spelled.get(spelling_key(label), label) for label in coming.labels]
    labels, updates = tuple(dict.fromkeys([*task.labels, *names])), []
    places = [labels.index(name) for name in names]
    for number, update in enumerate(coming.updates, start=step):
        counts = dict(zip(places, update.counts, strict=False))
        known = range(max(len(own.labels) if own else 0, max(counts) + 1))
        ledger = tuple(
            entry if entry.label is None else replace(entry, label=places[entry.label])
            for entry in update.ledger
            # A test row taught nothing, but would bring an erased patient's id back.
            if not (entry.role in ("test", "inherited") and head.has_forgotten(entry.case))
        )
        record = tuple(row.renumbered(places) for row in update.record)
        update = replace(
            update, counts=tuple(counts.get(n, 0) for n in known), ledger=ledger, record=record
        )
        updates.append(replace(update, step=number, version=1, pooled=update.pooled or bool(own)))
    joined = replace(
        task,
        labels=labels,
        order=joined_order(task.order, coming.order) or (),
        normal=task.normal or coming.normal,
        renamed=task.renamed | coming.renamed,
        retired=tuple(c for c in dict.fromkeys(task.retired + coming.retired) if c not in labels),
        columns=tuple(dict.fromkeys([*task.columns, *coming.columns])),
        not_told=(),
        scale=coming.scale or task.scale,
        tissue=TissueChoice.joined([task.tissue, coming.tissue]),
        patients=task.patients + coming.patients,
        ancestors=(*task.ancestors, *coming.ancestors, coming.id),
        updates=(*task.updates, *updates),
    )
    return _pooled_rule(joined, coming) if own else joined, names


def _pooled_rule(task: Task, coming: Task) -> Task:
    """The first operating point and the strictest allowed error hold, for the joined records."""
    task = replace(task, max_error=min(task.max_error, coming.max_error), evaluations=())
    ours, theirs = task.operating_point, coming.operating_point
    if ours and theirs and not ours.is_for(theirs):
        log.warning(
            "%s: the models have different operating points, and the first one's is kept.",
            task.name,
        )
    if not (point := ours or theirs):
        return task
    task, problems = with_point(replace(task, operating_point=point), point, asked=False)
    if problems:
        log.warning(
            "%s: it has more than two classes now, so it loses its operating point.", task.name
        )
    return with_threshold(task)


def _groups(merged: Tasks, coming: Manifest, stated: Mapping[str, str]) -> dict[str, str]:
    """Each of a model's tasks' group, as if the task had been taught after the merged ones."""
    known, wanted = Groups(merged.values()), {spelling_key(t): g for t, g in stated.items()}
    pooled, joins = (
        {spelling_key(name): task.group for name, task in merged.items()},
        dict[str, str](),
    )
    for name, task in coming.tasks.items():
        if spelling_key(name) in pooled:
            joins.setdefault(task.group, pooled[spelling_key(name)])
    for name, task in coming.tasks.items():
        if spelling_key(name) in wanted:
            joins[task.group] = known.named(wanted[spelling_key(name)])
        elif task.group == name and name not in joins and not task.group_stated:
            if found := name if name in known.slides else known.to_join(task.updates):
                log.warning("%s joins the group %s. `groups=` can name another.", name, found)
                joins[name] = found
            elif merged and any(u.anonymous for t in (task, *merged.values()) for u in t.updates):
                advice = "%s is taken to be about other slides than %s. If not, pass `groups=`."
                log.info(advice, name, listing(merged))
    return {name: joins.get(task.group, task.group) for name, task in coming.tasks.items()}
