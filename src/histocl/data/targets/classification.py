"""The usual target: one of a few classes."""

from collections.abc import Sequence

from histocl.data.classes import CLASS
from histocl.data.problems import Problem
from histocl.data.tables.row_checks import label_problems
from histocl.data.tables.rows import Row
from histocl.data.tables.table import Table
from histocl.data.targets.base import Target


class Classification(Target):
    """The label is the class. `histocl.scoring` has its scores."""

    name, guarded = CLASS, ("balanced_accuracy",)

    def read(
        self, rows: Sequence[Row], table: Table, task: str, known: Sequence[str]
    ) -> tuple[list[Row], list[Problem]]:
        return list(rows), label_problems(rows, task, known)
