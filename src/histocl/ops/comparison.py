"""How a change to a model moved each task's scores and answers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from histocl.data.classes import CLASS, Classes
from histocl.ops.eval_sets import EvalSet
from histocl.ops.gate import NO_GATE, Gate, guarded_scores
from histocl.ops.reports import Report
from histocl.scoring.metrics import interval
from histocl.scoring.operating_points import OperatingPoint
from histocl.scoring.predictions import MODES, Mode, Predictions, score_examples
from histocl.scoring.predictor import Predictor
from histocl.scoring.scorecards import Estimate, class_estimates, class_name, estimates

_SAME_VALUE = 1e-6


@dataclass(frozen=True)
class _Scored:
    """A set's examples, by their ``[B]`` ids, as a model of these classes answered them."""

    ids: np.ndarray
    modes: dict[Mode, Predictions]
    classes: Classes
    point: OperatingPoint | None

    def only(self, chosen: np.ndarray) -> "_Scored":
        modes = {mode: found.only(chosen) for mode, found in self.modes.items()}
        return _Scored(self.ids[chosen], modes, self.classes, self.point)


class Comparison:
    """Scores a model on the same rows after every change. It starts from the model ``before``."""

    def __init__(
        self, sets: Sequence[EvalSet], before: Predictor | None, gate: Gate = NO_GATE
    ) -> None:
        self._sets, self._gate = sets, gate
        self._classes = before.classes if before else Classes()
        self._scored = self._score(before) if before else {}

    def after(self, model: Predictor) -> Report:
        """Compare the model with what it was at the last call."""
        old, before, after = self._classes, self._scored, self._score(model)
        self._classes, self._scored = model.classes, after
        entries = []
        changed: dict[str, dict[str, Any]] = {}  # a slide may stand in two tables
        for own, now in after.items():
            was_known = np.isin(now.ids, before[own].ids if own in before else [])
            if was_known.any():
                pair = before[own].only(np.isin(before[own].ids, now.ids)), now.only(was_known)
                entries.append(_entry(own, "old", *pair))
                changed |= {str(change): change for change in _changes(own, *pair)}
            if not was_known.all():
                kind = "new classes" if own.task in old.tasks else "new task"
                entries.append(_entry(own, kind, None, now.only(~was_known)))
        seen = {int(c) for found in before.values() for c in found.modes["task_il"].truth}
        tasks = {own.task for own in before}
        unchecked = (
            class_name(number, old) if task in tasks else task
            for number, (task, label) in enumerate(old.pairs)
            if number not in seen and model.classes.find(task, label) is not None
        )
        losses = [loss for entry in entries for loss in self._gate.losses(entry)]
        return {
            "scores": entries,
            "unchecked": list(dict.fromkeys(unchecked)),
            "changed": list(changed.values()),
            "max_drop": None if self._gate is NO_GATE else self._gate.max_drop,
            "losses": losses,
            "harmed": list(dict.fromkeys(loss["task"] for loss in losses)),
        }

    def scored(self, classes: Classes) -> set[tuple[str, str]]:
        """The (id, case) of each row that is scored once these classes are known."""
        return {own.source.identity(row) for own in self._sets for row in own.known_rows(classes)}

    def _score(self, model: Predictor) -> dict[EvalSet, _Scored]:
        found, classes = {}, model.classes
        for own in sorted(self._sets, key=lambda own: classes.find_task(own.task) or 0):
            if examples := own.examples(classes):
                both = score_examples(model, examples, classes, f"{own.task}: scoring")
                ids = np.array([example.id for example in examples])
                modes = dict(zip(MODES, both, strict=True))
                found[own] = _Scored(ids, modes, classes, model.points.get(own.task))
        return found


def _entry(own: EvalSet, kind: str, before: _Scored | None, after: _Scored) -> dict[str, Any]:
    point, earlier = after.point, before.point if before else None
    moved = bool(point and not (earlier and earlier.is_for(point)))
    entry: dict[str, Any] = {
        "task": own.task,
        **({} if own.target == CLASS else {"target": own.target}),
        "kind": kind,
        "table": own.table,
        "rows": "validation" if own.validation else "test",
        "count": len(after.ids),
        "patients": len(set(after.modes["task_il"].cases)),
        "guarded": guarded_scores(own.target, point.measure if point else None, moved),
    }
    for mode in MODES:
        old = _estimates(before, own.task, mode, point) if before else {}
        entry[mode] = {
            name: {
                "before": _stated(old.get(name)),
                "after": _stated(new),
                "change": _stated(new - old[name]) if name in old else None,
            }
            for name, new in _estimates(after, own.task, mode, point).items()
        }
    return entry


def _estimates(
    scored: _Scored, task: str, mode: Mode, point: OperatingPoint | None
) -> dict[str, Estimate]:
    """The target's scores, with the sensitivity and specificity of a task that has a point."""
    found = estimates(scored.modes[mode], scored.classes, task, mode)
    positive = scored.classes.find(task, point.positive) if point else None
    return found if positive is None else found | class_estimates(scored.modes[mode], positive)


def _stated(found: Estimate | None) -> dict[str, Any] | None:
    if found is None or found.value is None:
        return None
    return {"value": found.value, "interval": interval(found.resampled)}


def _changes(own: EvalSet, before: _Scored, after: _Scored) -> Iterator[dict[str, Any]]:
    """Classes by name, and values as numbers."""
    names, told = {own.source.identity(row)[0]: row.id for row in own.rows}, after.modes["task_il"]
    for place, key in enumerate(after.ids.tolist()):
        row = {"task": own.task, "id": names.get(key, key), "case_id": str(told.cases[place])}
        for mode in MODES:
            was, now = (
                class_name(s.modes[mode].choices[place], s.classes) for s in (before, after)
            )
            if was != now:
                truth = class_name(told.truth[place], after.classes)
                yield {
                    **row,
                    "told": mode == "task_il",
                    "truth": truth,
                    "before": was,
                    "after": now,
                }
        old, new = float(before.modes["task_il"].values[place]), float(told.values[place])
        if own.target != CLASS and not math.isclose(old, new, rel_tol=_SAME_VALUE):
            outcome = told.outcomes[place].tolist()
            yield {**row, "told": True, "truth": outcome, "before": old, "after": new}
