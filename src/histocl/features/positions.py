"""Tiles' positions that a tool stored as columns of the features, as Owkin's level, x and y."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from histocl.features.container import as_numpy

_LOOKED_AT = 64
_MOST_POSITIONS, _LEAST_WIDTH = 6, 11
_MOST_WHOLE = 0.05  # the share of true features that may be whole numbers by chance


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
