"""One bag in every container that users hold, and in memory."""

import json
import pickle
import shutil
import struct
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
import zarr
from safetensors.numpy import save_file

import histocl
from histocl import HistoclError
from histocl.data.features.bags import read_bag
from histocl.data.features.coords import read_coords
from histocl.data.features.origins import HeldBag
from histocl.data.fingerprint import Fingerprint, Scale
from histocl.data.tables.rows import Row
from histocl.ops.intake.compatibility import FeatureCompatibility
from histocl.ops.intake.sources import FeatureFiles

BAG = np.arange(36, dtype=np.float32).reshape(3, 12) + 20.5
CORNERS = np.array([[0, 512], [512, 512], [512, 1024]])
TITLES = [f"f{n}" for n in range(12)]


def hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def zarr_group(path, arrays, version=3):
    root = zarr.open_group(path, mode="w", zarr_format=version)
    for name, array in arrays.items():
        root.create_array(name, data=array)
    return root


def lazyslide(path, version=3, outlines=False, keys=("uni_tiles",)):
    """The tiles are listed in another order than the features, and one has none."""
    parts = {"X": BAG, "obs/tile_id": np.array([2, 0, 3])}
    root = zarr_group(path, {f"tables/{k}/{n}": a for k in keys for n, a in parts.items()}, version)
    root.attrs["tile_spec"] = {"tiles": {"width": 256, "mpp": 0.5, "base_downsample": 2.0}}
    tiles = pd.DataFrame([CORNERS[1], [9, 9], CORNERS[0], CORNERS[2]], columns=["x", "y"])
    if outlines:
        boxes = [
            [x + 512, y, x + 512, y + 512, x, y + 512, x, y, x + 512, y] for x, y in tiles.values
        ]
        tiles = pd.DataFrame({"geometry": [struct.pack("<BIII10d", 1, 3, 1, 5, *b) for b in boxes]})
    (path / "shapes/tiles").mkdir(parents=True)
    tiles.assign(tile_id=range(4)).to_parquet(path / "shapes/tiles/shapes.parquet")


def tile_frame():
    return pd.DataFrame(BAG, columns=TITLES).assign(x=CORNERS[:, 0], y=CORNERS[:, 1])


CONTAINERS = {
    ".h5": hdf5,
    ".pt": lambda path, arrays: torch.save({k: torch.tensor(v) for k, v in arrays.items()}, path),
    ".pth": lambda path, arrays: torch.save({**arrays, "tiles": np.int64(3)}, path),
    ".npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    ".safetensors": lambda path, arrays: save_file(arrays, path),
    ".zarr": zarr_group,
}
OTHERS = {
    "pair.pt": lambda path: torch.save((torch.tensor(BAG), torch.tensor(CORNERS)), path),
    "nested.h5": lambda path: hdf5(path, {"uni/vectors": BAG, "uni/coords": CORNERS}),
    "anndata.h5ad": lambda path: hdf5(path, {"X": BAG, "obsm/spatial": CORNERS}),
    "lazy.zarr": lazyslide,
    "lazy2.zarr": lambda path: lazyslide(path, version=2, outlines=True),
    "wide.parquet": lambda path: tile_frame().to_parquet(path),
    "lists.parquet": lambda path: tile_frame()[["x", "y"]].assign(v=list(BAG)).to_parquet(path),
    "shards.zarr": lambda path: zarr_group(path, {"coords": CORNERS}).create_array(
        "X", data=BAG, chunks=(1, 4), shards=(2, 8)
    ),
    "tiles.csv": lambda path: tile_frame().to_csv(path, index=False),
}


def assert_whole(origin, key=None):
    assert read_bag(origin, key=key).features.tolist() == BAG.tolist()
    assert read_bag(origin, lambda _: slice(1, None), key).features.tolist() == BAG[1:].tolist()
    coords = read_coords([origin], 3, key)
    assert (coords.corners.tolist(), coords.side) == (CORNERS.tolist(), 512)


def source(features, key=None):
    return FeatureFiles(features, FeatureCompatibility(None), key)


def rows(*names):
    return [Row(name, name, "x") for name in names]


@pytest.mark.parametrize("suffix", CONTAINERS)
@pytest.mark.parametrize("name", ["features", "embeddings", "uni"])
def test_every_container_gives_the_bag_and_its_coordinates(tmp_path, suffix, name):
    others = {"coords": CORNERS, "attention": np.ones((3, 8)), "label": np.ones(1)}
    CONTAINERS[suffix](path := tmp_path / f"a{suffix}", {name: BAG, **others})
    assert_whole(path)
    assert source(tmp_path).digest(*rows("a")) == source({"a": BAG}).digest(*rows("a"))


@pytest.mark.parametrize("name", OTHERS)
def test_other_layouts_do_too(tmp_path, name):
    OTHERS[name](tmp_path / name)
    assert_whole(tmp_path / name)
    assert source(tmp_path).strays([]) == [name.partition(".")[0]]


