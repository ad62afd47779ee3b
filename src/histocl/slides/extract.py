"""`extract`: from whole slide images to feature files, with a table of what became of each."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from histocl.base.errors import HistoclError, check_count, counted, listing
from histocl.base.process import exit_on_sigterm
from histocl.base.progress import log
from histocl.base.workers import Workers, as_failure
from histocl.data.paths import PathLike
from histocl.data.tables.read import TableLike, read_sheet
from histocl.data.tables.write import write_csv
from histocl.slides.encoders.encoder import full_name
from histocl.slides.extract_job import Done, EncoderChoice, Job, Order, carry_out, release_encoder
from histocl.slides.regions import OutlineFiles, outline_files, regions_of
from histocl.slides.selection import Input, select
from histocl.slides.tiling import checked_scale

_COLUMNS = (
    *("slide_id", "status", "tiles", "damaged_tiles", "slide_mpp", "error", "slide"),
    *("blurred_tiles", "left_out_tiles", "unread_tiles"),
)
_SECONDS_BETWEEN_SAVES = 2


@dataclass(frozen=True, kw_only=True)
class Extraction:
    """One slide's outcome. ``skipped`` means that its file was already there, made just so.

    ``path`` is the feature file, and ``slide_mpp`` the scan's µm per pixel. ``blurred_tiles``
    are among the ``tiles``. ``left_out_tiles`` are not glass, but were taken for ink or dirt.
    ``unread_tiles`` are the tissue's tiles beyond ``max_tiles``.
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
    unread_tiles: int | None = None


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
        if tuple(sheet.header) not in (_COLUMNS, _COLUMNS[:-1]):  # 0.2 wrote one column fewer
            raise HistoclError(f"{self._path}: this is not histocl's status table. {remedy}")
        return [cells + [""] * (len(_COLUMNS) - len(cells)) for _, cells in sheet.lines]


