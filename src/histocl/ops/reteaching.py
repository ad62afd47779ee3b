"""Teaching a model's updates again from its ledger, as if some patients had never been there."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from histocl.base.errors import HistoclError, counted, listing
from histocl.data.classes import CLASS
from histocl.data.features import Features
from histocl.data.problems import settle
from histocl.data.tables.rows import Row
from histocl.data.tables.table import Table
from histocl.data.targets import find_target
from histocl.methods.catalogue import is_file
from histocl.ops.forgetting import Patients
from histocl.ops.intake.plans import Plan, digest_of
from histocl.ops.intake.sources import Source
from histocl.ops.intake.update_checks import fitting_point
from histocl.ops.joining import Inputs
from histocl.ops.opened import OpenModel
from histocl.ops.repair import with_changed_tasks
from histocl.ops.training import Trainer
from histocl.store.manifest import Manifest, UpdateRecord, ledger_of, operating_points, updates_of

_UNCHANGED = ("test", "scale", "contribution", "renamed")


@dataclass(frozen=True)
class Step:
    """One update to teach again. ``missing`` rows lack the input that was learned."""

    record: UpdateRecord
    plan: Plan
    source: Source
    missing: list[str]


@dataclass(frozen=True)
class _Line:
    """Updates that build on each other: one independent ``task``'s, or else the whole model's.

    ``base`` is a stored version that holds the first of them, and ``steps`` are the rest.
    """

    task: str | None
    base: Manifest | None
    steps: list[Step]


class Reteaching:
    """Finds what must be taught again, and its inputs. Nothing is learned until `run`.

    ``notes`` say where the result will not be that of a model that never met the patients.
    """

    def __init__(
        self, model: OpenModel, current: Manifest, patients: Patients, inputs: Inputs
    ) -> None:
        self._model, self._current, self._patients, self._inputs = model, current, patients, inputs
        self._head = model.folder.head()
        self.notes: list[str] = []
        tasks = list(dict.fromkeys(u.task for u in current.updates if patients.taught(u)))
        self._lines: list[_Line] = []
        if tasks:
            learner = model.predictor(current).learner
            scopes: Sequence[str | None] = tasks if learner.independent else [None]
            self._lines = [self._line(task, learner.needs_earlier_data) for task in scopes]
        self.steps = [step for line in self._lines for step in line.steps]
        self.tasks = list(dict.fromkeys(step.record.task for step in self.steps))

    def require_inputs(self) -> None:
        """Refuse unless every input is there, and as it was."""
        if missing := sorted({name for step in self.steps for name in step.missing}):
            places = dict.fromkeys(step.source.where for step in self.steps if step.missing)
            raise HistoclError(
                f"Nothing was changed, because {counted(len(missing), 'input')} under"
                f" {listing(places)} cannot be found as they were learned: {listing(missing, 10)}."
                " Name their folder with `features=`, or erase their patients in the same call."
            )
        for step in self.steps:
            found = step.source.inspect([*step.plan.train, *step.plan.val], step.plan.task)
            settle(problem for problem in found if problem.severity == "error")
        others = {u.task for u in self._current.updates} - set(self.tasks)
        if self.steps and not (others or any(s.plan.train for s in self.steps) or self._has_base()):
            raise HistoclError("Nothing would be left of the model. Delete its folder instead.")

    def run(self, version: int) -> Trainer:
        """The model without the patients."""
        taught = {line.task: self._teach(line, version) for line in self._lines}
        if None in taught:
            return taught[None]
        changes = {task: own if own.updates else None for task, own in taught.items() if task}
        return with_changed_tasks(Trainer.resume(self._model, self._current), changes)

    def _has_base(self) -> bool:
        return any(line.base for line in self._lines)

    def _teach(self, line: _Line, version: int) -> Trainer:
        trainer = Trainer(self._current.recipe, self._model.runtime)
        if line.base:
            trainer = Trainer.resume(self._model, line.base)
            if line.task:
                others = (task for task in trainer.classes.tasks if task != line.task)
                trainer = trainer.with_tasks(dict.fromkeys(others))
        trainer.learner.fetch()
        for step in (step for step in line.steps if step.plan.train):
            if line.task and step.record.seed != trainer.recipe.seed:  # it came by a merge
                earlier, trainer = trainer, trainer.untrained(step.record.seed)
                if earlier.updates:
                    trainer.adopt(earlier, line.task, earlier.updates)
            plan, after = step.plan, step.plan.after(trainer.classes)
            val = [row for row in plan.val if after.find(plan.task, row.label) is not None]
            point, last = plan.operating_point, operating_points(trainer.updates).get(plan.task)
            point = point and point.model_copy(update={"threshold": last and last.threshold})
            point = point and fitting_point(point, plan.task, after, asked=False)[0]
            plan = replace(plan, val=val, operating_point=point)
            if plan.target == CLASS or trainer.learner.validates_values:
                met = ledger_of(trainer.updates)
                plan, _ = plan.with_validation(step.source, trainer.recipe.seed, met)
            trainer.teach([plan], step.source, version)
            # It stays the same contribution, so that a merge with its older self is refused.
            kept = {name: getattr(step.record, name) for name in _UNCHANGED}
            if self._patients.taught(step.record) or step.record.remainder:
                kept["remainder"] = trainer.updates[-1].contribution
            trainer.updates[-1] = trainer.updates[-1].model_copy(update=kept)
        return trainer

    def _line(self, task: str | None, from_start: bool) -> _Line:
        updates = updates_of(self._current.updates, task)
        clean = next(place for place, update in enumerate(updates) if self._patients.taught(update))
        bases = {
            len(own): version
            for version in self._patients.versions
            if (own := updates_of(version.updates, task)) and not from_start
            if len(own) <= clean
            and list(map(_learned, own)) == list(map(_learned, updates[: len(own)]))
        }
        start = max(bases, default=0)
        for update in updates[start:]:
            self._require_repeatable(update)
        return _Line(task, bases.get(start), [self._step(update) for update in updates[start:]])

    def _require_repeatable(self, update: UpdateRecord) -> None:
        if update.anonymous:
            cause = "part of it came from an export. Erase before merging, and merge again"
        elif not update.rows:
            cause = "a model of format 1 kept no labels. Teach a new model without the patient"
        elif is_file(self._current.recipe.method):
            cause = "its strategy is a file that only you may run. Teach a new model without them"
        else:
            return
        raise HistoclError(f"Nothing was changed. {update.task} cannot be taught again: {cause}.")

    def _step(self, record: UpdateRecord) -> Step:
        cases = set((record.train | record.val).values())
        if forgotten := {case for case in cases if case in self._head.forgotten}:
            others = forgotten - set(self._patients.cases)
            note = f"{record.task} is taught without {listing(sorted(others))} too, as told before."
            self.notes += [note] * bool(others)
        if record.pooled:
            note = "its hospitals' updates are taught in turn, where they stood side by side."
            self.notes.append(f"{record.task}: {note}")
        entries = {
            Row(e.path or key, case, e.label, record.task, side, site=e.site, outcome=e.outcome): e
            for side, own in (("train", record.train), ("val", record.val))
            for key, case in own.items()
            if (key, case) not in self._patients.theirs and case not in forgotten
            if (e := record.rows.get(key))
        }

        def missing(source: Source) -> list[str]:
            same = (
                r for r in filter(source.has, entries) if digest_of(source, r) == entries[r].digest
            )
            return sorted({row.id for row in entries} - {row.id for row in same})

        given = self._inputs.features
        source = self._source((record.source or {}) if given is None else given, record)
        # Validation rows that were drawn are drawn again, as they would have been without them.
        train = [row for row in entries if row.split == "train" or record.drawn]
        doubts = find_target(record.target).doubts(train, record.task, first=False) if train else []
        if refusals := [problem.message for problem in doubts if problem.severity == "error"]:
            self.notes.append(f"Without them, an update is left out. {refusals[0]}")
            train = []
        plan = Plan(
            record.task,
            train,
            [] if record.drawn else [row for row in entries if row.split == "val"],
            **record.model_dump(
                include={"target", "group", "group_stated", "by_patient", "feature_key"}
            ),
            operating_point=record.operating_point,
            order=record.order or (),
            columns=record.columns,
        )
        return Step(record, plan, source, missing(source))

    def _source(self, place: Features, record: UpdateRecord) -> Source:
        of_tiles = self._current.recipe.inputs == "tiles"
        folder = Path(place) if of_tiles and isinstance(place, str | os.PathLike) else Path()
        inputs = replace(self._inputs, features=None if of_tiles else place, key=record.feature_key)
        return inputs.join(
            Table("the ledger", folder, [], of_tiles), self._model, self._current
        ).source


def _learned(update: UpdateRecord) -> UpdateRecord:
    """A record less its test rows, which an earlier erasure may have changed."""
    return update.model_copy(update={"test": {}})
