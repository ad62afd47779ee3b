"""Rows that are not what their task has learned from: another unit, magnitude or tissue."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from histocl.base.errors import HistoclError, counted, listing
from histocl.data.classes import says_normal
from histocl.data.problems import ALLOW_SHIFT, Problem, error, warning
from histocl.data.tables.rows import Row
from histocl.data.targets import ValueTarget, find_target
from histocl.methods.learner import Learner
from histocl.ops.intake.sources import Source
from histocl.store.manifest import Manifest
from histocl.store.task import Task, Tasks

_MOST_MAGNITUDE = 3
_OTHER_UNIT, _SURELY_OTHER_UNIT = 5, 20  # ratios of typical values
_ENOUGH_FOR_A_RANGE = 10
_FAR_OUTSIDE = 10  # times the range of the learned values
_CHANCE = 1e-3


def shifts(
    rows: Sequence[Row],
    task: Task,
    source: Source,
    past: Tasks,
    model: Manifest | None,
    learner: Learner,
) -> list[Problem]:
    """``past`` are the tasks that stay in the ``model``, and ``learner`` is the model's."""
    try:
        found = _other_tissue(rows, task, source) + _parts(rows, task, source, model, learner)
        ratio = magnitude_ratio(source.magnitude(rows), [task] if task.updates else past.values())
    except HistoclError:  # a file that cannot be read is named elsewhere
        return []
    if model and not 1 / _MOST_MAGNITUDE < ratio < _MOST_MAGNITUDE:
        message = (
            f"{task.name}: the features' magnitude is {ratio:.3g} times that of those that the"
            " model has learned."
        )
        remedy = "Check that they were extracted and normalised in the same way."
        found.append(
            warning(f"{message} {remedy}", harm="high")
            if ignores_magnitude(model)
            else error(message, remedy, [], ALLOW_SHIFT)
        )
    target = find_target(task.target)
    if (
        model
        and task.updates
        and isinstance(target, ValueTarget)
        and not target.baseline_per_update
    ):
        spread = learner.value_spread(model.classes.require_task(task.name))
        found += _other_unit(rows, task, *spread)
    return found


def ignores_magnitude(model: Manifest) -> bool:
    """Whether the model scales each bag by itself, so that the features' unit plays no part."""
    return model.recipe.settings.get("triage.scaling") == "fixed"


def magnitude_ratio(now: float | None, tasks: Iterable[Task]) -> float:
    """A tile's norm over that of the nearest update's tiles; 1 if either is not known."""
    ratios = [now / u.magnitude for task in tasks for u in task.updates if now and u.magnitude]
    return min(ratios, key=lambda ratio: abs(math.log(ratio)), default=1.0)


def _other_tissue(rows: Sequence[Row], task: Task, source: Source) -> list[Problem]:
    kinds = defaultdict(list)
    for row, bag in zip(rows, source.summaries(rows), strict=False):
        if bag.tissue.rules:
            kinds[bag.tissue].append(row.id)
    usual, witness = task.tissue, "those that the task has learned"
    if kinds and not usual.rules:
        usual, witness = max(kinds, key=lambda kind: len(kinds[kind])), "the others"
    return [
        error(
            f"{task.name}: {counted(len(ids), 'bag')} came {conflict[0]} like {witness}:"
            f" {listing(ids)}.",
            conflict[1],
            ids,
            ALLOW_SHIFT,
        )
        for kind, ids in kinds.items()
        if (conflict := usual.conflict(kind))
    ]


def _parts(
    rows: Sequence[Row], task: Task, source: Source, model: Manifest | None, learner: Learner
) -> list[Problem]:
    """A part of a slide may lack the finding that its label names, or that a score depends on."""
    ids = [row.id for row, bag in zip(rows, source.summaries(rows), strict=False) if bag.unread]
    number = model.classes.find_task(task.name) if model and task.updates else None
    learned = number is not None and learner.normal_classes(number)
    if not (ids and (learned or task.normal or any(map(says_normal, task.labels)))):
        return []
    message = (
        f"{task.name} looks for a finding, but only a part of the tissue was read for"
        f" {counted(len(ids), 'slide')}: {listing(ids)}."
    )
    remedy = "Run `histocl.extract()` again without `max_tiles=`, which adds the rest."
    return [error(message, remedy, ids, ALLOW_SHIFT)]


def _other_unit(rows: Sequence[Row], task: Task, mean: float, deviation: float) -> list[Problem]:
    """``mean`` and ``deviation`` are of the task's answers, which is all that an export tells."""
    new = np.array([row.outcome[0] for row in rows])
    old = np.array([entry.outcome[0] for entry in task.entries("train", "val")])
    if len(old):
        odd, learned = _is_other_unit(new, old), f"{old.min():g} to {old.max():g}"
    else:
        far = _size_ratio(new, np.array([mean])) > 2 * _OTHER_UNIT
        odd, learned = far and abs(mean) > 2 * deviation, f"about {mean:.3g}"
    if not odd:
        return []
    message = (
        f"{task.name}: the numbers run from {new.min():g} to {new.max():g}, but the task has"
        f" learned {learned}, so they seem to be in another unit."
    )
    return [error(message, "Convert them to the task's unit.", [], ALLOW_SHIFT)]


def _is_other_unit(new: np.ndarray, old: np.ndarray) -> bool:
    """Whether the new values lie far outside the old range, or are surely of another size."""
    from scipy.stats import mannwhitneyu

    outside, span = np.maximum(old.min() - new, new - old.max()), np.ptp(old)
    if len(old) >= _ENOUGH_FOR_A_RANGE and (
        np.median(outside) > span or outside.max() > _FAR_OUTSIDE * span
    ):
        return True
    ratio = _size_ratio(new, old)
    if ratio > _SURELY_OTHER_UNIT and (outside[new != 0] > 0).all():
        return True
    return ratio > _OTHER_UNIT and mannwhitneyu(_sizes(new), _sizes(old)).pvalue < _CHANCE


def _size_ratio(new: np.ndarray, old: np.ndarray) -> float:
    """How many times larger the typical value of either is than that of the other."""
    if not (new.any() and old.any()):
        return 1.0
    ratio = float(np.median(_sizes(new)) / np.median(_sizes(old)))
    return max(ratio, 1 / ratio)


def _sizes(values: np.ndarray) -> np.ndarray:
    """Zero is the same in every unit."""
    return np.abs(values[values != 0])
