"""What is remembered of a bag once it has been read: its digest, and how large its numbers are."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median_high

import torch
from torch import Tensor

from histocl.base.errors import counted, listing
from histocl.data.features.bags import Bag
from histocl.data.fingerprint import Fingerprint, Scale, TissueChoice
from histocl.data.problems import Problem, warning

_HASHED_TILES = 64
_FLOAT16_NORMS = 1e-3, 6e4
_WILD_TILE = 8  # times the norm of a usual tile
_ODD_BAG = 3


@dataclass(frozen=True)
class Summary:
    """The norms are those of the bag's tiles. ``spread`` is a tile's usual standard deviation.

    ``content`` is a hash that a copy in another order of tiles, or in float16, shares too.
    """

    fingerprint: Fingerprint
    scale: Scale | None
    tissue: TissueChoice
    digest: str
    content: str
    median_norm: float
    largest_norm: float
    spread: float
    has_blank_tile: bool
    tiles: int
    unread: int


def summarise(bag: Bag) -> Summary:
    """The digest covers the shape and some evenly spaced tiles, which tell real bags apart."""
    tiles, norms = bag.features, bag.features.norm(dim=1)
    sample = tiles[:: max(1, len(tiles) // _HASHED_TILES)]
    content = b"%d %d " % tuple(tiles.shape) + sample.numpy().tobytes()
    digest, usual, largest = _hash(content), float(norms.median()), float(norms.max())
    fits_float16 = _FLOAT16_NORMS[0] < usual and largest < _FLOAT16_NORMS[1]
    return Summary(
        bag.fingerprint,
        bag.scale,
        bag.tissue,
        digest=digest,
        content=_content(tiles) if fits_float16 else digest,
        median_norm=usual,
        largest_norm=largest,
        spread=float(sample.std(1, correction=0).median()),
        has_blank_tile=not norms.all(),
        tiles=len(tiles),
        unread=bag.unread,
    )


def _content(tiles: Tensor) -> str:
    """Each column's bits are summed as integers, which is exact in any order."""
    sums = sum(part.half().view(torch.int16).sum(0) for part in tiles.split(4096))
    return _hash(torch.as_tensor(sums).numpy().tobytes())


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def magnitude_problems(bags: Mapping[str, Summary], task: str) -> list[Problem]:
    """Warnings of bags, and of single tiles, whose numbers are of another size than the rest."""
    blank = [name for name, bag in bags.items() if bag.has_blank_tile]
    bags = {name: bag for name, bag in bags.items() if bag.median_norm}
    norm = median_high([bag.median_norm for bag in bags.values()] or [0])
    spread = median_high([bag.spread for bag in bags.values()] or [0])
    # A bag that was scaled otherwise differs in both. One that is merely shifted keeps its spread.
    odd = {
        name: bag.median_norm / norm
        for name, bag in bags.items()
        if _is_far(bag.median_norm, norm) and _is_far(bag.spread, spread)
    }
    peaks = {name: bag.largest_norm / max(bag.median_norm, norm) for name, bag in bags.items()}
    wild = {name: ratio for name, ratio in peaks.items() if ratio > _WILD_TILE}
    faults = {
        "a tile's features are all zero, as padding or an unfinished extraction leaves them:"
        f" {listing(blank)}.": blank,
        f"the features are of another magnitude than the rest: {_ratios(odd)}. Check that all were"
        " extracted and normalised alike.": list(odd),
        f"a tile's features are far larger than the others': {_ratios(wild)}. Such a tile is"
        " probably damaged; extract the slide again.": list(wild),
    }
    return [
        warning(f"{task}: in {counted(len(ids), 'slide')}, {fault}", ids, "high")
        for fault, ids in faults.items()
        if ids
    ]


def _is_far(value: float, usual: float) -> bool:
    return not usual / _ODD_BAG < value < usual * _ODD_BAG


def _ratios(ratios: Mapping[str, float]) -> str:
    return listing(
        f"{name} ({ratio:,.0f} times)" if ratio > 10 else f"{name} ({ratio:.3g} times)"
        for name, ratio in ratios.items()
    )
