"""One file for each kind of feature file. Each gives a `Container` of named arrays."""

import re
from collections.abc import Callable
from pathlib import Path

from histocl.errors import HistoclError
from histocl.features.container import Container
from histocl.features.layouts.hdf5 import Hdf5File
from histocl.features.layouts.numpy_files import NpzFile, open_npy
from histocl.features.layouts.safetensors_file import open_safetensors
from histocl.features.layouts.tile_table import open_tile_table
from histocl.features.layouts.torch_file import open_torch
from histocl.features.layouts.zarr_store import ZarrStore

LAYOUTS: dict[str, Callable[[Path], Container]] = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".h5ad"), Hdf5File),
    **dict.fromkeys((".pt", ".pth"), open_torch),
    **dict.fromkeys((".csv", ".parquet"), open_tile_table),
    ".npy": open_npy,
    ".npz": NpzFile,
    ".safetensors": open_safetensors,
    ".zarr": ZarrStore,
}
PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")
COORDS_ENDING = re.compile(
    r"(^|[._-])(index|patches|coord(s|inates)?|locations|positions?|xy)$", re.IGNORECASE
)


def open_file(path: Path) -> Container:
    """The arrays of a file, by its extension."""
    suffix = path.suffix.lower()
    if suffix not in LAYOUTS:
        fault = "a pickle, which is never run" if suffix in PICKLE_SUFFIXES else "no feature file"
        raise HistoclError(f"{path.name}: this is {fault}. Save the features as .h5, .pt or .npz.")
    container = LAYOUTS[suffix](path)
    arrays = list(container.arrays.values())
    bare = len(arrays) == 1 and not {"coords", "features", "feats"} & container.arrays.keys()
    if bare and is_named_as_coords(path) and tuple(arrays[0].shape[1:]) == (2,):
        container.arrays = {"coords": arrays[0]}
        if path.stem.endswith(".index"):  # Slideflow's
            container.said = {**container.said, "anchor": "centre"}
    return container


def is_named_as_coords(path: Path) -> bool:
    """Whether the file's name or its folder's says that it holds positions."""
    return bool(COORDS_ENDING.search(path.stem) or COORDS_ENDING.fullmatch(path.parent.name))
