"""From a slide to a feature file, and from a raw slide to a prediction."""

import shutil

import h5py
import numpy as np
import pytest
import tifffile
import torch
from synthetic import CPU, small, snapshot, write_table, write_tiles

import histocl
from histocl import HistoclError
from histocl.data.fingerprint import Scale
from histocl.slides.encoders import Encoder, text_tower
from histocl.slides.reader import Slide
from histocl.slides.tiling import find_tiles

PINK, PURPLE = (230, 150, 190), (120, 70, 160)


def write_slide(path, mpp=0.5, colour=PINK, ground=245, seed=0, stated=True):
    """Tissue from x = 112 to 448 µm and y = 112 to 336 µm: 3 x 2 tiles at 0.5 µm/px."""
    unit = round(112 / mpp)
    image = np.full((4 * unit, 5 * unit, 3), ground, np.uint8)
    grain = np.random.default_rng(seed).integers(-15, 15, (2 * 28, 3 * 28, 1))
    image[unit : 3 * unit, unit : 4 * unit] = colour + grain.repeat(unit // 28, 0).repeat(
        unit // 28, 1
    )
    scale = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "centimeter"} if stated else {}
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, image, photometric="rgb", tile=(256, 256), compression="zlib", **scale)
    return path


def features_of(result):
    with h5py.File(result.path) as file:
        return torch.from_numpy(file["features"][()])


@pytest.mark.parametrize("ground", [245, 0], ids=["glass", "black"])
@pytest.mark.parametrize("mpp", [0.5, 0.25])
def test_tiles_cover_the_tissue_at_the_true_scale(tmp_path, mpp, ground):
    slide = Slide(write_slide(tmp_path / "a.tiff", mpp, ground=ground))
    tiling = find_tiles(slide, Scale(mpp=0.5, tile=224))
    assert tiling.side * mpp == 112
    assert (tiling.coords * mpp).tolist() == [[x, y] for y in (112, 224) for x in (112, 224, 336)]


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


def test_bad_slides_are_named_and_the_others_go_on(run, tmp_path, encoder):
    write_slide(tmp_path / "s/good.tiff")
    write_slide(tmp_path / "s/unscaled.tiff", stated=False)
    write_slide(tmp_path / "s/blank.tiff", colour=(230, 230, 230))
    write_slide(tmp_path / "s/coarse.tiff", mpp=2)
    (tmp_path / "s/junk.svs").write_text("junk")
    done = run("extract", tmp_path / "s", "--out", tmp_path / "f", "--encoder", encoder)
    assert done.code == 1
    assert "Failed: blank, coarse, junk, unscaled." in done.out
    for cause in ("no tissue", "too coarse", "cannot open", "no microns per pixel"):
        assert cause in done.err
    assert [path.name for path in (tmp_path / "f").iterdir()] == ["good.h5"]
    unscaled = tmp_path / "s/unscaled.tiff"
    assert histocl.extract(unscaled, tmp_path / "f", encoder=encoder, slide_mpp=0.5)[0].tiles == 6


def test_a_finished_file_is_skipped_and_a_different_one_is_kept(tmp_path, encoder, other_encoder):
    path, out = write_slide(tmp_path / "a.tiff"), tmp_path / "f"
    histocl.extract(path, out, encoder=encoder)
    before = snapshot(out)
    assert histocl.extract(path, out, encoder=encoder)[0].status == "skipped"
    for options in ({"encoder": other_encoder}, {"encoder": encoder, "mpp": 1}):
        assert "the file exists" in histocl.extract(path, out, **options)[0].error
    assert snapshot(out) == before
    (out / "a.h5").write_text("cut short")
    assert histocl.extract(path, out, encoder=encoder)[0].status == "ok"


def test_two_slides_of_one_name_are_refused(tmp_path, encoder):
    paths = [write_slide(tmp_path / folder / "a.tiff") for folder in "xy"]
    with pytest.raises(HistoclError, match="share one feature file"):
        histocl.extract(paths, tmp_path / "f", encoder=encoder)


