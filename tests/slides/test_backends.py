"""The fast TIFF reader against OpenSlide and the pixels that were written, and stated scales."""

from contextlib import closing

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image
from synthetic_slides import stained, write_tiff

from histocl import HistoclError
from histocl.slides.backends.decoder import open_backend
from histocl.slides.backends.tiff import TiffBackend
from histocl.slides.reader import Slide

IMAGE = stained()[200:701, 200:803]  # no multiple of a stored tile
SMALL = np.asarray(Image.fromarray(IMAGE).resize((150, 125)))
APERIO = {"description": "Aperio x\ny|MPP = 0.25", "metadata": None}
JPEG = {"compression": "jpeg", "tile": (80, 80)}
RGB_JPEG = JPEG | {"compressionargs": {"outcolorspace": "rgb"}}


def write_pyramid(path, **options):
    options = {"photometric": "rgb", "tile": (64, 64), "metadata": None} | options
    with tifffile.TiffWriter(path) as file:
        file.write(IMAGE, **options)
        file.write(SMALL, subfiletype="description" not in options, **options)
    return path


def backend_of(path):
    with closing(open_backend(path)) as backend:
        return type(backend)


@pytest.mark.parametrize(
    "options",
    [{}, JPEG, JPEG | APERIO, RGB_JPEG | APERIO, {"compression": 33005, **APERIO}],
    ids=["raw", "JPEG", "Aperio's YCbCr", "Aperio's RGB", "JPEG 2000"],
)
def test_tiles_are_those_of_openslide_and_pillow(tmp_path, options):
    path, rng = write_pyramid(tmp_path / "a.tif", **options), np.random.default_rng(0)
    assert backend_of(path) is TiffBackend
    with Slide(path) as slide, openslide.OpenSlide(path) as reference:
        assert slide.downsamples == pytest.approx(reference.level_downsamples)
        for side, level, most in [(48, 0, 0), (45, 0, 0.02), (97, 0, 0.02), (211, 1, 0.6)]:
            corners, box = rng.integers(0, 280, (5, 2)).tolist(), side / slide.downsamples[level]
            for corner, tile in zip(corners, slide.tiles(corners, side, 48), strict=True):
                region = reference.read_region(corner, level, (int(np.ceil(box)),) * 2)
                expected = region.convert("RGB").resize((48, 48), Image.BICUBIC, (0, 0, box, box))
                assert np.abs(tile.astype(int) - expected).mean() <= most


def test_regions_larger_than_the_shared_memory_and_earlier_tiles_stay_whole(tmp_path):
    image = np.tile(IMAGE, (4, 3, 1))
    with Slide(write_tiff(tmp_path / "a.tif", image, compression=None)) as slide:
        first, large, _ = (slide.tile(x, 3, n, n) for x, n in [(5, 64), (7, 1800), (99, 64)])
    assert (first == image[3:67, 5:69]).all()
    assert (large == image[3:1803, 7:1807]).all()


