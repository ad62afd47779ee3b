"""Which tiles a slide gives."""

import dataclasses
import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageFilter
from synthetic_slides import (
    PINK,
    PURPLE,
    TISSUE,
    section,
    stained,
    write_slide,
    write_svs,
    write_tiff,
)

from histocl import HistoclError
from histocl.data.fingerprint import Scale
from histocl.slides.quality import is_blurred
from histocl.slides.reader import Slide
from histocl.slides.tiling import find_tiles

SCALE = Scale(mpp=0.5, tile=224)
INKS = {"green": (40, 150, 110), "blue": (30, 60, 170), "black": (20, 20, 20), "red": (220, 50, 50)}
STAINS = {  # of nuclei, and of what lies between them
    "H&E": (PURPLE, PINK),
    "DAB": ((130, 140, 190), (140, 95, 55)),
    "a pale counterstain": ((190, 195, 222), (228, 225, 224)),
    "blue trichrome": ((150, 60, 90), (70, 120, 200)),
    "green trichrome": ((110, 90, 120), (90, 175, 150)),
    "Alcian blue": ((215, 130, 170), (70, 170, 215)),
    "Van Gieson": ((120, 110, 80), (225, 205, 80)),
}


def tiles(path, mpp=None):
    with Slide(path, mpp) as slide:
        return find_tiles(slide, SCALE).coords().tolist()


@pytest.mark.parametrize("mpp", [0.5, 0.25])
def test_tiles_cover_the_tissue_at_the_true_scale(tmp_path, mpp):
    assert (np.array(tiles(write_slide(tmp_path / "a.tiff", mpp))) * mpp / 0.5).tolist() == TISSUE


@pytest.mark.parametrize(
    "looks",
    [
        {"ground": 0},
        {"ground": 200},
        {"ground": (245, 240, 215)},
        {"colour": PURPLE},
        {"colour": (241, 230, 238), "grain": 2},
    ],
    ids=["black surroundings", "dim glass", "yellow glass", "dark tissue", "pale tissue"],
)
def test_tissue_is_found_without_tuning(tmp_path, looks):
    assert tiles(write_slide(tmp_path / "a.tiff", **looks)) == TISSUE


@pytest.mark.parametrize("filled", [False, True], ids=["alone", "beside white filling"])
@pytest.mark.parametrize("tint", [(232, 215, 225), (205, 200, 235), (150, 150, 150)])
def test_tinted_glass_is_no_tissue(tmp_path, tint, filled):
    shading = 1 - np.linspace(0, 1, 1120)[:, None] * (0, 0.04, 0)
    image = stained() * (shading * tint / 245)
    if filled:
        image = np.pad(image, ((0, 448), (0, 448), (0, 0)), constant_values=255)
    assert tiles(write_tiff(tmp_path / "a.tiff", image.astype("u1"), compression=None)) == TISSUE


def test_smooth_colloid_within_tissue_is_no_tinted_glass(tmp_path):
    image = np.tile(stained()[224:672, 224:896], (2, 2, 1))
    image[112:-112, 112:-112] = 232, 205, 222
    assert len(tiles(write_tiff(tmp_path / "a.tiff", image, compression=None))) == 24


