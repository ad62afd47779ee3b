"""Heatmaps, overlays and their page."""

import json
import re
import shutil
from dataclasses import replace
from urllib.parse import unquote

import h5py
import numpy as np
import pytest
from PIL import Image
from synthetic import small, snapshot, write_table
from synthetic_slides import PURPLE, TISSUE, section, write_slide, write_svs, write_tiff

import histocl
from histocl import HistoclError
from histocl.data.features.coords import TileCoords
from histocl.ops.heatmaps import SlideDrawing, SlideFiles
from histocl.report.slides_page import LIBRARY, Run
from histocl.report.tile_maps import write_geojson
from histocl.slides.selection import Input

EVIL = "<b>tumor"


def with_lesion(tile, seed):
    image, (x, y) = section(seed=seed), TISSUE[tile]
    image[y : y + 224, x : x + 224] = section(colour=PURPLE, seed=seed)[224:448, 224:448]
    return image


@pytest.fixture(scope="module")
def models(tmp_path_factory, encoder):
    """A folder with models that tell slides with a purple tile from those without."""
    folder, rows = tmp_path_factory.mktemp("heatmaps"), []
    for n in range(12):
        write_tiff(folder / f"s/{n}.tiff", with_lesion(n // 2, n) if n % 2 else section(seed=n))
        rows.append({"slide_id": n, "label": EVIL if n % 2 else "normal", "split": "train"})
    histocl.extract(folder / "s", folder / "features", encoder=encoder)
    table = write_table(folder / "t.csv", rows)
    for method in ("panel", "cosformer", "finetune"):
        # With six tiles a slide, the usual cost of attention would leave the lesion's map faint.
        sharp = {"specialist.rounds": 30, "specialist.focus_cost": 0.01}
        longer = sharp if method == "panel" else {"training.min_steps": 20}
        histocl.learn(folder / method, table, method=method, settings=small(method) | longer)
    return folder


def overlay(path):
    features = json.loads(path.read_bytes())["features"]
    return [f["geometry"]["coordinates"][0] for f in features], [f["properties"] for f in features]


def yellowest(path):
    """The middle of the most yellow area, in pixels of a slide of width 1,120."""
    pixels = np.asarray(Image.open(path)).astype(int)
    yellow = pixels[..., 0] + pixels[..., 1] - 2 * pixels[..., 2]
    return np.argwhere(yellow > yellow.max() - 40).mean(0)[::-1] * 1120 / pixels.shape[1]


@pytest.mark.parametrize("method", ["panel", "cosformer"])
def test_the_picture_and_the_overlay_mark_the_lesion_of_an_unseen_slide(models, tmp_path, method):
    slide, out = write_tiff(tmp_path / "new.1.tiff", with_lesion(2, 99)), tmp_path / "h"
    (found,) = histocl.predict(models / method, slide, heatmaps=out)
    assert (found.label, found.tile_scores.argmax(), found.coords.tolist()) == (EVIL, 2, TISSUE)
    rings, properties = overlay(out / "new.1.geojson")
    assert rings[2] == [[672, 224], [896, 224], [896, 448], [672, 448], [672, 224]]
    assert [p["measurements"]["score"] for p in properties] == pytest.approx(found.tile_scores)
    assert {p["objectType"] for p in properties} == {"tile"}
    assert yellowest(out / "new.1.png") == pytest.approx([784, 336], abs=5)
    first = np.asarray(Image.open(out / "top-tiles/new.1.png"))[:, :224]
    assert (first == with_lesion(2, 99)[224:448, 672:896]).all()
    assert "attention" in (out / "index.html").read_text()
    if method == "cosformer":
        assert found.tile_scores.mean() == pytest.approx(1, abs=1e-4)


@pytest.mark.usefixtures("one_minute")
def test_features_alone_get_a_blank_ground_and_with_their_slide_its_thumbnail(models, tmp_path):
    bag, slide = models / "features/5.h5", models / "s/5.tiff"
    for name, inputs in {"bag": [bag], "both": [bag, slide], "slide": [slide]}.items():
        assert len(histocl.predict(models / "panel", inputs, heatmaps=tmp_path / name)) == 1
    assert snapshot(tmp_path / "both") == snapshot(tmp_path / "slide")
    assert overlay(tmp_path / "bag/5.geojson") == overlay(tmp_path / "slide/5.geojson")
    assert len(Image.open(tmp_path / "bag/5.png").getcolors()) <= 8
    assert yellowest(tmp_path / "bag/5.png") == pytest.approx([784, 336], abs=5)


def test_what_cannot_be_drawn_is_explained_on_the_page(models, tmp_path):
    with h5py.File(models / "features/5.h5") as source, h5py.File(tmp_path / "um.h5", "w") as file:
        np.save(tmp_path / "bare.npy", source["features"][()])
        file.update(feats=source["features"][()], coords=source["coords"][()] / 2)
        file.attrs.update(unit="um", tile_size_um=112)
    (tmp_path / "junk.svs").write_text("junk")
    shutil.copy(models / "features/5.h5", tmp_path)
    write_slide(tmp_path / "5.tiff", mpp=0.25)
    histocl.predict(models / "panel", tmp_path, heatmaps=tmp_path / "h")
    page = (tmp_path / "h/index.html").read_text()
    for cause in ("no tile coordinates", "are in µm", "cannot be opened", "is not the image that"):
        assert cause in page
    written = {path.name for path in (tmp_path / "h").iterdir()}
    assert written == {"index.html", "um.png", "5.png", "5.geojson", "viewer", LIBRARY}
    histocl.predict(models / "panel", tmp_path / "um.h5", heatmaps=tmp_path / "h", slide_mpp=0.5)
    assert overlay(tmp_path / "h/um.geojson") == overlay(tmp_path / "h/5.geojson")


def test_no_label_or_macro_is_exported(models, tmp_path, encoder):
    import openslide

    slide = write_svs(tmp_path / "a.svs", with_lesion(0, 0), "MPP = 0.5|Patient = Secret")
    assert {"label", "macro"} <= set(openslide.OpenSlide(slide).associated_images)
    histocl.extract(slide, tmp_path / "out", encoder=encoder)
    histocl.predict(models / "panel", slide, heatmaps=tmp_path / "out")
    pictures = [np.asarray(Image.open(path)) for path in tmp_path.glob("out/**/*.[pj][np]g")]
    assert len(pictures) > 10
    assert not any(((p[..., 1] > 240) & (p[..., ::2] < 20).all(-1)).any() for p in pictures)
    assert not any(
        b"Secret" in path.read_bytes() for path in tmp_path.glob("out/**/*.*") if path.is_file()
    )


def test_names_stay_text_and_every_link_leads_to_its_file(models, tmp_path, run):
    name = 'javascript:"><script>#%41?'
    slides = [write_slide(tmp_path / folder / f"{name}.tiff") for folder in "xy"]
    assert run("predict", models / "panel", *slides, "--heatmaps", tmp_path / "h").code == 0
    pages = {path: path.read_text() for path in tmp_path.glob("h/**/index.html")}
    assert sum("&lt;b&gt;tumor" in page for page in pages.values()) >= len(pages) - 1 == 2
    for path, page in pages.items():
        assert ("<script>" in page, EVIL in page) == (False, False)
        links = set(re.findall(r'(?:src|href)="(?!data:)([^"#]*)', page))
        assert not any(sign in link for link in links for sign in ":?")
        assert {(path.parent / unquote(link)).is_file() for link in links} == {True}


def test_an_id_in_python_cannot_lead_out_of_the_folder(models, tmp_path):
    with h5py.File(models / "features/5.h5") as file:
        bag = file["features"][()], file["coords"][()]
    histocl.predict(models / "panel", {"..": bag, "../a": bag}, heatmaps=tmp_path / "h")
    assert [path.name for path in tmp_path.iterdir()] == ["h"]
    assert sorted(path.name for path in tmp_path.glob("h/viewer/*")) == ["_", "a"]


def test_a_slide_that_is_called_normal_still_shows_its_lesion(models, tmp_path):
    """The answer is set by hand, since these lesions are too plain for the model to miss."""
    slide = write_tiff(tmp_path / "a.tiff", with_lesion(2, 99))
    (found,) = histocl.predict(models / "panel", slide)
    called = replace(found, label="normal", tile_scores=-found.tile_scores)
    drawing = SlideDrawing(SlideFiles(tmp_path, "b"), Input("b"), [called], Run(1, ""))
    card = drawing.draw(TileCoords(found.coords, 224, bounds=(0, 0, 1120, 896)), True)
    assert card.previews[found.task].label == EVIL
    assert yellowest(tmp_path / "b.png") == pytest.approx([784, 336], abs=5)


def test_one_scale_keeps_a_normal_slide_quiet(models, tmp_path):
    histocl.predict(
        models / "panel", [models / f"features/{n}.h5" for n in "45"], heatmaps=tmp_path
    )
    normal, tumor = (
        np.asarray(Image.open(next(tmp_path.glob(f"viewer/{n}/1-*tumor.jpg"))))[:1100] for n in "45"
    )
    assert np.ptp(normal, axis=-1).max() < 20 < 80 < np.ptp(tumor, axis=-1).max()


def test_every_task_of_a_slide_has_its_maps_and_measurements(models, tmp_path):
    model = histocl.Model(shutil.copytree(models / "panel", tmp_path / "model"))
    rows = [{"slide_id": n, "label": n % 2 * 50, "time": 40 - n % 2 * 25 + n} for n in range(12)]
    table = write_table(tmp_path / "t.csv", [r | {"event": 1, "split": "train"} for r in rows])
    model.learn(table, features=models / "features", tasks="purity", target="number")
    columns = histocl.Columns(time="time", event="event")
    model.learn(table, features=models / "features", tasks="os", target="survival", columns=columns)
    found = model.predict_records(models / "s/5.tiff", heatmaps=tmp_path / "h")
    wanted = {f"{p.task}/{label}": s for p in found for label, s in p.class_tile_scores.items()}
    assert list(wanted) == [f"default/{EVIL}", "default/normal", "purity/value", "os/value"]
    tiles = [each["measurements"] for each in overlay(tmp_path / "h/5.geojson")[1]]
    touching = np.abs(found[0].coords[:, None] - found[0].coords).max(2) == 224
    wanted = {n: (4 * s + touching @ s / touching.sum(1)) / 5 for n, s in wanted.items()}
    for name, scores in {"score": found[0].tile_scores, **wanted}.items():
        assert [tile[name] for tile in tiles] == pytest.approx(scores)
    lesion = with_lesion(2, 5)[224:448, 672:896].mean((0, 1))
    for name, first in {
        "3-purity-higher-value": True,
        "4-purity-lower-value": False,
        "5-os-higher-risk": True,
    }.items():
        strip = np.asarray(Image.open(tmp_path / f"h/viewer/5/{name}-top-tiles.jpg"))
        tile = strip[:, :224] if first else strip[:, -224:]
        assert tile.mean((0, 1)) == pytest.approx(lesion, abs=3)


def test_a_second_run_removes_its_own_files_and_keeps_the_users(models, tmp_path, caplog):
    slides = [models / "s/4.tiff", models / "s/5.tiff"]
    histocl.predict(models / "panel", slides, heatmaps=tmp_path / "old")
    (tmp_path / "old/viewer/5/zoom/0/notes.txt").write_text("mine")
    for name in ("old", "new"):
        histocl.predict(models / "cosformer", models / "features/5.h5", heatmaps=tmp_path / name)
    (tmp_path / "old/viewer/5/zoom/0/notes.txt").unlink()
    assert snapshot(tmp_path / "old/viewer/5") == snapshot(tmp_path / "new/viewer/5")
    assert not (tmp_path / "old/top-tiles/5.png").exists()
    assert "earlier run's heatmaps of 4." in caplog.text


@pytest.mark.parametrize("fault", ["heatmap.draw", "deep_zoom.Pyramid._from_thumbnail"])
def test_a_failure_in_drawing_costs_one_slide_no_more_than_it_must(
    models, tmp_path, monkeypatch, fault
):
    def fail(*_):
        monkeypatch.undo()
        raise OSError("No space left")

    monkeypatch.setattr(f"histocl.report.{fault}", fail)
    found = histocl.predict(models / "panel", sorted(models.glob("s/[45].*")), heatmaps=tmp_path)
    assert [each.label for each in found] == ["normal", EVIL]
    assert (tmp_path / "index.html").read_text().count("No space left") == 1
    there = [(tmp_path / name).exists() for name in ("4.geojson", "4.png", "5.png")]
    assert there == [True, fault != "heatmap.draw", True]
    assert (tmp_path / "viewer/4/zoom").exists() == (fault == "heatmap.draw")


def test_the_deep_zoom_can_be_turned_off(models, tmp_path, run):
    for name, more in {"on": [], "off": ["--no-deep-zoom"]}.items():
        run("predict", models / "panel", models / "s/5.tiff", "--heatmaps", tmp_path / name, *more)
    on, off = (set(snapshot(tmp_path / name)) for name in ("on", "off"))
    assert off == {path for path in on if "zoom" not in path.parts} != on


def test_refusals_come_before_anything_is_written(models, tmp_path):
    with pytest.raises(HistoclError, match="scores no tiles"):
        histocl.predict(models / "finetune", models / "features/5.h5", heatmaps=tmp_path)
    Image.fromarray(section()).save(tmp_path / "a.png")
    before = snapshot(tmp_path)
    with pytest.raises(HistoclError, match="will not replace it"):
        histocl.predict(models / "panel", tmp_path, slide_mpp=0.5, heatmaps=tmp_path)
    assert snapshot(tmp_path) == before


def test_the_overlay_counts_from_the_corner_of_the_bounds(tmp_path):
    coords = TileCoords(np.array([[1100, 2050]]), 10, bounds=(1000, 2000, 500, 500))
    write_geojson(tmp_path / "a.geojson", coords, np.ones(1))
    assert overlay(tmp_path / "a.geojson")[0][0][:3] == [[100, 50], [110, 50], [110, 60]]
