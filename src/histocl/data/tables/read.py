"""Finding the table in a text file, a workbook, a Parquet file or a DataFrame."""

import csv
import io
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from histocl.base.errors import HistoclError, UsageError, listing
from histocl.data.problems import error, raise_or_warn, warning
from histocl.data.tables.frames import (
    cell_text,
    column_text,
    is_frame,
    read_parquet,
    titled_columns,
)
from histocl.data.tables.sheet import Lines, Sheet, column_key, tidy_lines

if TYPE_CHECKING:
    from pandas import DataFrame

SEPARATORS = ",\t;|"
_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
TableLike = Union[str, os.PathLike[str], "DataFrame"]

FRAME = "the DataFrame"
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *_WORKBOOKS, *_OTHER_WORKBOOKS)
_TOTAL = re.compile(
    r"((grand |sub)?totals?|sum|summe|gesamt)( (slides|cases|patients|rows))?\s*([:(=].*)?", re.I
)
_COUNT = re.compile(r"|-|(n ?= ?)?[-+]?\d[\d.,%e+-]*( \w+)?", re.I)


def read_text(path: Path) -> str:
    """A UTF-8 file's text."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as fault:
        line = len((fault.object[: fault.start] + b".").splitlines())
        raise HistoclError(
            f"{path.name}, line {line}: the text is not UTF-8 (byte"
            f" 0x{fault.object[fault.start]:02x}). Save the file again as UTF-8; in Excel, choose"
            " Save As, then 'CSV UTF-8'."
        ) from fault


def find_separator(text: str, is_header: Callable[[list[str]], bool]) -> tuple[str, str]:
    """The separator that makes a header of a line, and that line; or else the commonest."""
    for line in io.StringIO(text):
        for separator in SEPARATORS:
            if is_header([cell.strip().strip('"') for cell in line.split(separator)]):
                return separator, line.rstrip("\n")
    return max(SEPARATORS, key=text.count), ""


@lru_cache(maxsize=2)  # each of a table's tasks may read it through other columns
def split_lines(text: str, separator: str, header: str) -> tuple[Lines, list[int]]:
    """The rows, each with the number of its first line; and the numbers of those badly quoted."""
    mark, least = re.escape(separator), header.rstrip(separator).count(separator)
    # A comma in a note has a space after it, and one between cells has not.
    between = re.compile(mark + ("" if f"{separator} " in header else "(?! )"))
    source = io.StringIO(re.sub(rf'" +(?={mark}|$)', '"', text, flags=re.MULTILINE))
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
    rows: Lines = []
    broken: list[int] = []
    while True:
        number = reader.line_num + 1
        try:
            cells = next(reader)
        except csv.Error:
            broken.append(number)
            continue
        except StopIteration:
            return tidy_lines(rows), broken
        # Two ditto marks make one cell of all that stands between them.
        joins_rows = any("\n" in cell and len(between.findall(cell)) >= least for cell in cells)
        if joins_rows or (separator in cells and len(cells) <= least):
            broken.append(number)
        elif cells != ["```"]:  # the fence of a table that was pasted
            rows.append((number, cells))


@lru_cache(maxsize=2)
def worksheet_lines(name: str, content: bytes, wanted: str | None) -> dict[str, Lines]:
    """By title, a workbook's worksheet that is ``wanted``, or all that are not empty."""
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles
            book = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
    except Exception as fault:  # damaged bytes make the reader raise almost anything
        raise HistoclError(
            f"{name}: the file is no .xlsx workbook, or it is damaged or has a password. Save it"
            " again as .xlsx or as 'CSV UTF-8'."
        ) from fault
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if wanted is None:
        return {title: lines for title, sheet in sheets.items() if (lines := _lines(sheet))}
    for title, sheet in sheets.items():
        if title.strip().casefold() == wanted.strip().casefold():
            return {title: _lines(sheet)}
    raise HistoclError(
        f"{name}: there is no worksheet '{wanted}'. Pick one with `Columns(sheet=)`:"
        f" {listing(sheets, 20)}."
    )


