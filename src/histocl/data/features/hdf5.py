"""HDF5 files: ours, CLAM's, TRIDENT's, STAMP's, AnnData's and the like."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from histocl.base.errors import HistoclError
from histocl.data.features.container import Container
from histocl.data.tables.frames import cell_text

FORMAT = 1
_DEEPEST = 4
_OLD_STAMP_STRIDE, _OLD_STAMP_MICRONS = 224, 256


class Hdf5File(Container):
    """Datasets at any depth. One that lies in other files is read only if all of it is there."""

    def __init__(self, path: Path) -> None:
        self._file, self._broken = h5py.File(path, locking=False), list[str]()
        try:
            if self._file.attrs.get("histocl_format", FORMAT) > FORMAT:
                raise HistoclError(
                    f"{path.name}: a newer histocl wrote this file. Upgrade histocl."
                )
            arrays = dict(self._datasets(self._file, ()))
            sizes = {n: a[()] for n, a in arrays.items() if "_size" in n and not a.shape}
            super().__init__(path.name, arrays, in_parts=True, said={**sizes, **self._file.attrs})
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._file.close()

    def candidates(self) -> list[str]:
        """A broken link may be the features, so no other array can be taken for them unasked."""
        found = super().candidates()
        if self._broken and found not in (["features"], ["feats"]):
            raise self._elsewhere(self._broken[0])
        return found

    def features(self, name: str) -> Any:
        data = self._complete(name)
        return self._without_copies(data[()]) if "augmented" in self.arrays else data

    def attributes(self, name: str) -> Mapping[str, Any]:
        said = self._stated(name)
        if self._is_oldest_stamp(said):
            said |= {"unit": "um", "tile_size": _OLD_STAMP_MICRONS}
        return said

    def corners(self, name: str) -> np.ndarray | None:
        if (coords := self.coords_name(name)) is None:
            return None
        corners = self._without_copies(self._complete(coords)[()].reshape(-1, 2))
        if self._is_oldest_stamp(self._stated(name)):
            return corners / _OLD_STAMP_STRIDE * _OLD_STAMP_MICRONS
        return corners

    def _stated(self, name: str) -> dict[str, Any]:
        """The attributes of the file, of the features and of their coordinates."""
        said = dict(self.said)
        for each in (name, self.coords_name(name)):
            if each is not None and each in self.arrays:
                said |= self.arrays[each].attrs
        return said

    def _is_oldest_stamp(self, said: Mapping[str, Any]) -> bool:
        """That layout counts 224 to a tile of 256 µm, and states neither a unit nor a size."""
        named = cell_text(said.get("extractor")).startswith("STAMP") or "augmented" in self.arrays
        stated = any(key == "unit" or "_size" in key for key in said)
        if stated or not (named and {"feats", "coords"} <= self.arrays.keys()):
            return False
        return not (self.arrays["coords"][()] % _OLD_STAMP_STRIDE).any()

    def _without_copies(self, rows: np.ndarray) -> np.ndarray:
        """STAMP's oldest layout also stores altered copies of the tiles."""
        copies = self.arrays.get("augmented")
        return rows if copies is None else rows[~copies[()].astype(bool)]

    def _datasets(self, group: h5py.Group, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
        for name in group:
            link, full = group.get(name, getlink=True), "/".join((*path, name))
            outside = isinstance(link, h5py.ExternalLink)
            item = (
                None if outside and not _beside(group, link.filename).is_file() else group.get(name)
            )
            if item is None:
                self._broken.append(full)
            elif isinstance(item, h5py.Dataset) and item.shape is not None:
                yield full, item
            elif isinstance(item, h5py.Group) and len(path) < _DEEPEST:
                yield from self._datasets(item, (*path, name))

    def _complete(self, name: str) -> h5py.Dataset:
        """HDF5 gives zeros, and no error, for the parts of a dataset whose files are gone."""
        if not _is_complete(self.arrays[name], _DEEPEST):
            raise self._elsewhere(name)
        return self.arrays[name]

    def _elsewhere(self, name: str) -> HistoclError:
        return HistoclError(
            f"{self.name}: '{name}' only points to data elsewhere, which is missing or is no HDF5"
            " dataset. Copy the files that it points to as well, or save the array itself."
        )


def _beside(item: h5py.HLObject, name: str) -> Path:
    """The file that a link means. HDF5 would go on to try the working directory."""
    own = Path(item.file.filename)
    if name == ".":
        return own
    places = own.parent / name, own.parent / Path(name).name, own.resolve().parent / name
    return next(filter(Path.is_file, places), places[0])


def _is_complete(data: h5py.Dataset, depth: int) -> bool:
    if not data.is_virtual:
        return not data.external
    sources = data.virtual_sources()
    if not depth or sum(source.vspace.get_select_npoints() for source in sources) < data.size:
        return False
    for source in sources:
        try:
            with h5py.File(_beside(data, source.file_name), locking=False) as file:
                part = file[source.dset_name]
                if part.size < source.vspace.get_select_npoints() or not _is_complete(
                    part, depth - 1
                ):
                    return False
        except (OSError, KeyError):
            return False
    return True
