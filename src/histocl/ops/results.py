"""An evaluation's results: its figures, its table of rows and its page."""

from dataclasses import dataclass
from functools import cached_property
from os.path import realpath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from histocl.base.errors import UsageError, counted
from histocl.base.progress import log
from histocl.base.writing import refuse_foreign, write_text
from histocl.data.tables.write import write_csv
from histocl.ops.evaluation import Evaluated
from histocl.ops.result_tables import refuse_other_file
from histocl.scoring.evaluations import ROW_COLUMNS, figures, rows_table

if TYPE_CHECKING:
    from pandas import DataFrame


class Evaluation(dict[str, Any]):
    """An evaluation's figures, as the command prints them in JSON."""

    table: list[list[object]]

    @cached_property
    def rows(self) -> "DataFrame":
        """Each row that was scored, with its truth, its answers and their probabilities."""
        import pandas as pd

        return pd.DataFrame(self.table[1:], columns=self.table[0])


@dataclass(frozen=True)
class ResultFiles:
    """Where the rows and the page go, if anywhere. A file of the user's is refused at once."""

    rows: Path | None
    page: Path | None

    def __post_init__(self) -> None:
        if self.rows and self.page and realpath(self.rows) == realpath(self.page):
            raise UsageError("`out=` and `report=` name the same file. Name two.")
        refuse_other_file(self.rows, ROW_COLUMNS)
        refuse_foreign([self.page] if self.page else [])

    def write(self, found: Evaluated, in_depth: bool) -> Evaluation:
        """The page always has the predictive values, and the figures only ``in_depth``."""

        def summary(in_depth: bool) -> Evaluation:
            scores = figures(found.tasks, found.predictor, in_depth)
            return Evaluation(version=found.version, **scores, left_out=found.left_out)

        evaluation = summary(in_depth)
        evaluation.table = rows_table(found.tasks, found.predictor)
        if self.rows:
            write_csv(self.rows.resolve(), evaluation.table)
            log.info("Wrote %s to %s.", counted(len(evaluation.table) - 1, "row"), self.rows)
        if self.page:
            from histocl.report.evaluation_page import evaluation_page

            shown = evaluation if in_depth else summary(in_depth=True)
            parts = found.tasks, found.predictor, found.about, found.notes
            write_text(self.page, evaluation_page(shown, *parts))
        return evaluation