def _lines(worksheet: Any) -> Lines:
    rows: dict[int, dict[int, str]] = defaultdict(dict)
    # `iter_rows` would make a cell for every place up to the last one that is merely formatted.
    for (row, column), cell in worksheet._cells.items():
        if text := cell_text(cell.value).strip():
            rows[row][column] = text
    for merged in worksheet.merged_cells.ranges:
        if text := rows.get(merged.min_row, {}).get(merged.min_col, ""):
            for row in filter(rows.__contains__, range(merged.min_row, merged.max_row + 1)):
                rows[row][merged.min_col] = text
    used = sorted({column for cells in rows.values() for column in cells})
    return tidy_lines((row, (rows[row].get(c, "") for c in used)) for row in sorted(rows))


def as_path(table: TableLike) -> Path | None:
    """The path of a table that exists, or None for a DataFrame."""
    if is_frame(table):
        return None
    if not isinstance(table, str | os.PathLike):
        raise UsageError(f"A table is a path or a pandas DataFrame, not a {type(table).__name__}.")
    if not os.path.exists(table):  # noqa: PTH110 (Path.exists raises where it may not look)
        raise HistoclError(f"{table}: there is no such table or folder.")
    return Path(table)


def read_sheet(table: TableLike, anchors: Collection[str], least: int, remedy: str) -> Sheet:
    """`scan_sheet`, but a table with an error is refused."""
    sheet = scan_sheet(table, Header(anchors, least, remedy))
    raise_or_warn(sheet.problems)
    return replace(sheet, problems=[])


@dataclass(frozen=True)
class Header:
    """How to know the header: it has ``least`` cells or more, and one of the ``anchors``."""

    anchors: Collection[str]
    least: int
    remedy: str

    def find(self, name: str, lines: Lines) -> Sheet | None:
        """The table under the first such line. A header that is repeated is no row."""
        for place, (_, cells) in enumerate(lines):
            if (anchor := self.place_in(cells)) is None:
                continue
            below = lines[place + 1 :]
            # Of a header of two rows, where merged cells span both, the lower has the names.
            if below and below[0][1][anchor : anchor + 1] == [cells[anchor]] != [""]:
                cells = max(cells, below[0][1], key=lambda line: sum(map(bool, line)))
                below = below[1:]
            return Sheet(name, cells, [line for line in below if line[1] != cells])
        return None

    def place_in(self, cells: list[str]) -> int | None:
        """The place of the anchor, if these cells are the header."""
        if len(cells) < self.least:
            return None
        keys = list(map(column_key, cells))
        return next((keys.index(key) for key in self._keys if key in keys), None)

    def missing(self, name: str, readings: Collection[Lines]) -> HistoclError:
        """The error for a table that has none."""
        widest = max((cells for lines in readings for _, cells in lines), key=len, default=[])
        seen = (
            f"Its columns seem to be: {listing(filter(None, widest), 8)}."
            if widest
            else "It is empty."
        )
        return HistoclError(
            f"{name}: no header row has a column {' or '.join(list(self.anchors)[:4])}"
            f"{' beside the others' if self.least > 1 else ''}. {seen} {self.remedy}"
        )

    @cached_property
    def _keys(self) -> list[str]:
        return list(map(column_key, self.anchors))


def scan_sheet(
    table: TableLike, header: Header, worksheet: str | None = None, called: str = FRAME
) -> Sheet:
    """Read a table. A line that cannot be read is left out, and named in the sheet's problems.

    ``called`` is a DataFrame's name in messages.
    """
    path = as_path(table)
    suffix = path.suffix.lower() if path else ""
    try:
        if is_frame(table):
            sheet = _from_frame(table, called, header)
        elif path and suffix == ".parquet":
            sheet = _from_frame(read_parquet(path), path.name, header)
        elif path and suffix in _WORKBOOKS:
            sheet = _from_workbook(path, header, worksheet)
        elif path and suffix not in _OTHER_WORKBOOKS:
            sheet = _from_text(path, header)
        else:
            raise HistoclError(f"{path}: histocl reads no {suffix} files. Save it as .xlsx.")
    except OSError as fault:
        raise HistoclError(
            f"{path}: the table cannot be read ({fault.strerror or fault})."
        ) from fault
    if worksheet is not None and suffix not in _WORKBOOKS:
        sheet.problems.append(
            warning(f"{sheet.name} is no workbook, so `Columns(sheet=)` was not used.")
        )
    return _without_total(sheet, header.place_in(sheet.header) or 0)