@pytest.mark.parametrize("suffix", CONTAINERS)
def test_several_arrays_are_named_and_the_user_chooses(tmp_path, suffix):
    CONTAINERS[suffix](
        path := tmp_path / f"a{suffix}", {"conch": -BAG, "uni": BAG, "coords": CORNERS}
    )
    with pytest.raises(HistoclError, match=r"could be the features: conch, uni.*feature_key"):
        read_bag(path)
    with pytest.raises(HistoclError, match=r"no dataset 'virchow', only: .*uni"):
        read_bag(path, key="virchow")
    assert_whole(path, "uni")


def test_a_lazyslide_store_says_how_it_was_made_and_a_half_copied_one_is_refused(tmp_path):
    lazyslide(path := tmp_path / "a.zarr", keys=["conch_tiles", "uni_tiles"])
    bag = read_bag(path, key="uni")
    assert (bag.fingerprint, bag.scale) == (
        Fingerprint(width=12, encoder="uni"),
        Scale(mpp=0.5, tile=256),
    )
    shutil.rmtree(path / "tables/uni_tiles/X/c")
    with pytest.raises(HistoclError, match="parts of the features are missing"):
        read_bag(path, key="uni_tiles")


def test_no_container_runs_a_pickle(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"features": np.array([Trap()])}, tmp_path / "a.pt")
    np.savez(tmp_path / "b.npz", features=np.array([Trap()]))
    (tmp_path / "c.pkl").write_bytes(pickle.dumps(Trap()))
    zarr_group(store := tmp_path / "d.zarr", {"features": BAG}, version=2)
    described = json.loads((store / "features/.zarray").read_text())
    described |= {"dtype": "|O", "fill_value": "", "filters": [{"id": "vlen-utf8"}]}
    described["compressor"] = {"id": "pickle"}
    (store / "features/.zarray").write_text(json.dumps(described))
    (store / "features/0.0").write_bytes(pickle.dumps(Trap()))
    for path in sorted(tmp_path.iterdir()):
        with pytest.raises(HistoclError, match=f"{path.name}.*(never run|allow_pickle)"):
            read_bag(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("virtual", [False, True])
def test_features_in_another_hdf5_file_are_read_while_it_is_there(tmp_path, monkeypatch, virtual):
    (folder := tmp_path / "features").mkdir()
    hdf5(folder / "all.h5", {"x": BAG})
    with h5py.File(folder / "a.h5", "w") as file:
        file["other"] = -BAG
        if virtual:
            layout = h5py.VirtualLayout(BAG.shape, "f4")
            layout[:] = h5py.VirtualSource("all.h5", "x", BAG.shape)
            file.create_virtual_dataset("features", layout)
        else:
            file["features"] = h5py.ExternalLink("all.h5", "x")
    assert read_bag(folder / "a.h5").features.tolist() == BAG.tolist()
    (folder / "all.h5").rename(tmp_path / "all.h5")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(HistoclError, match="'features' only points to data elsewhere"):
        read_bag(folder / "a.h5")


@pytest.mark.parametrize(
    "value",
    [
        (BAG.astype(np.float16), CORNERS.tolist()),
        (torch.tensor(BAG, requires_grad=True), torch.tensor(CORNERS)),
        {"feats": torch.tensor(BAG).bfloat16()[None], "coords": CORNERS[None]},
        {"features": list(torch.tensor(BAG)), "coords": CORNERS},
    ],
)
def test_a_bag_in_memory_is_read_like_a_file(value):
    assert_whole(HeldBag("a", value))


def test_the_users_array_is_copied_and_checked():
    read_bag(HeldBag("a", own := BAG.copy())).features.zero_()
    assert own.tolist() == BAG.tolist()
    given = {7: BAG, "b.svs": BAG * np.nan, "c": BAG[:, :5], "d": None, "e": BAG}
    found = source(given).inspect(rows("7", "b", "c", "d", "e"), "t")
    assert [p.ids for p in found] == [("b",), ("d",), ("c",)]
    with pytest.raises(HistoclError, match="more than one bag for a"):
        source({"a": BAG, "a.h5": BAG})
    with pytest.raises(HistoclError, match=r"coords must be finite, and \[3, 2\]"):
        read_coords([HeldBag("a", (BAG, CORNERS[:2]))], 3)


def test_all_slides_may_be_in_one_table_or_file(tmp_path):
    names = ["007", "b", "c"]
    frame = pd.DataFrame(BAG, pd.Index(names, name="slide_id"), TITLES)
    frame[sorted(TITLES)].assign(label=[0, 1, 0], fold_0="train").to_csv(tmp_path / "a.csv")
    frame.rename_axis(None).to_csv(tmp_path / "b.csv", sep=";", decimal=",")
    frame.to_excel(tmp_path / "c.xlsx")
    frame.to_parquet(tmp_path / "d.parquet")
    np.savez(tmp_path / "e.npz", **dict(zip(names, BAG, strict=True)))
    hdf5(tmp_path / "f.h5", {f"{name}/features": row for name, row in zip(names, BAG, strict=True)})
    torch.save({"slide_ids": names, "embeddings": torch.tensor(BAG)}, tmp_path / "g.pt")
    frames = (
        pd.DataFrame(BAG, names),
        frame.reset_index(),
        pd.DataFrame({"slide": names, "v": list(BAG)}),
    )
    expected = list(map(source(dict(zip(names, BAG, strict=True))).digest, rows(*names)))
    assert len(set(expected)) == 3
    for given in (*sorted(tmp_path.iterdir()), *frames):
        assert list(map(source(given).digest, rows(*names))) == expected


def test_a_column_may_hold_whole_bags_and_a_gap_costs_its_own_slide():
    found = source(pd.DataFrame({"slide_id": list("abc"), "bag": [None, BAG, BAG[:2]]}))
    assert [p.ids for p in found.inspect(rows(*"abc"), "t")] == [("a",)]
    assert found.digest(*rows("b")) == source({"b": BAG}).digest(*rows("b"))


@pytest.mark.parametrize("name", ["all.npz", "all.parquet", "all.csv"])
def test_several_slides_are_never_read_as_one_slides_tiles(model, tmp_path, name):
    (folder := tmp_path / "new").mkdir()
    values = np.random.default_rng(0).normal(size=(2, 16))
    if name == "all.npz":
        np.savez(folder / name, features=values, slide_ids=["a", "b"])
    elif name == "all.csv":
        pd.DataFrame(values).assign(slide_id=["a", "b"]).to_csv(folder / name, index=False)
    else:
        pd.DataFrame({"slide_id": ["a", "b"], "v": list(values)}).to_parquet(folder / name)
    assert "several slides" in histocl.predict(model, folder)[0].error
    assert [(p.slide_id, p.error) for p in histocl.predict(model, folder / name)] == [
        ("a", None),
        ("b", None),
    ]


def test_a_label_is_never_taken_for_a_feature():
    frame = pd.DataFrame({"slide_id": ["a"], "area": 1.0, "density": 2.0})
    assert source(frame).fingerprint(rows("a")).width == 2
    assert source(frame.assign(label=1, site=3)).digest(*rows("a")) == source(frame).digest(
        *rows("a")
    )


def test_a_feature_that_is_no_number_is_named_and_not_left_out():
    frame = pd.DataFrame(BAG, list("abc"), TITLES).assign(f3="(0.5)")
    with pytest.raises(HistoclError, match=r"the column f3 has '\(0.5\)'"):
        source(frame)


def test_a_fault_of_the_whole_folder_is_told_once(tmp_path):
    (tmp_path / "a.pkl").touch()
    assert "pickles are never run" in source(tmp_path).where
    for name in "abcd":
        np.savez(tmp_path / name, one=BAG, two=BAG)
    assert [p.ids for p in source(tmp_path).inspect(rows(*"abcd"), "t")] == [tuple("abcd")]


def test_a_file_that_a_linked_folder_shows_twice_is_one_file(tmp_path):
    (tmp_path / "batch").mkdir()
    np.save(tmp_path / "batch/a.npy", BAG)
    (tmp_path / "latest").symlink_to("batch")
    assert source(tmp_path).inspect(rows("a"), "t") == []


def test_bags_and_tiles_of_another_magnitude_are_named():
    usual = np.tile([2.5, -2.5], (5, 2))  # each tile has the norm 5
    bags = dict.fromkeys("abcde", usual) | {
        "tenfold": usual * 10,
        "shifted": usual + 9,
        "tenth": usual / 10,
        "wild": np.r_[usual, [[1e4] * 4]],
        "padded": np.r_[usual, [[0] * 4]],
    }
    found = source(bags).inspect(rows(*bags), "t")
    assert {p.severity for p in found} == {"warning"}
    assert [p.ids for p in found] == [("padded",), ("tenfold", "tenth"), ("wild",)]
    assert source(bags).magnitude(rows(*bags)) == 5


def test_predict_gives_one_answer_for_a_bag_in_any_layout(model, tmp_path):
    bag = np.random.default_rng(0).normal(size=(1, 16)).astype(np.float32)
    (folder := tmp_path / "new").mkdir()
    for number, (suffix, save) in enumerate(CONTAINERS.items()):
        save(folder / f"{number}{suffix}", {"embeddings": bag})
    (folder / "labels.csv").write_text("slide_id,label\n0,x\n")
    pd.DataFrame(bag, ["row"]).to_csv(tmp_path / "table.csv")
    found = [*histocl.predict(model, folder), *histocl.predict(model, tmp_path / "table.csv")]
    assert [p.slide_id for p in found] == [*"012345", "row"]
    assert all(p.probabilities == found[0].probabilities != {} for p in found)


def test_reading_feature_files_loads_no_library_for_slides_or_tables():
    code = "import sys, histocl.ops.intake.reader; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"pandas", "zarr", "openpyxl", "openslide", "timm"} & set(loaded.stdout.split())
