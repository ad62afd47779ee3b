"""A number in the user's own units, such as tumor purity."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from histocl.data.problems import Problem, error
from histocl.data.tables.rows import Row, number_reader, tidy_value
from histocl.data.tables.sheet import column_key
from histocl.data.tables.table import Table
from histocl.data.targets.base import Spread, ValueTarget, missing_codes, with_outcomes

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Number(ValueTarget):
    """The outcome is (the number,), from the label's column."""

    name, guarded, outcome_names = "number", ("pearson", "r2"), ("truth",)
    chance = 0.0

    def read(
        self, rows: Sequence[Row], table: Table, task: str, known: Sequence[str]
    ) -> tuple[list[Row], list[Problem]]:
        # The cell as it was typed, since a row's label has 1 for 1.000.
        key = column_key(table.columns.label or "label")
        number = number_reader(row.cells.get(key, row.label) for row in rows)

        def outcome(row: Row) -> tuple[float] | None:
            return (number(row.cells.get(key, row.label)),) if tidy_value(row.label) else None

        found, problems = with_outcomes(rows, task, outcome)
        return found, problems + missing_codes(found, {row.id: row.label for row in rows}, task)

    def strata(self, rows: Sequence[Row]) -> list[str]:
        numbers = [row.outcome[0] for row in rows]
        middle = np.median(numbers)
        return ["high values" if number > middle else "low values" for number in numbers]

    def doubts(self, train: Sequence[Row], task: str, first: bool) -> list[Problem]:
        if not first or len({row.outcome for row in train}) > 1:
            return []
        message = f"{task}: every training row has the number {train[0].outcome[0]:g}."
        return [error(message, "Add rows with other values.", [])]

    def working_response(self, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return outcomes[:, 0], np.ones(len(outcomes))

    def loss(self, values: np.ndarray, outcomes: np.ndarray) -> float:
        return float(np.square(values - outcomes[:, 0]).sum())

    def scores(
        self, values: np.ndarray, outcomes: np.ndarray, weights: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Pearson's r, the mean absolute error, and R², which may be negative."""
        shares, truth = weights / weights.sum(1, keepdims=True), outcomes[:, 0]

        def offsets(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            centred = numbers - (shares @ numbers)[:, None]
            variance = (shares * centred**2).sum(1)
            return centred, np.where(variance > 1e-24 * (numbers**2).max(), variance, np.nan)

        (x, variance), (y, other) = offsets(truth), offsets(values)
        return {
            "pearson": (shares * x * y).sum(1) / np.sqrt(variance * other),
            "mae": shares @ np.abs(values - truth),
            "r2": 1 - shares @ np.square(values - truth) / variance,
        }

    def draw(
        self, figure: "Figure", values: np.ndarray, outcomes: np.ndarray, spread: Spread, unit: str
    ) -> None:
        figure.set_size_inches(4.4, 4.2)
        axes, truth = figure.subplots(), outcomes[:, 0]
        axes.scatter(truth, values, 10, alpha=0.6, linewidths=0)
        axes.axline((truth.mean(), truth.mean()), slope=1, color="0.6", linestyle=":", zorder=0)
        axes.set(xlabel="true value", ylabel="predicted value")
        axes.set_aspect("equal", "datalim")
