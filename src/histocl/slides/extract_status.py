"""What became of each slide: as a record, and as a table beside the feature files."""

import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from histocl.base.errors import HistoclError
from histocl.data.tables.read import read_sheet
from histocl.data.tables.write import write_csv

_FIRST_COLUMNS = ("slide_id", "status", "tiles", "damaged_tiles", "slide_mpp", "error", "slide")
_COLUMNS = (*_FIRST_COLUMNS, "blurred_tiles", "left_out_tiles")
_SECONDS_BETWEEN_SAVES = 2


@dataclass(frozen=True, kw_only=True)
class Extraction:
    """One slide's outcome. ``skipped`` means that its file was already there, made just so.

    ``path`` is the feature file, and ``slide_mpp`` the scan's µm per pixel. ``blurred_tiles``
    are among the ``tiles``. ``left_out_tiles`` are not glass, but were taken for ink or dirt.
    """

    slide_id: str
    status: Literal["ok", "skipped", "error"]
    slide: Path | None = None
    path: Path | None = None
    tiles: int | None = None
    damaged_tiles: int | None = None
    slide_mpp: float | None = None
    error: str | None = None
    blurred_tiles: int | None = None
    left_out_tiles: int | None = None


class StatusTable:
    """``status.csv``: the latest outcome of every slide that any run sent to a folder."""

    def __init__(self, out: Path) -> None:
        self._path = out / "status.csv"
        self._new: dict[str, list[list[Any]]] = {}
        self._unsaved, self._saved = set[str](), time.monotonic()
        self._read()  # so that a file of the user's is refused before the work

    def add(self, result: Extraction) -> None:
        """Replace this slide's row. The file follows soon, in case the run is killed outright."""
        status, slide = result.status.replace("skipped", "ok"), result.slide and str(result.slide)
        cells = {**vars(result), "status": status, "slide": slide}
        self._new.setdefault(result.slide_id.strip(), []).append([cells[name] for name in _COLUMNS])
        self._unsaved.add(result.slide_id.strip())
        if time.monotonic() - self._saved > _SECONDS_BETWEEN_SAVES:
            with suppress(OSError, HistoclError):  # the last save says so, when the work is done
                self.save()

    def withdraw(self, names: Iterable[str]) -> None:
        """Drop the rows that call these slides done, as they are about to be done again."""
        self.save({name.strip() for name in names})

    def save(self, undone: Collection[str] = ()) -> None:
        """Write the rows that were added, and keep the others."""
        if self._unsaved or (undone and self._path.exists()):
            with FileLock(self._path.with_name(".locks") / "status"):
                rows = [row for row in self._read() if row[0] not in self._unsaved]
                rows = [row for row in rows if row[0] not in undone or row[1] != "ok"]
                rows += [row for name in self._unsaved for row in self._new[name]]
                write_csv(self._path, [_COLUMNS, *sorted(rows, key=lambda row: row[0])])
        self._unsaved, self._saved = set(), time.monotonic()

    def _read(self) -> list[list[str]]:
        if not self._path.exists():
            return []
        remedy = "Move it, or choose another `out=`."
        sheet = read_sheet(self._path, ["slide_id"], 1, f"It is not histocl's table. {remedy}")
        if tuple(sheet.header) not in (_FIRST_COLUMNS, _COLUMNS):
            raise HistoclError(f"{self._path}: this is not histocl's status table. {remedy}")
        return [cells + [""] * (len(_COLUMNS) - len(cells)) for _, cells in sheet.lines]