@pytest.mark.parametrize("inside", ["fat", "lumen", "dust", "scratches"])
def test_fat_is_kept_and_an_empty_space_is_not(tmp_path, inside):
    image, rng = np.tile(stained()[224:672, 224:896], (2, 2, 1)), np.random.default_rng(0)
    hole = image[224:-224, 224:-224]
    hole[:] = 245
    rows, columns = np.mgrid[:448, :896]
    mesh = ((rows + columns // 3) % 150 < 4) | ((columns - rows // 3) % 130 < 4)
    if inside == "dust":
        hole[np.kron(rng.random((56, 112)) < 0.02, np.ones((8, 8), bool))] = 200, 180, 200
    elif inside != "lumen":
        hole[mesh] = (215, 170, 200) if inside == "fat" else 190
    found = tiles(write_tiff(tmp_path / "a.tiff", image, compression=None))
    assert len(found) == (24 if inside == "fat" else 16)


def test_a_cameras_noise_is_no_tissue(tmp_path):
    shaded = section() * np.linspace(0.9, 1, 1120)[:, None]
    noisy = (shaded + np.random.default_rng(0).normal(0, 4, shaded.shape)).clip(0, 255)
    assert (
        tiles(write_tiff(tmp_path / "a.tiff", noisy.astype(np.uint8), compression=None)) == TISSUE
    )


def test_a_slide_that_is_all_tissue_is_kept_whole(tmp_path):
    image = section()[224:672, 224:896]
    image[:224] = PURPLE
    assert len(tiles(write_tiff(tmp_path / "a.tiff", image))) == 6


@pytest.mark.parametrize("ink", INKS)
def test_ink_is_left_out_on_glass_and_on_tissue(tmp_path, ink):
    image = section()
    image[:, 500:620] = image[:, 500:620] * (np.array(INKS[ink]) / 255)
    assert tiles(write_tiff(tmp_path / "a.tiff", image)) == [c for c in TISSUE if c[0] != 448]


@pytest.mark.parametrize("stain", STAINS)
def test_any_stain_is_tissue_beside_another_and_without_glass(tmp_path, stain):
    image = stained(*STAINS[stain])
    assert len(tiles(write_tiff(tmp_path / "a.tiff", image[224:672, 224:896]))) == 6
    image[:, :448] = stained(*STAINS["DAB"])[:, :448]
    assert tiles(write_tiff(tmp_path / "b.tiff", image)) == TISSUE


@pytest.mark.parametrize("ink", [*INKS.values(), (115, 115, 115)], ids=[*INKS, "see-through black"])
def test_ink_that_lies_on_tissue_alone_is_left_out_and_counted(tmp_path, ink):
    image = stained()
    image[224:672, 448:896] = image[224:672, 448:896] * (np.array(ink) / 255)
    with Slide(write_tiff(tmp_path / "a.tiff", image)) as slide:
        tiling = find_tiles(slide, SCALE)
    assert tiling.coords().tolist() == [[224, 224], [224, 448]]
    assert tiling.left_out.sum() == 4 or ink == INKS["black"]  # which passes for surroundings


@pytest.mark.parametrize("colour", [(150, 215, 190), (235, 225, 170), (225, 226, 232)])
def test_a_smooth_patch_in_a_stains_colour_is_no_tissue(tmp_path, colour):
    image = section(colour=colour, grain=0)
    image[224:672, 224:896] -= np.linspace(0, 30, 672).astype(np.uint8)[:, None]
    assert tiles(write_tiff(tmp_path / "a.tiff", image)) == []


@pytest.mark.parametrize("stain", ["H&E", "a pale counterstain"])
def test_blur_is_told_whatever_the_stains_strength(stain):
    sharp = Image.fromarray(stained(*STAINS[stain])[224:448, 224:448])
    blurred = sharp.filter(ImageFilter.GaussianBlur(3))
    assert [is_blurred(np.asarray(tile), 0.5) for tile in (sharp, blurred)] == [False, True]
    assert not is_blurred(np.full((224, 224, 3), 200, np.uint8), 0.5)


def test_what_is_transparent_is_glass_whatever_its_colour(tmp_path):
    image = np.dstack([section(ground=PINK), np.zeros((896, 1120), np.uint8)])
    image[224:672, 224:896, 3] = 255
    Image.fromarray(image).save(tmp_path / "a.png")
    assert tiles(tmp_path / "a.png", 0.5) == TISSUE
    with Slide(tmp_path / "a.png", 0.5) as slide:
        assert slide.tile(0, 0, 224, 224).min() == 255


def test_tiles_start_at_the_bounds_and_stay_inside(tmp_path):
    with Slide(write_slide(tmp_path / "a.tiff")) as slide:
        slide.bounds = 250, 230, 500, 300
        assert find_tiles(slide, SCALE).coords().tolist() == [[250, 230], [474, 230]]


def test_microns_outrank_a_magnification_which_alone_is_never_trusted(tmp_path):
    assert tiles(write_svs(tmp_path / "a.svs", section(), "AppMag = 40|MPP = 0.5")) == TISSUE
    with pytest.raises(HistoclError, match=r"b.svs.*no microns per pixel.*40x.*`slide_mpp=`"):
        tiles(write_svs(tmp_path / "b.svs", section(), "AppMag = 40"))


def test_an_absurd_scale_is_refused_until_the_user_gives_one(tmp_path):
    path = write_tiff(tmp_path / "a.tiff", section(), mpp=352.8)  # 72 dots an inch
    with pytest.raises(HistoclError, match=r"352.8 µm/px, which no scanner makes"):
        tiles(path)
    assert tiles(path, 0.5) == TISSUE


def test_a_slide_without_a_small_level_is_never_read_whole(tmp_path):
    path = write_tiff(tmp_path / "a.tiff", np.tile(section(grain=0), (6, 6, 1)))
    tracemalloc.start()
    with Slide(path) as slide:
        sizes, read = [], slide.read
        slide.read = lambda *a: sizes.append(a[1] * max(a[2])) or read(*a)
        assert find_tiles(slide, SCALE).kept.sum() == 36 * 6
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(sizes) <= 2048
    assert peak < 36 * 896 * 1120 * 3 / 10


def test_too_many_tiles_are_refused_before_any_is_read(tmp_path):
    with Slide(write_slide(tmp_path / "a.tiff")) as slide:
        slide.bounds, slide.read = (0, 0, 600_000, 600_000), None
        with pytest.raises(HistoclError, match="the limit is 5,000,000"):
            find_tiles(slide, SCALE)


def test_the_mask_picture_dims_what_is_left_out(tmp_path):
    with Slide(write_slide(tmp_path / "a.tiff", grain=0)) as slide:
        tiling = find_tiles(slide, SCALE)
    picture = tiling.picture()
    middle = picture.width // 2, picture.height // 2
    assert (picture.getpixel(middle), picture.getpixel((0, 0))) == (PINK, (184, 184, 184))
    nothing = dataclasses.replace(tiling, kept=np.zeros_like(tiling.kept))
    assert nothing.picture().getpixel(middle) < PINK
