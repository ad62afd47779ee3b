"""Tables and sentences on standard output.

They fit a terminal's width, or that of the variable COLUMNS. In a pipe or a file a line stays
whole, so that it can be searched.
"""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """The first ``left`` columns are text and the others numbers. No cell is read as markup."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for place, title in enumerate(header):
        table.add_column(title, justify="left" if place < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    Console(markup=False, highlight=False, emoji=False, width=_width() or 200).print(table)


def say(*sentences: str) -> None:
    """Each on a line of its own."""
    for sentence in sentences:
        text = sentence.encode(errors="backslashreplace").decode()
        if width := _width():
            indent = "  " if text.startswith(("- ", "  ")) else ""
            text = textwrap.fill(
                text,
                width,
                subsequent_indent=indent,
                break_on_hyphens=False,
                break_long_words=False,
            )
        print(text)


def _width() -> int | None:
    fixed = sys.stdout.isatty() or "COLUMNS" in os.environ
    return shutil.get_terminal_size().columns if fixed else None
