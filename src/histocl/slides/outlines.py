"""Finding each slide's outlines in the folder that ``regions`` names."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from histocl.data.names import files_under, slide_id
from histocl.errors import HistoclError, counted, listing
from histocl.progress import log
from histocl.slides.regions import EXPORT, SUFFIXES, Regions, read_regions
from histocl.slides.slide_file import SlideFile

OutlineFiles = Mapping[str, list[Path]]


def outline_files(folder: Path) -> OutlineFiles:
    """The folder's files of outlines, by slide. Call it once for a run."""
    if not folder.is_dir():
        raise HistoclError(
            f"{folder}: there is no such folder. `regions=` takes a folder that holds"
            " <slide_id>.geojson or <slide_id>.xml for each slide."
        )
    files = defaultdict(list)
    for path in files_under(folder, SUFFIXES):
        files[_key(path.stem)].append(path)
    if not files:
        raise HistoclError(
            f"{folder}: the folder holds no file of type {' '.join(SUFFIXES)}. {EXPORT}"
        )
    return dict(files)


def regions_of(slide: SlideFile, files: OutlineFiles) -> Regions:
    """The outlines to give to `find_tiles`: for ``a.svs``, ``a.geojson``, ``a.svs.xml`` or so.

    A slide without outlines fails, since all of it would be a silent wrong answer.
    """
    named = files.get(_key(slide.id), [])
    if not named:
        raise HistoclError(
            f"{slide.id}: the folder of `regions=` holds no {slide.id}.geojson or .xml. Add it, or"
            " leave this slide out."
        )
    suffix = min((path.suffix.lower() for path in named), key=SUFFIXES.index)
    found = [path for path in named if path.suffix.lower() == suffix]
    if found[1:]:
        raise HistoclError(f"{slide.id}: {listing(found)} all outline it. Keep one.")
    regions = read_regions(found[0])
    if others := [path.name for path in named if path not in found]:
        log.info("%s is read, and not %s.", regions.name, listing(others))
    if regions.outranked:
        objects = counted(regions.outranked, "object")
        log.info("%s: passed over %s beside the outlines, such as cells.", regions.name, objects)
    if regions.arealess:
        shapes = counted(regions.arealess, "shape")
        log.warning("%s: passed over %s without an area, such as points.", regions.name, shapes)
    return regions


def _key(name: str) -> str:
    return slide_id(name).casefold().removesuffix(".ome")
