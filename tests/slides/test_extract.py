"""From an archive of slides to feature files."""

import csv
import io
import os
import shutil
import signal
import struct
import zlib
from pathlib import Path

import h5py
import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageCms, ImageFilter
from places import STORED
from synthetic import snapshot
from synthetic_slides import (
    PURPLE,
    TISSUE,
    coords_of,
    features_of,
    section,
    stained,
    write_dicom,
    write_slide,
    write_svs,
    write_tiff,
)

import histocl
from histocl import HistoclError
from histocl.slides import feature_file, isolation
from histocl.slides.encoders.encoder import Encoder

RELEASED = STORED / "format-1/slide.h5"


def status(folder):
    with (folder / "status.csv").open(encoding="utf-8-sig") as file:
        return {row["slide_id"]: row for row in csv.DictReader(file)}


def test_a_feature_file_matches_timm_and_has_tridents_layout(tmp_path, encoder):
    import timm

    path = write_slide(tmp_path / "TCGA-01.AB.tiff")
    (result,) = histocl.extract(path, tmp_path / "f", encoder=encoder, precision="float32")
    assert (result.status, result.tiles, result.path.name) == ("ok", 6, "TCGA-01.AB.h5")
    network = timm.create_model(f"local-dir:{encoder}", pretrained=True, num_classes=0).eval()
    mean, std = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
    tile = torch.from_numpy(tifffile.imread(path)[448:672, 224:448]) / 255
    expected = network(((tile - mean) / std).permute(2, 0, 1)[None])[0]
    torch.testing.assert_close(features_of(result)[3], expected, atol=1e-4, rtol=1e-3)
    with h5py.File(result.path) as file:
        assert file["coords"][3].tolist() == [224, 448]
        stated = dict(file["coords"].attrs)
        assert (stated["patch_size"], stated["patch_size_level0"]) == (224, 224)
        assert (stated["target_magnification"], stated["level0_width"]) == (20, 1120)
        assert {"encoder", "revision", "pooling", "transform", "mpp"} < set(file["features"].attrs)


def test_a_finer_scan_gives_the_same_features(tmp_path, encoder):
    for name, options in {"a": {}, "b": {"mpp": 0.25}, "c": {"colour": PURPLE}}.items():
        write_slide(tmp_path / "s" / f"{name}.tiff", **options)
    a, b, c = map(features_of, histocl.extract(tmp_path / "s", tmp_path / "f", encoder=encoder))
    assert (a - b).norm() < (a - c).norm() / 10


def test_a_dicom_series_and_plain_images_give_what_a_tiff_gives(tmp_path, encoder):
    slides = tmp_path / "s"
    write_slide(slides / "tiled.tiff")
    write_dicom(slides / "series", section())
    for name in ("a.png", "b.TIF", "c.jpg"):
        Image.fromarray(section()).save(slides / name, quality=100 if "jpg" in name else None)
    unscaled = histocl.extract(slides, tmp_path / "f", encoder=encoder)
    assert [r.slide_id for r in unscaled if "`slide_mpp=`" in (r.error or "")] == ["a", "b", "c"]
    found = {
        r.slide_id: r
        for r in histocl.extract(slides, tmp_path / "f", encoder=encoder, slide_mpp=0.5)
    }
    assert sorted(found) == ["a", "b", "c", "series", "tiled"]
    assert all(coords_of(result) == TISSUE for result in found.values())
    for name in ("a", "b", "series"):
        assert features_of(found[name]).equal(features_of(found["tiled"]))


def test_two_dicom_series_in_one_folder_are_two_slides(tmp_path, encoder):
    for stem in "xy":
        write_dicom(tmp_path / "s", section(), stem)
    results = histocl.extract(tmp_path / "s", tmp_path / "f", encoder=encoder)
    assert [(r.slide_id, r.tiles) for r in results] == [("x0", 6), ("y0", 6)]


def test_a_slides_own_pictures_and_earlier_masks_are_no_slides(tmp_path, encoder):
    write_slide(tmp_path / "a.svs")
    Image.new("RGB", (9, 9)).save(tmp_path / "a_label.jpg")
    for _ in range(2):
        results = histocl.extract(tmp_path, tmp_path / "f", encoder=encoder)
        assert [(r.slide_id, r.tiles) for r in results] == [("a", 6)]


