"""Extracting only what someone outlined."""

import json

import numpy as np
import pytest
from matplotlib.path import Path as Outline
from synthetic_slides import TISSUE, coords_of, write_slide

import histocl
from histocl import HistoclError
from histocl.data.fingerprint import Scale
from histocl.slides.reader import Slide
from histocl.slides.regions import read_regions
from histocl.slides.tiling import find_tiles


def box(x, y, width=224, height=224):
    return [[x, y], [x + width, y], [x + width, y + height], [x, y + height], [x, y]]


def polygon(*rings):
    return {"type": "Polygon", "coordinates": rings}


def feature(geometry, **properties):
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8-sig")
    return path


def outlined(regions):
    return (np.argwhere(regions.mask((4, 5), 224))[:, ::-1] * 224).tolist()


WHOLE, MIDDLE = box(224, 224, 672, 448), box(448, 224, 224, 448)
SIDES = [box(224, 224, 224, 448), box(672, 224, 224, 448)]


@pytest.mark.parametrize(
    "content",
    [
        {"type": "FeatureCollection", "features": [feature(polygon(WHOLE, MIDDLE))]},
        [feature(polygon(side)) for side in [*SIDES, SIDES[0]]],
        feature({"type": "MultiPolygon", "coordinates": [[side] for side in SIDES]}),
        {"type": "GeometryCollection", "geometries": [polygon(side[::-1]) for side in SIDES]},
        [feature(polygon(MIDDLE), classification={"name": "Ignore*"}), feature(polygon(WHOLE))],
        [feature(polygon(MIDDLE), objectType="detection"), *map(polygon, SIDES)],
        [feature(polygon(MIDDLE), classification={"name": "Artefact*"}), polygon(WHOLE)],
        [feature(polygon(MIDDLE), classification={"names": ["Tumor", "Fold*"]}), polygon(WHOLE)],
        [feature(polygon(WHOLE), classification={"name": "Region*"}), *map(polygon, SIDES)],
        [feature(polygon(side), classification={"name": "Region*"}) for side in SIDES],
        [feature(polygon(WHOLE), objectType="tile"), *map(polygon, SIDES)],
        [feature(polygon(side), objectType="tile") for side in SIDES],
        [feature(polygon(WHOLE)) | {"id": "PathTileObject"}, *map(polygon, SIDES)],
        feature(polygon(WHOLE), objectType="tmaCore", childObjects=[*map(polygon, SIDES)]),
    ],
)
def test_each_way_of_outlining_two_columns_gives_their_tiles(tmp_path, content):
    regions = read_regions(write(tmp_path / "a.geojson", content))
    assert outlined(regions) == [corner for corner in TISSUE if corner[0] != 448]


def asap(*shapes, groups=""):
    """Each shape is a group, a type and its points, which are written out of order."""

    def annotation(group, kind, ring):
        points = (f'<Coordinate X="{x},0" Y="{y}" Order="{n}"/>' for n, (x, y) in enumerate(ring))
        inside = f"<Coordinates>{''.join(sorted(points))}</Coordinates>"
        return f'<Annotation PartOfGroup="{group}" Type="{kind}">{inside}</Annotation>'

    body = "".join(annotation(*shape) for shape in shapes)
    return f"<ASAP_Annotations><Annotations>{body}</Annotations>{groups}</ASAP_Annotations>"


def aperio(*layers, mpp=0.5):
    """Each layer is a list of shapes: a type, whether it is negative, and its points."""

    def region(kind, cut, ring):
        points = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in ring)
        return f'<Region Type="{kind}" NegativeROA="{cut}"><Vertices>{points}</Vertices></Region>'

    texts = ("".join(region(*shape) for shape in layer) for layer in layers)
    body = "".join(f"<Annotation><Regions>{text}</Regions></Annotation>" for text in texts)
    return f'<Annotations MicronsPerPixel="{mpp}">{body}</Annotations>'


@pytest.mark.parametrize(
    "content",
    [
        asap(*[("normal", "Polygon", side) for side in SIDES], ("None", "PointSet", MIDDLE)),
        asap(("_2", "Polygon", MIDDLE), ("_0", "Spline", WHOLE)),
        asap(("metastases", "Rectangle", WHOLE[:4]), ("normal", "Polygon", MIDDLE)),
        asap(
            ("Tumor", "Polygon", WHOLE),
            ("vessel", "Polygon", MIDDLE),
            groups='<Group Name="vessel" PartOfGroup="Exclusion"/>',
        ),
        aperio([(0, 1, MIDDLE), (1, 0, WHOLE[:3:2])]),
        aperio([(0, 0, WHOLE)], [(0, 1, MIDDLE)]),
        aperio(
            [(0, 0, WHOLE), (0, 1, box(448, 224, 448, 448))], [(1, 0, SIDES[1]), (4, 0, MIDDLE)]
        ),
    ],
    ids=["groups", "CAMELYON16", "CAMELYON17", "nested", "negative", "negative layer", "layers"],
)
def test_each_way_of_outlining_two_columns_in_xml(tmp_path, content):
    regions = read_regions(write(tmp_path / "a.xml", content))
    assert outlined(regions) == [corner for corner in TISSUE if corner[0] != 448]


