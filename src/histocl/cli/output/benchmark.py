"""A benchmark's scores, for people to read."""

from pathlib import Path
from typing import Any

from histocl.base.errors import counted
from histocl.cli.output.tables import say, show_table
from histocl.report.benchmark_tables import main_tables
from histocl.report.wording import MODES_EXPLAINED

_ACROSS = 2  # scores that fit 80 columns


def show_benchmark(results: dict[str, Any], out: Path) -> None:
    """Each scenario's main scores, method by method."""
    for table in main_tables(results):
        say(f"{table.title}, with 95% intervals", *table.notes)
        for start in range(0, len(table.columns), _ACROSS):
            shown = slice(start, start + _ACROSS)
            rows = [[name, *(c.text() for c in cells[shown])] for name, cells in table.rows.items()]
            show_table(["method", *table.columns[shown]], rows)
            print()
    say(*MODES_EXPLAINED)
    if results["failed"]:
        say(f"Failed: {counted(len(results['failed']), 'run')}. The report gives the causes.")
    say(f"The report is {out / 'report.html'}.")
