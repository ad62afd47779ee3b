"""The pyramid of JPEG pieces, against the image that it was made from."""

import numpy as np
import pytest
from PIL import Image
from synthetic_slides import write_svs, write_tiff

from histocl.data.features.coords import TileCoords
from histocl.report import deep_zoom
from histocl.report.deep_zoom import Pyramid
from histocl.slides.reader import Slide

PIECE = 64
CORNERS = np.array([[0, 0], [100, 130], [260, 130], [250, 230]])
SIDE = 58


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(deep_zoom, "PIECE", PIECE)


@pytest.fixture(scope="module")
def image():
    """Smooth, so that JPEG changes it little, and different everywhere."""
    knots = np.random.default_rng(0).integers(0, 256, (9, 10, 3), np.uint8)
    return Image.fromarray(knots).resize((320, 288), Image.Resampling.BICUBIC)


def written(path, image, folder, mpp=0.5):
    with Slide(path) as slide:
        pyramid = Pyramid(slide, mpp, image.reduce(4), TileCoords(CORNERS, SIDE), np.array([1]))
        pyramid.write(folder)
    return pyramid


def assert_matches(pyramid, image, folder):
    names = {f"{n}/{x}_{y}.jpg" for n, pieces in enumerate(pyramid.levels) for x, y in pieces}
    assert {path.relative_to(folder).as_posix() for path in folder.rglob("*.jpg")} == names
    for level, pieces in enumerate(pyramid.levels):
        whole = np.asarray(image.reduce(pyramid.shrink << level).convert("L"), float)
        for x, y in pieces:
            piece = np.asarray(Image.open(folder / f"{level}/{x}_{y}.jpg").convert("L"))
            assert np.abs(piece - whole[y * PIECE :, x * PIECE :][:PIECE, :PIECE]).mean() < 5


@pytest.mark.parametrize(("mpp", "shrink"), [(0.5, 1), (0.25, 2), (0.14, 4), (2, 1), (None, 1)])
def test_every_level_shows_the_tissue_and_little_else(image, tmp_path, mpp, shrink):
    pyramid = written(
        write_tiff(tmp_path / "a.tiff", np.asarray(image)), image, tmp_path / "z", mpp
    )
    assert (pyramid.shrink, pyramid.levels[-1]) == (shrink, {(0, 0)})
    pixels = (corner + offset for corner in CORNERS for offset in np.ndindex(SIDE, SIDE))
    assert pyramid.levels[0] == {tuple(pixel // (PIECE * shrink)) for pixel in pixels}
    assert_matches(pyramid, image, tmp_path / "z")


def test_past_the_limit_only_the_top_tiles_keep_full_detail(image, tmp_path, monkeypatch):
    monkeypatch.setattr(deep_zoom, "MOST_PIECES", 6)
    pyramid = written(write_tiff(tmp_path / "a.tiff", np.asarray(image)), image, tmp_path / "z")
    assert (pyramid.first_whole, pyramid.levels[0]) == (1, {(1, 1), (2, 1), (1, 2), (2, 2)})
    assert_matches(pyramid, image, tmp_path / "z")


def test_a_damaged_piece_comes_from_the_thumbnail(image, tmp_path):
    path = write_svs(tmp_path / "a.svs", np.asarray(image), damaged=[(128, 128)])
    assert_matches(written(path, image, tmp_path / "z"), image, tmp_path / "z")


def test_pieces_count_from_the_corner_of_the_bounds(image, tmp_path):
    part = image.crop((96, 128, 320, 288))
    with Slide(write_tiff(tmp_path / "a.tiff", np.asarray(image))) as slide:
        slide.bounds = (96, 128, *part.size)
        pyramid = Pyramid(slide, 0.5, part.reduce(4), TileCoords(CORNERS[1:2], SIDE), np.array([0]))
        pyramid.write(tmp_path / "z")
    assert pyramid.levels[0] == {(0, 0)}
    assert_matches(pyramid, part, tmp_path / "z")
