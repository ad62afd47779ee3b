"""The worklist and the viewer in a real browser, from disk. The scores are made by hand."""

import io
import re
from dataclasses import replace

import numpy as np
import pytest
from browsing import TABLET, browser, expect, page, press  # noqa: F401
from PIL import Image
from synthetic_slides import PINK, TISSUE, section, write_tiff

import histocl
from histocl.base.writing import write_text
from histocl.data.features.coords import TileCoords
from histocl.ops.heatmaps import SlideDrawing, SlideFiles
from histocl.ops.prediction import Prediction
from histocl.report import deep_zoom
from histocl.report.slides_page import LIBRARY, Card, Run, viewer_library, worklist_page
from histocl.slides.discovery import SlideFile
from histocl.slides.selection import Input

EVIL = '</script><img src=x onerror="alert(1)">#%41?'
RUN = Run(1, "Scores are made by hand.", choices={"colon": ["normal", EVIL], "purity": []})
SCALE = 4  # so that the thumbnail cannot show the stripes


def called(name, label, share, status="ok", **more):
    shares = {("colon", "normal"): 1 - share, ("colon", EVIL): 1 - share, ("colon", label): share}
    fields = {"task": "colon", "label": label, "probability": share, "probabilities": shares}
    return Prediction(slide_id=name, status=status, **fields, **more)


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    """Flat tissue whose third tile has black stripes, one pixel wide."""
    image = section(0.5 / SCALE, grain=0)[: 3 * 224 * SCALE, : 4 * 224 * SCALE]
    x, y = np.multiply(TISSUE[2], SCALE)
    image[y : y + 224 * SCALE, x : x + 224 * SCALE][:, np.arange(224 * SCALE) % 2 == 0] = 0
    return write_tiff(tmp_path_factory.mktemp("scan") / "a.tiff", image)


def draw(folder, scan, deep=True):
    """A slide that is called normal, though its third tile speaks for the other class."""
    maps = {"normal": np.array([0.7, 0, 0, 0, 0, 0]), EVIL: np.array([0, 0, 1.0, 0, 0, 0])}
    first = called(EVIL, "normal", 0.56, tile_scores=maps["normal"], class_tile_scores=maps)
    steps = np.array([0.5, 0.5, 0.5, 0.1, 0.5, 0.6])
    scores = {"tile_scores": steps, "class_tile_scores": {"value": steps}}
    second = Prediction(slide_id=EVIL, status="ok", task="purity", value=0.4, **scores)
    found = Input(EVIL, scan and SlideFile(EVIL, (scan,)))
    coords = TileCoords(SCALE * np.array(TISSUE), SCALE * 224)
    card = SlideDrawing(SlideFiles(folder, 'a "#%41?'), found, [first, second], RUN).draw(
        coords, deep
    )
    assert card.notes == []
    write_text(folder / LIBRARY, viewer_library())
    write_text(folder / "index.html", worklist_page([card], RUN))
    return (folder / "index.html").as_uri()


def soon_shows(page, holds):
    """Wait until this holds of the pixels in the middle of the viewer."""
    for _ in range(100):
        shot = page.screenshot(clip={"x": 470, "y": 360, "width": 48, "height": 48})
        if holds(pixels := np.asarray(Image.open(io.BytesIO(shot)).convert("RGB")).astype(int)):
            return
        page.wait_for_timeout(100)
    pytest.fail(f"the viewer shows {pixels.mean((0, 1))}, with a range of {np.ptp(pixels[..., 0])}")


def is_striped(pixels):
    return np.ptp(pixels[..., 0]) > 100


def is_plain_tissue(pixels):
    return np.abs(pixels - PINK).max() < 8