def test_transformers_encoders_pool_as_their_family_does(vit, clip):
    from transformers import AutoModel

    tile = np.full((224, 224, 3), 255, np.uint8)
    white = (1 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    expected = AutoModel.from_pretrained(vit)(white[None, :, None, None].expand(1, 3, 224, 224))
    torch.testing.assert_close(Encoder(vit, CPU).embed([tile]), expected.pooler_output)
    assert text_tower(Encoder(vit, CPU).fingerprint) is None
    assert Encoder(clip, CPU).fingerprint.width == 16
    assert text_tower(Encoder(clip, CPU).fingerprint) == clip


@pytest.fixture
def slide_model(tmp_path, encoder):
    """A model of one task at 0.5 µm/px and one at 1, and the copy of the encoder that it used."""
    copy = shutil.copytree(encoder, tmp_path / "weights")
    for task, mpp in (("near", 0.5), ("far", 1)):
        rows = []
        for n, (label, colour) in enumerate([("pink", PINK), ("purple", PURPLE)] * 2):
            write_slide(tmp_path / task / f"{task}{n}.tiff", colour=colour, seed=n)
            rows.append({"slide_id": f"{task}{n}", "label": label, "split": "train"})
        histocl.extract(tmp_path / task, tmp_path / "features", encoder=str(copy), mpp=mpp)
        table = write_table(tmp_path / "t.csv", rows)
        histocl.learn(tmp_path / "m", table, tasks=task, settings=small("panel"))
    return tmp_path / "m"


def test_a_raw_slide_is_tiled_as_its_task_was(slide_model, tmp_path):
    slide, bag = tmp_path / "far/far1.tiff", tmp_path / "features/far1.h5"
    told = histocl.predict(slide_model, slide, task="far")
    assert told == histocl.predict(slide_model, bag, task="far")
    assert told[0].label == "purple"
    assert histocl.predict(slide_model, slide, mpp=1) == histocl.predict(slide_model, bag)
    with pytest.raises(HistoclError, match="--task or --mpp"):
        histocl.predict(slide_model, slide)
    assert "1 µm/px, but the task near" in histocl.predict(slide_model, bag, task="near")[0].error


def test_an_encoder_may_move_but_not_change(slide_model, tmp_path, other_encoder):
    slide = tmp_path / "near/near0.tiff"
    expected = histocl.predict(slide_model, slide, task="near")
    moved = (tmp_path / "weights").rename(tmp_path / "moved")
    assert histocl.predict(slide_model, slide, task="near", encoder=str(moved)) == expected
    for wrong in (None, other_encoder):
        with pytest.raises(HistoclError, match="--encoder"):
            histocl.predict(slide_model, slide, task="near", encoder=wrong)


def test_tiles_are_learned_as_bags_of_one(tmp_path, encoder, cohort):
    model, tiles = tmp_path / "m", write_tiles(tmp_path / "tiles")
    histocl.learn(model, tiles, encoder=encoder, settings=small("panel"))
    assert histocl.evaluate(model, tiles)["class_il"]["accuracy"] == 1
    predictions = histocl.predict(model, tiles / "test")
    assert [p.label for p in predictions] == ["normal"] * 3 + ["tumor"] * 3
    assert len({p.slide_id for p in predictions}) == 6
    with pytest.raises(HistoclError, match="already learned"):
        histocl.learn(model, shutil.copytree(tiles, tmp_path / "copy"))
    assert histocl.learn(model, write_tiles(tmp_path / "same names")) == [2]
    with pytest.raises(HistoclError, match="lists slides, but the model learned tiles"):
        histocl.learn(model, cohort.table)


def test_a_paired_text_tower_is_used_without_being_asked_for(tmp_path, clip):
    tiles = write_tiles(tmp_path / "tiles")
    histocl.learn(
        tmp_path / "m", tiles, encoder=clip, method="cosformer", settings=small("cosformer")
    )
    assert histocl.info(tmp_path / "m")["settings"]["memory.text_tower"] == clip
