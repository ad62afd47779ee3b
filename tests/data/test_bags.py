import h5py
import numpy as np
import pytest
import torch
from synthetic import write_bag

from histocl import HistoclError
from histocl.data.features.bags import read_bag
from histocl.data.features.origins import pick_file
from histocl.data.fingerprint import Fingerprint, Scale
from histocl.data.paths import slide_id

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


def save(path, values):
    if path.suffix == ".h5":
        write_bag(path, values)
    elif path.suffix == ".npy":
        np.save(path, values)
    else:
        torch.save(torch.from_numpy(values), path)
    return path


@pytest.fixture(params=[".h5", ".pt", ".npy"])
def path(request, tmp_path):
    return tmp_path / f"S1{request.param}"


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_every_format_gives_the_same_float32_bag(path, dtype):
    features = read_bag(save(path, VALUES.astype(dtype))).features
    assert features.dtype == torch.float32
    assert features.tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("shape", "expected"), [((1, 2, 3), (2, 3)), ((1, 6), (1, 6)), ((6,), (1, 6))]
)
def test_a_batch_axis_goes_and_a_single_tile_stays(path, shape, expected):
    assert read_bag(save(path, VALUES.reshape(shape))).features.shape == expected


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.zeros((0, 3)), "empty"),
        (np.array([[1, np.nan], [1, 1]]), "1 of 2 tiles .* not finite"),
        (np.array([[1, -np.inf]]), "not finite"),
        (np.array([[1e300]]), "not finite"),
        (np.zeros((2, 2, 2)), r"shape \[2, 2, 2\]"),
    ],
)
def test_an_unfit_bag_is_named_with_its_fault(path, values, cause):
    with pytest.raises(HistoclError, match=f"S1.*{cause}"):
        read_bag(save(path, values))


@pytest.mark.parametrize("kept", [0, 60])
def test_a_file_cut_short_is_named(path, kept):
    path.write_bytes(save(path, VALUES).read_bytes()[:kept])
    with pytest.raises(HistoclError, match=r"S1.*(cannot be read|damaged)"):
        read_bag(path)


class Trap:
    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return type(self.mark).touch, (self.mark,)


def test_a_pickled_object_is_refused_and_never_run(tmp_path):
    torch.save(Trap(tmp_path / "ran"), tmp_path / "a.pt")
    np.save(tmp_path / "b.npy", np.array([Trap(tmp_path / "ran")]))
    for name in ("a.pt", "b.npy"):
        with pytest.raises(HistoclError, match=name):
            read_bag(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_tridents_attributes_give_the_encoder_and_the_scale(tmp_path):
    write_bag(tmp_path / "a.h5", VALUES, encoder="uni_v1")
    with h5py.File(tmp_path / "a.h5", "a") as file:
        coords = file.create_dataset("coords", data=np.zeros((2, 2)))
        coords.attrs.update(patch_size=256, target_magnification=20)
    bag = read_bag(tmp_path / "a.h5")
    assert bag.fingerprint == Fingerprint(width=3, encoder="uni_v1")
    assert bag.scale == Scale(mpp=0.5, tile=256)


def test_clams_three_files_are_one_slide(tmp_path):
    paths = [tmp_path / name for name in ("patches/a.h5", "pt_files/a.pt", "h5_files/a.h5")]
    for path in paths:
        path.parent.mkdir()
        save(path, VALUES)
    with pytest.raises(HistoclError, match="several feature files"):
        pick_file(paths)
    with h5py.File(paths[0], "w") as file:
        file["coords"] = np.zeros((2, 2))
    assert pick_file(paths) == paths[2]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("TCGA-01.9DFA.svs", "TCGA-01.9DFA"), ("TCGA-01.9DFA",) * 2, ("007.H5", "007"), ("1.5",) * 2],
)
def test_only_known_extensions_leave_an_id(name, expected):
    assert slide_id(name) == expected
