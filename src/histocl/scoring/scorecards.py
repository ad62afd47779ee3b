"""One task's predictions as the figures that a user reads."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from histocl.data.classes import Classes
from histocl.data.targets import ValueTarget, find_target
from histocl.methods.networks.base import NO_CLASS
from histocl.scoring.metrics import Measure, bootstrap, interval
from histocl.scoring.predictions import MODES, Mode, Predictions
from histocl.scoring.predictor import Predictor

ROUTED = "routed"
"""For a task that answers with values: the share of its slides that it is asked, when not told."""


@dataclass(frozen=True)
class Estimate:
    """A score, None if it is undefined, and its ``[R]`` values over resamples of the patients."""

    value: float | None
    resampled: np.ndarray

    def __sub__(self, other: "Estimate") -> "Estimate":
        change = None if self.value is None or other.value is None else self.value - other.value
        return Estimate(change, self.resampled - other.resampled)


def estimates(found: Predictions, classes: Classes, task: str, mode: Mode) -> dict[str, Estimate]:
    """The scores that the task's target has, in one mode."""
    target = find_target(classes.target_of[classes.require_task(task)])
    if not isinstance(target, ValueTarget):
        scores: dict[str, Any] = dict(found.scores())
        return {name: Estimate(value, found.resampled[name]) for name, value in scores.items()}
    measure: Measure = partial(target.scores, found.values, found.outcomes)
    if mode == "class_il":
        measure = partial(_routed, found.choices == found.truth)
    return _measured(measure, found)


def class_estimates(found: Predictions, positive: int) -> dict[str, Estimate]:
    """The sensitivity and specificity of one class, against the other rows of its task."""
    own, called = found.truth == positive, found.choices == positive

    def measure(weights: np.ndarray) -> dict[str, np.ndarray]:
        with np.errstate(invalid="ignore"):
            return {
                "sensitivity": weights @ (own & called) / (weights @ own),
                "specificity": weights @ (~own & ~called) / (weights @ ~own),
            }

    return _measured(measure, found)


def _measured(measure: Measure, found: Predictions) -> dict[str, Estimate]:
    whole, resampled = measure(np.ones((1, len(found.truth)))), bootstrap(measure, found.cases)
    return {
        name: Estimate(None if np.isnan(value) else float(value), resampled[name])
        for name, (value,) in whole.items()
    }


def scorecard(
    both: tuple[Predictions, Predictions], predictor: Predictor, task: str, in_depth: bool = False
) -> dict[str, Any]:
    """A ``count`` and the task's scores with ``intervals``; ``both`` are not told, then told.

    A task of classes has them under each mode, with each of its ``classes``, to which ``in_depth``
    adds predictive values. A task of values has them directly.
    """
    classes, number = predictor.classes, predictor.classes.require_task(task)
    modes = dict(zip(MODES, both, strict=True))
    found = {mode: estimates(own, classes, task, mode) for mode, own in modes.items()}
    card: dict[str, Any] = {"count": len(both[1].truth)}
    if isinstance(target := find_target(classes.target_of[number]), ValueTarget):
        spread = predictor.learner.value_spread(number)
        details = target.details(both[1].values, both[1].outcomes, spread)
        return card | _with_intervals(found["task_il"] | found["class_il"]) | details
    for mode, own in modes.items():
        each = {
            classes.pairs[c][1]: _of_class(own, c, classes, in_depth)
            for c in classes.members(number)
        }
        card[mode] = {**_with_intervals(found[mode]), "classes": each}
    return card


def class_name(number: int, classes: Classes) -> str:
    """``task/label``, as in the columns of predictions; a task of values has its name alone."""
    if number == NO_CLASS:
        return "no class"
    return "/".join(classes.answerable.get(number, classes.pairs[number][:1]))


def _with_intervals(found: dict[str, Estimate]) -> dict[str, Any]:
    return {
        **{name: estimate.value for name, estimate in found.items()},
        "intervals": {name: interval(estimate.resampled) for name, estimate in found.items()},
    }


def _of_class(found: Predictions, number: int, classes: Classes, in_depth: bool) -> dict[str, Any]:
    """A class against the other rows of its own task. ``answers`` is what its rows were called."""
    own, called = found.truth == number, found.choices == number
    answers = sorted(Counter(found.choices[own].tolist()).items())
    figures = {
        "count": int(own.sum()),
        "sensitivity": _share(called[own]),
        "specificity": _share(~called[~own]),
        "answers": {class_name(choice, classes): count for choice, count in answers},
    }
    if not in_depth:
        return figures
    from sklearn.metrics import average_precision_score

    area = (
        float(average_precision_score(own, found.probabilities[:, number])) if own.any() else None
    )
    predictive = {"ppv": _share(own[called]), "npv": _share(~own[~called])}
    return {**figures, **predictive, "average_precision": area}


def _routed(asked: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    return {ROUTED: weights @ asked / weights.sum(1)}


def _share(flags: np.ndarray) -> float | None:
    return float(flags.mean()) if len(flags) else None
