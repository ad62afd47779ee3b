"""Which answers to accept, and how wide a number's interval is, by the track record.

A class's cut is found by Learn then Test (Angelopoulos et al., arXiv 2110.01052), with binomial
tests in a fixed sequence. An interval is that of conformal prediction (Lei et al., 2018).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from histocl.base.errors import UsageError
from histocl.scoring.operating_points import OperatingPoint
from histocl.scoring.record import Answered, informative, level_of, of_all_classes

MAX_ERROR = 0.05
_RISK = 0.4  # the chance of a record so lucky that a class's cut lets too many errors through
_FLAWLESS = 0.1  # a task's record is too short if it could be flawless by luck this often
_FIRST_TEST = 0.25  # of a class's answers; fewer would fail by one odd label
_BUDGETS = 10  # the router's doubt is taken from the allowed error in so many steps


@dataclass(frozen=True)
class Rule:
    """How a task with these ``labels`` answers and decides, given its ``record``.

    ``not_told`` has the answers that it gave when no task was told, for a method whose own
    probability of a task cannot be relied on.
    """

    labels: Sequence[str]
    point: OperatingPoint | None = None
    max_error: float = MAX_ERROR
    record: Sequence[Answered] = ()
    not_told: Sequence[Answered] = ()
    _cuts: dict[tuple[int, float | None], float] = field(default_factory=dict, compare=False)

    @cached_property
    def answers(self) -> list[Answered]:
        """The record, at today's operating point."""
        if self.point is None:
            return list(self.record)
        return self.point.applied(self.record, self.labels.index(self.point.positive))

    def accepts(self, label: int, probability: float, doubt: float = 0.0) -> bool:
        """Of a familiar slide's answer, with its ``probability`` within the task.

        ``doubt`` is the probability that the slide belongs to another task.
        """
        return level_of(probability) >= self.cut(label, doubt)

    def cut(self, label: int, doubt: float = 0.0) -> float:
        """The least level at which an answer is accepted; infinite if none is."""
        if (key := (label, self._budget(doubt))) not in self._cuts:
            self._cuts[key] = least_level(self._evidence, label, key[1])
        return self._cuts[key]

    def accepts_not_told(self, label: int, probability: float) -> bool:
        """By the answers that were ``not_told``, given the ``probability`` among all classes."""
        if (key := (label, None)) not in self._cuts:
            self._cuts[key] = least_level(self.not_told, label, self.max_error)
        return level_of(probability) >= self._cuts[key]

    def margin(self, doubt: float = 0.0) -> float | None:
        """Half the width of a number's interval; None if the record is too short for one."""
        misses, totals = self._misses
        needed = (1 - self._budget(doubt)) * (totals[-1] + 1) - 1e-9 if misses else math.inf
        place = int(np.searchsorted(totals, needed))
        return misses[place] if place < len(misses) else None

    def _budget(self, doubt: float) -> float:
        steps = math.ceil(_BUDGETS * doubt / self.max_error - 1e-6)
        return self.max_error * max(0, _BUDGETS - steps) / _BUDGETS

    @cached_property
    def _evidence(self) -> list[Answered]:
        """An unfamiliar slide is never accepted, so its errors do not count."""
        rows = informative(of_all_classes(self.answers, len(self.labels)))
        return [row for row in rows if not row.unfamiliar]

    @cached_property
    def _misses(self) -> tuple[list[float], np.ndarray]:
        rows = sorted((r for r in self._evidence if len(r.outcome) == 1), key=lambda r: r.miss)
        return [row.miss for row in rows], np.cumsum([row.patients for row in rows])


def least_level(record: Sequence[Answered], label: int, max_error: float) -> float:
    """The lowest cut for the answer ``label`` that passes its test, as do all before it.

    A cut passes if an error rate of ``max_error`` would rarely leave so few wrong answers above it.
    The tests run downwards, over the cuts at which one more error can first be afforded. Those
    follow from the answers' levels alone, and not from the labels, as the method requires.
    """
    rows = [row for row in record if row.answer == label]
    if not rows or (1 - max_error) ** sum(row.patients for row in record) > _FLAWLESS:
        return math.inf
    levels, places = np.unique([-row.level for row in rows], return_inverse=True)
    weights = np.array([(r.patients, r.patients * (r.truth != r.answer)) for r in rows])
    sizes, errors = (np.bincount(places, each).cumsum().round(6) for each in weights.T)

    affordable = _affordable(sizes.astype(int), max_error)
    tests = np.flatnonzero(np.diff(affordable, prepend=-1))
    later = tests[sizes[tests] >= _FIRST_TEST * sizes[-1]]
    tests = np.array([*(later if len(later) else tests[-1:]), len(sizes) - 1])
    passed = np.logical_and.accumulate(errors[tests] <= affordable[tests])
    return -float(levels[tests[passed][-1]]) if passed.any() else math.inf


def _affordable(sizes: np.ndarray, rate: float) -> np.ndarray:
    """For each of ``[L]`` numbers of answers, the most errors that pass the test; -1 if none do.

    SciPy has this quantile, but a prediction should not wait for its import.
    """
    wrong = np.arange(int(rate * sizes.max()) + 1)[:, None]
    with np.errstate(divide="ignore"):
        ratios = np.log(np.maximum(sizes - wrong, 0) / (wrong + 1) * rate / (1 - rate))
    logs = sizes * np.log1p(-rate) + np.pad(ratios[:-1].cumsum(0), ((1, 0), (0, 0)))
    return (np.exp(logs).cumsum(0) <= _RISK).sum(0) - 1


def checked_max_error(max_error: float) -> float:
    """What a user gave as ``max_error``."""
    if not 0 < max_error < 0.5:
        raise UsageError(
            f"`max_error=` is {max_error:g}. Give a fraction above 0 and below 0.5, such as 0.05."
        )
    return float(max_error)
