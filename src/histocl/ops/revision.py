"""Changing what a task has learned by adding to its sums and subtracting from them.

Corrections, joined and retired classes, and an erasure without the other patients' features all
edit the task's ledger first. `revised` then brings the learner in line with it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from histocl.base.errors import HistoclError
from histocl.data.classes import NO_CLASS, spelling_key
from histocl.data.examples import Example, Revision, Update
from histocl.data.problems import raise_errors
from histocl.data.tables.rows import Row
from histocl.data.targets import ValueTarget, find_target
from histocl.ops.intake.plans import examples_of, row_of
from histocl.ops.intake.sources import Source
from histocl.ops.opened import OpenModel
from histocl.ops.recording import record_of, with_threshold
from histocl.ops.repair import Changes, changed
from histocl.ops.training import Trainer
from histocl.scoring.record import Answered
from histocl.store.manifest import Manifest
from histocl.store.migration import WHY_IDS_ONLY
from histocl.store.task import Entry, Met, Role, Task, UpdateRecord

LEAST_TO_LEARN = 5  # patients, since a specialist stores their mean tile
_NEGLIGIBLE = 0.05  # of a task's slides

Inputs = Mapping[tuple[str, str], Source]
"""For each `Entry.input` that is still as it was learned, the source that has it."""


@dataclass(frozen=True)
class Edit:
    """A task as it is, and as it is to be. ``places`` and ``mistaught`` are as in a `Revision`.

    With ``start``, its networks and its record go back to before the update of that number, as the
    version ``base`` has them, and the ``inputs`` of the updates from there on are learned again.
    """

    old: Task
    new: Task
    places: Sequence[int]
    inputs: Inputs
    mistaught: Collection[int] = ()
    start: int | None = None
    base: Manifest | None = None


def require_revising(model: OpenModel, manifest: Manifest, action: str) -> None:
    """Refuse an ``action`` that the model's method cannot do without the old slides."""
    if not model.predictor(manifest).learner.revises:
        why = f"the method {manifest.recipe.method} cannot, with this model's settings"
        raise HistoclError(
            f"{model.folder.path} cannot {action}: {WHY_IDS_ONLY if manifest.ids_only else why}."
            " Teach a new model from the corrected table; with the default method, it can do this."
        )


def is_survival(task: Task) -> bool:
    """Whether it compares the patients of an update, so that none can be subtracted alone."""
    return (
        isinstance(target := find_target(task.target), ValueTarget) and target.baseline_per_update
    )


def inputs_at_hand(task: Task, entries: Iterable[Entry], source: Source) -> Inputs:
    """Those of the entries' inputs that the source has, as they were learned."""
    rows = {entry: row_of(entry, task) for entry in entries}
    found = [e for e, row in rows.items() if source.holds(row, e.digest)]
    problems = source.inspect([rows[entry] for entry in found], task.name)
    raise_errors(problems)
    return {entry.input: source for entry in found}


def with_places(task: Task, places: Sequence[int], labels: Sequence[str]) -> Task:
    """The task with these ``labels``, and each old one at its new place or at `NO_CLASS`."""

    def moved(entry: Entry) -> Entry:
        place = NO_CLASS if entry.label is None else places[entry.label]
        return replace(entry, label=None if place == NO_CLASS else place)

    updates, known = [], 1
    for update in task.updates:
        counts = Counter[int]()
        for place, count in zip(places, update.counts, strict=False):
            counts[place] += count
        known = len(labels) if update is task.updates[-1] else max(known, max(counts) + 1)
        record = (
            replace(row.renumbered(places), classes=len({*places[: row.classes]} - {NO_CLASS}))
            for row in update.record
        )
        updates.append(
            replace(
                update,
                counts=tuple(counts[place] for place in range(known)),
                ledger=tuple(map(moved, update.ledger)),
                record=tuple(row for row in record if row.truth != NO_CLASS),
            )
        )
    return replace(task, labels=tuple(labels), updates=tuple(updates))


def recounted(task: Task) -> Task:
    """With the counts that its ledgers show, and without the labels that no slide has any more."""
    updates, known = [], 1
    for update in task.updates:
        counts = Counter(dict(enumerate(update.counts)))
        if not update.anonymous:
            counts = Counter(e.label for e in update.entries("train") if e.label is not None)
        labelled = (entry.label + 1 for entry in update.ledger if entry.label is not None)
        known = max(known, len(update.counts), *labelled)
        updates.append(replace(update, counts=tuple(counts[place] for place in range(known))))
    task = replace(task, updates=tuple(updates))
    labels = list(task.sizes())
    task = replace(task, normal=task.normal if task.normal in labels else None)
    return with_places(task, places_among(task.labels, labels), labels)


def places_among(old: Sequence[str], new: Sequence[str]) -> list[int]:
    """Each old label's place among the new ones, or `NO_CLASS`."""
    return [new.index(label) if label in new else NO_CLASS for label in old]


FOR_REVIEW = (
    "Its track record no longer fits its probabilities, so answers are for review until it has"
    " learned new slides of each class."
)


def outdated(task: Task) -> Task:
    """Its record still gives its scores, but no longer says which answers to accept."""
    updates = (
        replace(update, record=tuple(replace(row, outdated=True) for row in update.record))
        for update in task.updates
    )
    return replace(task, updates=tuple(updates))


