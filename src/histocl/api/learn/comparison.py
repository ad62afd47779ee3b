"""How an update changed each task's scores and answers."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from histocl.api.learn.evidence import Evidence, Exhibit
from histocl.api.reports import Report
from histocl.data.classes import Classes
from histocl.errors import HistoclError
from histocl.learners.base import Learner
from histocl.scoring.intervals import interval
from histocl.scoring.scorecards import class_name
from histocl.scoring.verdicts import MODES, Mode, Verdicts, judge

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
        order = evidence.classes.tasks.index
        self._exhibits = sorted(evidence.exhibits, key=lambda exhibit: order(exhibit.task))
        self._learner, self._max_drop, self._classes = learner, max_drop, classes
        self._verdicts = self._judge(classes)

    def after_update(self, classes: Classes) -> Report:
        """Compare the learner, which now knows ``classes``, with what it was at the last call."""
        old, before, after = self._classes, self._verdicts, self._judge(classes)
        self._classes, self._verdicts = classes, after
        entries = []
        changed: dict[str, dict[str, Any]] = {}  # a slide may stand in two tables
        for exhibit, verdicts in after.items():
            was_known = verdicts["task_il"].truth < len(old)
            if exhibit in before:
                again = {mode: found.only(was_known) for mode, found in verdicts.items()}
                entries.append(_entry(exhibit, "old", before[exhibit], again))
                changed |= {str(c): c for c in _changes(exhibit, old, before[exhibit], again)}
            if not was_known.all():
                kind = "new classes" if exhibit.task in old.tasks else "new task"
                fresh = {mode: found.only(~was_known) for mode, found in verdicts.items()}
                entries.append(_entry(exhibit, kind, None, fresh))
        seen = {example.label for exhibit in before for example in exhibit.known(old)}
        tasks = {exhibit.task for exhibit in before}
        unchecked = (
            class_name(number, old) if task in tasks else task
            for number, (task, _) in enumerate(old.pairs)
            if number not in seen
        )
        return {
            "scores": entries,
            "unchecked": list(dict.fromkeys(unchecked)),
            "changed": list(changed.values()),
            "max_drop": self._max_drop,
            "harmed": list(dict.fromkeys(e["task"] for e in entries if self._is_harmed(e))),
        }

    def scored(self, classes: Classes) -> set[tuple[str, str]]:
        """The (id, case) of each row that is scored once these classes are known."""
        return {(e.id, e.case) for exhibit in self._exhibits for e in exhibit.known(classes)}

    def _judge(self, classes: Classes) -> dict[Exhibit, dict[Mode, Verdicts]]:
        found = {}
        for exhibit in self._exhibits:
            if examples := exhibit.known(classes):
                verdicts = judge(self._learner, examples, classes, f"{exhibit.task}: scoring")
                found[exhibit] = dict(zip(MODES, verdicts, strict=True))
        return found

    def _is_harmed(self, entry: dict[str, Any]) -> bool:
        changes = (entry[mode]["balanced_accuracy"]["change"] for mode in MODES)
        limit = self._max_drop
        return limit is not None and any(c and -c["value"] > limit + _ROUNDING for c in changes)


def _entry(
    exhibit: Exhibit, kind: str, before: dict[Mode, Verdicts] | None, after: dict[Mode, Verdicts]
) -> dict[str, Any]:
    cases = after["task_il"].cases
    return {
        "task": exhibit.task,
        "kind": kind,
        "table": exhibit.cohort.table.name,
        "rows": "validation" if exhibit.validation else "test",
        "count": len(cases),
        "patients": len(set(cases)),
        **{mode: _figures(before[mode] if before else None, after[mode]) for mode in MODES},
    }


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
    exhibit: Exhibit, old: Classes, before: dict[Mode, Verdicts], after: dict[Mode, Verdicts]
) -> Iterator[dict[str, Any]]:
    classes = exhibit.classes
    for place, example in enumerate(exhibit.known(old)):
        for mode in MODES:
            was, now = (int(verdicts[mode].choices[place]) for verdicts in (before, after))
            if was != now:
                yield {
                    "task": exhibit.task,
                    "id": exhibit.names[example.id],
                    "case_id": example.case,
                    "told": mode == "task_il",
                    "truth": class_name(example.label, classes),
                    "before": class_name(was, classes),
                    "after": class_name(now, classes),
                }
