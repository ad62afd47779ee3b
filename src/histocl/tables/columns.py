"""The user's names for a table's columns."""

from dataclasses import astuple, dataclass, replace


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