def among_other_classes(old: Task, new: Task) -> bool:
    """Whether classes have come, or gone with so many slides that the probabilities will differ."""
    sizes = old.sizes()
    gone = sum(size for label, size in sizes.items() if label not in new.labels)
    return not {*new.labels} <= {*old.labels} or gone > _NEGLIGIBLE * sum(sizes.values())


def revised(model: OpenModel, current: Manifest, edits: Sequence[Edit]) -> Changes:
    """For each edited task: the task, and the trainer that has its weights under that name."""
    trainer = Trainer.resume(model, current)
    return {
        edit.new.name: (_revise(model, trainer, edit), trainer, edit.old.name) for edit in edits
    }


def revised_model(model: OpenModel, current: Manifest, edit: Edit) -> Trainer:
    """The current version, with one task edited."""
    return changed(model, current, revised(model, current, [edit]))


def _revise(model: OpenModel, trainer: Trainer, edit: Edit) -> Task:
    old, new = edit.old, edit.new
    first = new.updates[-1].step + 1 if edit.start is None else old.updates[edit.start].step
    later = [update for update in new.updates if update.step >= first]
    train, val = _to_learn_again(new, later, edit.inputs)
    after = {
        update.step: [
            example
            for example in _examples(new, update, "train", edit.inputs)
            if (update.step, example.id) not in train
        ]
        for update in new.updates
    }
    classes = new.classes.within(0)
    revision = Revision(
        classes,
        edit.places,
        [(_examples(old, u, "train", edit.inputs), after.get(u.step, [])) for u in old.updates],
        edit.mistaught,
        None if edit.start is None else Update(classes, [*train.values()], val),
    )
    number, base = trainer.classes.require_task(old.name), None
    if edit.base:
        place = [task.id for task in edit.base.tasks.values()].index(old.id)
        base = Trainer.resume(model, edit.base).learner, place
    trainer.learner.revise(number, revision, base)
    if revision.again:
        new = _with_answers(new, later, record_of(trainer.learner.held_out(number), new))
    point, starts_anew = new.operating_point, revision.again or any(r.outdated for r in new.record)
    if point and not point.pinned and starts_anew:  # or it would stay where the record is too short
        new = replace(new, operating_point=point.unsolved())
    return with_threshold(new, anew=bool(old.record))


def _to_learn_again(
    task: Task, updates: Sequence[UpdateRecord], inputs: Inputs
) -> tuple[dict[tuple[int, str], Example], list[Example]]:
    """The training examples that are at hand, by their update's step and id; and the others.

    One is recorded if it was before, unless a slide of its patient stays in the sums.
    """
    found: dict[Role, dict[tuple[int, str], Example]] = {"train": {}, "val": {}}
    for update in updates:
        recorded = {row.id for row in update.record}
        for role, own in found.items():
            for e in _examples(task, update, role, inputs):
                if e.load is not _gone and e.label != NO_CLASS:
                    own[update.step, e.id] = replace(e, recorded=e.id in recorded or e.inferred)
    train = found["train"]
    if len({spelling_key(example.case) for example in train.values()}) < LEAST_TO_LEARN:
        return {}, []
    staying = Met(
        entry
        for update in task.updates
        for entry in update.entries("train")
        if (update.step, entry.identity[task.by_patient]) not in train
    )
    trained = Met.of([task], "train")
    val = {
        (e.id, e.case): e for e in reversed(found["val"].values()) if (e.id, e.case) not in trained
    }
    return {
        key: replace(e, recorded=e.recorded and (e.id, e.case) not in staying)
        for key, e in train.items()
    }, list(val.values())


def _examples(task: Task, update: UpdateRecord, role: Role, inputs: Inputs) -> list[Example]:
    """As the learner had them. Those that are not at hand cannot be loaded."""
    bags = defaultdict(list)
    for entry in update.entries(role):
        bags[entry.identity[task.by_patient]].append(entry)
    rows, loaded = defaultdict[Source, list[Row]](list), dict[str, Example]()
    for own in bags.values():
        if len(sources := {inputs.get(entry.input) for entry in own}) == 1 and (
            one := sources.pop()
        ):
            # Any label will do to find the inputs, and a retired row has none.
            rows[one] += [replace(row_of(entry, task), label=task.labels[0]) for entry in own]
    for source, found in rows.items():
        loaded |= {e.id: e for e in examples_of(source, found, task, task.classes).values()}
    return [
        replace(
            loaded.get(key) or Example(key, first.case, NO_CLASS, _gone, site=first.site),
            label=NO_CLASS if first.label is None else first.label,
            outcome=first.outcome,
            site_sum=first.site_sum,
        )
        for key, (first, *_) in bags.items()
    ]


def _gone() -> Tensor:
    raise HistoclError("The features of a learned slide are needed, but are not there.")


def _with_answers(task: Task, later: Sequence[UpdateRecord], rows: Sequence[Answered]) -> Task:
    """These rows are the whole record of the ``later`` updates."""
    by_id, steps = {(row.id, row.case): row for row in rows}, {update.step for update in later}
    updates = (
        replace(u, record=tuple(filter(None, (by_id.get((r.id, r.case)) for r in u.record))))
        if u.step in steps
        else u
        for u in task.updates
    )
    return replace(task, updates=tuple(updates))
