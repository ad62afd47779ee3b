"""A run's answers on test rows: how they are scored and stored."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from histocl.base.writing import replacing
from histocl.bench.outcome import Figures
from histocl.data.classes import Classes, spelling_key
from histocl.data.targets import TARGETS, ValueTarget
from histocl.scoring import metrics
from histocl.scoring import metrics as intervals
from histocl.scoring.predictions import MODES, Mode, Predictions

CLASS_SCORES = ("accuracy", "balanced_accuracy", "auroc")
MAIN_VALUE_SCORES = [each.guarded[0] for each in TARGETS.values() if isinstance(each, ValueTarget)]
_ERRORS = "task_errors", "errors_within_task"
_COLUMNS = [field.name for field in fields(Predictions)]


@dataclass(frozen=True)
class Answers:
    """The answers for all of one update's class tasks, or for one task with another ``target``."""

    update: int
    target: str
    ids: np.ndarray
    modes: Mapping[Mode, Predictions]

    @property
    def cases(self) -> np.ndarray:
        """``[B]``: each row's patient."""
        return self.modes["task_il"].cases

    @property
    def value_target(self) -> ValueTarget | None:
        """The target, unless it is a class."""
        return target if isinstance(target := TARGETS[self.target], ValueTarget) else None

    def scores(self, mode: Mode, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Each score ``[R]``, with rows counted as ``weights`` ``[R, B]`` say.

        A value means nothing without its task, so it is always that of the told task.
        """
        with np.errstate(invalid="ignore", divide="ignore"):
            if target := self.value_target:
                told = self.modes["task_il"]
                return target.scores(told.values, told.outcomes, weights)
            found = self.modes[mode]
            return intervals.weighted(found.truth, found.choices, found.probabilities, weights)


def mean_scores(each: Iterable[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Each score's mean ``[R]`` over the entries in which it is defined."""
    found = defaultdict(list)
    for scores in each:
        for name, values in scores.items():
            found[name].append(values)
    with np.errstate(invalid="ignore"):
        return {n: np.nansum(v, 0) / (~np.isnan(v)).sum(0) for n, v in found.items()}


def figures(parts: Iterable[Answers], mode: Mode) -> Figures:
    """The mean scores of the parts. Those of classes are always there, if only as None."""
    means = mean_scores(part.scores(mode, np.ones((1, len(part.ids)))) for part in parts)
    defined = {name: None if np.isnan(value) else float(value) for name, (value,) in means.items()}
    return dict.fromkeys(CLASS_SCORES) | defined


def main_score(found: Figures, score: str) -> float | None:
    """``score`` for classes, and a target's own main score for the rest; their mean for a mix."""
    return metrics.mean_of_defined(found.get(name) for name in (score, *MAIN_VALUE_SCORES))


def word_accuracy(parts: Iterable[Answers], mode: Mode, classes: Classes) -> float | None:
    """The mean share of rows that are given the right label, of whichever task."""
    words = np.array([*(spelling_key(label) for _, label in classes.pairs), ""])
    each = (part.modes[mode] for part in parts if not part.value_target)
    return metrics.mean_of_defined(np.mean(words[p.choices] == words[p.truth]) for p in each)


def errors(parts: Iterable[Answers], classes: Classes) -> dict[str, Any]:
    """An outcome's kinds of error, over the class tasks. Spelling no class is an error of task."""
    if not (classed := [part for part in parts if not part.value_target]):
        return dict.fromkeys([*_ERRORS, "word_accuracy"]) | {
            "calibration_error": dict.fromkeys(MODES)
        }
    groups = np.array([*(classes.group_of[task] for task in classes.task_of), ""])
    shares = []
    for found in (part.modes["class_il"] for part in classed):
        truth, said = found.truth, found.choices
        astray = groups[said] != groups[truth]
        shares.append(np.mean([astray, ~astray & (said != truth)], 1))
    pooled = {mode: Predictions.join(part.modes[mode] for part in classed) for mode in MODES}
    return {
        **dict(zip(_ERRORS, np.mean(shares, 0).tolist(), strict=True)),
        "word_accuracy": word_accuracy(classed, "class_il", classes),
        "calibration_error": {mode: found.calibration_error() for mode, found in pooled.items()},
    }


def save_answers(path: Path, parts: Sequence[Answers]) -> None:
    """Write an ``.npz`` file."""
    arrays: dict[str, Any] = {"updates": [part.update for part in parts]}
    arrays["targets"] = [part.target for part in parts]
    for number, part in enumerate(parts):
        arrays[f"{number}.ids"] = part.ids
        for mode, found in part.modes.items():
            arrays |= {f"{number}.{mode}.{name}": getattr(found, name) for name in _COLUMNS}
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, **arrays)


def load_answers(path: Path) -> list[Answers]:
    """Read what `save_answers` wrote."""
    with np.load(path) as arrays:
        return [
            Answers(
                int(update),
                str(target),
                arrays[f"{n}.ids"],
                {m: Predictions(*(arrays[f"{n}.{m}.{name}"] for name in _COLUMNS)) for m in MODES},
            )
            for n, (update, target) in enumerate(
                zip(arrays["updates"], arrays["targets"], strict=True)
            )
        ]