def test_a_click_on_a_top_tile_shows_its_detail_and_the_overlay_obeys(page, scan, tmp_path):
    page.goto(draw(tmp_path, scan))
    page.goto(page.get_by_role("link", name=EVIL).first.evaluate("link => link.href"))
    expect(page.locator("h1")).to_have_text(EVIL)
    expect(page.locator("section:visible h2").first).to_have_text(f"Map of colon: {EVIL}")
    page.locator("section:visible button").first.click()
    # A zoom would cut short the move to the tile.
    expect(page.locator("#ruler")).to_have_text("100 µm")
    expect(page.locator("#ruler")).to_have_css("width", re.compile(rf"^{768 * 100 // 896}\.7"))
    for _ in range(3):
        page.click("#closer")
    soon_shows(page, is_striped)
    page.mouse.move(490, 380)
    expect(page.locator("#pointed")).to_have_text("This tile scores 0.80.")
    page.get_by_label("lower").evaluate("input => input.click()")  # the pointer stays
    expect(page.locator("#pointed")).not_to_have_text("This tile scores 0.80.")
    page.locator("section:visible button").first.click()
    soon_shows(page, is_plain_tissue)
    expect(page.locator("#ruler")).to_have_text("100 µm")  # two tiles of 448 µm fill the height
    expect(page.locator("#ruler")).to_have_css("width", re.compile(rf"^{768 * 100 // 896}\."))
    page.get_by_label("higher").check()
    soon_shows(page, is_plain_tissue)
    page.get_by_label("lower").check()
    soon_shows(page, lambda pixels: (pixels[..., 1] - pixels[..., 2] > 60).all())
    page.fill("#opacity", "0")
    soon_shows(page, is_plain_tissue)
    page.get_by_text("All slides").click()
    expect(page.locator("tbody tr")).to_have_count(2)


