import csv
import shutil
from collections import Counter

import numpy as np
import pytest
from matplotlib.colors import rgb_to_hsv
from PIL import Image
from synthetic import snapshot, write_tiles

import histocl
from histocl.data.tables.sheet import Columns
from histocl.data.tables.table import read_table
from histocl.slides.stain import STAINS, domains, normalise, restain

H, E = STAINS
REST = np.cross(H, E)


def paint(density):
    return (255 * np.exp(-np.asarray(density))).round().astype(np.uint8)


def amounts(tile):
    return np.linalg.solve(np.stack([H, E, REST]).T, -np.log(tile.reshape(3) / 255))


def draws(density, domain):
    rng = np.random.default_rng(0)
    return [restain(paint([[density]]), domain, rng) for _ in range(200)]


@pytest.mark.parametrize(
    ("domain", "h", "e"),
    [
        (domains()[0], (1, 1), (1, 1)),
        (domains()[1], (1.5, 2), (1.75, 2.75)),
        (domains()[2], (1, 1), (0.4, 0.75)),
        (domains(printed_fading=True)[2], (1, 1), (0.4, 2.75)),
    ],
)
def test_amounts_fill_the_studys_ranges_and_the_residual_stays(domain, h, e):
    found = np.array([amounts(t) for t in draws(0.4 * H + 0.3 * E + 0.05 * REST, domain)])
    ranges = np.stack([found.min(0), found.max(0)], 1) / [[0.4], [0.3], [1]]
    np.testing.assert_allclose(ranges, [h, e, (0.05, 0.05)], atol=0.05)


@pytest.mark.parametrize(
    ("number", "stain", "hue", "saturation"),
    [
        (3, H, (0.05, 0.08), (1, 1)),
        (3, E, (-0.05, -0.03), (1, 1)),
        (4, H, (0, 0), (1.1, 1.3)),
        (4, E, (0.03, 0.05), (1.2, 1.4)),
    ],
)
def test_a_pure_stain_changes_its_hue_and_saturation(number, stain, hue, saturation):
    before, after = (
        rgb_to_hsv(np.array(tiles) / 255)
        for tiles in (paint(stain), draws(stain, domains()[number]))
    )
    shifts, factors = after[..., 0] - before[0], after[..., 1] / before[1]
    np.testing.assert_allclose([shifts.min(), shifts.max()], hue, atol=0.005)
    np.testing.assert_allclose([factors.min(), factors.max()], saturation, atol=0.03)


def test_macenko_gives_one_picture_for_two_laboratories():
    rng = np.random.default_rng(0)
    tissue = rng.uniform(0.9, 1.4, (40, 40, 2)) * np.eye(2)[rng.integers(2, size=(40, 40))]
    ours = paint(tissue @ [[0.65, 0.70, 0.29], [0.22, 0.85, 0.45]])
    theirs = paint(tissue @ [[0.9, 1.1, 0.8], [0.3, 0.6, 0.2]])
    assert np.abs(ours.astype(int) - theirs).mean() > 20
    assert np.abs(normalise(ours).astype(int) - normalise(theirs)).mean() < 2


@pytest.mark.parametrize("shade", [255, 120, 0])
def test_macenko_leaves_a_tile_of_one_colour_alone(shade):
    tile = np.full((20, 20, 3), shade, np.uint8)
    assert (normalise(tile) == tile).all()


def test_the_command_deals_each_class_of_each_split_into_five(run, tmp_path):
    tiles = write_tiles(tmp_path / "tiles", labels=["-ve", "$x^$"], train=10, test=5)
    assert run("stain", tiles, "--out", tmp_path / "out").code == 0
    rows = read_table(tmp_path / "out/tiles.csv", Columns()).rows
    sizes = Counter((row.split, row.label, row.cells["domain"]) for row in rows)
    assert {(split, size) for (split, _, _), size in sizes.items()} == {("train", 2), ("test", 1)}
    assert {row.label for row in rows} == {"-ve", "$x^$"}
    with (tmp_path / "out/tiles.csv").open() as file:
        for line in csv.DictReader(file):
            assert line["label"] != "-ve"
            new, old = (
                Image.open(tmp_path / "out" / line["path"]),
                Image.open(tiles / line["source"]),
            )
            assert np.array_equal(new, old) == (line["domain"] == "1 original")
    assert Image.open(tmp_path / "out/contact-sheet.png").height > 500


def test_a_second_call_completes_the_folder_and_other_options_are_refused(tmp_path):
    tiles, out = write_tiles(tmp_path / "tiles"), tmp_path / "out"
    histocl.stain(tiles, out)
    whole = snapshot(out)
    next(out.glob("domain-4/*")).unlink()
    histocl.stain(tiles, out)
    with pytest.raises(histocl.HistoclError, match="other options"):
        histocl.stain(tiles, out, macenko=True)
    with pytest.raises(histocl.HistoclError, match="holds other things"):
        histocl.stain(tiles, tiles)
    assert snapshot(out) == whole


def test_identical_tiles_stay_rows_of_their_own(tmp_path):
    tiles = write_tiles(tmp_path / "tiles")
    for path in tiles.glob("train/normal/*"):  # as blank as many of PatchCamelyon's
        Image.new("RGB", (40, 40), "white").save(path)
    table = histocl.stain(tiles, tmp_path / "out", macenko=True, shift=False)
    assert len({row.id for row in read_table(table, Columns()).rows}) == 26
    assert [p.message for p in histocl.check(table) if p.severity == "error"] == []
    shutil.copy(tiles / "train/tumor/0.png", tiles / "test/tumor/0.png")
    (leak,) = (p for p in histocl.check(tiles) if p.severity == "error")
    assert leak.ids == ("test/tumor/0.png", "train/tumor/0.png")
