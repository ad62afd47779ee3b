"""A table's cells as text, and the names of its columns."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property

from histocl.base.errors import HistoclError, listing
from histocl.data.problems import Problem
from histocl.data.tables.write import without_guard

Lines = list[tuple[int, list[str]]]
"""Each row that is not empty: its number, and its cells up to the last that is filled."""


@dataclass(frozen=True, kw_only=True)
class Columns:
    """Other names for ``slide_id``, ``path``, ``label``, ``case_id``, ``task`` and ``split``.

    A column that is named here must exist. Naming ``path`` makes the table one of tiles. ``site``
    is by default the column of that name. Survival is read from ``time`` and either ``event``,
    where 1 is an event, or ``censored``, where 1 is none. ``sheet`` picks a workbook's worksheet.
    """

    id: str | None = None
    path: str | None = None
    label: str | None = None
    case: str | None = None
    task: str | None = None
    split: str | None = None
    site: str | None = None
    time: str | None = None
    event: str | None = None
    censored: str | None = None
    sheet: str | None = None


def titles_in_use(*namings: Columns) -> frozenset[str]:
    """The titles that these give to a role. No such column may be taken for a feature."""
    return frozenset(t for each in namings for t in astuple(replace(each, sheet=None)) if t)


def column_key(name: str) -> str:
    """``Slide ID``, ``slide-id`` and ``slide_id`` name the same column."""
    return re.sub(r"[\s_-]+", "", name.casefold())


def tidy_lines(rows: Iterable[tuple[int, Iterable[str]]]) -> Lines:
    """Numbered rows, without the spaces around cells and the empty cells at their ends."""
    lines = []
    for number, row in rows:
        cells = [without_guard(cell.strip()) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            lines.append((number, cells))
    return lines


@dataclass(frozen=True, slots=True, eq=False)
class Cells(Mapping[str, str]):
    """One line's text by `column_key`. All lines of a sheet share ``places``."""

    places: Mapping[str, int]
    line: list[str]

    def __getitem__(self, key: str) -> str:
        place = self.places[key]
        return self.line[place] if place < len(self.line) else ""

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)


@dataclass(frozen=True)
class Sheet:
    """A header, the lines under it, and the problems met in reading them.

    ``unit`` is what a line's number counts: a file's lines from 1, or a DataFrame's rows from 0.
    """

    name: str
    header: list[str]
    lines: Lines
    problems: list[Problem] = field(default_factory=list)
    unit: str = "line"

    @cached_property
    def places(self) -> dict[str, int]:
        """The place of each titled column, by `column_key`."""
        return {column_key(title): place for place, title in enumerate(self.header) if title}

    def has(self, name: str) -> bool:
        """Whether there is a column of this name."""
        return column_key(name) in self.places

    def cells_at(self, place: int) -> list[str]:
        """The cells of a column, by its place."""
        return [cells[place] if place < len(cells) else "" for _, cells in self.lines]

    def column(self, name: str) -> list[str] | None:
        """The cells of a column, or None if there is none of that name."""
        places = [i for i, cell in enumerate(self.header) if column_key(cell) == column_key(name)]
        if len(places) > 1:
            raise HistoclError(f"{self.name}: {len(places)} columns are named '{name}'. Keep one.")
        return self.cells_at(places[0]) if places else None

    def first_column(self, names: Iterable[str]) -> list[str] | None:
        """The cells of the first of these columns that there is."""
        return next((self.column(name) for name in names if self.has(name)), None)

    def at(self, numbers: Iterable[int]) -> str:
        """``t.csv, line 3, 8``, to open a message."""
        return f"{self.name}, {self.unit} {listing(numbers)}"

    def lacks(self, name: str, argument: str) -> str:
        """The message for a column that is not there, and that ``argument`` picks."""
        titles = listing(filter(None, self.header), 20) or "a folder of tiles has none"
        return f"{self.name}: there is no column '{name}'. Pick one with {argument}: {titles}."
