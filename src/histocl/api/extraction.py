"""`extract`: from whole slide images to feature files."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from histocl.api.paths import PathLike, gather, require_file
from histocl.data.fingerprint import Scale
from histocl.data.names import SLIDE_SUFFIXES, slide_id
from histocl.errors import HistoclError, counted, listing
from histocl.progress import log
from histocl.runtime import Runtime
from histocl.slides.embedding import finished_tiles, write_features
from histocl.slides.encoders import Encoder
from histocl.slides.reader import Slide, check_mpp
from histocl.slides.tiling import checked_scale


@dataclass(frozen=True, kw_only=True)
class Extraction:
    """What became of one slide. ``skipped`` means that its file was already there, made just so."""

    slide_id: str
    status: Literal["ok", "skipped", "error"]
    path: Path | None = None
    tiles: int | None = None
    error: str | None = None


def extract(
    slides: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    encoder: str,
    mpp: float = 0.5,
    tile: int = 224,
    slide_mpp: float | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> list[Extraction]:
    """Write ``out/<slide_id>.h5`` for each slide, or each slide under a folder.

    Tiles are ``tile`` pixels a side at ``mpp`` µm per pixel. ``slide_mpp`` replaces the scale that
    the slides state. A slide that fails is reported in its result, and the others go on.
    """
    runtime = Runtime.choose(device, precision)
    scale = checked_scale(mpp, tile)
    check_mpp(slide_mpp, "--slide-mpp")
    paths = gather(slides, SLIDE_SUFFIXES)
    _refuse_shared_names(paths)
    Path(out).mkdir(parents=True, exist_ok=True)
    network = Encoder(encoder, runtime)
    results = []
    for number, path in enumerate(paths, start=1):
        try:
            result, note = _extract_one(path, Path(out), network, scale, slide_mpp)
            log.info("%d/%d %s: %s", number, len(paths), path.name, note)
        except HistoclError as error:
            result = Extraction(slide_id=slide_id(path.name), status="error", error=str(error))
            log.error("%s", error)
        results.append(result)
    return results


def _extract_one(
    path: Path, out: Path, encoder: Encoder, scale: Scale, slide_mpp: float | None
) -> tuple[Extraction, str]:
    require_file(path)
    name = slide_id(path.name)
    target = out / f"{name}.h5"
    with closing(Slide(path, slide_mpp)) as slide:
        if (tiles := finished_tiles(slide, scale, encoder, target)) is not None:
            return Extraction(
                slide_id=name, status="skipped", path=target, tiles=tiles
            ), "done before"
        tiles = write_features(slide, scale, encoder, target)
    note = f"{counted(tiles, 'tile')} at {scale.mpp:.3g} µm/px, from a scan at {slide.mpp:.3g}"
    return Extraction(slide_id=name, status="ok", path=target, tiles=tiles), note


def _refuse_shared_names(paths: list[Path]) -> None:
    named = defaultdict(list)
    for path in paths:
        named[slide_id(path.name).casefold()].append(path)  # some file systems ignore case
    for twins in named.values():
        if len(twins) > 1:
            raise HistoclError(
                f"{listing(twins)}: these slides would share one feature file. Rename them, or"
                " extract them into different folders."
            )
