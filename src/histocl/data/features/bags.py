"""Reading one slide's bag, whatever holds it, and refusing one that is unfit."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from histocl.base.errors import HistoclError
from histocl.data.features.container import Container, Unread, feature_columns
from histocl.data.features.origins import Origin, opened
from histocl.data.fingerprint import MOST_TILES, Fingerprint, Scale, TissueChoice, with_tool
from histocl.data.tables.frames import cell_text

_MOST_NUMBERS = 8 * 10**9
_LARGEST_VALUE = 1e12  # sums of squares must stay finite in float32
_LEAST_BYTES = 2**27
_PIECE_ROWS = 2**14


@dataclass(frozen=True)
class Bag:
    """A slide's ``[N, D]`` float32 features, and what is known of how they were made.

    Only histocl's own files say how the ``tissue`` was chosen, and how many tiles are ``unread``.
    """

    features: Tensor
    fingerprint: Fingerprint
    scale: Scale | None = None
    tissue: TissueChoice = field(default_factory=TissueChoice)
    unread: int = 0


def read_bag(
    origin: Origin, rows: Callable[[int], slice] | None = None, key: str | None = None
) -> Bag:
    """Read one slide's features, and refuse them unless they are a table of finite numbers.

    ``rows`` takes the bag's length and picks a part. The rest is then neither read nor checked.
    ``key`` names the features where there are several arrays.
    """
    with opened(origin) as container:
        if container.has_several_slides():
            raise HistoclError(f"{origin.name}: the file holds several slides. Give it alone.")
        name = container.choose(key)
        _refuse_huge(container.arrays[name], origin.name)
        values, said = container.features(name), container.attributes(name)
        values = values.read() if isinstance(values, Unread) else values
        kept = _feature_columns(container, name, values)
        if rows and len(values.shape) == 2:
            values, rows = values[rows(values.shape[0])], None
        values = values if kept == slice(None) else values[:, kept]
        features, scale = _as_features(values, origin.name), _scale(said)
    features = features[rows(len(features))] if rows else features
    made = _fingerprint(features.shape[1], said)
    if "histocl_format" not in said:
        return Bag(features, made, scale)
    tissue = TissueChoice.of_bag(int(said.get("tissue_rule", 1)), "regions" in said)
    return Bag(features, made, scale, tissue, int(said.get("unread_tiles", 0)))


def stored_shape(origin: Origin, key: str | None = None) -> tuple[int, ...]:
    """The ``[N, D]`` of a file's features; empty if a part of them cannot be read alone."""
    with opened(origin) as container:
        name = container.choose(key)
        _refuse_huge(container.arrays[name], origin.name)
        whole = not container.in_parts or "augmented" in container.arrays
        if whole or len(shape := (values := container.arrays[name]).shape) != 2:
            return ()
        return shape[0], len(range(shape[1])[_feature_columns(container, name, values)])


def _feature_columns(container: Container, name: str, values: Any) -> slice:
    """All, if the file keeps its tiles' positions apart."""
    return slice(None) if container.coords_name(name) else feature_columns(values)


def _refuse_huge(values: object, name: str) -> None:
    """Looks at the shape alone, before anything is read."""
    shape = tuple(getattr(values, "shape", ()))
    if math.prod(shape[:-1]) > MOST_TILES or math.prod(shape) > _MOST_NUMBERS:
        raise HistoclError(
            f"{name}: the features have shape {list(shape)}, and the limit is {MOST_TILES:,} tiles"
            f" and {_MOST_NUMBERS:,} numbers. Extract the slide with larger tiles."
        )


def _fingerprint(width: int, said: Mapping[str, Any]) -> Fingerprint:
    found = {"encoder": said.get("extractor"), **said}
    fields = Fingerprint.model_fields.keys() - {"width"}
    made = {key: cell_text(found[key]) for key in fields if found.get(key) is not None}
    if "encoder" in made and "revision" not in made:  # each tool has its own place for the name
        tool = said.get("tool", "TRIDENT" if "encoder" in said else "STAMP")
        made["encoder"] = with_tool(made["encoder"], cell_text(tool))
    return Fingerprint(width=width, **made)