def test_two_corners_give_aperios_ellipse(tmp_path):
    regions = read_regions(write(tmp_path / "a.xml", aperio([(2, 0, [(210, 10), (10, 110)])])))
    assert regions.mask((120, 220), 1).sum() == pytest.approx(np.pi * 100 * 50, rel=0.005)


@pytest.mark.parametrize(
    ("name", "content", "outcome"),
    [
        ("a.xml", asap(("None", "Polygon", MIDDLE)), (100, 50)),
        ("a.json", feature(polygon(MIDDLE), objectType="annotation"), (0, 0)),
        ("a.json", polygon(box(950, 100)), (100, 50)),
        ("a.json", polygon(MIDDLE), "which corner"),
        ("a.xml", aperio([(0, 0, MIDDLE)]), "which corner"),
        ("a.xml", aperio([(0, 0, MIDDLE)], mpp=0.25), "drawn on an image at 0.25"),
        ("a.json", [polygon(MIDDLE), polygon(box(2000, 100))], "outside the slide"),
        ("a.json", {"type": "FeatureCollection", "units": "µm", "features": []}, "units = µm"),
        ("a.json", feature(polygon(MIDDLE), classification="Fold*"), "only parts to leave out"),
        ("a.xml", "<annotations/>", "not ASAP's or Aperio's"),
        ("a.xml", "<Annotations", "not ASAP's or Aperio's"),
    ],
)
def test_an_outline_lies_where_it_was_drawn_or_is_refused(tmp_path, name, content, outcome):
    def origin():
        return read_regions(write(tmp_path / name, content)).origin((100, 50, 1000, 800), 0.5)

    if isinstance(outcome, str):
        with pytest.raises(HistoclError, match=outcome):
            origin()
    else:
        assert origin() == outcome


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.geojson", polygon(box(224, 0))), ("a.xml", asap(("None", "Polygon", box(448, 448))))],
)
def test_outlines_count_from_their_tools_corner(tmp_path, name, content):
    regions = read_regions(write(tmp_path / name, content))
    with Slide(write_slide(tmp_path / "a.tiff")) as slide:
        slide.bounds = 224, 448, 672, 448
        assert find_tiles(slide, Scale(mpp=0.5, tile=224), regions).coords().tolist() == [
            [448, 448]
        ]


def test_the_inside_of_an_outline_is_matplotlibs(tmp_path):
    rng, turns = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 40, endpoint=False)
    star = np.stack([np.cos(turns), np.sin(turns)], 1) * rng.uniform(20, 190, (40, 1)) + (90, 120)
    found = read_regions(write(tmp_path / "a.json", polygon(star.tolist()))).mask((30, 20), 7.5)
    centres = (np.argwhere(np.ones((30, 20)))[:, ::-1] + 0.5) * 7.5
    assert (found.ravel() == Outline(star).contains_points(centres)).all()


def test_outlines_are_recorded_and_a_slide_without_usable_ones_fails(tmp_path, encoder, caplog):
    slides, out, regions = tmp_path / "s", tmp_path / "f", tmp_path / "r"
    faults = {
        "missing": (None, "holds no missing.geojson"),
        "cut": ('{"type": "Feat', "this is not GeoJSON"),
        "dots": ({"type": "Point", "coordinates": [1, 2]}, "outlines no area"),
        "away": (polygon(box(9000, 9000)), "drawn on this slide"),
    }
    for name, (content, _) in faults.items():
        write_slide(slides / f"{name}.tiff")
        content and write(regions / f"{name}.geojson", content)
    good = write_slide(slides / "a.tiff")
    write(regions / "A.tiff.geojson", [polygon(MIDDLE), {"type": "Point", "coordinates": [1, 2]}])
    first, *others = histocl.extract(slides, out, encoder=encoder, regions=regions)
    assert coords_of(first) == [[448, 224], [448, 448]]
    assert "passed over 1 shape" in caplog.text
    assert all(faults[result.slide_id][1] in result.error for result in others)

    def again(**options):
        (result,) = histocl.extract(good, out, encoder=encoder, **options)
        return result.status, result.tiles

    assert (again(regions=regions), again()) == (("skipped", 2), ("error", None))
    (regions / "A.tiff.geojson").unlink()
    write(regions / "a.XML", aperio([(0, 0, WHOLE)]))
    assert again(regions=regions) == ("ok", 6)
