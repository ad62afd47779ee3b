"""Teaching planned updates to a learner, putting learners together, and storing a version."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, reduce
from importlib import metadata
from typing import Self

from histocl.base.runtime import Runtime
from histocl.data.classes import CLASS, Classes
from histocl.data.examples import Example, Update
from histocl.data.fingerprint import Fingerprint, TissueChoice
from histocl.data.problems import Problem, error, raise_or_warn
from histocl.methods.catalogue import build_learner
from histocl.methods.learner import Learner, State
from histocl.ops.intake.plans import Plan, examples_of
from histocl.ops.intake.sources import Source
from histocl.ops.opened import OpenModel
from histocl.ops.recording import (
    Screening,
    record_of,
    reversal,
    screen,
    unseen,
    validated,
    with_threshold,
)
from histocl.report.pages import update_page
from histocl.scoring.answers import Predictor
from histocl.scoring.record import Answered
from histocl.scoring.record_scores import standing
from histocl.store.folder import ModelFolder
from histocl.store.manifest import Action, Change, Head, Manifest, Recipe, Report, now
from histocl.store.task import Task, Tasks, by_name, classes_of, in_order, rules_of

_LIBRARIES = ("histocl", "torch", "timm", "transformers", "numpy", "scikit-learn")


class Trainer:
    """A learner that can learn on, and the ``tasks`` that it knows.

    `Model` and the benchmark both teach through it. ``method`` is the path of a strategy's file, of
    which a recipe has only the name. ``earlier`` are the past updates, if the learner needs them.
    ``screenings`` say what each task that was known made of the last update's labels.
    """

    def __init__(self, recipe: Recipe, runtime: Runtime, method: str | None = None) -> None:
        self.recipe, self._runtime, self._method = recipe, runtime, method
        self.learner = build_learner(
            method or recipe.method, recipe.settings, recipe.features.width, recipe.seed, runtime
        )
        self.tasks: Tasks = {}
        self.classes = Classes()
        self.earlier: list[Update] = []
        self.screenings: dict[str, Screening] = {}

    @classmethod
    def resume(cls, model: OpenModel, manifest: Manifest, method: str | None = None) -> Self:
        """In the state of a stored version."""
        trainer = cls(manifest.recipe, model.runtime, method)
        model.load(trainer.learner, manifest, resume=True)
        trainer.know(manifest.tasks.values())
        return trainer

    def untrained(self, seed: int | None = None) -> "Trainer":
        """Another of the same recipe, or of that with another ``seed``."""
        recipe = self.recipe if seed is None else self.recipe.model_copy(update={"seed": seed})
        return Trainer(recipe, self._runtime, self._method)

    def know(self, tasks: Iterable[Task]) -> None:
        """Take these as the tasks that the learner holds."""
        self.tasks = by_name(tasks)
        self.classes = classes_of(self.tasks.values())

    def predictor(self) -> Predictor:
        """The learner as it is now."""
        return Predictor(self.learner, self.classes, rules_of(self.tasks))

    def teach(self, plans: Sequence[Plan], source: Source, version: int = 0) -> State:
        """Learn one update, of one task or several. Returns the parts that it changed."""
        raise_or_warn(unfit_targets((p.task for p in plans), self.learner, self.recipe.method))
        start = time.monotonic()
        source.make_room()
        cross_fits, tasks = self.learner.cross_fits, self.tasks
        self.screenings = {
            plan.task.name: screen(tasks[plan.task.name], self.predictor(), plan, source)
            for plan in plans
            if cross_fits and plan.task.name in tasks
        }
        for plan in plans:
            self.classes = plan.task.added_to(self.classes, len(plan.task.labels), len(plan.rows))
        update = as_update(plans, source, self.classes, self.screenings if cross_fits else None)
        changed = self.learner.learn(replace(update, earlier=tuple(self.earlier)))
        if self.learner.needs_earlier_data:
            self.earlier.append(update)
        seconds = round(time.monotonic() - start, 2)
        for plan in plans:
            task = plan.recorded(source)
            record = replace(
                task.updates[-1],
                version=version,
                created=now(),
                seconds=seconds,
                seed=self.recipe.seed,
                features=source.fingerprint(plan.rows),
                magnitude=source.magnitude(plan.train),
                record=self._first_answers(task) if cross_fits else (),
            )
            tissues = (bag.tissue for bag in source.summaries(plan.train))
            task = replace(
                task.with_last(record),
                scale=source.compatibility.scales.get(task.name),
                tissue=TissueChoice.joined([task.tissue, *tissues]),
            )
            self.tasks[task.name] = with_threshold(task) if cross_fits else task
        return changed

    def validate(self, name: str, source: Source, head: Head) -> None:
        """After the task ``name`` has learned, renew the records of a method that needs it."""
        if not self.learner.cross_fits:
            self.tasks = validated(self.tasks, self.predictor(), source, name, head)

    def adopt(self, other: "Trainer", name: str, task: str, labels: Sequence[str] = ()) -> None:
        """Take over the task ``name`` of another trainer as ``task``, which this one must `know`.

        To pool it with what that task has learned, give its classes' ``labels``.
        """
        members = self.classes.members(self.classes.require_task(task))
        places = [members[self.tasks[task].labels.index(label)] for label in labels] or members
        self.learner.adopt(other.learner, other.classes.require_task(name), self.classes, places)

    def with_tasks(
        self, tasks: Iterable[Task], sources: Mapping[str, tuple["Trainer", str]] = {}
    ) -> "Trainer":
        """A trainer of just these tasks. The learner must be ``independent``.

        A task has this one's weights, unless ``sources`` has another trainer's task for its id.
        """
        joined, own = self.untrained(), {task.id: (self, task.name) for task in self.tasks.values()}
        joined.know(replace(task, not_told=()) for task in tasks)  # those were among other tasks
        for task in joined.tasks.values():
            joined.adopt(*(sources.get(task.id) or own[task.id]), task.name)
        return joined

    def manifest(self, version: int, parent: Manifest | None = None) -> Manifest:
        """For this state, as yet without its files."""
        # A model claims no more of its encoder than the features of its own updates said.
        made = (u.features or self.recipe.features for _, u in in_order(self.tasks.values()))
        return Manifest(
            version=version,
            parent=parent.version if parent else None,
            recipe=self.recipe.model_copy(update={"features": reduce(Fingerprint.completed, made)}),
            libraries=_libraries(),
            kept=[(example.id, example.case) for example in self.learner.kept()],
            tasks=dict(self.tasks),
        )

    def _first_answers(self, task: Task) -> tuple[Answered, ...]:
        number = self.classes.require_task(task.name)
        if (found := self.screenings.get(task.name)) is not None:
            found.contradictions.extend(reversal(task, *p) for p in self.learner.reversals(number))
        own = self.learner.held_out(number)
        return record_of(own, task)


def unfit_targets(tasks: Iterable[Task], learner: Learner, method: str) -> list[Problem]:
    """Targets that the method cannot learn."""
    message = "{}: the method {} learns only classes, not the target '{}'."
    remedy = "Teach it to a new model with the default method."
    unfit = (task for task in tasks if task.target != CLASS and not learner.learns_values)
    return [error(message.format(task.name, method, task.target), remedy, []) for task in unfit]


def as_update(
    plans: Sequence[Plan],
    source: Source,
    classes: Classes,
    screenings: Mapping[str, Screening] | None = None,
) -> Update:
    """The plans' rows as examples. With ``screenings``, it says which of them are recorded."""
    train, val = list[Example](), list[Example]()
    for plan in plans:
        own, checks = (
            list(examples_of(source, rows, plan.task, classes).values())
            for rows in (plan.train, plan.val)
        )
        if any(row.site for row in plan.train):
            ledger = plan.recorded(source).updates[-1].entries("train")
            sums = {entry.identity[plan.task.by_patient]: entry.site_sum for entry in ledger}
            own = [replace(example, site_sum=sums[example.id]) for example in own]
        if screenings is not None:
            is_new = unseen(plan, source)
            fair = not screenings.get(plan.task.name, Screening()).corrections
            own = [replace(e, recorded=e.recorded and fair and is_new(e, True)) for e in own]
            checks = [replace(e, recorded=e.recorded and is_new(e, False)) for e in checks]
        train += own
        val += checks
    return Update(classes, train, val)


def store_version(
    folder: ModelFolder,
    manifest: Manifest,
    parts: State,
    found: Report | None,
    task: str,
    action: Action | None = None,
) -> Manifest:
    """Add a version in which a ``task`` has learned, or has had this ``action`` done to it.

    What a comparison ``found`` is its report, which holds it back if it says that a task is harmed.
    """
    change = action and Change(action=action, task=task, created=now())
    manifest = replace(manifest, change=change, held_back=False)
    if found is None:
        return folder.add(manifest, parts)
    report = {"version": manifest.version, "parent": manifest.parent, "task": task, **found}
    report |= {"action": action} if action else {}
    report["created"] = now()
    report["standing"] = {n: standing(own.rule, own.classes) for n, own in manifest.tasks.items()}
    manifest = replace(manifest, held_back=bool(report["harmed"]))
    return folder.add(manifest, parts, (report, update_page(report)))


@cache
def _libraries() -> dict[str, str]:
    return {name: metadata.version(name) for name in _LIBRARIES}
