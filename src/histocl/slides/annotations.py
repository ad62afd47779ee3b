"""The shapes in annotation files: QuPath's GeoJSON, and ASAP's and Aperio's XML."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

_RANKS = {"tmacore": 1, "detection": 2, "cell": 2, "tile": 2}  # annotations have 0
_REGION_RANK = 1  # of QuPath's Region*, which frames an area of work and is no artefact
_PIXELS, _ONE = ("pixel", "pixels", "px"), ("1", "1.0")
_UNITS = {"unit": _PIXELS, "units": _PIXELS, "downsample": _ONE}
_FILE_UNITS = _UNITS | {"level": ("0",), "scale": _ONE}  # in a feature, these mean other things

Polygon = list[np.ndarray]
"""Its outer ring and then its holes, each ``[N, 2]`` as (x, y)."""


class Shape(NamedTuple):
    """One object. A point or a line has no ``polygons``.

    ``cut`` ones are taken out of their ``layer``. Of the others, only the lowest ``rank`` counts.
    """

    polygons: list[Polygon]
    cut: bool = False
    rank: int = 0
    layer: int = 0
    by_qupath: bool = False


def geojson_shapes(found: Any) -> Iterator[Shape]:
    """From a collection, a list of features, one feature or a bare geometry."""
    if isinstance(found, list):
        for each in found:
            yield from geojson_shapes(each)
        return
    properties, collection = found.get("properties") or {}, found["type"] == "FeatureCollection"
    for said in (found, properties, found.get("metadata")):
        if isinstance(said, dict):
            _refuse_other_units(said, _FILE_UNITS if collection else _UNITS)
    if collection:
        yield from geojson_shapes(found["features"])
        return
    old_id = str(found.get("id"))  # QuPath 0.2 has "PathCellObject" and the like here
    kind = properties.get("objectType") or properties.get("object_type")
    kind = str(kind or (old_id if old_id.endswith("Object") else "")).lower()
    kind = kind.removeprefix("path").removesuffix("object").replace("_", "")
    if kind != "root" and not properties.get("isMissing"):
        starred = {name for name in _class_names(properties) if name.endswith("*")}
        polygons = _polygons(found["geometry"] if found["type"] == "Feature" else found)
        rank = _RANKS.get(kind, _REGION_RANK if starred == {"Region*"} else 0)
        yield Shape(polygons, bool(starred - {"Region*"}), rank, by_qupath=bool(kind))
    yield from geojson_shapes(properties.get("childObjects") or [])


def _refuse_other_units(said: dict[str, Any], usual: dict[str, Any]) -> None:
    for key, value in said.items():
        if (allowed := usual.get(key.lower())) and value and str(value).lower() not in allowed:
            raise ValueError(f"it states {key} = {value}, and outlines must be in level-0 pixels")


def _class_names(properties: dict[str, Any]) -> list[str]:
    """A derived class is a list of names, or in older files ``Tumor: Artefact*``."""
    said = properties.get("classification") or ""
    if isinstance(said, dict):
        said = said.get("names") or said.get("name") or ""
    names = said if isinstance(said, list) else str(said).split(":")
    return [str(name).strip() for name in names]


def _polygons(geometry: Any) -> list[Polygon]:
    match geometry and geometry["type"]:
        case "Polygon":
            parts = [geometry["coordinates"]]
        case "MultiPolygon":
            parts = geometry["coordinates"]
        case "GeometryCollection":
            return [polygon for part in geometry["geometries"] for polygon in _polygons(part)]
        case _:
            return []
    return [[_ring([point[:2] for point in ring]) for ring in rings] for rings in parts if rings]


def asap_shapes(root: Element) -> Iterator[Shape]:
    """CAMELYON's groups for the healthy parts within a tumor's outline are cut out."""
    parents = {group.get("Name"): group.get("PartOfGroup") for group in root.iter("Group")}
    groups = defaultdict(list)
    for annotation in root.iter("Annotation"):
        groups[annotation.get("PartOfGroup")].append(annotation)
    used = {str(name).lower() for name in groups}
    holes = {"exclusion"}
    if used & {"_0", "_1", "tumor"}:
        holes.add("_2")
    if "metastases" in used:
        holes.add("normal")
    for group, annotations in groups.items():
        names: list[str] = []
        while group and group not in names:
            names.append(group)
            group = parents.get(group)
        cut = any(name.lower() in holes or name.endswith("*") for name in names)
        for annotation in annotations:
            points = sorted(annotation.iter("Coordinate"), key=lambda p: int(p.get("Order", 0)))
            kind = annotation.get("Type", "Polygon").lower()
            if kind in ("dot", "pointset", "measurement"):
                points = []
            yield Shape(_drawn(points, kind), cut)


def aperio_shapes(root: Element) -> Iterator[Shape]:
    """ImageScope numbers its kinds of shape, and HALO, which has the same layout, names them."""
    kinds = {"0": "polygon", "1": "rectangle", "2": "ellipse"}
    for layer, annotation in enumerate(root.iter("Annotation"), 1):
        for region in annotation.iter("Region"):
            kind = region.get("Type", "0").lower()
            kind = kinds.get(kind, kind)
            points = region.findall("Vertices/*") if kind in kinds.values() else []
            cut = region.get("NegativeROA", "0").lower() in ("1", "true")
            yield Shape(_drawn(points, kind), cut, layer=layer)


def _drawn(points: list[Element], kind: str) -> list[Polygon]:
    """A rectangle or an ellipse may be given by two opposite corners."""
    if len(points) < 2:
        return []
    ring = _ring([[point.attrib[axis].replace(",", ".") for axis in "XY"] for point in points])
    low, high = ring.min(0), ring.max(0)
    if kind == "ellipse" and len(ring) <= 4:
        turns = np.linspace(0, 2 * np.pi, 128, endpoint=False)
        ring = (low + high + (high - low) * np.stack([np.cos(turns), np.sin(turns)], 1)) / 2
    elif kind == "rectangle" and len(ring) == 2:
        ring = np.array([low, (high[0], low[1]), high, (low[0], high[1])])
    return [[ring]] if len(ring) > 2 else []


def _ring(points: Any) -> np.ndarray:
    ring = np.array(points, float)
    if ring.shape[1:] != (2,) or not (np.abs(ring) < 1e9).all():
        raise ValueError("a polygon's points are not pairs of pixels")
    return ring
