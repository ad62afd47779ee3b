"""No tag, level or padding moves a tile or changes its colours, and no scene is lost unsaid."""

import io
from contextlib import closing

import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image, ImageFilter
from pydicom.encaps import encapsulate
from synthetic_slides import stained, write_dicom, write_tiff

from histocl.slides.backends.base import Unsupported
from histocl.slides.backends.decoder import open_backend
from histocl.slides.backends.levels import downsample

IMAGE = stained()[224:672, 224:896]
OTHER = stained(seed=1)[224:672, 224:896]
TILED = {"tile": (64, 64), "photometric": "rgb"}
SCALE = {"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}
APERIO = {"description": "Aperio x\ny|MPP = 0.5"}


def reduced(pixels, times):
    return np.asarray(Image.fromarray(pixels).reduce(times))


def padded(pixels, step):
    return np.pad(pixels, [(0, -side % step) for side in pixels.shape[:2]] + [(0, 0)])


def write_pages(path, *pages, **shared):
    """Each page is its pixels, or its pixels and options."""
    with tifffile.TiffWriter(path) as file:
        for page in pages:
            pixels, own = page if isinstance(page, tuple) else (page, {})
            file.write(pixels, **TILED | {"metadata": None} | shared | own)
    return path


def error(path, truth=IMAGE, level=0):
    """The mean difference from the truth, of 255, near the far corner, where a drift is largest."""
    with closing(open_backend(path)) as image:
        times = round(image.layout.downsamples[level])
        found = image.read((480, 256), level, (160 // times,) * 2).colours
    return np.abs(found.astype(int) - reduced(truth[256:416, 480:640], times)).mean()


@pytest.mark.parametrize("kind", ["generic", "Aperio", "OME", "with alpha"])
def test_a_padded_level_lies_where_it_should(tmp_path, kind):
    levels = [IMAGE[:420], padded(reduced(IMAGE[:420], 2), 64)]
    if kind == "with alpha":  # which OpenSlide reads
        levels = [np.dstack([level, np.full(level.shape[:2], 255, "u1")]) for level in levels]
    first = {"Aperio": APERIO, "OME": {"subifds": 1, "metadata": {}}}.get(kind, {})
    path = tmp_path / ("a.ome.tif" if kind == "OME" else "a.tif")
    write_pages(path, (levels[0], first), (levels[1], {"subfiletype": kind != "Aperio"}))
    assert error(path, level=1) == 0


def test_a_padded_dicom_level_lies_where_its_spacing_says(tmp_path):
    write_dicom(tmp_path, IMAGE, second=(padded(reduced(IMAGE, 8), 56), 4))
    assert error(tmp_path / "part0.dcm", level=1) == 0


def test_a_levels_factor_is_right_to_a_pixel_or_not_given():
    rng, given = np.random.default_rng(0), 0
    for _ in range(3000):
        base, factor = rng.integers(600, 60_000, 2), int(rng.choice([2, 3, 4, 8, 16, 64]))
        base[1] = rng.choice(base)  # a square's padded levels keep its shape
        size = -(-base // factor) if rng.random() < 0.5 else base // factor
        if (padding := rng.choice(["none", "levels", "all"])) != "none":
            size = -(-size // 256) * 256
            base = -(-base // 256) * 256 if padding == "all" else base
        found = downsample(tuple(base.tolist()), tuple(size.tolist()), (256, 256))
        assert found or not (size % 256).any()
        assert not found or abs(base.max() / found - base.max() / factor) <= 2, (base, size, factor)
        given += bool(found)
    assert given > 1800


@pytest.mark.parametrize("orientation", [3, 6])
@pytest.mark.parametrize("tile", [None, (64, 64)])
def test_an_orientation_tag_moves_no_tile(tmp_path, orientation, tile):
    tags = [(274, 3, 1, orientation)]
    assert error(write_tiff(tmp_path / "a.tif", IMAGE, tile=tile, extratags=tags)) == 0


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
@pytest.mark.parametrize("second", [OTHER, OTHER[:400, :600], OTHER[:224, :336], OTHER[:99, :90]])
def test_a_second_scene_of_any_size_is_refused(tmp_path, name, second):
    said = {"metadata": {"PhysicalSizeX": 0.5}} if "ome" in name else SCALE
    with pytest.raises(Unsupported, match=r"holds 2 scans.*file of its own"):
        open_backend(write_pages(tmp_path / name, IMAGE, second, **said))


def test_scenes_in_a_stack_and_in_a_dicom_series_are_refused(tmp_path):
    stack = write_tiff(tmp_path / "a.ome.tif", np.stack([IMAGE, OTHER]), metadata={"axes": "TYXS"})
    write_dicom(tmp_path / "d", IMAGE, second=(OTHER[:224, :336], 0.5))
    for path in (stack, tmp_path / "d/part0.dcm"):
        with pytest.raises(Unsupported, match=r"holds (2|several) scans"):
            open_backend(path)


@pytest.mark.parametrize(
    "page",
    [
        (reduced(IMAGE, 2), SCALE),
        (IMAGE[::4, ::4], SCALE),
        (OTHER[:300], {"description": "macro", **SCALE}),
        (OTHER[:300], {"tile": None}),
        (OTHER[:300], {"resolution": (500, 500), "resolutionunit": "centimeter"}),
    ],
    ids=["unmarked level", "subsampled level", "named", "in strips", "coarse"],
)
def test_levels_and_labels_are_no_scenes(tmp_path, page):
    assert error(write_pages(tmp_path / "a.tif", (IMAGE, SCALE), page)) == 0


@pytest.mark.parametrize("axes", ["ZYXS", "ZCYX", "CZYX"])
def test_the_sharpest_focal_plane_is_read(tmp_path, axes):
    soft = np.asarray(Image.fromarray(IMAGE).filter(ImageFilter.GaussianBlur(2)))
    stack = np.stack([soft, IMAGE]).transpose(["ZYXC".index(a) for a in axes.replace("S", "C")])
    options = {"metadata": {"axes": axes}, "photometric": "rgb" if "S" in axes else "minisblack"}
    assert error(write_tiff(tmp_path / "a.ome.tif", stack, **options)) == 0


def test_focal_planes_in_one_page_or_in_aperios_pages_are_no_colours_or_levels(tmp_path):
    options = {"volumetric": True, "tile": (1, 64, 64), "metadata": None}
    assert error(write_tiff(tmp_path / "a.tif", np.stack([IMAGE, OTHER, OTHER]), **options)) == 0
    assert error(write_pages(tmp_path / "a.svs", IMAGE, OTHER, **APERIO), level=-1) == 0


@pytest.mark.parametrize(
    ("order", "said"),
    [
        ([0, 1, 2], {}),
        ([0, 1, 2, 3], {}),
        ([2, 1, 0], {"Channel": {"Name": ["Blue", "Green", "Red"]}}),
        ([1, 2, 0], {"Channel": {"Color": [16711935, 65535, -16776961]}}),
    ],
)
def test_a_page_for_each_colour_gives_the_true_colours(tmp_path, order, said):
    rgba, truth = np.dstack([IMAGE, np.full(IMAGE.shape[:2], 255, "u1")]), IMAGE.copy()
    if 3 in order:
        rgba[300:, :, 3], truth[300:] = 0, 255
    options = {"metadata": {"axes": "CYX", **said}, "photometric": "minisblack"}
    path = write_tiff(tmp_path / "a.ome.tif", rgba.transpose(2, 0, 1)[order], **options)
    assert error(path, truth) == 0


@pytest.mark.parametrize("dyes", [2, 4, 5])
def test_a_page_for_each_dye_is_called_fluorescence(tmp_path, dyes):
    options = {"metadata": {"axes": "CYX"}, "photometric": "minisblack"}
    with pytest.raises(Unsupported, match="fluorescence"):
        open_backend(
            write_tiff(tmp_path / "a.ome.tif", np.stack([IMAGE[..., 0]] * dyes), **options)
        )


def test_grey_pages_that_nothing_explains_are_not_guessed_at(tmp_path):
    with pytest.raises(Unsupported, match="3 grey pages"):
        open_backend(write_pages(tmp_path / "a.tif", *IMAGE.T, photometric="minisblack"))


def jpeg(pixels, subsampling, marked=True):
    Image.fromarray(pixels).save(data := io.BytesIO(), "JPEG", quality=95, subsampling=subsampling)
    return data.getvalue() if marked else data.getvalue()[:2] + data.getvalue()[20:]


@pytest.mark.parametrize("name", ["a.ome.tif", "a.svs"])
@pytest.mark.parametrize(("subsampling", "marked"), [(0, True), (2, True), (2, False)])
def test_ycbcr_tiles_that_are_tagged_rgb_have_their_true_colours(
    tmp_path, name, subsampling, marked
):
    options = {"shape": IMAGE.shape, "dtype": "u1", "tile": IMAGE.shape[:2]}
    options |= APERIO | {"metadata": None} if name == "a.svs" else {}
    path = write_tiff(tmp_path / name, iter([jpeg(IMAGE, subsampling, marked)]), **options)
    with tifffile.TiffFile(path, mode="r+b") as file:
        file.pages[0].tags["Compression"].overwrite(tifffile.COMPRESSION.JPEG)
    assert error(path) < 5


def test_ycbcr_frames_that_are_tagged_rgb_are_refused(tmp_path):
    path = write_dicom(tmp_path, IMAGE) / "part2.dcm"
    file = pydicom.dcmread(path)
    file.PixelData = encapsulate([jpeg(frame, 2) for frame in file.pixel_array])
    file.file_meta.TransferSyntaxUID = pydicom.uid.JPEGBaseline8Bit
    file.save_as(path)
    with pytest.raises(Unsupported, match="YCbCr, but tagged RGB"):
        open_backend(path)


def test_leica_scans_at_two_scales_are_refused_with_the_true_cause(tmp_path):
    images = "".join(
        f'<image><pixels><dimension sizeX="672" sizeY="448" r="0" ifd="{n}"/></pixels>'
        f'<view sizeX="{672 * nm}" sizeY="{448 * nm}" offsetX="{1 + n * 10**6}" offsetY="1"/>'
        "<scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>"
        "<illuminationSettings><illuminationSource>brightfield</illuminationSource>"
        "</illuminationSettings></scanSettings></image>"
        for n, nm in enumerate([500, 250])
    )
    xml = (
        '<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection sizeX="9000000" sizeY="9000000">{images}</collection></scn>'
    )
    with pytest.raises(Unsupported, match=r"several scans.*bfconvert"):
        open_backend(write_pages(tmp_path / "a.scn", (IMAGE, {"description": xml}), OTHER))
