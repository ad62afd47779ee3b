"""A list of slides, each with its µm per pixel if the user knows it."""

from collections import defaultdict

from histocl.data.fingerprint import check_mpp
from histocl.errors import HistoclError, UsageError
from histocl.tables.numbers import parse_number
from histocl.tables.problems import error, settle
from histocl.tables.read import Header, TableLike, scan_sheet
from histocl.tables.rows import tidy_id, tidy_value

_NAMES = ("wsi", "path", "filename", "slide_id")


def read_slide_list(table: TableLike) -> dict[str, float | None]:
    """Each slide's name or path, with forward slashes, and its scale."""
    sheet = scan_sheet(table, Header(_NAMES, 1, "Add the header."))
    names = sheet.first_column(_NAMES) or []
    scales = sheet.column("mpp") or sheet.column("slide_mpp") or [""] * len(names)
    listed: dict[str, float | None] = {}
    faults = defaultdict(list)
    for (line, _), name, text in zip(sheet.lines, map(tidy_id, names), scales, strict=True):
        try:
            mpp = _mpp(tidy_value(text))
        except UsageError as fault:
            faults[str(fault)].append(line)
            continue
        if not name:
            faults["the row names no slide. Name one, or delete the row."].append(line)
        elif listed.setdefault(name, mpp) != mpp:
            faults[f"{name} is listed again with another mpp. Keep one."].append(line)
    errors = [error(f"{sheet.at(lines)}: {fault}", "", lines) for fault, lines in faults.items()]
    settle(sheet.problems + errors)
    if not listed:
        raise HistoclError(f"{sheet.name}: the list names no slide.")
    return listed


def _mpp(text: str) -> float | None:
    if text.casefold() in ("", "none"):
        return None
    if (mpp := parse_number(text)) is None:
        raise UsageError(f"mpp is '{text}'. Give a bare number, as 0.25.")
    check_mpp(mpp, "mpp")
    return mpp
