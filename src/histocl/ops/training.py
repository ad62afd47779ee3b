"""Teaching planned updates to a learner, and putting learners together from their tasks."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from histocl.base.errors import counted
from histocl.base.progress import log
from histocl.base.runtime import Runtime
from histocl.data.classes import CLASS, Classes, spelling_key
from histocl.data.examples import Update
from histocl.data.fingerprint import TissueChoice
from histocl.data.problems import Problem, error, settle
from histocl.methods.catalogue import build_learner
from histocl.methods.learner import Learner, State
from histocl.ops.intake.plans import Plan, contribution, examples_of
from histocl.ops.intake.sources import Source
from histocl.ops.opened import OpenModel
from histocl.scoring.operating_points import OperatingPoint
from histocl.scoring.predictions import score_examples
from histocl.scoring.predictor import Predictor
from histocl.store.ledger import LedgerRow
from histocl.store.manifest import (
    Manifest,
    Recipe,
    UpdateRecord,
    class_history,
    operating_points,
    updates_of,
)


def now() -> str:
    """The time as manifests record it."""
    return datetime.now(UTC).isoformat(timespec="seconds")


class Trainer:
    """A learner that can learn on, and the record of the ``updates`` that it holds.

    `Model` and the benchmark both teach through it. ``method`` is the path of a strategy's file, of
    which a recipe has only the name. ``earlier`` are the past updates, if the learner needs them.
    """

    def __init__(self, recipe: Recipe, runtime: Runtime, method: str | None = None) -> None:
        self.recipe, self._runtime, self._method = recipe, runtime, method
        self.learner = build_learner(
            method or recipe.method, recipe.settings, recipe.features.width, recipe.seed, runtime
        )
        self.updates: list[UpdateRecord] = []
        self.classes = Classes()
        self.earlier: list[Update] = []

    @classmethod
    def resume(cls, model: OpenModel, manifest: Manifest, method: str | None = None) -> "Trainer":
        """In the state of a stored version."""
        trainer = cls(manifest.recipe, model.runtime, method)
        model.load(trainer.learner, manifest, resume=True)
        trainer.updates, trainer.classes = list(manifest.updates), manifest.classes()
        return trainer

    def untrained(self, seed: int | None = None) -> "Trainer":
        """Another of the same recipe, or of that with another ``seed``."""
        recipe = self.recipe if seed is None else self.recipe.model_copy(update={"seed": seed})
        return Trainer(recipe, self._runtime, self._method)

    def predictor(self) -> Predictor:
        """The learner as it is now."""
        return Predictor(self.learner, self.classes, operating_points(self.updates))

    def teach(self, plans: Sequence[Plan], source: Source, version: int = 0) -> State:
        """Learn one update, of one task or several. Returns the parts that it changed."""
        settle(unfit_targets(plans, self.learner, self.recipe.method))
        start = time.monotonic()
        source.make_room()
        for plan in plans:
            self.classes = plan.after(self.classes)
        update = as_update(plans, source, self.classes)
        self.learner.learn(replace(update, earlier=tuple(self.earlier)))
        if self.learner.needs_earlier_data:
            self.earlier.append(update)
        seconds = round(time.monotonic() - start, 2)
        self.updates += [self._record(plan, source, version, seconds) for plan in plans]
        return self.learner.changed_state(update)

    def adopt(self, other: "Trainer", task: str, updates: Sequence[UpdateRecord]) -> None:
        """Take over another trainer's task. ``updates`` are all that this one then holds."""
        self.updates, self.classes = list(updates), class_history(updates)[-1]
        self.learner.adopt(other.learner, other.classes.require_task(task), self.classes)

    def with_tasks(self, changes: Mapping[str, "Trainer | None"]) -> "Trainer":
        """A trainer that has each named task as another trainer has it, or not at all.

        A task keeps its place in the order. The learner must be ``independent``.
        """
        waiting = {task: updates_of(t.updates, task) if t else [] for task, t in changes.items()}
        updates = []
        for update in self.updates:
            updates += waiting.pop(update.task, []) if update.task in changes else [update]
        updates += [update for own in waiting.values() for update in own]
        joined, tasks = self.untrained(), list(dict.fromkeys(update.task for update in updates))
        for place, task in enumerate(tasks, start=1):
            so_far = [update for update in updates if update.task in tasks[:place]]
            joined.adopt(changes.get(task) or self, task, so_far)
        return joined

    def _record(self, plan: Plan, source: Source, version: int, seconds: float) -> UpdateRecord:
        own, labels = updates_of(self.updates, plan.task), self.classes.labels(plan.task)
        spelled = {spelling_key(label): label for label in reversed(labels)}
        train, val, test = (
            dict(sorted(map(source.identity, rows))) for rows in (plan.train, plan.val, plan.test)
        )
        rows = {
            source.identity(row)[0]: LedgerRow(
                label=spelled[spelling_key(row.label)],
                digest=source.digest(row),
                content="".join(bag.content for bag in source.summaries([row])),
                site=row.site,
                outcome=row.outcome,
                path=None if row.id == source.identity(row)[0] else row.id,
            )
            for row in sorted((*plan.train, *plan.val), key=source.identity)
            if spelling_key(row.label) in spelled
        }
        sizes = Counter(spelled[spelling_key(row.label)] for row in plan.train)
        met = {spelling_key(case) for update in own for case in update.train.values()}
        new = {(rows[k].label, case) for k, case in train.items() if spelling_key(case) not in met}
        return UpdateRecord(
            version=version,
            created=now(),
            task=plan.task,
            labels={label: sizes[label] for label in labels if sizes[label]},
            scale=source.compatibility.scales.get(plan.task),
            columns=replace(plan.columns, sheet=None),
            patients=(own[-1].patients if own else 0) + len({case for _, case in new}),
            validated=len(plan.val),
            train=train,
            val=val,
            test=test,
            seconds=seconds,
            target=plan.target,
            group=plan.group,
            group_stated=plan.group_stated,
            order=[label for label in labels if sizes[label]] if plan.order else None,
            seed=self.recipe.seed,
            by_patient=plan.by_patient,
            operating_point=plan.operating_point
            and self._point(plan, plan.operating_point, source),
            new_patients=dict(sorted(Counter(label for label, _ in new).items())),
            features=source.fingerprint([*plan.train, *plan.val]),
            magnitude=source.magnitude(plan.train),
            contribution=contribution(source, plan),
            drawn=plan.drawn,
            rows=rows,
            source=str(source.path.absolute()) if source.path else None,
            feature_key=plan.feature_key,
            tissue=TissueChoice.joined(bag.tissue for bag in source.summaries(plan.train)),
        )

    def _point(self, plan: Plan, point: OperatingPoint, source: Source) -> OperatingPoint:
        """The threshold, chosen anew on the update's validation rows where they allow it."""
        positive = self.classes.find(plan.task, point.positive)
        val = examples_of(source, plan.val, plan.task, self.classes, plan.by_patient)
        truth = np.array([example.label == positive for example in val], dtype=bool)
        count = point.patients_behind([example.case for example in val], truth)
        if count < point.patients_needed:
            rests = f"only {counted(count, 'validation patient')} could show the {point.measure}"
            outcome = "is not set" if point.threshold is None else "stays as it was"
            log.warning("%s: %s, so the threshold %s.", plan.task, rests, outcome)
            return point
        _, told = score_examples(self.learner, val, self.classes, f"{plan.task}: operating point")
        return point.chosen(told.probabilities[:, positive], truth)


def unfit_targets(plans: Sequence[Plan], learner: Learner, method: str) -> list[Problem]:
    """Targets that the method cannot learn."""
    return [
        error(
            f"{plan.task}: the method {method} learns only classes, not the target"
            f" '{plan.target}'.",
            "Teach it to a new model with the default method.",
            [],
        )
        for plan in plans
        if plan.target != CLASS and not learner.learns_values
    ]


def as_update(plans: Sequence[Plan], source: Source, classes: Classes) -> Update:
    """The plans' rows as examples."""
    train, val = (
        [
            e
            for p in plans
            for e in examples_of(source, getattr(p, side), p.task, classes, p.by_patient)
        ]
        for side in ("train", "val")
    )
    return Update(classes, train, val)
