"""Features as other tools store them: beside labels, beside positions, or all in one file."""

import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from synthetic import small

import histocl
from histocl import Columns, HistoclError
from histocl.data.features.bags import read_bag, stored_shape
from histocl.data.features.coords import read_coords
from histocl.data.features.index import BagIndex
from histocl.data.features.origins import pick_file
from histocl.slides.selection import select

BAG = np.random.default_rng(0).normal(size=(6, 12)).astype(np.float32)
GRID = np.array([(x, y) for y in (1, 2) for x in (3, 4, 5)])


def noise(titles):
    values = np.random.default_rng(0).normal(size=(60, len(titles)))
    frame = pd.DataFrame(values, columns=titles).assign(slide_id=[f"S{n}" for n in range(60)])
    return frame.assign(split=["train"] * 40 + ["test"] * 20)


def learn(model, table, label, features, task="t"):
    options = {"target": "number", "settings": small("panel"), "report": False}
    histocl.learn(
        model, table, features=features, tasks=task, columns=Columns(label=label), **options
    )


@pytest.mark.parametrize(
    ("titles", "label"),
    [(["area", "purity", "density", "shape"], "purity"), (["f0", "f1", "f2", "f3"], "f1")],
)
def test_a_label_among_the_features_columns_is_none_of_them(tmp_path, titles, label):
    frame, model = noise(titles), tmp_path / "model"
    frame.drop(columns="split").to_csv(tmp_path / "copy.csv", index=False)
    learn(model, frame, label, tmp_path / "copy.csv")
    scored = histocl.Model(model).evaluate(frame, features=frame).rows
    assert abs(np.corrcoef(scored.truth, scored.answer)[0, 1]) < 0.6
    for features in (frame.drop(columns=label), frame.assign(**{label: 0.0})):
        assert histocl.Model(model).evaluate(frame, features=features).rows.equals(scored)
    for features in (frame, tmp_path / "copy.csv", frame.drop(columns=label)):
        values = histocl.Model(model).predict(features).set_index("slide_id").value
        assert values[scored.slide_id].tolist() == pytest.approx(scored.answer.tolist(), abs=1e-5)
    with pytest.raises(HistoclError, match="same columns of features"):
        learn(model, frame, titles[0], frame, "other")


def test_titled_features_in_another_order_are_refused(tmp_path):
    frame = noise(["area", "density", "purity"])
    learn(tmp_path / "model", frame, "purity", frame)
    with pytest.raises(HistoclError, match="columns density, area"):
        histocl.evaluate(tmp_path / "model", frame, features=frame[frame.columns[::-1]])


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("a.1.index.npz", 224 * GRID + 112),
        ("a.1.index.npy", 224 * GRID + 112),
        ("a.1_coords.npy", 224.0 * GRID),
        ("coords/a.1.npy", 224 * GRID),
    ],
)
def test_a_file_of_positions_belongs_to_its_slide(tmp_path, name, stored):
    torch.save(torch.from_numpy(BAG), tmp_path / "a.1.pt")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (np.savez if name.endswith("z") else np.save)(tmp_path / name, stored)
    (found,) = select(tmp_path, None, None, with_features=True)
    assert (found.id, pick_file(list(found.features)).name) == ("a.1", "a.1.pt")
    coords = read_coords(found.features, 6)
    assert (coords.corners.tolist(), coords.side) == ((224 * GRID).tolist(), 224)


@pytest.mark.parametrize("folders", [["a.svs"], ["a", "b"]])
def test_a_file_called_features_has_the_name_of_its_folder(tmp_path, folders):
    for folder in folders:
        (tmp_path / folder).mkdir()
        np.save(tmp_path / folder / "features.npy", BAG)
        np.save(tmp_path / folder / "coords.npy", GRID)
    index = BagIndex(tmp_path, None)
    assert index.slides == {folder[0] for folder in folders}
    assert index.origin("a") == tmp_path / folders[0] / "features.npy"


@pytest.mark.parametrize(
    "parts",
    [
        (np.full((6, 1), 16), GRID, BAG),
        (np.zeros((6, 1)), GRID, BAG),
        (256 * GRID, BAG),
        (256 * GRID, np.full((6, 2), 256), BAG),
        (BAG, GRID),
    ],
)
def test_positions_among_the_columns_are_no_features(tmp_path, parts):
    np.save(path := tmp_path / "a.npy", np.hstack(parts).astype(np.float32))
    assert read_bag(path).features.tolist() == BAG.tolist()
    assert read_bag(path, lambda _: slice(5, 6)).features.tolist() == BAG[5:].tolist()
    assert stored_shape(path) == BAG.shape


@pytest.mark.parametrize("values", [np.c_[np.zeros((6, 3)), BAG], (50 * abs(BAG)).round()])
def test_features_that_are_zero_or_all_whole_stay(tmp_path, values):
    np.save(tmp_path / "a.npy", values)
    assert read_bag(tmp_path / "a.npy").features.tolist() == values.tolist()


def write(path, said, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
        file["coords"].attrs.update(said)
    return path


@pytest.mark.parametrize(
    ("said", "side"),
    [
        ({}, 224),
        ({"patch_size": 448}, 448),
        ({"tile_size": [112, 112], "patch_level": 0}, 112),
        ({"patch_size_lv0": "512"}, 512),
        ({"patch_size": 256, "level0_magnification": 40, "target_magnification": 20}, 512),
        ({"patch_size": 56, "patch_level": 1}, 224),
    ],
)
def test_a_stated_size_outranks_the_step_and_pixels_are_not_taken_for_stamps(tmp_path, said, side):
    coords = read_coords([write(tmp_path / "a.h5", said, feats=BAG, coords=224 * GRID)], 6)
    assert (coords.in_microns, coords.side) == (False, side)
    assert coords.corners.tolist() == (224 * GRID).tolist()


def test_the_size_in_clams_patches_outranks_the_step_in_its_features(tmp_path):
    features = write(tmp_path / "a.h5", {}, features=BAG, coords=128 * GRID)
    patches = write(tmp_path / "b.h5", {"patch_size": 256, "downsample": [1, 1]}, coords=128 * GRID)
    assert read_coords([features, patches], 6).side == 256


def test_an_archive_of_many_slides_is_opened_once(tmp_path, monkeypatch):
    np.savez(tmp_path / "all.npz", **{f"S{n}": BAG + n for n in range(5)})
    opened, archive = [], zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda path: opened.append(path) or archive(path))
    index = BagIndex(tmp_path / "all.npz", None)
    for n in range(5):
        assert read_bag(index.origin(f"S{n}")).features.tolist() == (BAG + n).tolist()
    assert len(opened) == 1
