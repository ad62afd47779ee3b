"""What the rest of histocl may ask of a target."""

import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from histocl.base.errors import counted, listing
from histocl.data.classes import VALUE
from histocl.data.problems import Problem, error
from histocl.data.tables.rows import Row, Unreadable, tidy_value
from histocl.data.tables.sheet import Columns
from histocl.data.tables.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Spread = tuple[float, float]
"""The mean and the standard deviation of a task's answers on its training rows."""
_CODE = re.compile(r"-1|-?(9+([.,]9+)?|9+8|99+[5-7]|8{2,}|7{2,}|6{3,})")
_LEAST_OTHERS = 3
_FAR_IF_REPEATED, _FAR = 2, 4  # times the largest other value
_LARGEST_SCORE = 10


class Target(ABC):
    """A kind of thing that a task predicts."""

    name: ClassVar[str]

    noun: ClassVar[str] = "value"
    """What an answer that is no class is called."""

    columns: ClassVar[tuple[str, ...]] = ("label",)
    """The fields of `Columns` that it reads."""

    guarded: ClassVar[tuple[str, ...]]
    """The scores that ``max_drop`` guards, the main one first. More is better."""

    @abstractmethod
    def read(
        self, rows: Sequence[Row], table: Table, task: str, known: Sequence[str]
    ) -> tuple[list[Row], list[Problem]]:
        """A task's rows with label and outcome; the label is empty where the answer is unknown.

        ``known`` are the labels that the model has for the task.
        """

    def strata(self, rows: Sequence[Row]) -> list[str]:
        """For each row, a name that rows with a like answer share, so that splits can be even."""
        return [row.label for row in rows]

    def doubts(self, train: Sequence[Row], task: str, first: bool) -> list[Problem]:
        """What speaks against learning from an update's rows, the task's ``first`` or not."""
        return []

    def foreign(self, columns: Columns) -> list[str]:
        """The given fields of `Columns` that belong to another target."""
        fields = ("label", "time", "event", "censored")
        return [name for name in fields if getattr(columns, name) and name not in self.columns]


class ValueTarget(Target):
    """A target whose answer is one value. ``outcomes`` are ``[B, K]``: the examples' own."""

    outcome_names: ClassVar[tuple[str, ...]]
    """The title of each of an outcome's numbers, in a table of results."""

    chance: ClassVar[float]
    """The main score of answers that know nothing."""

    baseline_per_update: ClassVar[bool] = False
    """Whether only differences within one update's examples carry meaning."""

    @abstractmethod
    def working_response(self, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One update's ``[B]`` responses and ``[B]`` weights for least squares."""

    @abstractmethod
    def loss(self, values: np.ndarray, outcomes: np.ndarray) -> float:
        """The total loss of ``[B]`` answers."""

    @abstractmethod
    def scores(
        self, values: np.ndarray, outcomes: np.ndarray, weights: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Each score ``[R]``, with rows counted as ``weights`` ``[R, B]`` say; NaN if undefined."""

    def counts(self, outcomes: np.ndarray, weights: np.ndarray) -> dict[str, int]:
        """What a reader needs to weigh a score, with rows counted as ``[B]`` weights say."""
        return {}

    def details(self, values: np.ndarray, outcomes: np.ndarray, spread: Spread) -> dict[str, Any]:
        """Further figures for an evaluation, fit for JSON."""
        return {}

    @abstractmethod
    def draw(
        self, figure: "Figure", values: np.ndarray, outcomes: np.ndarray, spread: Spread, unit: str
    ) -> None:
        """The picture for an evaluation's page. ``unit`` is that of any times."""


def with_outcomes(
    rows: Sequence[Row], task: str, outcome: Callable[[Row], tuple[float, ...] | None]
) -> tuple[list[Row], list[Problem]]:
    """The rows with their outcomes, which are None where unknown; and each kind of fault once."""
    found = []
    faults: Mapping[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for row in rows:
        try:
            numbers = outcome(row)
        except Unreadable as fault:
            faults[fault.args[:2]][row.id] = fault.args[2]
            continue
        found.append(replace(row, label=VALUE if numbers else "", outcome=numbers or ()))
    return found, [
        error(
            f"{task} has {counted(len(cells), 'row')} with {what}:"
            f" {listing(f'{name} ({cell})' for name, cell in cells.items())}.",
            remedy,
            cells,
        )
        for (what, remedy), cells in faults.items()
    ]


def missing_codes(rows: Sequence[Row], cells: Mapping[str, str], task: str) -> list[Problem]:
    """An error for codes that stand apart from the other rows' first outcomes.

    ``cells`` has the text from which each number was read, by the row's id.
    """
    written = {name: tidy_value(cell).rstrip("% ") for name, cell in cells.items()}
    coded = [row for row in rows if row.outcome and _CODE.fullmatch(written[row.id])]
    patients = Counter(number for _, number in {(r.case, r.outcome[0]) for r in rows if r.outcome})
    codes = {row.outcome[0] for row in coded}
    others = {number: count for number, count in patients.items() if number not in codes}
    if sum(others.values()) < _LEAST_OTHERS:
        return []
    apart = {code for code in codes if _stands_apart(code, patients[code], others)}
    if not (found := {row.id: written[row.id] for row in coded if row.outcome[0] in apart}):
        return []
    message = (
        f"{task} has {counted(len(found), 'row')} with what seems a code for a missing value, among"
        f" values from {min(others):g} to {max(others):g}:"
        f" {listing(f'{name} ({cell})' for name, cell in found.items())}."
    )
    remedy = f"Empty these cells. Write a true value with an exponent, as {max(apart):g}e0."
    return [error(message, remedy, found)]


def _stands_apart(code: float, count: int, others: Mapping[float, int]) -> bool:
    """Whether it is far from the others, the only negative number, or long and oddly common."""
    largest = max(map(abs, others))
    if code == -1 and largest <= _LARGEST_SCORE and all(n.is_integer() for n in others):
        return False  # a score such as -1, 0, 1
    if code < 0 <= min(others):
        return True
    if abs(code) >= 100 and count > 2 * max(others.values()):
        return True
    return 0 < largest * (_FAR_IF_REPEATED if count > 1 else _FAR) < abs(code) != 1
