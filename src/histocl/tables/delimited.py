"""The lines of a CSV or TSV file."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path

from histocl.errors import HistoclError
from histocl.tables.sheet import Lines, tidy_lines

SEPARATORS = ",\t;|"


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
