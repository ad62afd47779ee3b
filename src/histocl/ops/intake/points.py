"""Whether a task can have the operating point that a user wants."""

import math
from collections.abc import Iterable
from dataclasses import replace

from histocl.base.errors import counted, listing
from histocl.data.classes import spelling_key
from histocl.data.problems import ALLOW_LOSS, Problem, error
from histocl.data.tables.rows import Row
from histocl.scoring.operating_points import OperatingPoint
from histocl.scoring.record import patients_in
from histocl.store.task import Task


def with_point(task: Task, wish: OperatingPoint, asked: bool) -> tuple[Task, list[Problem]]:
    """The task with this operating point, if it has two classes and the point names one.

    It keeps its threshold if it had the same point before, and a pinned one keeps its own.
    """
    positive = [c for c in task.labels if spelling_key(c) == spelling_key(wish.positive)]
    if positive and len(task.labels) == 2:
        if not wish.pinned:
            old = task.operating_point
            wish = old if old and old.is_for(wish) else wish.unsolved()
        return replace(task, operating_point=wish.model_copy(update={"positive": positive[0]})), []
    message = (
        f"{task.name}: an operating point needs two classes, one of them '{wish.positive}', but the"
        f" task has: {listing(task.labels)}."
    )
    remedy = "Teach the new class as a task of its own, since this one would lose its threshold."
    problem = error(message, remedy, [], ALLOW_LOSS)
    if asked:
        problem = error(message, "Name one with `positive=`, or leave the point out.", [])
    return replace(task, operating_point=None), [problem]


def unsupported_point(task: Task, rows: Iterable[Row], cross_fits: bool) -> list[Problem]:
    """An operating point without a threshold, for which the record and these rows are too few."""
    point = task.operating_point
    if point is None or point.threshold is not None:
        return []
    recorded = [r for r in task.record if r.is_among(2) and point.rests_on(task.labels[r.truth])]
    new = {spelling_key(row.case) for row in rows if point.rests_on(row.label)}
    count = patients_in(recorded) + len(new - {spelling_key(row.case) for row in recorded})
    if count >= point.patients_needed:
        return []
    whose = f"{'with' if point.measure == 'sensitivity' else 'without'} '{point.positive}'"
    message = (
        f"{task.name}: a {point.measure} of {100 * (point.wanted or 0):g}% needs at least"
        f" {counted(point.patients_needed, 'patient')} {whose} in the"
        f" {'track record' if cross_fits else 'validation rows'}, and there"
        f" {'is' if count == 1 else 'are'} {count}."
    )
    more = (
        "Teach more of them first" if cross_fits else "Mark more of them as val in a column split"
    )
    lower = f", or ask for {math.floor(100 * count / (count + 1)) / 100:g} at most" if count else ""
    return [error(message, f"{more}{lower}.", [])]
