"""What one run measured, and its answers on test rows: how they are scored and stored."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from histocl.base.records import Record
from histocl.base.writing import replacing
from histocl.data.classes import CLASS, Classes, spelling_key
from histocl.data.targets import TARGETS
from histocl.scoring import metrics
from histocl.scoring.answers import MODES, Answers, ByMode, Mode
from histocl.scoring.metrics import Estimates

CLASS_SCORES = ("accuracy", "balanced_accuracy", "auroc")
MAIN_VALUE_SCORES = [each.guarded[0] for each in TARGETS.values() if each.name != CLASS]
WORD_ACCURACY, KAPPA = "word_accuracy", "kappa"
_ERRORS = "task_errors", "errors_within_task"

Figures = dict[str, float | None]
"""``accuracy``, ``balanced_accuracy`` and ``auroc``, and any scores of other targets."""


class Outcome(Record):
    """``matrix[mode][i][j]`` scores update j's test rows after update i.

    An entry is None while none of those rows' classes is known. ``untrained`` scores each update
    before any training, and ``validation`` is the last model's mean over the validation rows. The
    errors are means over updates, with the task not told. ``points`` are
    t-SNE's x and y of test rows, with the number of their entry in ``groups``.
    """

    updates: list[str]
    tasks: int
    matrix: dict[Mode, list[list[Figures | None]]]
    untrained: dict[Mode, list[Figures | None]]
    validation: dict[Mode, Figures] | None
    task_errors: float | None
    errors_within_task: float | None
    calibration_error: dict[Mode, float | None]
    seconds: float
    cpu_seconds: float
    examples_kept: int
    bytes_kept: int
    model_bytes: int
    text_tower: str | None
    silhouette: float | None
    groups: list[str]
    points: list[tuple[float, float, int]]


@dataclass(frozen=True)
class Part:
    """The answers for all of one update's tasks of plain classes, or for one other task.

    ``words`` ``[C + 1]`` has each class's label without its task, and "" for no class. Grades have
    the ``ranks`` of `Classes.ranks`.
    """

    update: int
    target: str
    modes: ByMode
    words: np.ndarray
    ranks: Sequence[float] = ()

    @property
    def cases(self) -> np.ndarray:
        """``[B]``: each row's patient."""
        return self.modes["task_il"].cases

    def scores(self, mode: Mode, weights: np.ndarray) -> Estimates:
        """A value means nothing without its task, so it is always that of the told task."""
        found = self.modes[mode if self.target == CLASS else "task_il"]
        with np.errstate(invalid="ignore", divide="ignore"):
            scores = found.scores(self.target, weights, self.ranks)
            if self.target == CLASS and mode == "class_il":
                right = self.words[found.choices] == self.words[found.truth]
                scores[WORD_ACCURACY] = weights @ right / weights.sum(1)
        return scores


def mean_scores(each: Iterable[Estimates]) -> Estimates:
    """Each score's mean ``[R]`` over the entries in which it is defined."""
    found = defaultdict(list)
    for scores in each:
        for name, values in scores.items():
            found[name].append(values)
    with np.errstate(invalid="ignore"):
        return {n: np.nansum(v, 0) / (~np.isnan(v)).sum(0) for n, v in found.items()}


def figures(parts: Iterable[Part], mode: Mode) -> Figures:
    """The mean scores of the parts. Those of classes are always there, if only as None."""
    means = mean_scores(part.scores(mode, np.ones((1, len(part.cases)))) for part in parts)
    return dict.fromkeys(CLASS_SCORES) | {n: metrics.plain_value(v) for n, v in means.items()}


def main_score(found: Figures, score: str) -> float | None:
    """``score`` for classes, and a target's own main score for the rest; their mean for a mix."""
    return metrics.mean_of_defined(found.get(name) for name in (score, *MAIN_VALUE_SCORES))


def guessing(truth: Iterable[int], classes: Classes, mode: Mode) -> Figures:
    """The scores of even draws for rows of these classes: of a group if not told, then a class."""
    share = float(np.mean([1 / len(classes.members(classes.task_of[c])) for c in truth]))
    share /= len(classes.routed) if mode == "class_il" else 1
    return {"accuracy": share, "balanced_accuracy": share, "auroc": 0.5, KAPPA: 0.0}


def words_of(classes: Classes) -> np.ndarray:
    """A `Part`'s ``words``."""
    return np.array([*(spelling_key(label) for _, label in classes.pairs), ""])


def errors(parts: Iterable[Part], classes: Classes) -> dict[str, Any]:
    """An outcome's kinds of error, over the class tasks. Spelling no class is an error of task."""
    if not (classed := [part for part in parts if part.target == CLASS]):
        return dict.fromkeys(_ERRORS) | {"calibration_error": dict.fromkeys(MODES)}
    groups = np.array([*(classes.group_of[task] for task in classes.task_of), ""])
    shares = []
    for found in (part.modes["class_il"] for part in classed):
        truth, said = found.truth, found.choices
        astray = groups[said] != groups[truth]
        shares.append(np.mean([astray, ~astray & (said != truth)], 1))
    pooled = {mode: Answers.join(part.modes[mode] for part in classed) for mode in MODES}
    return {
        **dict(zip(_ERRORS, np.mean(shares, 0).tolist(), strict=True)),
        "calibration_error": {
            mode: metrics.calibration_error(*found.confidence()) for mode, found in pooled.items()
        },
    }


def save_answers(path: Path, parts: Sequence[Part]) -> None:
    """Write an ``.npz`` file."""
    arrays: dict[str, Any] = {"updates": [part.update for part in parts]}
    arrays |= {"targets": [part.target for part in parts], "words": parts[0].words}
    for number, part in enumerate(parts):
        arrays[f"{number}.ranks"] = part.ranks
        for mode, found in part.modes.items():
            arrays |= {f"{number}.{mode}.{name}": column for name, column in vars(found).items()}
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, **arrays)


def load_answers(path: Path) -> list[Part]:
    """Read what `save_answers` wrote."""
    with np.load(path) as arrays:

        def modes(number: int) -> ByMode:
            names = [field.name for field in fields(Answers)]
            return {m: Answers(*(arrays[f"{number}.{m}.{name}"] for name in names)) for m in MODES}

        heads = zip(arrays["updates"].tolist(), arrays["targets"].tolist(), strict=True)
        return [
            Part(*head, modes(number), arrays["words"], arrays[f"{number}.ranks"].tolist())
            for number, head in enumerate(heads)
        ]
