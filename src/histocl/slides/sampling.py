"""Choosing some of a slide's tiles, so that they are spread evenly over all its tissue."""

import numpy as np

_SEED = 0


def spread_order(tissue: np.ndarray) -> np.ndarray:
    """The numbers of the N tiles in a ``[rows, columns]`` mask, counted row by row, in an order.

    The tissue is halved again and again along a Z-order curve, and the tiles take turns between
    the halves. So the first K are a stratified random sample for any K, in which every tile has
    the same chance, and a larger sample holds each smaller one.
    """
    rows, columns = tissue.nonzero()
    curve = np.zeros(len(rows), np.int64)
    for bit in range(max(tissue.shape).bit_length()):
        curve |= (rows >> bit & 1) << 2 * bit + 1 | (columns >> bit & 1) << 2 * bit
    chance, places = np.random.default_rng(_SEED), np.zeros(1, np.int64)
    while len(places) < len(curve):
        halves = chance.integers(2, size=len(places))
        places = np.concatenate([2 * places + halves, 2 * places + 1 - halves])
    return curve.argsort()[places[places < len(curve)]]


def sample(tissue: np.ndarray, most: int | None) -> np.ndarray:
    """``[N]`` booleans that mark the first ``most`` tiles of `spread_order`, or all."""
    if most is None:
        return np.ones(tissue.sum(), bool)
    chosen = np.zeros(tissue.sum(), bool)
    chosen[spread_order(tissue)[:most]] = True
    return chosen