@pytest.mark.parametrize(
    "text",
    [
        "wsi,mpp\n007.tiff,0.25\nv1.2.tiff,\n",
        "My slides\n\nSlide ID;MPP\n007;0,25\n;\nV1.2;NA\n",
        "path\tmpp\nD:\\scans\\007.tiff\t.25\nscans/v1.2.tiff\n",
    ],
)
def test_a_list_picks_slides_and_gives_each_its_scale(tmp_path, encoder, text):
    write_slide(tmp_path / "s/007.tiff", 0.25, stated=False)
    for name in ("v1.2", "unlisted"):
        write_slide(tmp_path / f"s/{name}.tiff")
    (listed := tmp_path / "list.csv").write_text(text)
    results = histocl.extract(tmp_path / "s", tmp_path / "f", encoder=encoder, slide_list=listed)
    assert [(r.slide_id, r.slide_mpp, r.tiles) for r in results] == [
        ("007", 0.25, 6),
        ("v1.2", 0.5, 6),
    ]


@pytest.mark.parametrize(
    ("rows", "words"),
    [("a,40x", "line 2: mpp is '40x'"), ("a,250", "line 2: mpp is 250"), ("a,1\na,2", "line 3")],
)
def test_a_faulty_list_is_refused_before_the_work(tmp_path, encoder, rows, words):
    (listed := tmp_path / "list.csv").write_text(f"wsi,mpp\n{rows}")
    slide = write_slide(tmp_path / "a.tiff")
    with pytest.raises(HistoclError, match=words):
        histocl.extract(slide, tmp_path / "f", encoder=encoder, slide_list=listed)
    assert not (tmp_path / "f").exists()


def huge_png(path):
    header = b"IHDR" + struct.pack(">II5B", 50_000, 50_000, 8, 2, 0, 0, 0)
    chunks = (
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c))
        for c in (header, b"IDAT", b"IEND")
    )
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))


def test_bad_slides_are_named_with_their_causes_and_the_others_go_on(run, tmp_path, encoder):
    slides, out = tmp_path / "s", tmp_path / "f"
    write_slide(slides / "=good.tiff")
    write_slide(slides / "unscaled.tiff", stated=False)
    write_slide(slides / "blank.tiff", colour=(230, 230, 230))
    write_slide(slides / "coarse.tiff", mpp=2)
    write_slide(slides / "x/twin.tiff")
    write_slide(slides / "y/twin.tiff")
    huge_png(slides / "huge.png")
    (slides / "junk.svs").write_text("junk")
    causes = {
        "unscaled": "no microns per pixel",
        "blank": "no tissue",
        "coarse": "too coarse",
        "twin": "share one feature file",
        "huge": "may have 1,000,000,000 pixels",
        "junk": "cannot be opened",
    }
    done = run("extract", slides, "--out", out, "--encoder", encoder)
    assert done.code == 1
    for name, cause in causes.items():
        assert cause in status(out)[name]["error"]
        assert cause in done.out
    assert [path.name for path in out.glob("*.h5")] == ["=good.h5"]
    assert sorted(path.stem for path in out.glob("masks/*")) == ["=good", "blank"]
    histocl.extract(slides / "unscaled.tiff", out, encoder=encoder, slide_mpp=0.5)
    fine = {name: row["tiles"] for name, row in status(out).items() if row["status"] == "ok"}
    assert (fine, len(status(out))) == ({"'=good": "6", "unscaled": "6"}, 7)


