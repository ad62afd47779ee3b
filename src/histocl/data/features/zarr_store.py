"""Zarr stores: LazySlide's, whose features are ``tables/<key>/X``, and plain arrays and groups."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from histocl.base.errors import HistoclError
from histocl.data.features.container import SOLE, Container
from histocl.data.tables.frames import read_parquet

_DEEPEST = 3
_POLYGON_HEADER = 13  # bytes of well-known binary before a polygon's points


class ZarrStore(Container):
    """In LazySlide's layout, an array has the name of its table."""

    def __init__(self, path: Path) -> None:
        import zarr

        self._path, root = path, zarr.open(str(path), mode="r")
        self._tables: dict[str, Any] = {}
        if isinstance(root, zarr.Array):
            arrays: dict[str, Any] = {SOLE: root}
        elif (path / "tables").is_dir() or "spatialdata_attrs" in root.attrs:
            self._tables = (
                dict(_members(root["tables"], path / "tables")) if "tables" in root else {}
            )
            arrays = {
                k: t["X"] for k, t in self._tables.items() if isinstance(t.get("X"), zarr.Array)
            }
        else:
            arrays = dict(_arrays(root, path, ()))
        super().__init__(path.name, arrays, in_parts=True, said=root.attrs.asdict())

    def short(self, name: str) -> str:
        """LazySlide calls a table ``<encoder>_<tile key>``."""
        return name.removesuffix(f"_{self._tile_key(name)}") if name in self._tables else name

    def features(self, name: str) -> Any:
        array = self._safe(self.arrays[name])
        if array.nchunks_initialized < array.nchunks:  # Zarr would give zeros for the rest
            raise HistoclError(
                f"{self.name}: parts of the features are missing. Copy the store again."
            )
        return array

    def attributes(self, name: str) -> Mapping[str, Any]:
        if name not in self._tables:
            return {
                **self.said,
                **(self.arrays[name].attrs.asdict() if name in self.arrays else {}),
            }
        spec = self.said.get("tile_spec", {}).get(self._tile_key(name), {})
        width = spec.get("width")
        said = {
            "encoder": self.short(name) if self.short(name) != name else None,
            "tool": "LazySlide",
            "mpp": spec.get("mpp"),
            "patch_size": width,
            "patch_size_level0": width and int(width * spec.get("base_downsample", 1)),
            "slide_bounds": self.said.get("slide_properties", {}).get("bounds"),
        }
        return {key: value for key, value in said.items() if value is not None}

    def corners(self, name: str) -> np.ndarray | None:
        if name not in self._tables:
            coords = self.coords_name(name)
            return None if coords is None else self._safe(self.arrays[coords])[...].reshape(-1, 2)
        tiles = read_parquet(self._path / "shapes" / self._tile_key(name) / "shapes.parquet")
        tiles = tiles.set_index("tile_id") if "tile_id" in tiles else tiles
        tiles = tiles.loc[self._safe(self._tables[name]["obs/tile_id"])[...]]
        if "x" in tiles and "y" in tiles:
            return tiles[["x", "y"]].to_numpy()
        outlines = (
            np.frombuffer(each, "<f8", offset=_POLYGON_HEADER) for each in tiles["geometry"]
        )
        return np.array([points.reshape(-1, 2).min(0) for points in outlines]).astype(np.int64)

    def _tile_key(self, name: str) -> str:
        region = self._tables[name].attrs.get("region") or "tiles"
        return Path(region if isinstance(region, str) else region[0]).name

    def _safe(self, array: Any) -> Any:
        """Zarr 2 lets an array name pickle as the way to decode it."""
        described = array.metadata.to_dict()
        codecs = [described.get(key) for key in ("filters", "compressor", "codecs")]
        if "pickle" in json.dumps(codecs, default=repr).casefold():
            raise HistoclError(
                f"{self.name}: an array is a pickle, which is never run. Save it as numbers."
            )
        return array


def _members(group: Any, folder: Path) -> Iterator[tuple[str, Any]]:
    """By their folders, since Zarr's own listing warns of every file that is none of its own."""
    for name in sorted(path.name for path in folder.iterdir() if path.is_dir()):
        if (member := group.get(name)) is not None:
            yield name, member


def _arrays(group: Any, folder: Path, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    for name, member in _members(group, folder):
        if hasattr(member, "shape"):
            yield "/".join((*path, name)), member
        elif len(path) < _DEEPEST:
            yield from _arrays(member, folder / name, (*path, name))
