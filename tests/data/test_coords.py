"""Other tools' layouts: the same three tiles, brought into one frame."""

import h5py
import numpy as np
import pytest
import torch

from histocl import HistoclError
from histocl.data.features.bags import read_bag
from histocl.data.features.coords import read_coords
from histocl.data.features.origins import group_by_slide, pick_file

FEATURES = np.arange(12, dtype=np.float32).reshape(3, 4)
GRID = np.array([[1, 2], [2, 2], [2, 3]])  # of tiles of 256 µm: 512 pixels at 0.5 µm/px


def write(path, root=None, of_coords=None, **datasets):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(datasets)
        file.attrs.update(root or {})
        if of_coords:
            file["coords"].attrs.update(of_coords)
    return path


LAYOUTS = {
    "CLAM": {"features": FEATURES, "coords": 512 * GRID},
    "TRIDENT": {
        "features": FEATURES,
        "coords": 512 * GRID,
        "of_coords": {"patch_size": 256, "patch_size_level0": 512},
    },
    "UNI2-h": {"features": FEATURES[None], "coords": 512 * GRID[None]},
    "STAMP": {
        "feats": FEATURES.astype(np.float16),
        "coords": 256.0 * GRID,
        "root": {"unit": "um", "tile_size_um": 256},
    },
    "STAMP, tile_size": {
        "feats": FEATURES,
        "coords": 256.0 * GRID,
        "root": {"unit": np.bytes_("um"), "tile_size": 256},
    },
    "STAMP, oldest": {
        "feats": np.r_[FEATURES, -FEATURES],
        "coords": 224 * np.r_[GRID, GRID],
        "augmented": np.arange(6) > 2,
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_bag_and_places(tmp_path, layout):
    path = write(tmp_path / "a.h5", **LAYOUTS[layout])
    assert read_bag(path).features.tolist() == FEATURES.tolist()
    coords = read_coords([path], 3)
    assert coords.in_microns == layout.startswith("STAMP")
    coords = coords.in_pixels(0.5)
    assert (coords.corners.tolist(), coords.side) == ((512 * GRID).tolist(), 512)


def test_a_bare_tensor_takes_its_places_from_clams_patches(tmp_path):
    said = {"patch_size": 128, "downsample": [4.0, 4.0]}
    patches = write(tmp_path / "patches/a.h5", coords=1024 * GRID, of_coords=said)
    torch.save(torch.from_numpy(FEATURES), tensor := tmp_path / "a.pt")
    assert pick_file([patches, tensor]) == tensor
    assert read_coords([tensor, patches], 3).side == 512
    assert read_coords([tensor, patches], 4) is None
    assert read_coords([tensor], 3) is None
    with pytest.raises(HistoclError, match="no dataset 'features', only: coords"):
        read_bag(patches)


def test_tridents_coordinates_belong_to_their_slide(tmp_path):
    paths = [
        write(tmp_path / "a_patches.h5", coords=GRID),
        write(tmp_path / "a.h5", feats=FEATURES),
    ]
    assert group_by_slide(paths) == {"a": paths}


def test_two_million_tiles_load_and_a_bag_past_the_limit_is_refused_unread(tmp_path):
    def hollow(*shape):
        with h5py.File(tmp_path / "a.h5", "w") as file:
            file.create_dataset("features", shape, "f2", chunks=(4096, shape[1]))
        return tmp_path / "a.h5"

    assert len(read_bag(hollow(2_000_000, 2)).features) == 2_000_000
    for shape in ((10**9, 1024), (4_000_000, 4096)):
        with pytest.raises(HistoclError, match="the limit is 5,000,000 tiles"):
            read_bag(hollow(*shape))


@pytest.mark.parametrize(
    ("root", "expected"),
    [
        ({"regions": "a", "tissue_rule": 2}, ((), ())),
        ({"histocl_format": 1}, ((1,), (False,))),
        ({"histocl_format": 1, "regions": "a", "tissue_rule": 2}, ((2,), (True,))),
    ],
)
def test_only_our_own_files_say_how_their_tissue_was_chosen(tmp_path, root, expected):
    bag = read_bag(write(tmp_path / "a.h5", root, features=FEATURES))
    assert (bag.tissue.rules, bag.tissue.outlined) == expected