@pytest.mark.parametrize("kind", ["no deep zoom", "too large", "no slide"])
def test_a_viewer_says_what_it_lacks(page, scan, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(deep_zoom, "MOST_PIECES", 4)
    page.goto(draw(tmp_path, None if kind == "no slide" else scan, kind != "no deep zoom"))
    page.goto(page.locator("tbody a").last.evaluate("link => link.href"))
    said = {"no deep zoom": "Without deep zoom", "too large": "so large", "no slide": "in grey"}
    expect(page.locator("aside")).to_contain_text(said[kind])
    page.locator("section:visible button").first.click()
    grey = kind == "no slide"
    soon_shows(page, (lambda pixels: np.abs(pixels - 213).max() < 6) if grey else is_plain_tissue)


def test_the_map_of_very_many_tiles_is_drawn_in_the_right_place(page, tmp_path):
    corners = 10 * np.argwhere(np.ones((200, 150)))
    scores = (np.abs(corners - (1000, 750)) < 90).all(1).astype(float)
    found = called("a", "normal", 0.9, tile_scores=scores, class_tile_scores={"normal": scores})
    drawing = SlideDrawing(SlideFiles(tmp_path, "a"), Input("a"), [found], RUN)
    card = drawing.draw(TileCoords(corners, 10), True)
    write_text(tmp_path / LIBRARY, viewer_library())
    page.goto((tmp_path / card.viewer).as_uri())
    soon_shows(page, lambda pixels: (pixels[..., 1] - pixels[..., 2] > 100).all())


def test_the_worklist_sorts_and_filters_a_thousand_slides(page, tmp_path):
    shares = np.random.default_rng(0).permutation(np.linspace(0.5, 0.999, 999)).tolist()
    found = [
        called(f"s{n}", EVIL if n % 3 else "normal", share, "ok" if n % 10 else "unfamiliar")
        for n, share in enumerate(shares)
    ]
    failed = Prediction(slide_id="broken", status="error", error=EVIL)
    cards = [Card(each.slide_id, [vars(each)]) for each in (failed, *found)]
    write_text(tmp_path / "index.html", worklist_page(cards, RUN))
    page.goto((tmp_path / "index.html").as_uri())

    def listed():
        return [text.strip() for text in page.locator("tbody th").all_text_contents()]

    expect(page.locator("#count")).to_have_text("1000 of 1000 rows")
    found.sort(key=lambda each: each.probability)
    page.get_by_role("button", name="confidence").click()
    assert listed() == [each.slide_id for each in found[:200]]
    page.get_by_role("button", name="confidence").click()
    page.click("#more")
    assert listed() == [each.slide_id for each in found[::-1][:400]]
    page.select_option("[name=answer]", label=f"colon: {EVIL}")
    page.select_option("[name=status]", "unfamiliar")
    page.fill("[name=most]", "80")
    wanted = [p for p in found if (p.label, p.status) == (EVIL, "unfamiliar")][::-1]
    page.reload()
    assert listed() == [each.slide_id for each in wanted if each.probability <= 0.8] != []
    page.fill("[name=slide]", "S10")
    assert set(listed()) <= {"s10", "s100"}
    assert page.evaluate("document.documentElement.scrollWidth") <= 1366


def test_search_ignores_accents_and_case(page, tmp_path):
    cards = [Card(name, [vars(called(name, "normal", 0.6))]) for name in ("Müller", "Rene", "Ott")]
    write_text(tmp_path / "index.html", worklist_page(cards, RUN))
    page.goto((tmp_path / "index.html").as_uri())
    for typed, name in (("MULL", "Müller"), ("rené", "Rene")):
        page.fill("[name=slide]", typed)
        expect(page.locator("tbody th")).to_have_text([name])


def test_the_overlay_is_saved_as_the_file_that_it_is(page, scan, tmp_path):
    page.goto(draw(tmp_path, None))
    page.locator("tbody a").first.click()
    with page.expect_download() as saved:
        page.frame_locator("iframe").locator("section:visible").get_by_text("for QuPath").click()
    assert saved.value.suggested_filename.endswith(".geojson")
    assert saved.value.path().read_bytes() == next(tmp_path.glob("*.geojson")).read_bytes()


def test_an_upright_tablet_shows_whole_names_and_the_top_tiles(page, scan, tmp_path):
    page.set_viewport_size(TABLET)
    page.goto(draw(tmp_path, scan, deep=False))
    assert page.locator("tbody th").first.bounding_box()["width"] > 170
    assert page.evaluate("(box => box.scrollWidth - box.clientWidth)(worklist.parentNode)") == 0
    page.locator("tbody a").first.click()
    viewer = page.frame_locator("iframe")
    expect(viewer.locator("section:visible button").last).to_be_in_viewport(ratio=1)
    assert viewer.locator("main").bounding_box()["width"] == TABLET["width"]


def test_a_viewer_explains_the_routers_share_and_a_threshold_and_names_its_model(page, tmp_path):
    shares = {("colon", "normal"): 0.6, ("colon", "tumor"): 0.2, ("lung", "a"): 0.2}
    scores = {"tile_scores": np.ones(6), "class_tile_scores": {"tumor": np.ones(6)}}
    found = replace(called("a", "tumor", 0.2, **scores), probabilities=shares)
    about = {"model": "lab", "created": "2026-03-04T05:06:07+00:00"}
    run = replace(RUN, thresholds={"colon": ("tumor", 0.15)}, **about)
    drawing = SlideDrawing(SlideFiles(tmp_path, "a"), Input("a"), [found], run)
    write_text(tmp_path / LIBRARY, viewer_library())
    page.goto((tmp_path / drawing.draw(TileCoords(np.array(TISSUE), 224), True).viewer).as_uri())
    for text in (
        *("normal60.0%", "not a slide of this task20.0%", "“tumor” from 15.0%", "has 25.0%"),
        "Version 1 of the model “lab” answered on 2026-03-04 05:06 UTC",
    ):
        expect(page.locator("aside")).to_contain_text(text)


def test_reviews_in_a_folder_follow_the_list_and_download_as_a_table_to_learn(
    page, model, cohort, tmp_path
):
    names = ["lung-0-11", "lung-0-12", "lung-1-11", "=1+1"]
    files = [cohort.file(name) for name in names]
    cohort.file("lung-1-12").rename(files[-1])
    histocl.predict(model, files, heatmaps=tmp_path / "maps")
    page.goto((tmp_path / "maps/index.html").as_uri())
    page.get_by_role("button", name="slide", exact=True).click()
    page.get_by_role("link", name="=1+1").click()
    press(page, "c")
    expect(page.locator("#said")).to_have_text("Give your name first.")
    page.keyboard.type("Dr. Ö\n")
    for place, key in enumerate("cn2", start=2):
        press(page, key)
        expect(page.locator("#place")).to_have_text(f"{place} of 4")
    press(page, "x")
    press(page, "Escape")
    page.wait_for_function("history.state === null")
    page.reload()
    verdicts = ["confirmed", "", "squamous cell carcinoma", "cannot be judged"]
    expect(page.locator("td.review")).to_have_text(verdicts)
    with page.expect_download() as saved:
        page.click("#download")
    saved.value.save_as(table := cohort.folder / "reviews.csv")
    assert '\n"\'=1+1"' in table.read_text(encoding="utf-8")
    histocl.learn(model, table)
    assert histocl.info(model)["updates"][-1]["labels"] == {"squamous cell carcinoma": 2}
