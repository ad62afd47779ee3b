"""`switch-encoder`: a new model on another encoder, which the old one teaches on bridge slides."""

import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from histocl.base.errors import HistoclError, UsageError, counted, listing
from histocl.base.progress import log
from histocl.base.writing import require_empty
from histocl.data.classes import CLASS, spelling_key
from histocl.data.examples import Example
from histocl.data.fingerprint import TissueChoice
from histocl.data.paths import as_list
from histocl.data.problems import raise_or_warn
from histocl.data.tables.rows import Row
from histocl.methods.catalogue import PANEL, resolve_settings
from histocl.methods.panel.learner import PanelLearner
from histocl.methods.panel.relabelling import relabelled
from histocl.ops.comparison import Comparison
from histocl.ops.export import filling
from histocl.ops.intake import update_checks
from histocl.ops.intake.bridge import Bridge
from histocl.ops.intake.plans import Plan, examples_of
from histocl.ops.opened import OpenModel
from histocl.ops.options import SwitchOptions
from histocl.ops.recipes import new_recipe
from histocl.ops.revision import is_survival
from histocl.ops.training import Trainer, store_version
from histocl.scoring.agreement import Compared, agreement
from histocl.scoring.answers import Predictor
from histocl.scoring.record import Answered, answered
from histocl.store.manifest import Head, Manifest
from histocl.store.task import Entry, Met, Task

_LEAST_OF_A_CLASS, _LEAST_OF_A_VALUE = 3, 10  # patients
_EVENTS = 0.5  # the weight of an inferred risk, as that of so many events


def switch_encoder(model: OpenModel, out: OpenModel, options: SwitchOptions) -> None:
    """Write version 1 of ``out``, whole or not at all. The ``model`` is only read."""
    old = model.folder.require()
    if old.recipe.inputs == "tiles":
        raise HistoclError(f"{model.folder.path} learns from tiles. Teach a new model from them.")
    behind = {old.task(name).name for name in as_list(options.leave_behind)}
    if not (tasks := [task for task in old.tasks.values() if task.name not in behind]):
        raise UsageError("`leave_behind=` names every task.")
    if not out.folder.in_memory:
        require_empty(out.folder.path)
    with model.folder.reading([old.version]):
        bridge, teacher = Bridge(model, old, options), model.predictor(old)
        lessons = [_Lesson.of(task, bridge, teacher) for task in tasks]
    _require_cover(lessons)
    trainer = Trainer(
        new_recipe(_fixed(old, teacher), "slide", bridge.new.compatibility.fingerprint, ()),
        out.runtime,
    )
    found = {lesson.task.name: lesson.teach(trainer, bridge) for lesson in lessons}
    notes = [
        f"For {name}, {own['verdict'][0].lower()}{own['verdict'][1:]}"
        for name, own in found.items()
    ]
    notes += filter(None, map(_threshold_note, tasks, trainer.tasks.values()))
    notes += [f"Left behind: {listing(sorted(behind), 50)}."] if behind else []
    report = Comparison([], None, None).after(trainer.predictor()) | {
        "bridge": found,
        "notes": notes,
    }
    with filling(out) as new:
        new.folder.point(Head().joined(model.folder.head()).with_withdrawn(bridge.withdrawn))
        state, names = trainer.learner.state(), ", ".join(trainer.tasks)
        store_version(new.folder, trainer.manifest(1), state, report, names, "switch")


def _fixed(old: Manifest, teacher: Predictor) -> dict[str, Any]:
    """The old model's recipe if it is one that can do everything, and else the default."""
    if teacher.learner.revises:
        return old.recipe.choices()
    log.info("The new model has the default method.")
    settings = resolve_settings(PANEL, "default", {})
    return {"method": PANEL, "preset": "default", "seed": old.recipe.seed, "settings": settings}


