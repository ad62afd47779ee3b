"""NumPy's .npy and .npz files."""

import zipfile
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from histocl.errors import HistoclError
from histocl.features.container import SOLE, Container, Unread, as_numpy


def open_npy(path: Path) -> Container:
    """One array, mapped."""
    with path.open("rb") as file:
        if _header(file)[1].hasobject:
            raise HistoclError(
                f"{path.name}: the file holds a pickled Python object, which is never run. Save"
                " the [N, D] array alone, or several with numpy.savez."
            )
    return Container(path.name, {SOLE: np.load(path, mmap_mode="r")}, in_parts=True)


class NpzFile(Container):
    """Named arrays. One with a single value says how the others were made."""

    def __init__(self, path: Path) -> None:
        self._archive, arrays = zipfile.ZipFile(path), {}  # it also closes when it is let go
        for member in self._archive.namelist():
            with self._archive.open(member) as file:
                shape, kind = _header(file)
            read = partial(_read, self._archive, member)
            arrays[member.removesuffix(".npy")] = Unread(shape, kind, read)
        single = [name for name, each in arrays.items() if not (each.shape or each.dtype.hasobject)]
        said = {name: as_numpy(arrays.pop(name)).item() for name in single}
        super().__init__(path.name, arrays, said=said)

    def close(self) -> None:
        self._archive.close()


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    old = npy.read_magic(file) == (1, 0)
    shape, _, kind = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    return shape, kind


def _read(archive: zipfile.ZipFile, member: str) -> np.ndarray:
    with archive.open(member) as file:
        return npy.read_array(file, allow_pickle=False)
