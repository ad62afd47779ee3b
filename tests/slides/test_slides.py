"""From a raw slide or tile to a prediction."""

import shutil

import imagecodecs
import pytest
from synthetic import small, write_table, write_tiles
from synthetic_slides import PINK, PURPLE, section, write_slide, write_tiff

import histocl
from histocl import HistoclError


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
    with pytest.raises(HistoclError, match="`task=` or `mpp=`"):
        histocl.predict(slide_model, slide)
    assert "1 µm/px, but the task near" in histocl.predict(slide_model, bag, task="near")[0].error


def test_an_encoder_may_move_but_not_change(slide_model, tmp_path, other_encoder):
    slide = tmp_path / "near/near0.tiff"
    expected = histocl.predict(slide_model, slide, task="near")
    moved = (tmp_path / "weights").rename(tmp_path / "moved")
    assert histocl.predict(slide_model, slide, task="near", encoder=str(moved)) == expected
    for wrong in (None, other_encoder):
        with pytest.raises(HistoclError, match="`encoder=`"):
            histocl.predict(slide_model, slide, task="near", encoder=wrong)


def test_a_model_that_learned_with_icc_profiles_applies_them(tmp_path, encoder):
    profile, rows = imagecodecs.cms_profile("adobergb"), []
    for n, (label, colour) in enumerate([("pink", PINK), ("purple", PURPLE)] * 2):
        write_tiff(tmp_path / f"s/{n}.tiff", section(colour=colour, seed=n), iccprofile=profile)
        rows.append({"slide_id": n, "label": label, "split": "train"})
    histocl.extract(tmp_path / "s", tmp_path / "features", encoder=encoder, icc=True)
    histocl.learn(
        tmp_path / "m",
        write_table(tmp_path / "t.csv", rows),
        settings=small("panel"),
        tasks="t",
        report=False,
    )
    (raw,) = histocl.extract(tmp_path / "s/0.tiff", tmp_path / "raw", encoder=encoder)
    inputs = tmp_path / "s/0.tiff", tmp_path / "features/0.h5", raw.path
    slide, bag, other = (histocl.predict(tmp_path / "m", path)[0] for path in inputs)
    assert (slide, slide.error) == (bag, None)
    assert "ICC profile" in other.error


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