@dataclass(frozen=True)
class _Lesson:
    """A task's bridge ``rows``, and the old model's answers by the id of each of their examples.

    ``said`` holds the probabilities of the task's classes, or its one value.
    """

    task: Task
    rows: Sequence[Row]
    said: Mapping[str, np.ndarray]
    has_findings: bool

    @classmethod
    def of(cls, task: Task, bridge: Bridge, teacher: Predictor) -> "_Lesson":
        rows = bridge.rows(task)
        if task.by_patient:  # a patient's label holds for all their slides
            raise_or_warn(update_checks.disagreeing(rows, task.name))
            known = {row.case: row for row in rows if row.label}
            pairs = ((row, known.get(row.case, row)) for row in rows)
            rows = [replace(row, label=own.label, outcome=own.outcome) for row, own in pairs]
        rows = [row for row in rows if row.label or row.split == "train"]
        if not rows:
            return cls(task, [], {}, False)
        raise_or_warn([*bridge.old.inspect(rows, task.name), *bridge.new.inspect(rows, task.name)])
        examples = examples_of(bridge.old, _with_any_label(rows, task), task, teacher.classes)
        found, number = teacher.told(examples), teacher.classes.require_task(task.name)
        scores = found.probabilities[:, teacher.classes.members(number)]
        scores = scores if task.target == CLASS else found.values[:, None]
        strange = {key for key, own in zip(examples, found.strangeness, strict=True) if own > 1}
        kept = [
            row
            for row in rows
            if row.id in bridge.named[task.name]
            or (row.case if task.by_patient else row.id) not in strange
        ]
        if others := len(rows) - len(kept):
            log.info(
                "%s: left out %s that it finds unfamiliar.", task.name, counted(others, "slide")
            )
        (first,) = teacher.learner.read([next(iter(examples.values())).load()])(number)
        has_findings = bool(task.normal) or first.finding_share is not None
        return cls(task, kept, dict(zip(examples, scores, strict=True)), has_findings)

    @property
    def train(self) -> list[Row]:
        return [row for row in self.rows if row.split == "train"]

    def key(self, row: Row) -> str:
        return row.case if self.task.by_patient else row.id

    def lacking(self, rows: Sequence[Row]) -> list[str]:
        """The classes, or the task of values, of which these labelled rows have too few."""
        task, pairs = self.task, {(spelling_key(row.label), row.case) for row in rows}
        sizes = Counter(label for label, _ in pairs)
        least = _LEAST_OF_A_CLASS if task.target == CLASS else _LEAST_OF_A_VALUE
        return [
            f"{task.name}{f'/{label}' if task.target == CLASS else ''} ({size} of {least})"
            for label in task.labels
            if (size := sizes[spelling_key(label)]) < least
        ]

    def labelled(self, labels: Mapping[str, int] | None = None) -> list[Row]:
        """The training rows. One without a label gets that of ``labels``, or the old answer."""
        return [row if row.label else self._inferred(row, labels or {}) for row in self.train]

    def teach(self, trainer: Trainer, bridge: Bridge) -> dict[str, Any]:
        """Teach the task, and say how the two models compare."""
        task, rows = _untaught(self.task), self._mended(trainer, bridge)
        held_out: dict[str, np.ndarray] = {}
        inherited = self._inherited() if any(row.inferred for row in rows) else []
        parts = [rows]
        if is_survival(task):  # an update's outcomes are compared with each other
            parts = [[row for row in rows if row.inferred == each] for each in (True, False)]
        for part in filter(None, parts):
            step = sum(len(each.updates) for each in trainer.tasks.values())
            log.info("%s: learning from %s.", task.name, counted(len(part), "bridge slide"))
            trainer.teach([Plan(task, part, inherited=inherited, step=step)], bridge.new, 1)
            task, inherited = trainer.tasks[task.name], []
            own = trainer.learner.held_out(trainer.classes.require_task(task.name))
            held_out |= {
                e.id: scores for e, scores in zip(own.examples, own.scores.numpy(), strict=True)
            }
        tests = [row for row in self.rows if row.split == "test"]
        if examples := examples_of(bridge.new, tests, task, trainer.classes):
            found = trainer.predictor().told(examples)
            scores = found.probabilities[:, trainer.classes.members(len(trainer.tasks) - 1)]
            held_out |= zip(
                examples, scores if task.target == CLASS else found.values[:, None], strict=True
            )
            ledger = (*task.updates[-1].ledger, *(Entry(r.id, r.case, "test") for r in tests))
            trainer.tasks[task.name] = task.with_last(replace(task.updates[-1], ledger=ledger))
        report = agreement(
            self._compared([*rows, *tests], held_out), self.task.record, task.classes
        )
        if any(update.anonymous for update in self.task.updates):
            report["verdict"] += (
                " The old model does not name all its patients, and is flattered if these are among"
                " them."
            )
        return report

    def _inferred(self, row: Row, labels: Mapping[str, int]) -> Row:
        said, task = self.said[self.key(row)], self.task
        if task.target == CLASS:
            label = task.labels[labels.get(self.key(row), int(said.argmax()))]
            return replace(row, label=label, inferred=True)
        outcome: tuple[float, ...] = (float(said[0]),)
        if is_survival(task):
            # At one common time, a Cox step's response is the events over their mean, less 1.
            # So a fraction of an event, even a negative one, stands for any risk.
            mean = np.mean([self.said[self.key(r)][0] for r in self.train if not r.label])
            outcome = 1.0, float(_EVENTS * (1 + said[0] - mean))
        return replace(row, label=task.labels[0], outcome=outcome, inferred=True)

    def _mended(self, trainer: Trainer, bridge: Bridge) -> list[Row]:
        """A summary would miss a small lesion, so the old answers about findings stay."""
        task, rows = self.task, self.labelled()
        if task.target != CLASS or self.has_findings or not any(row.inferred for row in rows):
            return rows
        examples = examples_of(bridge.new, rows, task, task.classes)
        known = {self.key(row) for row in rows if not row.inferred}
        taught = [
            np.eye(len(task.labels))[example.label] if key in known else self.said[key]
            for key, example in examples.items()
        ]
        assert isinstance(trainer.learner, PanelLearner)
        labels = relabelled(
            [*examples.values()], torch.tensor(np.array(taught)), trainer.learner.features
        )
        mended = self.labelled(dict(zip(examples, labels.tolist(), strict=True)))
        return rows if self.lacking(mended) else mended

    def _inherited(self) -> list[Entry]:
        """Those whom the old task had learned, and who so shaped its answers."""
        entries = self.task.entries("train", "val", "inherited")
        return [Entry(*pair, "inherited") for pair in dict.fromkeys(e.identity for e in entries)]

    def _compared(self, rows: Sequence[Row], held_out: Mapping[str, np.ndarray]) -> list[Compared]:
        """For a patient whom the old task had learned, only its track record's answer counts."""
        task, places = self.task, [spelling_key(label) for label in self.task.labels]
        learned, record = (
            Met.of([task], "train", "val", "inherited"),
            {r.id: r for r in task.record},
        )

        def answer(example: Example, scores: np.ndarray | None) -> Answered | None:
            return None if scores is None else answered([example], scores[None], np.zeros(1))[0]

        found = []
        for key, row in {self.key(row): row for row in rows}.items():
            label = places.index(spelling_key(row.label))
            example = Example(key, row.case, label, torch.Tensor, outcome=row.outcome)
            old = answer(example, self.said[key])
            if (row.id, row.case) in learned:
                first = record.get(key)
                old = first and replace(first, truth=label, outcome=row.outcome, patients=1.0)
            new = answer(example, held_out.get(key))
            found.append(Compared(label, row.split == "train", not row.inferred, old, new))
        return found


