"""Split files: CLAM's ragged columns of ids, or ids down the side with their splits or flags."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from histocl.base.errors import HistoclError, counted, listing
from histocl.data.classes import spelling_key
from histocl.data.problems import SKIP_MISSING, Problem, error, raise_errors, warning
from histocl.data.tables.patients import CASE_NAMES
from histocl.data.tables.read import Header, TableLike, scan_sheet
from histocl.data.tables.row_checks import with_near_misses
from histocl.data.tables.rows import Row, means_none, slide_name, split_name, tidy_id, tidy_value
from histocl.data.tables.sheet import Sheet

_YES = ("true", "1", "yes", "y", "x", "wahr", "vrai")
_NO = ("false", "0", "no", "n", "", "falsch", "faux")
_ID_NAMES = ("slide_id", "path", "filename", "wsi", *CASE_NAMES)
_HEADER = Header(["train", "training", "split", *_ID_NAMES], 1, "Give one of CLAM's split files.")


def apply_splits(
    rows: Sequence[Row], splits: TableLike, of_tiles: bool
) -> tuple[list[Row], list[Problem]]:
    """The rows that the file names, all by their own ids or all by their patients'."""
    sheet = scan_sheet(splits, _HEADER, called="the DataFrame of splits")
    tidy, ids = tidy_id if of_tiles else slide_name, {row.id for row in rows}
    cases = {spelling_key(row.case): row.case for row in rows}

    def as_case(name: str) -> str:
        return cases.get(spelling_key(tidy_value(name)), "")

    listed, found = _entries(sheet, lambda name: tidy(name) in ids or bool(as_case(name)))
    entries = [(tidy(name), split) for name, split in listed]
    as_cases = [
        (as_case(name) or as_case(tidy(name)) or tidy(name), split) for name, split in listed
    ]
    readings = [
        _match(entries, {r: r.id for r in rows}),
        _match(as_cases, {r: r.case for r in rows}),
    ]
    (sides, named), (others, by_patient) = readings
    counts = [len(set(matched.values()) - {""}) for _, matched in readings]
    if counts[0] == counts[1] and any(
        sides.get(named[r]) != others.get(by_patient[r]) for r in rows
    ):
        raise HistoclError(
            f"{sheet.name}: its ids fit both the slides and the patients, with other outcomes. Put"
            " the split in a column of the table."
        )
    sides, named = readings[counts[1] > counts[0]]
    unknown = sorted(sides.keys() - set(named.values()))
    strangers = listing(with_near_misses(unknown, [row.id for row in rows]))
    if not any(named.values()):
        raise_errors(found)
        raise HistoclError(
            f"{sheet.name}: none of its ids is in the table: {strangers or 'it has none'}. Give the"
            " split file that was made for this table."
        )
    if unknown:
        message = f"{sheet.name}: {counted(len(unknown), 'id')} not in the table: {strangers}."
        found.append(error(message, "Add their rows.", unknown, SKIP_MISSING))
    if twice := [name for name, each in sides.items() if len(each) > 1]:
        message = f"{sheet.name}: in more than one split: {listing(twice)}."
        found.append(error(message, "Keep each in one.", twice))
    if unused := [row.id for row in rows if not named[row]]:
        message = (
            f"{sheet.name} does not name {counted(len(unused), 'row')}, which will not be used"
        )
        found.append(warning(f"{message}: {listing(unused)}.", unused))
    return [replace(row, split=min(sides[named[row]])) for row in rows if named[row]], found


def fold_places(sheet: Sheet) -> list[int]:
    """The places of the columns that hold nothing but names of splits."""
    columns = (set(sheet.cells_at(place)) for place in range(len(sheet.header)))
    return [
        place
        for place, cells in enumerate(columns)
        if all(split_name(cell) is not None for cell in cells) and any(map(split_name, cells))
    ]


def unused_folds(sheet: Sheet) -> list[Problem]:
    """A warning of such columns, for a table whose rows have no split."""
    folds = [sheet.header[place] for place in fold_places(sheet)]
    message = (
        f"{sheet.name} has splits in {listing(folds)}, but none was picked with `Columns(split=)`,"
        " so its rows have no split."
    )
    return [warning(message, folds)] if folds else []


def _match(
    entries: Sequence[tuple[str, str]], names: dict[Row, str]
) -> tuple[dict[str, set[str]], dict[Row, str]]:
    """Each entry's splits, and each row's entry or ``""``. pandas writes a ragged 13 as 13.0."""
    sides, known = defaultdict(set), set(names.values())
    for entry, split in entries:
        forms = (entry, entry.removesuffix(".0"))
        sides[next((form for form in forms if form in known), entry)].add(split)
    return dict(sides), {row: name if name in sides else "" for row, name in names.items()}


def _entries(
    sheet: Sheet, is_known: Callable[[str], bool]
) -> tuple[list[tuple[str, str]], list[Problem]]:
    """(id, split) pairs. Columns that hold neither, such as labels, play no part."""
    sides = {place: side for place, title in enumerate(sheet.header) if (side := split_name(title))}
    if not sides:
        return _from_one_column(sheet, is_known)
    cells = [(side, sheet.column(sheet.header[place]) or []) for place, side in sides.items()]
    are_flags = all(tidy_value(c).casefold() in _YES + _NO for _, column in cells for c in column)
    if not are_flags or len(sides) == len(sheet.header):
        pairs = [
            (c, side)
            for side, column in cells
            for c in column
            if c and (is_known(c) or not means_none(c))
        ]
        return pairs, list(sheet.problems)
    names = _id_column(sheet, sides, is_known)
    return [
        (name, side)
        for side, column in cells
        for name, flag in zip(names, column, strict=True)
        if tidy_value(flag).casefold() in _YES
    ], list(sheet.problems)


def _from_one_column(
    sheet: Sheet, is_known: Callable[[str], bool]
) -> tuple[list[tuple[str, str]], list[Problem]]:
    places = [sheet.places["split"]] if sheet.has("split") else fold_places(sheet)
    if len(places) != 1:
        raise HistoclError(
            f"{sheet.name}: a split file has the columns train, val and test, or one column of"
            f" splits, but this has: {listing(filter(None, sheet.header), 20)}. If the table itself"
            " has a column of splits, name it with `Columns(split=)`."
        )
    sides = list(map(split_name, sheet.cells_at(places[0])))
    odd = [number for (number, _), side in zip(sheet.lines, sides, strict=True) if side is None]
    fault = error(f"{sheet.at(odd)}: the split is unknown.", "Use train, val or test.", odd)
    pairs = zip(_id_column(sheet, places, is_known), sides, strict=True)
    return [(name, side) for name, side in pairs if side], sheet.problems + ([fault] if odd else [])


def _id_column(sheet: Sheet, taken: Collection[int], is_known: Callable[[str], bool]) -> list[str]:
    """The column that is titled as ids are, or else the one that has most of the table's."""
    if (titled := sheet.first_column(_ID_NAMES)) is not None and any(map(is_known, titled)):
        return titled
    others = [sheet.cells_at(place) for place in range(len(sheet.header)) if place not in taken]
    counts = [sum(map(is_known, set(column))) for column in others]
    best = {
        tuple(column) for column, count in zip(others, counts, strict=True) if count == max(counts)
    }
    if len(best) > 1 and max(counts):
        raise HistoclError(f"{sheet.name}: two columns could hold the ids. Title one slide_id.")
    return others[counts.index(max(counts))] if others else [""] * len(sheet.lines)
