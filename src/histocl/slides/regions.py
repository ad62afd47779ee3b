"""The parts of a slide that someone outlined, and where on the slide they lie."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

import numpy as np

from histocl.base.errors import HistoclError, counted, listing
from histocl.base.progress import log
from histocl.data.fingerprint import same_mpp
from histocl.data.paths import slide_id, walk
from histocl.slides.annotations import Polygon, Shape, aperio_shapes, asap_shapes, geojson_shapes
from histocl.slides.discovery import SlideFile

SUFFIXES = (".geojson", ".json", ".xml")  # where a slide has several files, the first is read
EXPORT = "Export the annotations from QuPath with File > Export objects as GeoJSON."
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, SyntaxError)

Tool = Literal["QuPath", "ASAP", "ImageScope"]
OutlineFiles = Mapping[str, list[Path]]


class Layer(NamedTuple):
    """Areas, and what is cut out of them."""

    wanted: list[Polygon]
    cut: list[Polygon]


@dataclass(frozen=True)
class Regions:
    """Polygons in level-0 pixels, as their ``tool`` counts them, if it is known.

    ``arealess`` counts the points and lines in the file, and ``outranked`` the cells, tiles and
    frames that gave way to annotations. ``mpp`` is that of the image they were drawn on, if stated.
    """

    name: str
    layers: list[Layer]
    arealess: int
    outranked: int
    tool: Tool | None
    mpp: float | None

    def digest(self) -> str:
        """A hash of the shapes alone, so that saving the file again changes nothing."""
        kinds = [
            sorted([ring.tolist() for ring in polygon] for polygon in polygons)
            for layer in self.layers
            for polygons in layer
        ]
        return hashlib.sha256(json.dumps(kinds).encode()).hexdigest()[:16]

    def origin(self, bounds: tuple[int, int, int, int], mpp: float) -> tuple[int, int]:
        """The corner of a slide's bounds in the outlines' pixels. Another slide's are refused.

        QuPath counts from that corner, and ASAP from the whole image's, as OpenSlide does.
        """
        x, y, width, height = bounds
        if self.mpp and not same_mpp(self.mpp, mpp):
            raise HistoclError(
                f"{self.name}: the outlines were drawn on an image at {self.mpp:.3g} µm/px, and the"
                f" slide has {mpp:.3g}. Use the scan that they were drawn on."
            )
        origins = {"QuPath": {(0, 0)}, "ASAP": {(x, y)}}.get(self.tool or "", {(0, 0), (x, y)})
        fitting = [origin for origin in origins if self._lie_on(origin, (width, height))]
        if not fitting:
            raise HistoclError(
                f"{self.name}: an outline lies outside the slide's {width:,} x {height:,} pixels."
                " Check that the outlines were drawn on this slide, and are in its level-0 pixels."
            )
        if fitting[1:] or (self.tool == "ImageScope" and (x or y)):  # it may turn such a slide
            raise HistoclError(
                f"{self.name}: the scanned area starts at ({x}, {y}), and the file does not say"
                f" which corner its outlines count from. Check them on the slide. {EXPORT}"
            )
        return fitting[0]

    def _lie_on(self, corner: tuple[int, int], size: tuple[int, int]) -> bool:
        """Whether each outline has its middle on the slide, or surrounds all of it."""
        for layer in self.layers:
            for ring, *_ in layer.wanted:
                low, high = (ring.min(0) - corner) / size, (ring.max(0) - corner) / size
                if not ((abs(low + high - 1) <= 1) | ((low <= 0) & (high >= 1))).all():
                    return False
        return True

    def mask(
        self, shape: tuple[int, ...], shrink: float, origin: tuple[int, int] = (0, 0)
    ) -> np.ndarray:
        """``shape`` booleans, one for each ``shrink`` pixels: whether its centre is inside."""
        found = np.zeros(shape, bool)
        for layer in self.layers:
            inside = np.zeros(shape, bool)
            for polygons, value in ((layer.wanted, True), (layer.cut, False)):
                for polygon in polygons:
                    _paint(inside, [(ring - origin) / shrink for ring in polygon], value)
            found |= inside
        return found


def read_regions(path: Path) -> Regions:
    """From GeoJSON, or from ASAP's or Aperio's XML."""
    xml = path.suffix.lower() == ".xml"
    try:
        shapes, tool, mpp = _read_xml(path) if xml else _read_geojson(path)
    except _MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        kind = "ASAP's or Aperio's XML" if xml else "GeoJSON of a slide"
        raise HistoclError(f"{path.name}: this is not {kind} ({cause}). {EXPORT}") from error
    rank = min((shape.rank for shape in shapes if not shape.cut), default=0)
    counting = [shape for shape in shapes if shape.rank <= rank]
    layers = {shape.layer: Layer([], []) for shape in counting if shape.polygons and not shape.cut}
    if not layers:
        only = ", only parts to leave out" if any(s.cut and s.polygons for s in shapes) else ""
        raise HistoclError(f"{path.name}: the file outlines no area{only}. Outline what to keep.")
    for shape in counting:
        # A layer that outlines nothing of its own can only mean to cut the others.
        for layer in [layers[shape.layer]] if shape.layer in layers else layers.values():
            (layer.cut if shape.cut else layer.wanted).extend(shape.polygons)
    arealess = sum(not shape.polygons for shape in counting)
    return Regions(path.name, [*layers.values()], arealess, len(shapes) - len(counting), tool, mpp)


def _read_geojson(path: Path) -> tuple[list[Shape], Tool | None, float | None]:
    shapes = list(geojson_shapes(json.loads(path.read_bytes())))
    return shapes, "QuPath" if any(shape.by_qupath for shape in shapes) else None, None


def _read_xml(path: Path) -> tuple[list[Shape], Tool | None, float | None]:
    root = ElementTree.fromstring(path.read_bytes())
    if root.tag == "ASAP_Annotations":
        return list(asap_shapes(root)), "ASAP", None
    if root.tag == "Annotations":
        mpp = float((root.get("MicronsPerPixel") or "0").replace(",", "."))
        return list(aperio_shapes(root)), "ImageScope", mpp or None
    raise ValueError(f"it starts with <{root.tag}>")


def _paint(mask: np.ndarray, polygon: Polygon, value: bool) -> None:
    """A centre is inside if an odd number of edges lie to its left, which leaves the holes out.

    Pillow would also fill each pixel that the outline touches, and so enlarge every region.
    """
    starts = np.concatenate(polygon) - 0.5
    ends = np.concatenate([np.roll(ring, -1, 0) for ring in polygon]) - 0.5
    corners = np.ceil([starts.min(0), starts.max(0)]).clip(0, mask.shape[::-1]).astype(int)
    (left, top), (right, bottom) = corners
    for row in range(top, bottom):
        crossing = (starts[:, 1] <= row) != (ends[:, 1] <= row)
        (x0, y0), (x1, y1) = starts[crossing].T, ends[crossing].T
        edges = np.sort(x0 + (row - y0) / (y1 - y0) * (x1 - x0))
        odd = edges.searchsorted(np.arange(left, right), "right") % 2 == 1
        mask[row, left:right][odd] = value


def outline_files(folder: Path) -> OutlineFiles:
    """The folder's files of outlines, by slide. Call it once for a run."""
    if not folder.is_dir():
        raise HistoclError(
            f"{folder}: there is no such folder. `regions=` takes a folder that holds"
            " <slide_id>.geojson or <slide_id>.xml for each slide."
        )
    files = defaultdict(list)
    for path in walk(folder, SUFFIXES)[0]:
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
    return slide_id(name).casefold()
