"""Intervals for a method's scores, and paired differences between methods, by patient."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np
from scipy import stats

from histocl.bench.answers import CLASS_SCORES, KAPPA, Part, guessing, mean_scores
from histocl.data.classes import CLASS, Classes
from histocl.data.targets import TARGETS, ValueTarget
from histocl.scoring.answers import MODES
from histocl.scoring.metrics import Estimates, bootstrap, interval, plain_value

Repeat = tuple[str, int]
"""A split's name and a seed."""


class Resamples:
    """The runs of one scenario, each scored on the same resamples of all their test patients.

    A patient whom several splits test is thus drawn into all of them or none, and is not counted as
    several patients. A score is an array whose first entry is that of the rows as they are.
    """

    def __init__(self, runs: Mapping[str, Mapping[Repeat, Sequence[Part]]]) -> None:
        parts = [part for own in runs.values() for run in own.values() for part in run]
        self.patients = np.unique(np.concatenate([part.cases for part in parts]))
        self._scores = {
            method: {repeat: self._resampled(run) for repeat, run in own.items()}
            for method, own in runs.items()
        }

    def intervals(self, method: str) -> dict[str, list[float] | None]:
        """The 95% interval of each score's mean over the method's runs."""
        means = mean_scores(self._scores[method].values())
        return {name: interval(values) for name, values in means.items()}

    def differences(self, scores: Sequence[str]) -> list[dict[str, Any]]:
        """Each pair of methods on each score, over the runs that both have finished.

        ``p_value`` is of the difference over its standard error among the resamples, taken as
        Student's t. ``p_holm`` corrects it for all these comparisons.
        """
        found = [line for score in scores for line in self._pairs(score)]
        tested = [line for line in found if line["p_value"] is not None]
        for line, corrected in zip(tested, holm([line["p_value"] for line in tested]), strict=True):
            line["p_holm"] = corrected
        return found

    def _pairs(self, score: str) -> Iterator[dict[str, Any]]:
        for (method, ours), (versus, theirs) in combinations(self._scores.items(), 2):
            if not (both := [repeat for repeat in ours if repeat in theirs]):
                continue
            steps = mean_scores({score: ours[r][score] - theirs[r][score]} for r in both)[score]
            low, high = interval(steps) or (None, None)
            yield {
                "score": score,
                "method": method,
                "versus": versus,
                "runs": len(both),
                "patients": len(self.patients),
                "difference": plain_value(steps),
                "low": low,
                "high": high,
                "p_value": self._p_value(steps),
                "p_holm": None,
            }

    def _p_value(self, steps: np.ndarray) -> float | None:
        drawn = steps[1:][~np.isnan(steps[1:])]
        if np.isnan(steps[0]) or len(drawn) < 2:
            return None
        error = drawn.std(ddof=1)
        if error < 1e-12:  # every patient tells the same, so there is no test
            return 1.0 if abs(steps[0]) < 1e-12 else None
        return float(2 * stats.t.sf(abs(steps[0]) / error, len(self.patients) - 1))

    def _resampled(self, run: Sequence[Part]) -> Estimates:
        owners = [np.searchsorted(self.patients, part.cases) for part in run]

        def measure(counts: np.ndarray) -> Estimates:
            return mean_scores(
                {
                    figure_name(mode, name): values
                    for name, values in part.scores(mode, counts[:, own]).items()
                }
                for part, own in zip(run, owners, strict=True)
                for mode in (MODES if part.target == CLASS else MODES[:1])
            )

        return bootstrap(measure, self.patients)


def figure_name(mode: str, score: str) -> str:
    """A score's name in the results. Only those of classes differ by mode."""
    return f"{mode}_{score}" if score in (*CLASS_SCORES, KAPPA) else score


def chance_levels(
    parts: Sequence[Part], classes: Classes, names: Iterable[str]
) -> dict[str, float]:
    """Those of the scores that answers would have which are drawn evenly from the possible ones."""
    levels = {
        target.guarded[0]: target.chance
        for target in TARGETS.values()
        if isinstance(target, ValueTarget)
    }
    truths = [np.unique(part.modes["task_il"].truth) for part in parts if part.target == CLASS]
    for mode in MODES if truths else ():
        each = [guessing(own, classes, mode) for own in truths]
        levels |= {figure_name(mode, n): fmean(own[n] or 0 for own in each) for n in each[0]}
    return {name: levels[name] for name in names if name in levels}


def holm(p_values: Iterable[float]) -> list[float]:
    """Holm's step-down correction, which bounds the chance of any false finding among them."""
    given = np.array(list(p_values))
    order, corrected = given.argsort(), np.empty(len(given))
    corrected[order] = np.maximum.accumulate(given[order] * np.arange(len(given), 0, -1))
    return [float(value) for value in corrected.clip(max=1)]
