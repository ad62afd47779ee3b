"""Teaching tasks again without some patients, for an erasure."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from histocl.base.errors import HistoclError, counted, listing
from histocl.cases.database import is_case_log
from histocl.data.classes import spelling_key
from histocl.data.fingerprint import TissueChoice
from histocl.data.problems import raise_errors
from histocl.data.tables.table import Table
from histocl.data.targets import find_target
from histocl.methods.catalogue import is_file
from histocl.ops.forgetting import Patients
from histocl.ops.intake.cohort import Cohort
from histocl.ops.intake.plans import Plan, known_rows, row_of
from histocl.ops.intake.points import with_point
from histocl.ops.intake.sources import Source
from histocl.ops.opened import OpenModel
from histocl.ops.options import EraseOptions
from histocl.ops.recording import with_threshold
from histocl.ops.repair import changed
from histocl.ops.revision import Edit, inputs_at_hand, is_survival, revised
from histocl.ops.subtraction import cost_of, kept_evaluations, subtracted
from histocl.ops.training import Trainer
from histocl.store.manifest import Manifest
from histocl.store.migration import WHY_IDS_ONLY
from histocl.store.task import Task, UpdateRecord, in_order


@dataclass(frozen=True)
class _Step:
    """One update to teach again. ``missing`` rows lack the input that was learned."""

    plan: Plan
    record: UpdateRecord
    source: Source
    missing: set[str]


class Reteaching:
    """Finds the updates that must be taught again, and their inputs. `run` teaches them.

    ``notes`` say where the result will not be that of a model that never met the patients. Where
    inputs are ``skipped``, a task has an edit in place of steps if it can, and ``costs`` say what
    it loses.
    """

    def __init__(
        self,
        model: OpenModel,
        current: Manifest,
        patients: Patients,
        inputs: EraseOptions,
    ) -> None:
        self._model, self._current, self._patients, self._inputs = model, current, patients, inputs
        self.notes: list[str] = []
        self.costs: list[str] = []
        self.steps: list[_Step] = []
        self.edits: list[Edit] = []
        self.skipped: dict[str, list[str]] = {}
        self._sources: dict[tuple[str | None, str | None], Source] = {}
        # Tasks that build on each other, a version that holds their first updates, and the rest.
        self._lines: list[tuple[list[Task], Manifest | None, list[_Step]]] = []
        if met := [
            task for task in current.tasks.values() if any(map(patients.taught, task.updates))
        ]:
            self._learner = model.predictor(current).learner
            for tasks in (
                [[t] for t in met] if self._learner.independent else [[*current.tasks.values()]]
            ):
                base, start = self._base(tasks)
                if inputs.skip_missing and (edit := self._subtraction(tasks[0], base, start)):
                    self.edits.append(edit)
                    continue
                steps = [self._step(*pair) for pair in in_order(tasks)[start:]]
                if inputs.skip_missing:
                    self._note_skipped(tasks, steps, base)
                self._lines.append((tasks, base, steps))
                self.steps += steps
        for task in met:
            if any(patients.taught(u) and any(e.inferred for e in u.ledger) for u in task.updates):
                self.notes.append(
                    f"{task.name}: their bridge slides had a small part in the labels that the"
                    " others were given. Those stay; only a new switch would give others."
                )
        names = [step.plan.task.name for step in self.steps] + [e.old.name for e in self.edits]
        self.names = list(dict.fromkeys(names))

    def require_inputs(self) -> None:
        """Refuse unless every input is there, and as it was."""
        missing = sorted({name for step in self.steps for name in step.missing})
        if missing and not self._inputs.skip_missing:
            places = dict.fromkeys(step.source.where for step in self.steps if step.missing)
            raise HistoclError(
                f"Nothing was changed, because {counted(len(missing), 'input')} under"
                f" {listing(places)} cannot be found as they were learned: {listing(missing, 10)}."
                " Name their folder with `features=`, or erase their patients in the same call. If"
                " they are gone, pass `skip_missing=True`; `dry_run=True` says what that costs."
            )
        for step in self.steps:
            found = step.source.inspect(step.plan.rows, step.plan.task.name)
            raise_errors(found)
        left = any(s.plan.train for s in self.steps) or any(base for _, base, _ in self._lines)
        if not (left or self.edits or self._current.tasks.keys() - set(self.names)):
            raise HistoclError("Nothing would be left of the model. Delete its folder instead.")

    def run(self, version: int) -> Trainer:
        """The model without the patients."""
        taught = {line[0][0].name: self._teach(*line, version) for line in self._lines}
        if not self._learner.independent:
            return next(iter(taught.values()))
        changes = {n: (own.tasks[n], own, n) if own.tasks else None for n, own in taught.items()}
        edited = revised(self._model, self._current, self.edits) if self.edits else {}
        return changed(self._model, self._current, {**changes, **edited})

    def _subtraction(self, task: Task, base: Manifest | None, start: int) -> Edit | None:
        """None if the task can be taught again in full, or cannot subtract."""
        theirs = self._patients.theirs
        if not self._learner.revises or is_survival(task):
            return None
        stay = (
            e for e in task.entries("train") if e.identity not in theirs and e.label is not None
        )
        if not (any(stay) or any(update.anonymous for update in task.updates)):
            return None
        inputs: dict[tuple[str, str], Source] = {}
        later, head = task.updates[start:], self._model.folder.head()
        for update in (update for update in later if not update.anonymous):
            entries = update.entries("train", "val")
            usable = (e for e in entries if e.identity in theirs or not head.has_forgotten(e.case))
            inputs |= inputs_at_hand(task, usable, self._source(update))
        absent = [e for u in later for e in u.entries("train", "val") if e.input not in inputs]
        others = [e.id for e in absent if e.identity not in theirs and e.label is not None]
        if not (others or any(update.anonymous for update in later)):
            return None
        if own := [e.id for e in absent if e.identity in theirs and e.role == "train"]:
            raise HistoclError(
                f"Nothing was changed. {task.name} can only lose the patient by subtracting their"
                f" own features, and those cannot be found as they were learned: {listing(own)}."
                " Name their folder with `features=`, or extract those slides again. If they are"
                " gone for good, all that the task has learned since must go with them: take it"
                " back with `histocl.rollback()` and `task=`, teach it afresh from the slides that"
                " remain with `replace=True` and `allow_loss=True`, or `histocl.drop()` it. Then"
                " erase again."
            )
        self.skipped[task.name] = sorted(set(others))
        edit = subtracted(task, theirs, inputs, start, base)
        self.costs.append(cost_of(edit))
        return edit

    def _note_skipped(
        self, tasks: Sequence[Task], steps: Sequence[_Step], base: Manifest | None
    ) -> None:
        """Refuse to lose a whole task for want of its features."""
        based = {task.id for task in base.tasks.values()} if base else set()
        for task in tasks:
            own = [step for step in steps if step.plan.task is task]
            if not (missing := sorted({name for step in own for name in step.missing})):
                continue
            if not (left := sum(len(step.plan.train) for step in own)) and task.id not in based:
                raise HistoclError(
                    f"Nothing was changed, because {task.name} has no input left to be taught"
                    " again from. Name their folder with `features=`, or `histocl.drop()` the task."
                )
            self.skipped[task.name] = missing
            self.costs.append(
                f"{task.name} cannot subtract a patient. It is taught again from"
                f" {counted(left, 'input')}, and loses what {len(missing)} others had taught it."
            )

    def _base(self, tasks: Sequence[Task]) -> tuple[Manifest | None, int]:
        """The stored version that holds most of the updates before the patients', and how many."""

        def keys(tasks: Collection[Task]) -> list[object]:
            """A correction changes labels, and may answer early slides with later knowledge."""
            return [
                (task.id, u.version, u.contribution, u.counts, u.entries("train", "val"), u.record)
                for task, u in in_order(tasks)
            ]

        ids, wanted, bases = {task.id for task in tasks}, keys(tasks), {}
        clean = next(n for n, (_, u) in enumerate(in_order(tasks)) if self._patients.taught(u))
        for version in [] if self._learner.needs_earlier_data else self._patients.versions:
            own = keys(
                [t for t in version.tasks.values() if t.id in ids or not self._learner.independent]
            )
            if 0 < len(own) <= clean and own == wanted[: len(own)]:
                bases[len(own)] = version
        start = max(bases, default=0)
        return bases.get(start), start

    def _teach(
        self, tasks: Sequence[Task], base: Manifest | None, steps: Sequence[_Step], version: int
    ) -> Trainer:
        trainer = Trainer(self._current.recipe, self._model.runtime)
        if base:
            trainer, stored = (
                Trainer.resume(self._model, base),
                {t.id: t for t in base.tasks.values()},
            )
            earlier = [_as_far_as(task, stored[task.id]) for task in tasks if task.id in stored]
            if self._learner.independent:
                trainer = trainer.with_tasks(earlier)
            trainer.know(earlier)
        trainer.learner.fetch()
        for step in (step for step in steps if step.plan.train):
            if self._learner.independent and step.record.seed != trainer.recipe.seed:  # merged in
                own = {task.id: (trainer, task.name) for task in trainer.tasks.values()}
                trainer = trainer.untrained(step.record.seed).with_tasks(
                    trainer.tasks.values(), own
                )
            final, labels = step.plan.task, {spelling_key(row.label) for row in step.plan.train}
            task = trainer.tasks.get(final.name) or _as_far_as(final, None)
            new = [c for c in final.labels if spelling_key(c) in labels and c not in task.labels]
            task = _with_point_of(final, replace(task, labels=(*task.labels, *new)))
            plan = replace(step.plan, task=task, val=known_rows(step.plan.val, task))
            if not trainer.learner.cross_fits:
                plan, _ = plan.with_validation(
                    step.source, trainer.recipe.seed, trainer.tasks.values()
                )
            trainer.teach([plan], step.source, version)
            task, old = trainer.tasks[task.name], step.record
            last = task.updates[-1]
            # It stays the same contribution, so that a merge with its older self is refused.
            remainder = last.contribution if self._patients.taught(old) or old.remainder else ""
            ledger = (*last.ledger, *old.entries("test"))
            last = replace(last, contribution=old.contribution, remainder=remainder, ledger=ledger)
            trainer.tasks[task.name] = task.with_last(last)
            trainer.validate(task.name, step.source, self._model.folder.head())
        trainer.know(
            [
                _completed(trainer.tasks[task.name], task)
                for task in tasks
                if task.name in trainer.tasks
            ]
        )
        return trainer

    def _step(self, task: Task, record: UpdateRecord) -> _Step:
        self._require_repeatable(task.name, record)
        learned, theirs = record.entries("train", "val"), self._patients.theirs
        forgotten = {entry.case for entry in learned} & {*self._model.folder.head().forgotten}
        if others := sorted(forgotten - set(self._patients.cases)):
            self.notes.append(
                f"{task.name} is taught without {listing(others)} too, as told before."
            )
        if any(entry.label is None for entry in learned):
            self.notes.append(f"{task.name} is taught without the slides of its retired classes.")
        if record.pooled:
            note = "its hospitals' updates are taught in turn, where they stood side by side."
            self.notes.append(f"{task.name}: {note}")
        kept = [e for e in learned if e.identity not in theirs and e.label is not None]
        if record.drawn and self._learner.cross_fits:  # a later update may have taken them up
            later = task.updates[task.updates.index(record) + 1 :]
            taken = {entry.id for update in later for entry in update.entries("train", "val")}
            kept = [entry for entry in kept if entry.role == "train" or entry.id not in taken]
        digests = {row_of(e, task): e.digest for e in kept if e.case not in forgotten}
        source = self._source(record)
        missing = {r.id for r, d in digests.items() if not source.holds(r, d)}
        if self._inputs.skip_missing:
            digests = {row: digest for row, digest in digests.items() if row.id not in missing}
        # Rows that were set aside are training rows again, as they were in the table.
        train = [row for row in digests if row.split == "train" or record.drawn]
        val = [] if record.drawn else [row for row in digests if row.split == "val"]
        doubts = find_target(task.target).doubts(train, task.name, first=False) if train else []
        if refusals := [problem.message for problem in doubts if problem.severity == "error"]:
            self.notes.append(f"Without them, an update is left out. {refusals[0]}")
            train = []
        others_of_old = [e for e in record.entries("inherited") if e.identity not in theirs]
        plan = Plan(task, train, val, step=record.step, inherited=others_of_old)
        return _Step(plan, record, source, missing)

    def _require_repeatable(self, task: str, update: UpdateRecord) -> None:
        if update.anonymous:
            cause = "part of it came from an export. Erase before merging, and merge again"
        elif update.ids_only:
            cause = f"{WHY_IDS_ONLY}. Teach a new model without the patient"
        elif is_file(self._current.recipe.method):
            cause = "its strategy is a file that only you may run. Teach a new model without them"
        else:
            return
        raise HistoclError(f"Nothing was changed. {task} cannot be taught again: {cause}.")

    def _source(self, record: UpdateRecord) -> Source:
        """A case log keeps its own features, wherever the user's have moved."""
        in_log = record.source is not None and is_case_log(Path(record.source).parent)
        given = None if in_log else self._inputs.features
        of_tiles = self._current.recipe.inputs == "tiles"
        # Years of updates from one folder list its files once.
        if (key := (record.source if given is None else None, record.feature_key)) in self._sources:
            return self._sources[key]
        place = (record.source or {}) if given is None else given
        folder = Path(place) if of_tiles and isinstance(place, str | os.PathLike) else Path()
        features = None if of_tiles else place
        inputs = replace(self._inputs, features=features, feature_key=record.feature_key)
        table = Table("the ledger", folder, [], of_tiles)
        self._sources[key] = Cohort(table, inputs, self._model, self._current).source
        return self._sources[key]


