"""What every layout offers: arrays by name, of which one holds the features."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from histocl.base.errors import HistoclError, listing
from histocl.data.tables.sheet import column_key

SOLE = ""
"""The name of an array that has none."""

SLIDE_NAMES = ("slideid", "slide", "slidename", "wsi", "wsiid", "sampleid")
"""Keys of a column or an array that names slides."""

_USUAL = ("features", "feats")
_COORDS = ("coords", "coordinates", "coord", "xy", "locations", "positions", "spatial")
_FEATURES = re.compile(r"feat|emb|repr")
_OTHER_THINGS = re.compile(
    r"coord|label|target|attention|attn|score|logit|prob|pred|mask|ind(ex|ices)|thumb|adj|weight|bias"
)
_NARROWEST = 5  # fewer columns are corners or boxes
_LOOKED_AT = 64
_MOST_POSITIONS, _LEAST_WIDTH = 6, 11
_MOST_WHOLE = 0.05  # the share of true features that may be whole numbers by chance


@dataclass(frozen=True)
class Unread:
    """An array that is read only once it is wanted, and then whole."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[], Any]


@dataclass
class Container:
    """A slide's arrays: tensors, NumPy arrays, `Unread` ones, or any that give rows by slicing.

    ``name`` is for messages. ``in_parts`` says that some rows can be read without the rest.
    ``said`` is what the file records of how the features were made, by the names that ours use.
    """

    name: str
    arrays: Mapping[str, Any]
    in_parts: bool = False
    said: Mapping[str, Any] = field(default_factory=dict)

    def features(self, name: str) -> Any:
        """The ``[N, D]`` array of this name, unread if it can be."""
        return self.arrays[name]

    def attributes(self, name: str) -> Mapping[str, Any]:
        """What is recorded of these features and their tiles."""
        return self.said

    def corners(self, name: str) -> np.ndarray | None:
        """The ``[N, 2]`` top-left corners of these features' tiles, as they are stored."""
        found = self.coords_name(name)
        return None if found is None else as_numpy(self.arrays[found]).reshape(-1, 2)

    def has_several_slides(self) -> bool:
        """Whether an array names more than one slide, so that the rows are no slide's tiles."""
        lists = (
            a for n, a in self.arrays.items() if column_key(n).removesuffix("s") in SLIDE_NAMES
        )
        return any(len(each.shape) == 1 and len(set(as_numpy(each))) > 1 for each in lists)

    def close(self) -> None:
        """Let go of the file."""

    def coords_name(self, name: str) -> str | None:
        """The coordinates in the features' own group, or else the only ones."""
        found = self._coords_by_group
        only = next(iter(found.values())) if len(found) == 1 else None
        return found.get(name.rpartition("/")[0], only)

    @cached_property
    def _coords_by_group(self) -> dict[str, str]:
        found = (name for name in self.arrays if _leaf(name) in _COORDS)
        best_last = sorted(found, key=lambda name: -_COORDS.index(_leaf(name)))
        return {name.rpartition("/")[0]: name for name in best_last}

    def candidates(self) -> list[str]:
        """The arrays that could be the features. A bag goes before a slide-level embedding."""
        if usual := [name for name in (SOLE, *_USUAL) if name in self.arrays]:
            return usual[:1]
        bags, vectors = [], []
        for name, array in self.arrays.items():
            shape, named = tuple(array.shape), bool(_FEATURES.search(name.casefold()))
            if _leaf(name) in _COORDS or _OTHER_THINGS.search(_leaf(name)) or not _is_float(array):
                continue
            if len(shape) == 1 and (named or len(self.arrays) == 1):
                vectors.append(name)
            elif len(shape) in (2, 3) and (named or shape[-1] >= _NARROWEST):
                bags.append(name)
        return bags or vectors

    def choose(self, key: str | None) -> str:
        """The name of the features. ``key`` is the user's: a name, or a part that only one has."""
        if key is None or SOLE in self.arrays:
            found = self.candidates()
        elif key in self.arrays:
            found = [key]
        else:
            found = [name for name in self.arrays if _leaf(name) == key.casefold()] or [
                name for name in self.candidates() if key in (*name.split("/"), self.short(name))
            ]
        if len(found) == 1:
            return found[0]
        if found:
            raise HistoclError(
                f"{self.name}: several arrays could be the features: {listing(found, 10)}. Pick one"
                " with `feature_key=`."
            )
        remedy = "Pick one with `feature_key=`" if key else "Extract the slide's features first"
        raise HistoclError(
            f"{self.name}: the file has no dataset '{key or 'features'}', only:"
            f" {listing(self.arrays, 10) or 'none'}. {remedy}."
        )

    def short(self, name: str) -> str:
        """What else a user may call an array."""
        return name


def as_numpy(array: Any) -> np.ndarray:
    """The whole of an array, in memory."""
    array = array.read() if isinstance(array, Unread) else array[...]
    if isinstance(array, Tensor):
        array = array.detach().cpu()
        return (array.double() if array.is_floating_point() else array).numpy()
    return np.asarray(array)


def _is_float(array: Any) -> bool:
    return array.is_floating_point() if isinstance(array, Tensor) else array.dtype.kind == "f"


def _leaf(name: str) -> str:
    return name.rpartition("/")[2].casefold()


def feature_columns(values: Any) -> slice:
    """Which columns of an ``[N, D]`` array are features, judged by its first rows.

    Positions are the first or last columns, whose whole numbers tell every tile from the others,
    beside features that are not whole.
    """
    if len(values.shape) != 2 or values.shape[0] < 2 or values.shape[1] < _LEAST_WIDTH:
        return slice(None)
    if isinstance(values, Tensor) and (values.layout != torch.strided or values.is_complex()):
        return slice(None)
    head = as_numpy(values[:_LOOKED_AT])
    if head.dtype.kind != "f":
        return slice(None)
    head = head[head.any(1)]  # without padding
    return slice(_leading_positions(head) or None, -_leading_positions(head[:, ::-1]) or None)


def _leading_positions(head: np.ndarray) -> int:
    if len(head) < 2 or (head[:, :2] != head[:, :2].round()).any():
        return 0
    whole = ((head == head.round()) & (head >= 0)).all(0)
    used = whole & head.any(0)  # a column of zeros may be a feature that no tile has
    count = len(np.trim_zeros(used[: whole.argmin()], "b"))
    if not 2 <= count <= _MOST_POSITIONS or used[count:].mean() > _MOST_WHOLE:
        return 0
    return count if len(np.unique(head[:, :count], axis=0)) == len(head) else 0
