"""How a change to a model moved each task's scores and answers, and which losses hold it back."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from histocl.base.errors import UsageError
from histocl.data.classes import CLASS, Classes
from histocl.data.targets import ValueTarget, find_target
from histocl.ops.eval_sets import EvalSet
from histocl.ops.intake.plans import examples_of
from histocl.scoring.answers import MODES, ByMode, Mode, Predictor, only
from histocl.scoring.metrics import Estimates, interval, plain_value
from histocl.scoring.scorecards import ROUTED, coverage, estimates
from histocl.store.manifest import Report
from histocl.store.task import Identity

# With no task told, a new task must take some slides from the old ones that look like it.
_LARGE_LOSS = {"task_il": 0.10, "class_il": 0.20}
_CERTAIN_SHARE = 0.5  # of a large loss, which the whole interval must exceed
_LEAST_PATIENTS = 10  # with fewer, resampling gives far too narrow an interval
_ROUNDING, _SAME_VALUE = 1e-9, 1e-6


@dataclass(frozen=True)
class Gate:
    """Stops a loss of more than ``max_drop``; by default, one that is large and beyond doubt."""

    max_drop: float | None = None

    def __post_init__(self) -> None:
        if self.max_drop is not None and not 0 <= self.max_drop <= 1:
            raise UsageError(
                f"`max_drop=` is {self.max_drop:g}. Give a fraction: 0.05 is 5 points, and 1"
                " accepts any loss."
            )

    @property
    def is_set(self) -> bool:
        """Whether the user gave a limit, which then needs rows to be checked on."""
        return self.max_drop is not None and self.max_drop < 1

    def losses(self, entry: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Each guarded score of a report's entry that fell too far."""
        for mode, name in ((mode, name) for mode in MODES[::-1] for name in entry["guarded"]):
            change = entry[mode].get(name, {}).get("change")
            if change and self._is_too_large(change, mode, entry["patients"]):
                before, after = (entry[mode][name][step]["value"] for step in ("before", "after"))
                found = {"task": entry["task"], "score": name, "mode": mode}
                yield {**found, "before": before, "after": after}

    def _is_too_large(self, change: Mapping[str, Any], mode: str, patients: int) -> bool:
        if self.max_drop is not None:
            return self.is_set and -change["value"] > self.max_drop + _ROUNDING
        if patients < _LEAST_PATIENTS or not change["interval"]:
            return False
        large = _LARGE_LOSS[mode]
        return -change["value"] > large and -change["interval"][1] > _CERTAIN_SHARE * large


class Comparison:
    """Scores a model on the same rows after every change. It starts from the model ``before``."""

    def __init__(
        self, sets: Sequence[EvalSet], before: Predictor | None, gate: Gate | None
    ) -> None:
        self._sets, self._gate, self._model = sets, gate, before
        self._answers = self._ask(before) if before else {}

    def after(self, model: Predictor) -> Report:
        """Compare the model with what it was at the last call."""
        earlier, before = self._model, self._answers
        old = earlier.classes if earlier else Classes()
        self._model, self._answers = model, self._ask(model)
        entries = []
        changed: dict[str, dict[str, Any]] = {}  # a slide may stand in two tables
        for own, now in self._answers.items():
            ids = now["task_il"].ids
            known = np.isin(ids, before[own]["task_il"].ids if own in before else [])
            if earlier and known.any():
                was, still = (
                    only(before[own], np.isin(before[own]["task_il"].ids, ids)),
                    only(now, known),
                )
                entries.append(_entry(own, "old", (earlier, was), (model, still)))
                changed |= {str(c): c for c in _changes(own, old, was, model.classes, still)}
            if not known.all():
                kind = "new classes" if own.task.name in old.tasks else "new task"
                entries.append(_entry(own, kind, (model, only(now, ~known))))
        seen = {int(number) for found in before.values() for number in found["task_il"].truth}
        tasks = {own.task.name for own in before}
        unchecked = (
            old.name(number) if task in tasks else task
            for number, (task, label) in enumerate(old.pairs)
            if number not in seen and model.classes.find(task, label) is not None
        )
        losses = [loss for e in entries for loss in self._gate.losses(e)] if self._gate else []
        return {
            "scores": entries,
            "unchecked": list(dict.fromkeys(unchecked)),
            "independent": model.learner.independent,
            "changed": list(changed.values()),
            "max_drop": self._gate and self._gate.max_drop,
            "losses": losses,
            "harmed": list(dict.fromkeys(loss["task"] for loss in losses)),
        }

    def scored_rows(self) -> set[Identity]:
        """The rows that the last call scored."""
        classes = self._model.classes if self._model else Classes()
        return {own.source.identity(row) for own in self._sets for row in own.known_rows(classes)}

    def _ask(self, model: Predictor) -> dict[EvalSet, ByMode]:
        found, classes = {}, model.classes
        for own in sorted(self._sets, key=lambda own: classes.find_task(own.task.name) or 0):
            if rows := own.known_rows(classes):
                examples = examples_of(own.source, rows, own.task, classes)
                found[own] = model.ask(examples, f"{own.task.name}: scoring")
        return found