def test_a_corrupt_jpeg_tile_costs_that_tile_and_many_cost_the_slide(tmp_path, encoder):
    write_svs(tmp_path / "s/a.svs", section())
    write_svs(tmp_path / "s/b.svs", section(), damaged=[(544, 320)])
    write_svs(tmp_path / "s/c.svs", section(), damaged=[(x + 96, y + 96) for x, y in TISSUE[:4]])
    whole, spotted, ruined = histocl.extract(
        tmp_path / "s", tmp_path / "f", encoder=encoder, precision="float32"
    )
    assert (spotted.damaged_tiles, coords_of(spotted)) == (1, TISSUE[:1] + TISSUE[2:])
    torch.testing.assert_close(features_of(spotted), features_of(whole)[[0, 2, 3, 4, 5]])
    assert "more than 3 of its 6 tiles are damaged" in ruined.error


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["crash", "hang"])
def test_a_reader_that_dies_or_hangs_costs_one_slide(tmp_path, encoder, monkeypatch, fate):
    call = isolation.IsolatedDecoder.call

    def doomed(decoder, method, *arguments):
        with monkeypatch.context() as patch:
            if method == "open" and arguments[0].stem == "b":
                patch.setattr(isolation, "_MOST_SECONDS", 0.2)
                os.kill(decoder._child.pid, fate)
            return call(decoder, method, *arguments)

    monkeypatch.setattr(isolation.IsolatedDecoder, "call", doomed)
    slides = [write_slide(tmp_path / f"{name}.tiff") for name in "abc"]
    a, b, c = histocl.extract(slides, tmp_path / "f", encoder=encoder)
    assert (a.tiles, "crashed or hung" in b.error, c.tiles) == (6, True, 6)


def test_features_that_overflow_are_never_written(tmp_path, encoder, monkeypatch):
    embed = Encoder.embed
    monkeypatch.setattr(Encoder, "embed", lambda *a: embed(*a) * torch.inf)
    (result,) = histocl.extract(write_slide(tmp_path / "a.tiff"), tmp_path / "f", encoder=encoder)
    assert "a.tiff: the encoder gave numbers that are not finite" in result.error
    assert [p.name for p in (tmp_path / "f").glob("*") if p.is_file()] == ["status.csv"]


def test_a_second_run_does_only_what_is_missing_or_changed(tmp_path, encoder):
    slides, out = [write_slide(tmp_path / f"{name}.tiff") for name in "abcde"], tmp_path / "f"
    histocl.extract(slides, out, encoder=encoder)
    (out / "b.h5").unlink()
    (out / "masks/c.png").unlink()
    write_slide(slides[3], colour=PURPLE)
    results = histocl.extract(slides, out, encoder=encoder)
    assert [r.status for r in results] == ["skipped", "ok", "skipped", "ok", "skipped"]
    assert (out / "masks/c.png").is_file()
    assert histocl.extract(slides[4], out, encoder=encoder, slide_mpp=0.25)[0].slide_mpp == 0.25


def test_files_that_were_made_otherwise_are_kept(tmp_path, encoder, other_encoder):
    path, out = write_slide(tmp_path / "a.tiff"), tmp_path / "f"
    histocl.extract(path, out, encoder=encoder)
    before = (out / "a.h5").read_bytes()
    for options in ({"encoder": other_encoder}, {"encoder": encoder, "mpp": 1}):
        assert "the file exists" in histocl.extract(path, out, **options)[0].error
    assert (out / "a.h5").read_bytes() == before
    (out / "status.csv").write_text("slide_id,my notes\na,fine")
    before = snapshot(out)
    with pytest.raises(HistoclError, match="not histocl's status table"):
        histocl.extract(path, out, encoder=encoder)
    assert snapshot(out) == before


def test_only_a_file_that_is_provably_ours_is_replaced(tmp_path, encoder, monkeypatch):
    slides, out = [write_slide(tmp_path / f"{name}.tiff") for name in "abcde"], tmp_path / "f"
    histocl.extract(slides[3], out, encoder=encoder)
    (out / "a.h5").write_text("half written by another tool")
    (out / "b.h5").symlink_to(tmp_path / "an unmounted disk")
    embed = feature_file.embed_tiles

    def meanwhile(*arguments):
        (out / "e.h5").write_text("theirs")
        return embed(*arguments)

    monkeypatch.setattr(feature_file, "embed_tiles", meanwhile)
    with h5py.File(out / "c.h5", "w") as theirs, h5py.File(out / "d.h5"):
        theirs["features"] = [[1.0]]
        results = histocl.extract(slides, out, encoder=encoder)
    assert [r.status for r in results] == ["error", "error", "error", "skipped", "error"]
    assert all("the file exists" in r.error for r in results if r.error)
    assert (out / "a.h5").read_text().startswith("half") and (out / "b.h5").is_symlink()
    assert (out / "e.h5").read_text() == "theirs"
    with h5py.File(out / "c.h5") as theirs:
        assert theirs["features"][()].tolist() == [[1.0]]


