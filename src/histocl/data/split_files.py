"""CLAM's split files: three ragged columns of ids, or ids down the side with True and False."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from histocl.data.problems import SKIP_MISSING, Problem, error, warning
from histocl.data.row_checks import with_near_misses
from histocl.data.rows import SPLITS, Row, slide_name, tidy_id
from histocl.data.sheets import Sheet, read_sheet
from histocl.errors import HistoclError, counted, listing

_YES, _NO = ("true", "1", "1.0"), ("false", "0", "0.0", "")


def apply_splits(
    rows: Sequence[Row], path: Path, of_tiles: bool
) -> tuple[list[Row], list[Problem]]:
    """The rows that the file names, by their own id or their patient's, each with its split."""
    sheet = read_sheet(path, ["train", "training"], 1, "Give one of CLAM's split files.")
    sides, found = defaultdict(set), []
    for name, split in _entries(sheet):
        sides[tidy_id(name) if of_tiles else slide_name(name)].add(split)
    named = {row: next((n for n in (row.id, row.case) if n in sides), "") for row in rows}
    unknown = sorted(sides.keys() - {n for row in rows for n in (row.id, row.case)})
    strangers = listing(with_near_misses(unknown, [row.id for row in rows]))
    if not any(named.values()):
        raise HistoclError(
            f"{sheet.name}: none of its ids is in the table: {strangers or 'it has none'}. Give the"
            " split file that was made for this table."
        )
    if unknown:
        message = f"{sheet.name}: {counted(len(unknown), 'id')} not in the table: {strangers}."
        found.append(error(message, "Add their rows.", unknown, SKIP_MISSING))
    if twice := [name for name, splits in sides.items() if len(splits) > 1]:
        message = f"{sheet.name}: in more than one split: {listing(twice)}."
        found.append(error(message, "Keep each in one.", twice))
    if unused := [row.id for row in rows if not named[row]]:
        message = (
            f"{sheet.name} does not name {counted(len(unused), 'row')}, which will not be used"
        )
        found.append(warning(f"{message}: {listing(unused)}.", unused))
    return [replace(row, split=min(sides[named[row]])) for row in rows if named[row]], found


def _entries(sheet: Sheet) -> Iterator[tuple[str, str]]:
    """(id, split) pairs."""
    titles = [title for title in sheet.header if title.casefold() in SPLITS]
    others = [place for place, title in enumerate(sheet.header) if title not in titles]
    if any(sheet.header[place] for place in others[1:]):
        raise HistoclError(
            f"{sheet.name}: a split file has the columns train, val and test, and at most one more."
            " If the table itself has a column of splits, name it with --split-column."
        )
    columns = [(SPLITS[title.casefold()], sheet.column(title) or []) for title in titles]
    flags = all(cell.casefold() in _YES + _NO for _, cells in columns for cell in cells)
    for split, cells in columns:
        for cell, (_, line) in zip(cells, sheet.lines, strict=True):
            if not (flags and others):
                yield from [(cell, split)] if cell else []
            elif cell.casefold() in _YES:
                yield next((line[p] for p in others if p < len(line) and line[p]), ""), split
