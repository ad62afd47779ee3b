"""A track record's scores, with 95% intervals that count each patient once."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from histocl.data.classes import Classes
from histocl.data.grades import kappa
from histocl.data.targets import TARGETS, ValueTarget
from histocl.scoring.decisions import Rule
from histocl.scoring.metrics import Estimates, bootstrap, with_intervals
from histocl.scoring.record import Answered, informative, patients_in

_Z = 1.96
_RESAMPLES = 200  # `info` scores every update and every site


def record_scores(rows: Sequence[Answered], classes: Classes) -> dict[str, Any]:
    """The ``count`` and ``patients`` of some answers, and their scores, for one task."""
    found: dict[str, Any] = {"count": _slides(rows), "patients": patients_in(rows)}
    if not rows:
        return found
    if isinstance(kind := TARGETS[classes.target_of[0]], ValueTarget):
        return found | _of_values(rows, kind)
    found |= _of_classes(rows, classes.labels(classes.tasks[0]))
    if ranks := classes.ranks(0):
        truth, answers = np.array([(row.truth, row.answer) for row in rows]).T
        graded = _resampled(rows, lambda drawn: {"kappa": kappa(ranks, truth, answers, drawn)})
        found |= graded | {"intervals": found["intervals"] | graded["intervals"]}
    return found


def standing(rule: Rule, classes: Classes) -> dict[str, Any]:
    """The scores of a task's whole record, in which ``classes`` is only their number."""
    found = record_scores(informative(rule.answers), classes)
    return found | ({"classes": len(found["classes"])} if "classes" in found else {})


def accepted(rule: Rule) -> dict[str, Any]:
    """The ``share`` of the record's answers that today's rule accepts, and their ``error``."""
    rows = informative(rule.answers)
    familiar = [row for row in rows if not row.unfamiliar]
    if (margin := rule.margin()) is not None:
        taken, wrong = familiar, [row for row in familiar if row.miss > margin]
    else:
        taken = [r for r in familiar if not r.outcome and r.level >= rule.cut(r.answer)]
        wrong = [row for row in taken if row.truth != row.answer]
    return {
        "share": _slides(taken) / max(1, _slides(rows)),
        "error": _slides(wrong) / _slides(taken) if taken else None,
        "max_error": rule.max_error,
        "margin": margin,
    }


def _slides(rows: Sequence[Answered]) -> int:
    return sum(row.slides for row in rows)


def _of_classes(rows: Sequence[Answered], labels: Sequence[str]) -> dict[str, Any]:
    """Resampling gives no width where there is no error, so these intervals are Wilson's."""
    members = defaultdict(list)
    for row in rows:
        members[row.truth].append(row)
    recalls = {label: _share_right(members[label]) for label in sorted(members)}
    scores = {
        "balanced_accuracy": mean_of_shares(recalls.values()),
        "accuracy": _share_right(rows),
    }
    pairs = [row for row in rows if len(labels) == 2 and row.is_among(2) and row.answer >= 0]
    if len({row.truth for row in pairs}) == 2:
        scores["auroc"] = _auroc(pairs)
    classes = {
        labels[label]: {
            "count": _slides(members[label]),
            "patients": patients_in(members[label]),
            "sensitivity": share,
            "interval": ends,
        }
        for label, (share, ends) in recalls.items()
    }
    intervals = {name: ends for name, (_, ends) in scores.items()}
    return {n: score for n, (score, _) in scores.items()} | {
        "intervals": intervals,
        "classes": classes,
    }


def mean_of_shares(shares: Iterable[tuple[float, list[float]]]) -> tuple[float, list[float]]:
    """The mean of shares, with an interval that joins their own (Zou and Donner, 2008)."""
    each = np.array([(share, *ends) for share, ends in shares])
    mean, reach = each[:, 0].mean(), np.linalg.norm(each[:, 1:] - each[:, :1], axis=0) / len(each)
    return float(mean), (mean + reach * [-1, 1]).clip(0, 1).tolist()


def _share_right(rows: Sequence[Answered]) -> tuple[float, list[float]]:
    share = _slides([row for row in rows if row.truth == row.answer]) / _slides(rows)
    return share, wilson(share, max(1, patients_in(rows)))


def wilson(share: float, count: float) -> list[float]:
    """Wilson's 95% interval for a share of so many independent trials."""
    extra = _Z**2 / count
    reach = math.sqrt(extra * share * (1 - share) + extra**2 / 4)
    return [min(max((share + extra / 2 + side * reach) / (1 + extra), 0), 1) for side in (-1, 1)]


def _auroc(rows: Sequence[Answered]) -> tuple[float, list[float]]:
    """Hanley and McNeil's variance, as that of a share of so many trials."""
    truth, levels, slides = np.array([(r.truth, r.level_for(1), r.slides) for r in rows]).T
    # `metrics.auroc` would make `info` wait for SciPy.
    yes, no = (np.bincount(levels - levels.min(), slides * (truth == c)) for c in (1, 0))
    area = float(yes @ (no.cumsum() - no / 2) / (yes.sum() * no.sum()))
    m, n = (max(1, patients_in([row for row in rows if row.truth == c])) for c in (1, 0))
    pairs = 1 + (m - 1) * (1 - area) / (2 - area) + (n - 1) * area / (1 + area)
    return area, wilson(area, m * n / pairs)


def _of_values(rows: Sequence[Answered], target: ValueTarget) -> dict[str, Any]:
    values, outcomes = np.array([r.value for r in rows]), np.array([r.outcome for r in rows])
    counts = target.counts(outcomes, np.array([row.patients for row in rows]))
    return _resampled(rows, partial(target.scores, values, outcomes)) | counts


def _resampled(
    rows: Sequence[Answered], measure: Callable[[np.ndarray], Estimates]
) -> dict[str, Any]:
    slides = np.array([row.slides for row in rows])
    cases = np.array([row.case or f" {number}" for number, row in enumerate(rows)])
    return with_intervals(bootstrap(lambda drawn: measure(drawn * slides), cases, _RESAMPLES))
