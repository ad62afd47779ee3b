"""Which patients a model has met, and in which role."""

from collections.abc import Iterable

from histocl.base.records import Record
from histocl.data.classes import spelling_key

Identity = tuple[str, str]
"""(the id of a slide or tile, its patient)."""

ROLES = ("train", "val", "test")


class LedgerRow(Record):
    """What it takes to teach a training or validation row again.

    ``digest`` is a hash of its input, and ``path`` is a tile's, as its table gave it. ``content``
    is a hash that a copy in another tile order or in float16 shares; tiles and format 2 have none.
    """

    label: str
    digest: str
    site: str = ""
    outcome: tuple[float, ...] = ()
    path: str | None = None
    content: str = ""


def as_read_today(key: str) -> str:
    """A stored id. Format 1 kept the ``.ome`` of ``a.ome.tif``."""
    return key.removesuffix(".ome")


class PatientSet:
    """Slides and patients that played one role. Either of the two marks a later row as known."""

    def __init__(self, members: Iterable[Identity]) -> None:
        pairs = list(members)
        self._ids = {as_read_today(key) for key, _ in pairs}
        self._cases = {spelling_key(case) for _, case in pairs}

    def __contains__(self, identity: Identity) -> bool:
        return as_read_today(identity[0]) in self._ids or spelling_key(identity[1]) in self._cases

    def patients_among(self, others: Iterable[Identity]) -> list[str]:
        """The patients of those ``others`` that are known."""
        return sorted({case for key, case in others if (key, case) in self})