def _scale(found: Mapping[str, Any]) -> Scale | None:
    if "mpp" in found and "patch_size" in found:
        return Scale(mpp=float(found["mpp"]), tile=int(found["patch_size"]))
    if "target_magnification" in found and "patch_size" in found:  # nominal: for comparing only
        return Scale(mpp=10 / float(found["target_magnification"]), tile=int(found["patch_size"]))
    if "tile_size_um" in found and "tile_size_px" in found:
        pixels = int(found["tile_size_px"])
        return Scale(mpp=float(found["tile_size_um"]) / pixels, tile=pixels)
    return None


def _as_features(values: Any, name: str) -> Tensor:
    """Always a copy. A view of a mapped file would crash the process if the file were cut short."""
    if isinstance(values, Tensor) and not values.is_complex():
        values = values.detach().to_dense().to("cpu", torch.float32, copy=True)
    elif not isinstance(values, Tensor) and values.dtype.kind in "fiu":
        copy = isinstance(values, np.ndarray) or None  # any other array is read into a new one
        with np.errstate(over="ignore"):
            values = torch.from_numpy(np.array(values[...], np.float32, order="C", copy=copy))
    else:
        raise HistoclError(f"{name}: the features are of type {values.dtype}. Give real numbers.")
    if values.ndim == 3 and len(values) == 1:
        values = values[0]
    if values.numel() == 0:
        raise HistoclError(f"{name}: the bag is empty. Check that the slide shows tissue.")
    if values.ndim == 1:  # a slide-level embedding is a bag of one
        values = values[None]
    if values.ndim != 2:
        raise HistoclError(f"{name}: the features have shape {list(values.shape)}, not [N, D].")
    features = values.contiguous()
    largest = torch.stack(features.aminmax()).abs().max()
    if largest.isfinite() and largest > _LARGEST_VALUE:
        raise HistoclError(
            f"{name}: a feature is {largest:.2g}, too large to compute with. The file is probably"
            " damaged; extract or copy it again."
        )
    if not largest.isfinite():
        bad = int((~features.isfinite()).any(1).sum())
        raise HistoclError(
            f"{name}: {bad} of {len(features)} tiles have features that are not finite (NaN or"
            " infinity). Extract the slide again, in float32."
        )
    return features


@dataclass(frozen=True)
class LongBag:
    """The ``[N, D]`` features in a file, with those of a tensor's methods that the panel needs."""

    path: Path
    shape: tuple[int, ...]
    key: str | None = None

    @classmethod
    def find(cls, path: Path, key: str | None = None) -> "LongBag | None":
        """The file's bag if it is long, and stored so that a part can be read alone."""
        if path.is_file() and path.stat().st_size < _LEAST_BYTES:
            return None
        shape = stored_shape(path, key)
        return cls(path, shape, key) if len(shape) == 2 and shape[0] > _PIECE_ROWS else None

    def __len__(self) -> int:
        return self.shape[0]

    def numel(self) -> int:
        """N x D."""
        return self.shape[0] * self.shape[1]

    def piece(self, start: int) -> Bag:
        """The file is opened anew for each piece, since a mapping's pages count as memory."""
        try:
            return read_bag(self.path, lambda _: slice(start, start + _PIECE_ROWS), self.key)
        except HistoclError as error:
            raise HistoclError(f"{error} The fault is in row {start:,} or a later one.") from error

    def split(self, rows: int) -> Iterator[Tensor]:
        """All tiles in order, at most ``rows`` at a time."""
        for start in range(0, len(self), _PIECE_ROWS):
            yield from self.piece(start).features.split(rows)

    def __getitem__(self, rows: Tensor) -> Tensor:
        """The tiles with these ``[K]`` numbers."""
        found = torch.empty(len(rows), self.shape[1])
        for start in range(0, len(self), _PIECE_ROWS):
            inside = (rows >= start) & (rows < start + _PIECE_ROWS)
            found[inside] = self.piece(start).features[rows[inside] - start]
        return found


Tiles = Tensor | LongBag


def in_memory(bag: Tiles) -> Tensor:
    """``[N, D]``: the whole bag."""
    return read_bag(bag.path, key=bag.key).features if isinstance(bag, LongBag) else bag