def _from_frame(frame: "DataFrame", name: str, header: Header) -> Sheet:
    columns = ([title, *column_text(values)] for title, values in titled_columns(frame))
    lines = tidy_lines(enumerate(zip(*columns, strict=True), start=-1))
    sheet = header.find(name, lines)
    if (
        not sheet
        and lines
        and "slide_id" in header.anchors
        and frame.index.inferred_type == "string"
    ):
        (number, titles), *rest = lines  # an index of text that has no name
        sheet = header.find(name, [(number, [titles[0] or "slide_id", *titles[1:]]), *rest])
    if not sheet:
        raise header.missing(name, [lines[:1]])
    return replace(sheet, unit="row")


def _from_text(path: Path, header: Header) -> Sheet:
    text = read_text(path)
    separator, titles = find_separator(text, lambda c: header.place_in(c) is not None)
    lines, broken = split_lines(text, separator, titles)
    sheet, problems = header.find(path.name, lines), []
    if broken:
        message = f'{path.name}, line {listing(broken)}: a quote (") is stray, or never closed.'
        problems.append(error(message, "Delete it, or write out what it stands for.", broken))
    if not sheet:
        raise_or_warn(problems if titles else [])
        raise header.missing(path.name, [lines])
    width = len(sheet.header)
    if titles.endswith(separator) and {len(cells) for _, cells in sheet.lines} == {width + 1}:
        return replace(sheet, header=[*sheet.header, ""], problems=problems)  # an untitled index
    if long := {number: len(cells) for number, cells in sheet.lines if len(cells) > width}:
        message = f"{sheet.at(long)}: {max(long.values())} cells under {width} column names."
        remedy = "Name every column, and quote a value that contains the separator."
        problems.append(error(message, remedy, long))
    return replace(sheet, lines=[ln for ln in sheet.lines if ln[0] not in long], problems=problems)


def _from_workbook(path: Path, header: Header, wanted: str | None) -> Sheet:
    readings = worksheet_lines(path.name, path.read_bytes(), wanted)
    found = {t: sheet for t, lines in readings.items() if (sheet := header.find(path.name, lines))}
    if not found:
        raise header.missing(path.name, readings.values())
    if len(found) > 1:
        raise HistoclError(
            f"{path.name}: {len(found)} worksheets hold such a table: {listing(found, 20)}. Save"
            " the right one alone, or pick the label table's with `Columns(sheet=)`."
        )
    ((title, sheet),) = found.items()
    if others := [other for other in readings if other != title]:
        message = (
            f"{path.name}: read the worksheet '{title}', and not {listing(map(repr, others))}."
        )
        sheet.problems.append(warning(message, others, "low"))
    return sheet


def _without_total(sheet: Sheet, anchor: int) -> Sheet:
    """A closing line of counts, with the word first or where an id belongs, is no row."""
    number, cells = sheet.lines[-1] if sheet.lines else (0, [])
    words = [place for place, cell in enumerate(cells) if not _COUNT.fullmatch(cell)]
    if len(words) != 1 or not _TOTAL.fullmatch(word := cells[words[0]]):
        return sheet
    is_value = sheet.cells_at(words[0]).count(word) > 1  # a label such as a total gastrectomy
    if is_value or (words[0] != anchor and any(cells[: words[0]])):
        return sheet
    note = warning(
        f"{sheet.at([number])}: left out the closing row '{word}'.", [str(number)], "low"
    )
    return replace(sheet, lines=sheet.lines[:-1], problems=[*sheet.problems, note])