@pytest.mark.parametrize("layout", ["samples", "planes", "pages"])
def test_an_ome_pyramid_in_subifds_is_read_behind_its_label(tmp_path, layout):
    def stored(pixels):
        return pixels if layout == "samples" else pixels.transpose(2, 0, 1)

    axes = {"samples": "YXS", "planes": "SYX", "pages": "CYX"}[layout]
    options = {"tile": (64, 64), "photometric": "minisblack" if layout == "pages" else "rgb"}
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as file:
        file.write(IMAGE[:40, :90], photometric="rgb", metadata={"PhysicalSizeX": 9})
        said = {"axes": axes, "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}
        file.write(stored(IMAGE), subifds=1, metadata=said, **options)
        file.write(stored(SMALL), subfiletype=1, **options)
        file.write(IMAGE[:200], photometric="rgb", tile=(64, 64), metadata={"Name": "macro"})
    with Slide(path) as slide:
        assert (slide.mpp, len(slide.downsamples)) == (0.25, 2)
        assert (slide.tile(30, 50, 100, 100) == IMAGE[50:150, 30:130]).all()
        assert (slide.tile(0, 0, 100 * slide.downsamples[1], 100) == SMALL[:100, :100]).all()


def test_a_tile_that_was_never_scanned_and_the_outside_are_white(tmp_path):
    tiles = (None if n == 1 else IMAGE[100:164, 100:164] for n in range(4))
    path = write_tiff(tmp_path / "a.tif", tiles, shape=(128, 128, 3), dtype="u1", tile=(64, 64))
    with Slide(path) as slide:
        piece = slide.read((-8, 0), 1, (144, 128), 0)
    scanned = np.zeros((128, 144), bool)
    scanned[:, 8:72] = scanned[64:, 72:136] = True
    assert ((piece[..., 3] == 255) == scanned).all()
    assert piece[~scanned][:, :3].min() == 255


@pytest.mark.parametrize("damage", [b"\xff\xd9", bytes(900)], ids=["ends early", "zeros"])
def test_a_jpeg_that_is_corrupt_inside_is_damaged_and_not_painted_grey(tmp_path, damage):
    path = write_pyramid(tmp_path / "a.svs", **JPEG, **APERIO)
    with tifffile.TiffFile(path) as file, path.open("r+b") as raw:
        raw.seek(file.pages[0].dataoffsets[9] + 900)
        raw.write(damage)
    assert backend_of(path) is TiffBackend
    with Slide(path) as slide:
        spoilt, whole = slide.tiles([(80, 80), (240, 240)], 80, 80)
    assert (spoilt, whole.shape) == (None, (80, 80, 3))


def ome(size, unit):
    said = {"PhysicalSizeX": size, "PhysicalSizeY": size}
    return {"ome": True, "metadata": said | {f"{key}Unit": unit for key in said}}


@pytest.mark.parametrize("tile", [None, (64, 64)], ids=["strips", "tiles"])
@pytest.mark.parametrize(
    "says",
    [
        {"resolution": (101_600, 101_600), "resolutionunit": "inch"},
        {"resolution": (40_000, 40_000), "resolutionunit": "centimeter"},
        {"resolution": (4, 4), "imagej": True, "metadata": {"unit": "micron"}},
        {"resolution": (72, 72), "resolutionunit": "inch", **ome(0.25, "µm")},
        ome(250, "nm"),
        {"description": "Aperio x\ny|AppMag = 40|MPP = 0,25", "metadata": None},
        {"description": "<PixelSizeMicrons>0.25</PixelSizeMicrons>", "metadata": None},
        {"metadata": {"mpp": 0.25}},
    ],
    ids=["inch", "cm", "ImageJ", "OME over 72 dpi", "OME in nm", "Aperio", "Akoya", "JSON"],
)
def test_every_usual_statement_of_the_scale_is_read(tmp_path, says, tile):
    with Slide(write_tiff(tmp_path / "a.tif", SMALL, None, tile=tile, **says)) as slide:
        assert slide.mpp == pytest.approx(0.25)
        assert (slide.tile(9, 9, 99, 99) == SMALL[9:108, 9:108]).all()


@pytest.mark.parametrize(("name", "mode"), [("a.png", "RGB"), ("a.jpg", "RGB"), ("a.tif", "RGBA")])
def test_a_plain_images_dots_an_inch_are_its_scale(tmp_path, name, mode):
    Image.fromarray(SMALL).convert(mode).save(tmp_path / name, dpi=(50_800, 50_800))
    with Slide(tmp_path / name) as slide:
        assert slide.mpp == pytest.approx(0.5)


def test_a_file_that_states_two_scales_is_not_guessed_at(tmp_path):
    path = write_tiff(tmp_path / "a.tif", SMALL, 0.5, **ome(0.25, "µm"))
    with Slide(path) as slide, pytest.raises(HistoclError, match=r"gives 0.25 µm/px.*tags 0.5"):
        _ = slide.mpp
