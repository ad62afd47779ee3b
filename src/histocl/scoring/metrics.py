"""Scores as fractions, and their intervals from resampling patients."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

SMALL = 20
"""A group of fewer patients is marked as small."""

_BINS = 10
_RESAMPLES = 1000
_NUMBERS_AT_ONCE = 2**21

Estimates = dict[str, np.ndarray]
"""Scores by name, each with an entry for each weighting of the rows; NaN where it is undefined."""


def reliability(confidence: np.ndarray, correct: np.ndarray) -> tuple[np.ndarray, ...]:
    """Mean confidence, accuracy and share of ``[B]`` answers, in each of 10 bins that has any."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    sizes, stated, right = (np.bincount(bins, w) for w in (None, confidence, correct))
    filled = sizes > 0
    return stated[filled] / sizes[filled], right[filled] / sizes[filled], sizes[filled] / len(bins)


def calibration_error(confidence: np.ndarray, correct: np.ndarray) -> float:
    """Expected calibration error of ``[B]`` top-class probabilities, in 10 equal-width bins."""
    stated, right, shares = reliability(confidence, correct)
    return float(shares @ np.abs(stated - right))


def mean_of_defined(values: Iterable[float | None]) -> float | None:
    """The mean of the values that are not None."""
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else None


def transfer(
    matrix: Sequence[Sequence[float | None]], untrained: Sequence[float | None]
) -> dict[str, float | None]:
    """Backward transfer, forgetting and forward transfer.

    ``matrix[i][j]`` is the score on update j after update i, or None while j's classes are unknown.
    """
    scores, before = np.array(matrix, dtype=float), np.array(untrained, dtype=float)
    old = range(len(scores) - 1)
    steps = {
        "backward_transfer": [scores[-1, j] - scores[j, j] for j in old],
        "forgetting": [scores[j:-1, j].max() - scores[-1, j] for j in old],
        "forward_transfer": [scores[j, j + 1] - before[j + 1] for j in old],
    }
    return {
        name: mean_of_defined(x for x in found if not np.isnan(x)) for name, found in steps.items()
    }


def bootstrap(
    measure: Callable[[np.ndarray], Estimates], cases: np.ndarray, resamples: int = _RESAMPLES
) -> Estimates:
    """Each score ``[1 + R]``: on the ``[B]`` rows as they are, then on resamples of their patients.

    ``measure`` takes ``[R, B]`` counts of each row. The draws follow from ``cases`` alone, so two
    models' figures on the same rows can be subtracted resample by resample.
    """
    names, owners = np.unique(cases, return_inverse=True)
    chance, step = np.random.default_rng(0), max(1, _NUMBERS_AT_ONCE // len(cases))
    with np.errstate(invalid="ignore", divide="ignore"):
        found = {name: [plain] for name, plain in measure(np.ones((1, len(cases)))).items()}
        # One patient shows nothing of how patients differ.
        for start in range(0, resamples if len(names) > 1 else 0, step):
            even = np.full(len(names), 1 / len(names))
            draws = chance.multinomial(len(names), even, min(step, resamples - start))
            for name, values in measure(draws[:, owners].astype(float)).items():
                found[name].append(values)
    return {name: np.concatenate(parts) for name, parts in found.items()}


def plain_value(values: np.ndarray) -> float | None:
    """A `bootstrap` score on the rows as they are."""
    return None if np.isnan(values[0]) else float(values[0])


def interval(values: np.ndarray) -> list[float] | None:
    """The central 95% of those resamples of a `bootstrap` score that have a value."""
    defined = values[1:][~np.isnan(values[1:])]
    return np.quantile(defined, [0.025, 0.975]).tolist() if len(defined) else None


def with_intervals(found: Estimates) -> dict[str, Any]:
    """Each `bootstrap` score's plain value, and their ``intervals``."""
    intervals = {name: interval(values) for name, values in found.items()}
    return {name: plain_value(values) for name, values in found.items()} | {"intervals": intervals}


def class_scores(
    truth: np.ndarray, choices: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
) -> Estimates:
    """Accuracy, the mean recall and the mean one-against-rest AUROC of the classes present.

    ``probabilities`` is ``[B, C]``, and each row counts as often as ``weights`` ``[R, B]`` say.
    """
    present, weights = np.unique(truth), weights.astype(float)
    member, right = truth[:, None] == present, choices == truth
    with np.errstate(invalid="ignore"):
        recalls = weights @ (member & right[:, None]) / (weights @ member)
        areas = np.stack([auroc(truth == c, probabilities[:, c], weights) for c in present], 1)
        return {
            "accuracy": weights @ right / weights.sum(1),
            "balanced_accuracy": _mean_of_defined(recalls),
            "auroc": _mean_of_defined(areas),
        }


def rates(positive: np.ndarray, called: np.ndarray, weights: np.ndarray) -> Estimates:
    """Sensitivity and specificity, from ``[B]`` booleans and ``[R, B]`` weights."""
    return {
        "sensitivity": weights @ (positive & called) / (weights @ positive),
        "specificity": weights @ (~positive & ~called) / (weights @ ~positive),
    }


def auroc(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted share of (positive, negative) pairs in the right order; a tie counts half."""
    yes, no = _by_level(positive, scores, weights)
    return (yes * (no.cumsum(1) - no / 2)).sum(1) / (yes.sum(1) * no.sum(1))


def roc(
    positive: np.ndarray, scores: np.ndarray, weights: np.ndarray, at: np.ndarray
) -> np.ndarray:
    """``[R, G]``: the sensitivity ``at`` each of G false-positive rates, for each weighting."""
    yes, no = (
        np.pad(found[:, ::-1], ((0, 0), (1, 0))).cumsum(1)
        for found in _by_level(positive, scores, weights)
    )
    curves = np.full((len(weights), len(at)), np.nan)
    for row in np.flatnonzero(yes[:, -1] * no[:, -1]):
        curves[row] = np.interp(at, no[row] / no[row, -1], yes[row] / yes[row, -1])
    return curves


def _by_level(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """The ``[R, L]`` weights of the positives, and of the others, at each score from the lowest."""
    from scipy.sparse import csr_array

    distinct, levels = np.unique(scores, return_inverse=True)
    places = np.arange(len(levels)), levels
    by_level = csr_array((np.ones(len(levels)), places), shape=(len(levels), max(1, len(distinct))))
    return [(weights * rows) @ by_level for rows in (positive, ~positive)]


def _mean_of_defined(values: np.ndarray) -> np.ndarray:
    return np.nansum(values, 1) / (~np.isnan(values)).sum(1)