def test_a_file_from_the_first_release_is_extracted_again_in_place(tmp_path, encoder):
    slide, out = write_slide(tmp_path / "a.tiff"), tmp_path / "f"
    old = histocl.extract(slide, out, encoder=encoder)[0].path
    with h5py.File(old, "r+") as file, h5py.File(RELEASED) as released:
        for name in file.keys() - released.keys():
            del file[name]
        for part in ("/", "features", "coords"):
            for key in file[part].attrs.keys() - released[part].attrs.keys():
                del file[part].attrs[key]
    shutil.rmtree(out / "masks")
    (result,) = histocl.extract(slide, out, encoder=encoder)
    assert (result.status, result.path, result.blurred_tiles) == ("ok", old, 0)


def test_a_file_of_an_older_tissue_rule_is_replaced_but_never_lost(
    tmp_path, encoder, caplog, monkeypatch
):
    slide, out = write_slide(tmp_path / "a.tiff", stated=False), tmp_path / "f"
    path = histocl.extract(slide, out, encoder=encoder, slide_mpp=0.5)[0].path
    with h5py.File(path, "r+") as file:
        file.attrs["tissue_rule"] = 2
    before = path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(feature_file, "embed_tiles", lambda *_: 1 / 0)
        assert histocl.extract(slide, out, encoder=encoder)[0].status == "error"
    assert path.read_bytes() == before
    runs = [histocl.extract(slide, out, encoder=encoder)[0] for _ in range(2)]
    assert [(run.status, run.slide_mpp) for run in runs] == [("ok", 0.5), ("skipped", 0.5)]
    assert "1 feature file was made under an older rule" in caplog.text
    with h5py.File(path, "r+") as file:
        assert file.attrs["tissue_rule"] == 3
        file.attrs["tissue_rule"] = 99
    assert "a newer histocl" in histocl.extract(slide, out, encoder=encoder)[0].error


def test_any_exception_costs_one_slide(tmp_path, encoder, monkeypatch):
    embed = feature_file.embed_tiles
    monkeypatch.setattr(
        feature_file, "embed_tiles", lambda s, *a: {}["key"] if s.name == "b.tiff" else embed(s, *a)
    )
    slides = [write_slide(tmp_path / f"{name}.tiff") for name in "abc"]
    histocl.extract(slides, tmp_path / "f", encoder=encoder)
    errors = [row["error"] for row in status(tmp_path / "f").values()]
    assert errors == ["", "b: The work failed with KeyError: 'key'.", ""]


def test_every_scan_in_a_folder_is_read_or_named_with_its_cause(tmp_path, encoder):
    slides = tmp_path / "s"
    for name in ("akoya.qptiff", "odd.scan", "converted.ome.tif", "converted.vsi", "olympus.vsi"):
        write_slide(slides / name)
    for part in write_dicom(slides / "series", section()).iterdir():
        part.rename(part.with_suffix(""))
    (slides / "zeiss.czi").write_bytes(b"ZISRAWFILE".ljust(600, b"\0"))
    (slides / "philips.isyntax").write_text("<DataObject>")
    (slides / "stack.ome.zarr").mkdir()
    (slides / "stack.ome.zarr/.zattrs").write_text('{"multiscales": []}')
    (slides / "README").write_text("notes")
    results = histocl.extract(slides, tmp_path / "f", encoder=encoder)
    found = {result.slide_id: result.tiles or result.error for result in results}
    assert "cannot read Olympus VSI files. Convert it to OME-TIFF" in found.pop("olympus")
    assert "scanner's own software" in found.pop("philips")
    assert "only some CZI files" in found.pop("zeiss")
    assert "cannot read OME-Zarr" in found.pop("stack")
    assert found == {"akoya": 6, "odd.scan": 6, "converted": 6, "series": 6}