def _with_any_label(rows: Sequence[Row], task: Task) -> list[Row]:
    return [replace(row, label=task.labels[0], outcome=()) for row in rows]


def _untaught(task: Task) -> Task:
    """All that the user has said of a task. A threshold held for the old model's probabilities."""
    point = task.operating_point
    return replace(
        task,
        id=secrets.token_hex(8),
        ancestors=(*task.ancestors, task.id),
        operating_point=point.unsolved() if point and point.wanted else None,
        validation=(),
        not_told=(),
        evaluations=(),
        scale=None,
        tissue=TissueChoice(),
        patients=0,
        updates=(),
    )


def _threshold_note(old: Task, new: Task) -> str:
    if old.threshold is None or new.threshold is not None:
        return ""
    return (
        f"{old.name} has no threshold now, and answers with the likelier class. Teach it labelled"
        " slides before you rely on its sensitivity."
    )


def _require_cover(lessons: Sequence[_Lesson]) -> None:
    lacking = {own.task.name: few for own in lessons if (few := own.lacking(own.labelled()))}
    if lacking:
        names = listing((name for few in lacking.values() for name in few), 20)
        raise HistoclError(
            f"The bridge has too few patients of {names}. Add such slides, or name each task that"
            f" the new model is to do without in `leave_behind=`: {listing(lacking, 20)}."
        )
