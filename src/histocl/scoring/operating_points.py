"""Operating points: the threshold at which a two-class task reaches a wanted sensitivity."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from histocl.base.errors import UsageError
from histocl.base.records import Record
from histocl.data.classes import spelling_key
from histocl.scoring.record import Answered, level_of, probability_of

Measure = Literal["sensitivity", "specificity"]

_RISK = 0.2  # that a record is so lucky that its threshold falls short
_ROUNDING = 1e-6


class OperatingPoint(Record):
    """The class ``positive`` is the answer from a probability of ``threshold`` up, within its task.

    The threshold is solved from the track record for the ``wanted`` sensitivity or specificity,
    and rests on so many ``patients``. It is None until there are enough. One that is ``pinned``
    stays as it is, and need not have been solved for anything.
    """

    positive: str
    measure: Measure | None = None
    wanted: Annotated[float, Field(gt=0, le=1)] | None = None
    threshold: float | None = None
    patients: int = 0
    pinned: bool = False

    def solved(self, rows: Sequence[Answered], positive: int) -> Self:
        """The point for a record in which the class has the number ``positive``.

        The threshold gives up as many of the record's patients as still make it likely that new
        ones reach the wanted figure: the Neyman-Pearson rule of Tong, Feng and Li (2018). If even
        none is too many, it gives up none. With fewer than `patients_needed`, the point stays.
        """
        from scipy.special import betaincc

        kept = positive if self.measure == "sensitivity" else 1 - positive
        rows = [row for row in rows if row.is_among(2) and row.answer >= 0]
        own = sorted((row.level_for(kept), row.patients) for row in rows if row.truth == kept)
        totals = np.cumsum([0.0, *(patients for _, patients in own)])
        if self.pinned or not self.wanted or totals[-1] + _ROUNDING < self.patients_needed:
            return self
        missed = totals[:-1]
        chances = betaincc(missed + 1, totals[-1] - missed, 1 - self.wanted)
        edge = own[max(0, int((chances <= _RISK).sum()) - 1)][0]
        # It costs nothing to go on halfway to the nearest slide of the other class.
        others = (row.level_for(kept) + 1 for row in rows if row.truth != kept)
        level = (edge + max((each for each in others if each <= edge), default=edge)) // 2
        threshold = probability_of(level if kept == positive else -level)
        return self.model_copy(update={"threshold": threshold, "patients": round(totals[-1])})

    def applied(self, rows: Iterable[Answered], positive: int) -> list[Answered]:
        """The record as it would have been at this threshold."""
        if self.threshold is None:
            return list(rows)
        least, found = level_of(self.threshold * (1 + 1e-12)), []
        for row in rows:
            if row.is_among(2) and row.answer >= 0:
                answer = positive if row.level_for(positive) >= least else 1 - positive
                row = replace(row, answer=answer, level=row.level_for(answer))
            found.append(row)
        return found

    @property
    def patients_needed(self) -> int:
        """The fewest whose extreme gives the figure on average: 9 for 90%, and 19 for 95%."""
        wanted = self.wanted or 0.0
        return math.ceil(wanted / max(1 - wanted, _ROUNDING) - _ROUNDING)

    def rests_on(self, label: str) -> bool:
        """Whether patients with this label set the threshold."""
        is_positive = spelling_key(label) == spelling_key(self.positive)
        return is_positive == (self.measure == "sensitivity")

    def unsolved(self) -> "OperatingPoint":
        """The same wish, without a threshold."""
        return self.model_copy(update={"threshold": None, "patients": 0, "pinned": False})

    def is_for(self, other: "OperatingPoint") -> bool:
        """Whether the two want the same, whatever their thresholds."""
        wishes = {(spelling_key(p.positive), p.measure, p.wanted) for p in (self, other)}
        return len(wishes) == 1 and (bool(self.wanted) or self.threshold == other.threshold)


def wanted_point(
    positive: object, sensitivity: float | None, specificity: float | None
) -> OperatingPoint | None:
    """The point that a user asked for, if any, as yet without its threshold."""
    wanted = specificity if sensitivity is None else sensitivity
    if positive is None and wanted is None:
        return None
    if positive is None or wanted is None or None not in (sensitivity, specificity):
        raise UsageError(
            "An operating point needs `positive=`, and one of `sensitivity=` and `specificity=`."
        )
    measure: Measure = "specificity" if sensitivity is None else "sensitivity"
    if not 0 < wanted < 1:
        raise UsageError(
            f"`{measure}=` is {wanted:g}. Give a fraction above 0 and below 1, such as 0.95: no"
            " number of patients can show that a threshold never fails."
        )
    return OperatingPoint(positive=str(positive), measure=measure, wanted=wanted)