def extract(
    slides: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    encoder: str,
    mpp: float = 0.5,
    tile: int = 224,
    slide_mpp: float | None = None,
    slide_list: TableLike | None = None,
    regions: PathLike | None = None,
    icc: bool = False,
    max_tiles: int | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> list[Extraction]:
    """Write ``out/<slide_id>.h5`` and a mask picture for each slide, or each slide under a folder.

    Tiles are ``tile`` pixels a side at ``mpp`` µm per pixel. ``slide_mpp`` replaces the scale that
    the slides state. ``slide_list`` is a table that picks slides, and may give each its scale.
    ``regions`` is a folder with each slide's ``<slide_id>.geojson`` or ``.xml``, and only tiles
    inside those outlines are kept. ``icc`` applies each scan's colour profile. ``max_tiles`` are
    chosen evenly from all the tissue, and a later run that asks for more adds to the file.
    ``batch_size`` tiles are embedded at once: by default 128 on a GPU, and fewer if memory runs
    out. ``workers`` local processes, or the Dask cluster at the address ``scheduler``, share the
    slides. A slide that fails is reported in its result and in ``out/status.csv``, and the others
    go on.
    """
    pool, folder = Workers(workers, scheduler, device, precision), Path(out)
    scale = checked_scale(mpp, tile)
    check_count(max_tiles, "max_tiles")
    check_count(batch_size, "batch_size")
    inputs = select(slides, slide_list, slide_mpp, with_features=False)
    outlines = None if regions is None else outline_files(Path(regions))
    _require_writable(folder)
    choice = EncoderChoice(full_name(os.fspath(encoder)), device, precision, batch_size, bool(icc))
    table, twins = StatusTable(folder), _twins(inputs)
    results: dict[int, Extraction] = {}
    waiting: dict[Job, int] = {}

    def report(number: int, outcome: Done | HistoclError) -> None:
        results[number] = result = _describe(inputs[number], outcome, folder)
        table.add(result)
        _log(f"{len(results)}/{len(inputs)}", result, outcome, scale.mpp)

    with exit_on_sigterm():
        try:
            with pool.connected():
                order = Order.place(folder, scale, choice, max_tiles, pool.here)
                folder.mkdir(parents=True, exist_ok=True)
                for number, found in enumerate(inputs):
                    try:
                        job = _job(found, order, twins[found.id.casefold()], outlines)
                        outcome: Done | HistoclError | None = job.done_before()
                    except Exception as error:  # noqa: BLE001 (it costs this slide alone)
                        outcome = as_failure(error)
                    if outcome:
                        report(number, outcome)
                    else:
                        waiting[job] = number
                _announce_outdated(waiting)
                table.withdraw(job.target.source.id for job in waiting)
                for job, outcome in pool.run(carry_out, list(waiting)):
                    report(waiting[job], outcome)
        finally:
            release_encoder()
            for job in (job for job, number in waiting.items() if number not in results):
                with suppress(HistoclError, OSError):  # the run was stopped
                    if done := job.done_before():
                        report(waiting[job], done)
                job.tidy()
            table.save()
    return [results[number] for number in sorted(results)]


def _require_writable(out: Path) -> None:
    """Before the encoder is loaded, which may take minutes."""
    for folder in (out, out / "masks"):
        nearest = next(p for p in (folder, *folder.absolute().parents) if os.path.lexists(p))
        if not nearest.is_dir():
            raise HistoclError(f"{nearest}: this is no folder. Choose another `out=`.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise HistoclError(f"{nearest}: the folder is read-only. Choose another `out=`.")


def _twins(inputs: Sequence[Input]) -> dict[str, list[Path]]:
    named = defaultdict(list)
    for found in inputs:
        if found.slide:
            named[found.id.casefold()].append(found.slide.path)  # some file systems ignore case
    return named


def _job(found: Input, order: Order, twins: Sequence[Path], outlines: OutlineFiles | None) -> Job:
    if not found.slide:
        raise HistoclError(f"{found.id}: the list names this slide, but it was not found.")
    if twins[1:]:
        raise HistoclError(
            f"{found.id}: {listing(twins)} would share one feature file. Rename them, or pick one"
            " with `slide_list=`."
        )
    return order.job(found.slide, regions_of(found.slide, outlines) if outlines else None)


def _announce_outdated(jobs: Iterable[Job]) -> None:
    if names := [job.target.path.name for job in jobs if job.outdated]:
        log.warning(
            "%s %s made under an older rule for finding and reading tiles, and will be extracted"
            " again: %s. Each stays until its replacement is complete.",
            *(counted(len(names), "feature file"), "were" if names[1:] else "was", listing(names)),
        )


def _describe(found: Input, outcome: Done | HistoclError, out: Path) -> Extraction:
    slide = found.slide.path if found.slide else None
    if isinstance(outcome, HistoclError):
        named = re.search(rf"(?<![^\W_]){re.escape(found.id)}[.:]", str(outcome))
        error = str(outcome) if named else f"{found.id}: {outcome}"
        return Extraction(slide_id=found.id, status="error", slide=slide, error=error)
    return Extraction(
        slide_id=outcome.path.stem,
        status="ok" if outcome.fresh else "skipped",
        slide=slide,
        path=out / outcome.path.name,
        tiles=outcome.quality.tiles,
        damaged_tiles=outcome.quality.damaged,
        slide_mpp=outcome.quality.slide_mpp,
        blurred_tiles=outcome.quality.blurred,
        left_out_tiles=outcome.quality.left_out,
        unread_tiles=outcome.quality.unread,
    )


def _log(count: str, result: Extraction, outcome: Done | HistoclError, mpp: float) -> None:
    if isinstance(outcome, HistoclError):
        log.error("%s", result.error)
    elif outcome.fresh:
        name, tiles = result.slide_id, outcome.quality.counted()
        scanned = outcome.quality.slide_mpp
        log.info("%s %s: %s at %.3g µm/px, from a scan at %.3g", count, name, tiles, mpp, scanned)
        outcome.quality.warn(name)