def _as_far_as(task: Task, earlier: Task | None) -> Task:
    """The task under today's names, with only what its ``earlier`` self had learned."""
    task = replace(task, validation=earlier.validation if earlier else (), not_told=())
    if earlier is None:
        return replace(
            task, labels=(), updates=(), patients=0, tissue=TissueChoice(), operating_point=None
        )
    labels = task.labels[: len(earlier.labels)]
    return replace(
        task,
        labels=labels,
        updates=task.updates[: len(earlier.updates)],
        patients=earlier.patients,
        tissue=earlier.tissue,
        operating_point=earlier.with_labels(labels).operating_point,
    )


def _with_point_of(final: Task, task: Task) -> Task:
    """The task with today's operating point, which the user may have changed since."""
    if (point := task.operating_point) and (point.pinned or not final.operating_point):
        task = replace(task, operating_point=None)
    if final.operating_point:
        task, _ = with_point(task, final.operating_point, asked=False)
    return task


def _completed(taught: Task, final: Task) -> Task:
    """The task as it was ``taught`` again, with what the user has set and kept for it."""
    task = _with_point_of(final, taught)
    if task.operating_point != taught.operating_point:
        task = with_threshold(task)
    not_told = task.not_told if task.positive_from == taught.positive_from else ()
    return replace(task, evaluations=kept_evaluations(final, task), not_told=not_told)
