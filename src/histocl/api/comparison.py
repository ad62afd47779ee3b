"""How an update changed each task's scores and answers."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from histocl.api.evidence import Evidence
from histocl.api.reports import Report
from histocl.api.scorecards import class_name
from histocl.data.classes import Classes
from histocl.data.examples import Example
from histocl.errors import HistoclError, listing
from histocl.intervals import interval
from histocl.learners.base import Learner
from histocl.learners.scoring import MODES, Verdicts, judge

_ROUNDING = 1e-9


class HeldBack(HistoclError):
    """An update harmed an old task, so it was stored but not made current.

    ``versions`` are all that the call stored; the last is the one held back.
    """

    def __init__(self, message: str, versions: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.versions = list(versions)


class Comparison:
    """Scores a learner on the same rows after every update. ``classes`` are those it knows now."""

    def __init__(
        self, evidence: Evidence, learner: Learner, classes: Classes, max_drop: float | None
    ) -> None:
        self._evidence, self._learner, self._max_drop = evidence, learner, max_drop
        self._rows = {task: evidence.examples(task) for task in evidence.classes.tasks}
        self._classes = classes
        self._verdicts = self._judge(classes)

    def require_old_task(self, last: Classes) -> None:
        """Refuse a guard that could never act. ``last`` is known before the last update."""
        if (
            self._max_drop is not None
            and last
            and not any(self._known(t, last) for t in last.tasks)
        ):
            raise HistoclError(
                f"--max-drop cannot check any old task: {listing(last.tasks, 20)}. Give their test"
                " rows with --check-on, or leave out --max-drop."
            )

    def after_update(self, classes: Classes) -> Report:
        """Compare the learner, which now knows ``classes``, with what it was at the last call."""
        old, before, after = self._classes, self._verdicts, self._judge(classes)
        self._classes, self._verdicts = classes, after
        entries = []
        changed: list[dict[str, Any]] = []
        for task, verdicts in after.items():
            was_known = verdicts["task_il"].truth < len(old)
            if task in before:
                again = {mode: found.only(was_known) for mode, found in verdicts.items()}
                entries.append(self._entry(task, "old", before[task], again))
                changed += _changes(task, self._known(task, old), before[task], again, classes)
            if not was_known.all():
                kind = "new classes" if task in old.tasks else "new task"
                fresh = {mode: found.only(~was_known) for mode, found in verdicts.items()}
                entries.append(self._entry(task, kind, None, fresh))
        return {
            "scores": entries,
            "unchecked": [task for task in old.tasks if task not in before],
            "changed": changed,
            "max_drop": self._max_drop,
            "harmed": list(dict.fromkeys(e["task"] for e in entries if self._is_harmed(e))),
        }

    def scored(self, classes: Classes) -> set[tuple[str, str]]:
        """The (id, case) of each row that is scored once these classes are known."""
        return {(e.id, e.case) for task in classes.tasks for _, e in self._known(task, classes)}

    def _known(self, task: str, classes: Classes) -> list[tuple[str, Example]]:
        return [row for row in self._rows[task] if row[1].label < len(classes)]

    def _judge(self, classes: Classes) -> dict[str, dict[str, Verdicts]]:
        found = {}
        for task in classes.tasks:
            if examples := [example for _, example in self._known(task, classes)]:
                verdicts = judge(self._learner, examples, classes, f"{task}: scoring")
                found[task] = dict(zip(MODES, verdicts, strict=True))
        return found

    def _entry(
        self, task: str, kind: str, before: dict[str, Verdicts] | None, after: dict[str, Verdicts]
    ) -> dict[str, Any]:
        exhibits, cases = self._evidence.exhibits(task), after["task_il"].cases
        return {
            "task": task,
            "kind": kind,
            "tables": list(dict.fromkeys(exhibit.cohort.table.name for exhibit in exhibits)),
            "test_rows": exhibits[0].of_test,
            "count": len(cases),
            "patients": len(set(cases)),
            **{mode: _figures(before[mode] if before else None, after[mode]) for mode in MODES},
        }

    def _is_harmed(self, entry: dict[str, Any]) -> bool:
        changes = (entry[mode]["balanced_accuracy"]["change"] for mode in MODES)
        limit = self._max_drop
        return limit is not None and any(c and -c["value"] > limit + _ROUNDING for c in changes)


def _figures(before: Verdicts | None, after: Verdicts) -> dict[str, dict[str, Any]]:
    """For each score: before, after and change, each a value with its interval, or None."""

    def estimate(value: Any, resampled: np.ndarray) -> dict[str, Any] | None:
        return None if value is None else {"value": value, "interval": interval(resampled)}

    found = {}
    old: dict[str, Any] = dict(before.scores()) if before else {}
    for name, value in after.scores().items():
        new = after.resampled[name]
        found[name] = {"before": None, "after": estimate(value, new), "change": None}
        if before and old[name] is not None:
            found[name]["before"] = estimate(old[name], before.resampled[name])
            found[name]["change"] = estimate(value - old[name], new - before.resampled[name])
    return found


def _changes(
    task: str,
    rows: Sequence[tuple[str, Example]],
    before: dict[str, Verdicts],
    after: dict[str, Verdicts],
    classes: Classes,
) -> Iterator[dict[str, Any]]:
    for place, (name, example) in enumerate(rows):
        for mode in MODES:
            was, now = (int(verdicts[mode].choices[place]) for verdicts in (before, after))
            if was != now:
                yield {
                    "task": task,
                    "id": name,
                    "case_id": example.case,
                    "told": mode == "task_il",
                    "truth": class_name(example.label, classes),
                    "before": class_name(was, classes),
                    "after": class_name(now, classes),
                }