def _entry(own: EvalSet, kind: str, *states: tuple[Predictor, ByMode]) -> dict[str, Any]:
    """``states`` are each model with its answers: that before, if there is one, and that after."""
    task, told = own.task, states[-1][1]["task_il"]
    point, first = states[-1][0].points.get(task.name), states[0][0].points.get(task.name)
    guarded = ["kappa"] if task.order else list(find_target(task.target).guarded)
    if point and not (first and states[1:] and first.is_for(point)):
        guarded = ["auroc"]  # a threshold that is moved on purpose trades one class for the other
    elif point and point.measure:
        guarded.append(point.measure)
    elif task.target != CLASS:
        guarded.append(ROUTED)
    entry: dict[str, Any] = {
        "task": task.name,
        **({} if task.kind == CLASS else {"target": task.kind}),
        "kind": kind,
        "table": own.table,
        "rows": "validation" if own.validation else "test",
        "count": len(told.ids),
        "patients": len(set(told.cases)),
        "guarded": guarded,
    }
    if isinstance(target := find_target(task.target), ValueTarget):
        _, patients, sizes = np.unique(told.cases, return_inverse=True, return_counts=True)
        entry |= target.counts(told.outcomes, 1 / sizes[patients])
    else:
        entry["coverage"] = coverage(told, states[-1][0].classes)

    def scores(model: Predictor, answers: ByMode, mode: Mode) -> Estimates:
        positive = model.classes.find(task.name, point.positive) if point else None
        return estimates(answers[mode], model.classes, task.name, mode, positive)

    for mode in MODES:
        old, new = scores(*states[0], mode) if states[1:] else {}, scores(*states[-1], mode)
        entry[mode] = {
            name: {
                "before": _stated(old.get(name)),
                "after": _stated(values),
                "change": _stated(values - old[name] if name in old else None),
            }
            for name, values in new.items()
        }
    return entry


def _stated(values: np.ndarray | None) -> dict[str, Any] | None:
    if values is None or plain_value(values) is None:
        return None
    return {"value": plain_value(values), "interval": interval(values)}


def _changes(
    own: EvalSet, old: Classes, before: ByMode, new: Classes, after: ByMode
) -> Iterator[dict[str, Any]]:
    """Classes by name, and values as numbers."""
    told = after["task_il"]
    for place, key in enumerate(told.ids.tolist()):
        row = {"task": own.task.name, "id": key, "case_id": str(told.cases[place])}
        for mode in MODES:
            was, now = old.name(before[mode].choices[place]), new.name(after[mode].choices[place])
            if was != now:
                truth = new.name(told.truth[place])
                yield {
                    **row,
                    "told": mode == "task_il",
                    "truth": truth,
                    "before": was,
                    "after": now,
                }
        first, last = float(before["task_il"].values[place]), float(told.values[place])
        if own.task.target != CLASS and not math.isclose(first, last, rel_tol=_SAME_VALUE):
            outcome = told.outcomes[place].tolist()
            yield {**row, "told": True, "truth": outcome, "before": first, "after": last}
