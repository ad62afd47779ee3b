"""Arrays in memory, and in the files of NumPy, PyTorch and safetensors. No pickle is run."""

import pickle
import threading
import zipfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from numpy.lib import format as npy
from safetensors import safe_open
from torch import Tensor

from histocl.base.errors import HistoclError
from histocl.data.features.container import SOLE, Container, Unread, as_numpy

_DEEPEST = 4
_LOCK = threading.Lock()  # torch keeps one list of allowed names for the whole process


def open_object(name: str, value: object, in_parts: bool = False) -> Container:
    """The arrays in a value. A dict's text and numbers say how they were made."""
    arrays: dict[str, Any] = {}
    said: dict[str, Any] = {}

    def collect(value: Any, path: tuple[str, ...]) -> None:
        if (array := _as_array(value)) is not None:
            arrays["/".join(path) or SOLE] = array
        elif isinstance(value, Mapping) and len(path) < _DEEPEST:
            for key, each in value.items():
                collect(each, (*path, str(key)))
        elif isinstance(value, tuple | list) and len(path) < _DEEPEST:
            for key, each in zip(_names(value), value, strict=True):
                collect(each, (*path, key))
        elif np.isscalar(value) and path:
            said[path[-1]] = value

    collect(value, ())
    if not arrays:
        raise HistoclError(
            f"{name}: this is a {type(value).__name__} without an array of numbers. Give the"
            " [N, D] features."
        )
    return Container(name, arrays, in_parts, said)


def _as_array(value: Any) -> Any:
    """An array, or a list of numbers, names or tiles' vectors as one; otherwise None."""
    if isinstance(value, Tensor | Unread) or hasattr(value, "chunks"):  # also HDF5's and Zarr's
        return value
    if isinstance(value, list) and value and all(isinstance(each, Tensor) for each in value):
        alike = len({each.shape for each in value}) == 1 and value[0].ndim == 1
        return torch.stack(value) if alike else None
    if hasattr(value, "__array__") and not np.isscalar(value):
        return np.asarray(value)
    if isinstance(value, list) and value and not isinstance(value[0], Mapping | Tensor):
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError):  # its items differ in shape
            return None
        return array if array.ndim <= 2 and array.dtype.kind in "fiuU" else None
    return None


def _names(items: tuple[Any, ...] | list[Any]) -> list[str]:
    if len(items) == 2 and getattr(_as_array(items[1]), "shape", ())[-1:] == (2,):
        return ["features", "coords"]
    return [str(place) for place in range(len(items))]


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
            read = partial(_read_member, self._archive, member)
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


def _read_member(archive: zipfile.ZipFile, member: str) -> np.ndarray:
    with archive.open(member) as file:
        return npy.read_array(file, allow_pickle=False)


def open_safetensors(path: Path) -> Container:
    """Named tensors, mapped. The file's metadata say how they were made."""
    with safe_open(path, "pt") as file:
        names = file.keys()
        arrays = {name: file.get_tensor(name) for name in names}
        return Container(path.name, arrays, in_parts=True, said=file.metadata() or {})


class _Type:
    """Stands in for ``numpy.dtype``."""

    def __init__(self, code: str, *_: object) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code  # the byte order


class _Array:
    """Stands in for ``numpy.ndarray``, which can also be made to hold objects. This holds bytes."""

    def __init__(self, *_: object) -> None:
        self._values = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, kind, fortran, data = state
        if np.dtype(kind.code).kind in "fiubSU":
            self._values = np.frombuffer(data, kind.code).reshape(
                shape, order="F" if fortran else "C"
            )
        elif all(isinstance(item, str) for item in data):
            self._values = np.array(data, str)

    def __array__(self, *_: object, **__: object) -> np.ndarray:
        return self._values


def _scalar(kind: _Type, data: bytes) -> object:
    return np.frombuffer(data, kind.code).item()


_STAND_INS: list[Any] = [(_Type, "numpy.dtype"), (_Array, "numpy.ndarray")]
for _module in ("numpy.core.multiarray", "numpy._core.multiarray"):
    _STAND_INS += [(_Array, f"{_module}._reconstruct"), (_scalar, f"{_module}.scalar")]


def open_torch(path: Path) -> Container:
    """A tensor, or a dict, tuple or list of tensors and NumPy arrays."""
    mapped = zipfile.is_zipfile(path)  # torch's older format cannot be looked at unread
    try:
        with _LOCK, torch.serialization.safe_globals(_STAND_INS):
            value = torch.load(path, "cpu", weights_only=True, mmap=mapped)
    except pickle.UnpicklingError as error:
        raise HistoclError(
            f"{path.name}: the file is damaged or holds a Python object, which is never run."
            " Save a tensor, or a dict of tensors."
        ) from error
    return open_object(path.name, value, mapped)
