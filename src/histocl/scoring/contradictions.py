"""Whether an update's labels contradict a task far more than its track record explains.

A new site may shift all its slides' scores, so the main test asks how the update's slides are
ranked among themselves. Slides of a new site, or unfamiliar ones, only have to be no worse than
chance. docs/methods/track-record.md states the tests.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from statistics import NormalDist

import numpy as np

from histocl.data.targets import ValueTarget
from histocl.scoring.metrics import auroc
from histocl.scoring.record import Answered, patients_in

# Were an update as poor as it may honestly be. Most are far better, so real ones are far rarer.
_FALSE_ALARMS = 0.02
_EXPECTED, _HARMLESS = 0.85, 0.4  # of the record's lead over chance
_PRIOR_PATIENTS = 10  # at chance, so that a short record expects little
_LUCKY_RECORD = 3  # standard errors; a weak task's cross-validated score strays that far
_LEAST_PATIENTS, _SHUFFLES, _MOST_SHUFFLED = 8, 100, 500
_LEAST_OF_A_CLASS = 2.5  # patients; with fewer, an AUROC is far from normally distributed
_NEARLY_ALL, _UNLIKELY = 0.9, 0.01
_LEAST_CORRECTIONS = 5  # patients; or a good task's rare errors would never reach its record


def in_classes(
    new: Sequence[Answered],
    probabilities: np.ndarray,
    usual: np.ndarray,
    record: Sequence[Answered],
    labels: Sequence[str],
) -> Iterator[str]:
    """A clause for each contradiction in B ``new`` answers, with their ``[B, C]`` probabilities.

    ``usual`` ``[B]`` marks the familiar slides of known sites.
    """
    truth, logs = np.array([row.truth for row in new]), np.log(probabilities.clip(1e-300))
    weights, counts = np.array([row.patients for row in new]), Counter[tuple[int, int]]()
    for row in record:
        counts[row.truth, row.answer] += row.patients  # type: ignore[assignment]
    present = sorted(set(truth.tolist()))
    for one, other in (pairs := list(combinations(present, 2))):
        shares = (_shrunk(counts[a, a], counts[a, b], 0.5) for a, b in ((one, other), (other, one)))
        for rows, expected in ((usual, sum(shares) / 2), (truth >= 0, 0.5)):
            rows = rows & np.isin(truth, (one, other))
            m, n = (weights[rows & (truth == label)].sum() for label in (one, other))
            if min(m, n) >= _LEAST_OF_A_CLASS:
                leads = logs[rows, one] - logs[rows, other]
                area = auroc(truth[rows] == one, leads, weights[rows][None])[0]
                error = math.sqrt((m + n + 1) / (12 * m * n))
                if _falls_short(area, 0.5, expected, error, len(pairs)):
                    pair = f"{labels[one]} from {labels[other]}"
                    yield f"on them it tells {pair} with an AUROC of {area:.2f}"
                    break
    # A new site can shift a whole class, so this test needs sites that are named.
    named = [row for row, kept in zip(new, usual, strict=True) if kept and row.site]
    for label in present:
        own = [row for row in named if row.truth == label]
        if (patients := patients_in(own)) >= _LEAST_PATIENTS:
            wrong = sum(n for (true, said), n in counts.items() if true == label != said)
            expected, right = (
                _shrunk(counts[label, label], wrong, 0),
                sum(r.answer == label for r in own),
            )
            error = math.sqrt(0.25 / patients)
            if _falls_short(right / len(own), 0, expected, error, len(present)):
                yield f"it agrees on {right} of {len(own)} labelled {labels[label]}"


def in_values(
    new: Sequence[Answered], usual: np.ndarray, record: Sequence[Answered], target: ValueTarget
) -> Iterator[str]:
    """The same for a task of values, by its main score. Shuffling shows what chance can give."""
    name, random = target.guarded[0], np.random.default_rng(0)

    def score(rows: Sequence[Answered], order: np.ndarray | slice = slice(None)) -> float:
        values, outcomes = np.array([r.value for r in rows]), np.array([r.outcome for r in rows])
        with np.errstate(invalid="ignore", divide="ignore"):
            return float(target.scores(values[order], outcomes, np.ones((1, len(rows))))[name][0])

    for kept, past in ((usual, record[-10 * _MOST_SHUFFLED :]), (np.ones_like(usual), [])):
        own = {row.case: row for row, keep in zip(new, kept, strict=True) if keep}
        if len(rows := list(own.values())[:_MOST_SHUFFLED]) >= _LEAST_PATIENTS:
            shuffled = [score(rows, random.permutation(len(rows))) for _ in range(_SHUFFLES)]
            chance, error, lead = float(np.mean(shuffled)), float(np.std(shuffled)), 0.0
            if past:
                luck = _LUCKY_RECORD * error * math.sqrt(len(rows) / max(1, patients_in(past)))
                lead = score(past) - chance - luck
            if _falls_short(found := score(rows), chance, chance + lead, error, tests=2):
                yield f"on them it scores {found:.2f}, where chance gives {target.chance:g}"
                return


def _shrunk(right: float, wrong: float, chance: float) -> float:
    return (right + chance * _PRIOR_PATIENTS / 2) / (right + wrong + _PRIOR_PATIENTS / 2)


def _falls_short(score: float, chance: float, expected: float, error: float, tests: int) -> bool:
    """Whether a score lies near or below chance, and beyond doubt below what the record expects."""
    lead, errors = max(expected - chance, 0), -NormalDist().inv_cdf(_FALSE_ALARMS / tests)
    return score < chance + min(_EXPECTED * lead - errors * error, _HARMLESS * lead)


def are_corrections(new: Sequence[Answered], record: Sequence[Answered]) -> bool:
    """Whether the slides seem to have been picked for being answered wrongly.

    Nearly all of them are wrong then, but with the low confidence of the record's errors. Swapped
    labels are contradicted with the confidence of its right answers. A record with few errors
    cannot tell the two apart.
    """
    wrong, past = ([row for row in rows if row.truth != row.answer] for rows in (new, record))
    right = sorted((row for row in record if row.truth == row.answer), key=lambda row: row.level)
    if len(wrong) < _NEARLY_ALL * len(new) or not right:
        return False
    if patients_in(wrong) < _LEAST_CORRECTIONS or patients_in(past) < _LEAST_PATIENTS:
        return False
    if (patients_in(past) / patients_in(record)) ** patients_in(wrong) > _UNLIKELY:
        return False
    totals = np.cumsum([row.slides for row in right])
    middle = right[int(np.searchsorted(totals, totals[-1] / 2))].level

    def likelihood(like: Sequence[Answered]) -> float:
        above = sum(row.slides for row in like if row.level >= middle)
        sure = (above + 0.5) / (sum(row.slides for row in like) + 1)
        return sum(math.log(sure if row.level >= middle else 1 - sure) for row in wrong)

    return likelihood(past) > likelihood(right)


def disagreement(new: Sequence[Answered], scores: np.ndarray, target: object) -> np.ndarray:
    """``[B]``: more for a slide whose label the ``[B, C]`` scores speak against more."""
    if not isinstance(target, ValueTarget):
        return -scores[np.arange(len(new)), [row.truth for row in new]]
    responses, weights = target.working_response(np.array([row.outcome for row in new]))
    steps = responses - np.average(responses, weights=weights + 1e-300)
    return -weights * steps * (scores[:, 0] - scores[:, 0].mean())
