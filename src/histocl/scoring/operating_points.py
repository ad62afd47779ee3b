"""Operating points: the threshold at which a two-class task reaches a wanted sensitivity."""

import math
from collections.abc import Iterable
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from histocl.base.errors import UsageError
from histocl.base.records import Record
from histocl.data.classes import spelling_key
from histocl.data.tables.rows import Row

Measure = Literal["sensitivity", "specificity"]


class OperatingPoint(Record):
    """The class ``positive`` is the answer from a probability of ``threshold`` up, within its task.

    The threshold gives at least the ``wanted`` sensitivity or specificity on validation rows. It is
    None until it has been chosen.
    """

    positive: str
    measure: Measure
    wanted: Annotated[float, Field(gt=0, le=1)]
    threshold: float | None = None

    def chosen(self, shares: np.ndarray, is_positive: np.ndarray) -> "OperatingPoint":
        """The point for ``[V]`` probabilities of the positive class, and their truth.

        Of n rows, the threshold passes the wanted share of n + 1, so that on average a new row
        reaches the figure too. That is the rank of conformal prediction.
        """
        own = shares[is_positive == (self.measure == "sensitivity")]
        rank = min(len(own), math.ceil(self.wanted * (len(own) + 1) - 1e-9))
        if self.measure == "sensitivity":
            edge = np.sort(own)[-rank]
            beyond = shares[shares < edge].max(initial=0.0)
        else:
            edge = np.sort(own)[rank - 1]
            beyond = shares[shares > edge].min(initial=1.0 + 1e-9)
        # Halfway to the next row, so that rounding cannot move a validation row across.
        return self.model_copy(update={"threshold": float(edge + beyond) / 2})

    @property
    def patients_needed(self) -> int:
        """The fewest with which that rank exists: 9 for 90%, and 19 for 95%."""
        return math.ceil(self.wanted / max(1 - self.wanted, 1e-6) - 1e-9)

    def patients_behind(self, rows: Iterable[Row]) -> int:
        """How many of the validation rows' patients the threshold would rest on."""
        wanted, positive = self.measure == "sensitivity", spelling_key(self.positive)
        return len({row.case for row in rows if (spelling_key(row.label) == positive) == wanted})

    def is_for(self, other: "OperatingPoint") -> bool:
        """Whether the two want the same, whatever their thresholds."""
        wishes = {(spelling_key(p.positive), p.measure, p.wanted) for p in (self, other)}
        return len(wishes) == 1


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
