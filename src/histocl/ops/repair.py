"""`drop`, and the rollback of one task: each makes a new version from stored parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from histocl.base.errors import HistoclError, UsageError, listing
from histocl.ops.comparison import Comparison
from histocl.ops.eval_sets import EvalSets
from histocl.ops.intake.check_tables import named_tables
from histocl.ops.intake.groups import Groups, regrouped
from histocl.ops.joining import Inputs
from histocl.ops.opened import OpenModel
from histocl.ops.reports import Report
from histocl.ops.storing import store_version
from histocl.ops.training import Trainer, now
from histocl.scoring.predictor import Predictor
from histocl.store.manifest import (
    Action,
    Change,
    Manifest,
    UpdateRecord,
    ledger_of,
    trained_digests,
    updates_of,
)


@dataclass(frozen=True)
class Checks:
    """The tables on which a repair's report scores the model, and where their inputs are."""

    tables: object = None
    inputs: Inputs = Inputs()  # noqa: RUF009 (it is frozen)

    def compare(
        self,
        model: OpenModel,
        manifest: Manifest,
        before: Predictor,
        after: Predictor,
        updates: Sequence[UpdateRecord],
    ) -> Report:
        """``manifest`` is the version ``before``, and ``updates`` are those of the one after."""
        tables = named_tables(self.tables)
        if self.inputs.features is not None and not tables:
            raise UsageError(
                "`features=` is for the tables of `check_on=`. Name one, or leave it out."
            )
        by_patient = {update.task for update in updates if update.by_patient}
        met = [*manifest.updates, *updates]
        sets = EvalSets(after.classes, ledger_of(met), trained_digests(met), by_patient)
        layouts = [(update.task, update.columns) for update in updates]
        sets.add_tables(tables, layouts, lambda table: self.inputs.join(table, model, manifest))
        return Comparison(sets.sets, before).after(after)


def drop(model: OpenModel, task: str, checks: Checks) -> int:
    """A version that is as if the task had never been taught."""
    with model.changing() as current:
        classes = current.classes()
        task = classes.tasks[classes.require_task(task)]
        if classes.tasks == [task]:
            raise HistoclError(
                f"{task} is the model's only task. Delete the model's folder instead."
            )
        require_independent(model, current, "drop a task", [task])
        trainer = without_tasks(model, current, [task])
        return store_change(model, current, trainer, "drop", task, checks)


def without_tasks(model: OpenModel, manifest: Manifest, tasks: Sequence[str]) -> Trainer:
    """A version's trainer, as if these tasks had never been taught."""
    return with_changed_tasks(Trainer.resume(model, manifest), dict.fromkeys(tasks))


def with_changed_tasks(trainer: Trainer, changes: Mapping[str, Trainer | None]) -> Trainer:
    """`Trainer.with_tasks`, with the groups that the tasks would have formed in that state."""
    changed = trainer.with_tasks(changes)
    if (updates := regrouped(trainer.updates, changed.updates, changes)) == changed.updates:
        return changed
    changed.updates = updates
    return changed.with_tasks({})


def restore_task(model: OpenModel, version: int, task: str, checks: Checks) -> int:
    """A version with one task as it was in another version, and the others as they are."""
    with model.changing() as current:
        old = model.folder.require(version)
        then, task = _names(old, current, task)
        require_independent(model, current, "roll back one task", [task])
        if conflict := current.recipe.features.conflict(old.recipe.features):
            raise HistoclError(
                f"Version {version} learned from features with {conflict[1]}, and the current one"
                f" with {conflict[0]}. Roll back the whole model instead."
            )
        # The others get names that no task can have, since one of them may have had this one's.
        names = {name: task if name == then else f"{name}\0" for name in old.latest()}
        updates = [
            u.model_copy(update={"task": names[u.task], "group": u.group or u.task})
            for u in old.updates
        ]
        restored = Trainer.resume(model, old.model_copy(update={"updates": updates}))
        group = _group_now(old, then, current, task)
        restored.updates = [u.model_copy(update={"group": group}) for u in restored.updates]
        trainer = with_changed_tasks(Trainer.resume(model, current), {task: restored})
        return store_change(model, current, trainer, "rollback", task, checks)


def _names(old: Manifest, current: Manifest, task: str) -> tuple[str, str]:
    """A task's name then and now, given either. Its first update tells it across a rename."""

    def starts(manifest: Manifest) -> dict[str, object]:
        return {u.task: (u.version, u.created, u.contribution) for u in reversed(manifest.updates)}

    before, after = starts(old), starts(current)
    then, now = old.classes().spelling(task), current.classes().spelling(task)
    if then not in before:
        then = next((name for name, start in before.items() if start == after.get(now)), "")
    elif now not in after:
        gone = (name for name in after if name not in before)
        now = next((name for name in gone if after[name] == before[then]), then)
    if not then:
        raise HistoclError(
            f"Version {old.version} has no task '{task}'. It knows:"
            f" {listing(old.classes().tasks, 20)}. `histocl.drop()` removes a task."
        )
    return then, now


def _group_now(old: Manifest, then: str, current: Manifest, task: str) -> str | None:
    """A restored task's group, which may have been renamed since."""
    if now := current.latest().get(task):
        return now.group
    own = updates_of(old.updates, then)
    if own[-1].group_stated and not old.classes().grouped_with(old.classes().tasks.index(then))[1:]:
        return own[-1].group
    return Groups(current.updates).of_learned(own) or own[-1].group


def store_change(
    model: OpenModel, current: Manifest, trainer: Trainer, action: Action, task: str, checks: Checks
) -> int:
    """Store the trainer as the version after ``current``, with a report."""
    before, after = model.predictor(current), trainer.predictor()
    report = checks.compare(model, current, before, after, trainer.updates)
    change = Change(action=action, task=task, created=now())
    return store_version(model.folder, trainer, current, report, change).version


def require_independent(
    model: OpenModel, manifest: Manifest, wish: str, tasks: Sequence[str]
) -> None:
    """Refuse to ``wish`` where tasks share what they learned, and say what would do instead."""
    if model.predictor(manifest).learner.independent:
        return
    first = next((n for n, update in enumerate(manifest.updates) if update.task in tasks), 0)
    way = "Teach a new model"
    if first and (clean := manifest.updates[first - 1].version) in model.folder.numbers():
        way = (
            f"Roll back to version {clean} and teach the later updates again, or teach a new model"
        )
    raise HistoclError(
        f"{model.folder.path} cannot {wish} exactly, because its tasks share what they learned:"
        f" {why_shared(manifest)}. {way}; with the default method, a new model can do this."
    )


def why_shared(manifest: Manifest) -> str:
    """Why a model's tasks are not independent."""
    if manifest.began_in_format_1:
        return f"it began as a {manifest.recipe.method} model of format 1"
    return f"that is how the method {manifest.recipe.method} learns, with this model's settings"