def test_blur_and_ink_are_counted_shown_and_warned_of(tmp_path, encoder, caplog):
    image = stained()
    image[:, 448:672] = np.asarray(Image.fromarray(image).filter(ImageFilter.GaussianBlur(5)))[
        :, 448:672
    ]
    image[224:672, 672:896] = image[224:672, 672:896] * 0.45
    slide, out = write_tiff(tmp_path / "a.tiff", image), tmp_path / "f"
    (result,) = histocl.extract(slide, out, encoder=encoder)
    row = status(out)["a"]
    assert (row["tiles"], row["blurred_tiles"], row["left_out_tiles"]) == ("4", "2", "2")
    assert "2 of its 4 tiles are blurred" in caplog.text and "left out 2 tiles" in caplog.text
    with h5py.File(result.path) as file:
        assert file["coords"][()][file["blurred"][()]].tolist() == [[448, 224], [448, 448]]
    mask = np.asarray(Image.open(out / "masks/a.png")).astype(int)
    sharp, soft = (mask[len(mask) * 3 // 8, mask.shape[1] * n // 10] for n in (3, 5))
    assert sharp[2] - sharp[0] < 50 < soft[2] - soft[0]
    (out / "masks/a.png").unlink()
    histocl.extract(slide, out, encoder=encoder)
    assert (np.asarray(Image.open(out / "masks/a.png")) == mask).all()


def test_an_icc_profile_is_applied_only_when_asked_and_is_recorded(tmp_path, encoder):
    corners = [0.7347, 0.2653, 1, 0.1596, 0.8404, 1, 0.0366, 0.0001, 1]
    wide = imagecodecs.cms_profile(
        "rgb", whitepoint=[0.3457, 0.3585, 1], primaries=corners, gamma=1.8
    )
    profiles = ImageCms.createProfile("sRGB"), ImageCms.ImageCmsProfile(io.BytesIO(wide))
    pixels = np.asarray(ImageCms.profileToProfile(Image.fromarray(stained()), *profiles))
    write_tiff(tmp_path / "s/a.tiff", stained())
    write_tiff(tmp_path / "s/b.tiff", pixels, iccprofile=wide)
    write_tiff(tmp_path / "s/c.tiff", pixels, iccprofile=b"junk" * 50)

    def extract(out, icc):
        return histocl.extract(
            tmp_path / "s", tmp_path / out, encoder=encoder, icc=icc, precision="float32"
        )

    (true, ignored, _), (untagged, applied, junk) = extract("f", False), extract("icc", True)
    true, ignored, untagged, applied = map(features_of, (true, ignored, untagged, applied))
    assert untagged.equal(true)
    assert (applied - true).norm() < (ignored - true).norm() / 10
    assert "ICC profile cannot be applied" in junk.error
    assert "the file exists" in extract("f", True)[0].error


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *((name, bad) for name in ("mpp", "slide-mpp") for bad in ("0", "-1", "nan", "inf")),
        *((name, bad) for name in ("tile", "batch-size", "workers") for bad in ("0", "-1")),
        *((name, bad) for name in ("regions", "list") for bad in ("missing", "empty", "a.tiff")),
        *(("out", bad) for bad in ("a.tiff", "a.tiff/below", "dangling")),
        *(("encoder", bad) for bad in ("", "a.tiff", "empty", "uni=missing")),
        *((name, "none") for name in ("device", "precision")),
    ],
)
def test_a_wrong_argument_is_named_before_any_work(
    run, tmp_path, encoder, monkeypatch, option, value
):
    monkeypatch.chdir(tmp_path)
    Path("a.tiff").write_bytes(b"II*\0")
    Path("empty").mkdir()
    Path("dangling").symlink_to("nowhere")
    options = {"out": "f", "encoder": encoder, option: value}
    done = run("extract", "a.tiff", *(f"--{name}={given}" for name, given in options.items()))
    assert done.code in (1, 2)
    assert value.partition("/")[0] in done.err
    assert not Path("f").exists()


def test_a_lingering_reference_to_a_dataset_changes_no_byte(tmp_path, encoder, monkeypatch):
    """Dask's profiler holds a worker's frames for a moment, and the datasets in them."""
    slide, held, find = write_slide(tmp_path / "a.tiff"), [], h5py.Group.__getitem__
    (plain,) = histocl.extract(slide, tmp_path / "plain", encoder=encoder)

    def holding(group, name):
        if name == "coords":
            held.append(find(group, name))
        return find(group, name)

    monkeypatch.setattr(h5py.Group, "__getitem__", holding)
    (other,) = histocl.extract(slide, tmp_path / "other", encoder=encoder)
    assert held
    assert other.path.read_bytes() == plain.path.read_bytes()
