"""`stain`: write a copy of a set of tiles in five stain domains."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from histocl.base.errors import HistoclError, counted, listing
from histocl.base.progress import track
from histocl.base.runtime import derive_seed
from histocl.base.writing import replacing, require_empty, write_text
from histocl.data.paths import PathLike
from histocl.data.splits import deal, shuffled
from histocl.data.tables.rows import Row
from histocl.data.tables.sheet import Columns
from histocl.data.tables.table import Table, read_table
from histocl.data.tables.write import write_csv
from histocl.report.figures import contact_sheet
from histocl.slides.stain import Domain, domains, normalise, restain
from histocl.slides.tiles import read_tile, tile_exists, tile_key

_RECIPE = "stain.json"
_CLASSES_SHOWN = 10


def stain(
    table: PathLike,
    out: PathLike,
    *,
    macenko: bool = False,
    shift: bool = True,
    printed_fading: bool = False,
    seed: int = 0,
    columns: Columns | None = None,
) -> Path:
    """Deal each class of each split into five domains, and write each tile in its domain.

    Returns the new table, which has a column ``domain``; ``contact-sheet.png`` lies beside it.
    ``macenko`` normalises the tiles first; without ``shift``, all stay in the first domain. A
    second call writes only what is missing.
    """
    found, folder = read_table(Path(table), columns or Columns()), Path(out)
    if not found.of_tiles:
        raise HistoclError(f"{found.name} lists slides. Stains are shifted in tiles: list those.")
    if absent := [row.id for row in found.rows if not tile_exists(found.folder / row.id)]:
        raise HistoclError(
            f"{found.name}: {counted(len(absent), 'tile')} missing: {listing(absent)}."
        )
    _claim(
        folder, {"macenko": macenko, "shift": shift, "printed_fading": printed_fading, "seed": seed}
    )

    def draw(row: Row, domain: Domain) -> np.ndarray:
        path = found.folder / row.id
        tile = normalise(read_tile(path)) if macenko else read_tile(path)
        return restain(tile, domain, np.random.default_rng(derive_seed(seed, tile_key(path))))

    chosen = domains(printed_fading)[: None if shift else 1]
    parts = deal(found.rows, len(chosen), derive_seed(seed, "domains"))
    place = {row: number for number, part in enumerate(parts) for row in part}
    lines, sited = [], any(row.site for row in found.rows)
    copies: Counter[str] = Counter()
    for row in track(found.rows, "Shifting stains"):
        stem = f"domain-{place[row] + 1}/{tile_key(found.folder / row.id)}"
        copies[stem] += 1  # identical tiles stay rows of their own, so each needs a file
        name = f"{stem}.png" if copies[stem] == 1 else f"{stem}-{copies[stem]}.png"
        if not (folder / name).is_file():
            with replacing(folder / name) as temporary:
                image = Image.fromarray(draw(row, chosen[place[row]]))
                image.save(temporary, "PNG", compress_level=1)
        lines.append(_line(row, name, chosen[place[row]], sited))
    _show(found, chosen, draw, folder / "contact-sheet.png")
    write_csv(folder / "tiles.csv", [lines[0], *(line.values() for line in lines)])
    return folder / "tiles.csv"


def _claim(folder: Path, recipe: dict[str, object]) -> None:
    text, marker = json.dumps(recipe), folder / _RECIPE
    if marker.is_file():
        if marker.read_text(encoding="utf-8") != text:
            raise HistoclError(f"{folder}: its tiles were made with other options. Name a new one.")
    else:
        require_empty(folder)
    write_text(marker, text)


def _line(row: Row, path: str, domain: Domain, sited: bool) -> dict[str, str]:
    cells = {"path": path, "case_id": row.case, "task": row.task, "label": row.label}
    cells |= {"split": row.split, "domain": domain.name, "source": row.id}
    cells |= {"site": row.site} if sited else {}
    return {column: cell for column, cell in cells.items() if cell is not None}


def _show(
    table: Table, chosen: Sequence[Domain], draw: Callable[[Row, Domain], np.ndarray], path: Path
) -> None:
    """One tile of each class, in every domain."""
    picks = sorted({row.label: row for row in shuffled(table.rows, 0)}.items())[:_CLASSES_SHOWN]
    tiles = {domain.name: {label: draw(row, domain) for label, row in picks} for domain in chosen}
    with replacing(path) as temporary:
        temporary.write_bytes(contact_sheet(tiles))
