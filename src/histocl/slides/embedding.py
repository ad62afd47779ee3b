"""Embedding a slide's tiles, band by band."""

import math
import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from histocl.base.errors import HistoclError
from histocl.base.progress import track
from histocl.data.fingerprint import Scale
from histocl.slides.encoders.encoder import Encoder
from histocl.slides.quality import is_blurred
from histocl.slides.reader import Slide
from histocl.slides.sampling import sample
from histocl.slides.tiles import CHECKED_TILES
from histocl.slides.tiling import Tiling

_DARK = 60
_BAND_ROWS, _RUN = 8, 64
_MOST_THREADS = 8

Embedded = tuple[Tensor, bool]
"""A tile's ``[D]`` features, and whether it is blurred."""


class Band(NamedTuple):
    """Some rows of tiles: corners ``[B, 2]``, features ``[B, D]`` and ``[B]`` booleans."""

    corners: np.ndarray
    features: Tensor
    blurred: np.ndarray

    @classmethod
    def joined(cls, bands: Sequence["Band"]) -> "Band":
        """All their tiles, row by row."""
        corners, features, blurred = zip(*bands, strict=True)
        rows = np.lexsort((places := np.concatenate(corners)).T)
        return cls(places[rows], torch.cat(features)[rows], np.concatenate(blurred)[rows])


def check_encoder(slide: Slide, tiling: Tiling, scale: Scale, encoder: Encoder) -> None:
    """`Encoder.check`, on tiles from all over the slide."""

    def tiles() -> Iterator[np.ndarray]:
        corners = tiling.coords()[sample(tiling.kept, CHECKED_TILES)].tolist()
        yield from (t for t in slide.tiles(corners, tiling.side, scale.tile) if t is not None)

    encoder.check(tiles(), slide.name)


def no_tile_read(slide: Slide) -> HistoclError:
    """For a sample whose tiles are all damaged."""
    return HistoclError(f"{slide.name}: each tile that was tried is damaged. Raise `max_tiles=`.")


def embed_tiles(
    slide: Slide, tiling: Tiling, scale: Scale, encoder: Encoder, chosen: np.ndarray, damaged: int
) -> Iterator[Band]:
    """The tiles that ``[N]`` booleans mark, row by row. A few damaged ones are left out.

    So many of the slide's other tiles are known to be ``damaged``.
    """
    if not len(chosen):
        raise HistoclError(f"{slide.name}: no tissue was found. {_why_empty(tiling)}")
    if not len(coords := tiling.coords()[chosen]):
        return
    # A sample may have twice the share of damaged tiles, by bad luck.
    most = min(len(chosen) // 2, max(10, min(len(chosen) // 20, damaged + len(coords) // 10)))
    bands = reading_order(coords, tiling.side, encoder.batch)
    runs = [(run, run is band[-1]) for band in bands for run in band]
    corners = [coords[run] for run, _ in runs]
    with in_parallel(slide, corners, tiling.side, scale, encoder) as results:
        whole: dict[int, Embedded] = {}
        for (run, ends_band), found in zip(track(runs, slide.name), results, strict=True):
            pairs = zip(run.tolist(), found, strict=True)
            whole.update((number, tile) for number, tile in pairs if tile is not None)
            damaged += sum(tile is None for tile in found)
            if damaged > most:
                raise HistoclError(
                    f"{slide.name}: more than {most} of its {len(chosen)} tiles are damaged. Copy"
                    " or scan it again."
                )
            if ends_band and (rows := sorted(whole)):
                features, blurred = zip(*(whole.pop(number) for number in rows), strict=True)
                bag = _finite(torch.stack(features), slide.name)
                yield Band(coords[rows], bag, np.array(blurred))


def _why_empty(tiling: Tiling) -> str:
    if np.median(tiling.overview.pixels.max(-1)) < _DARK:
        return "The image is dark, as in fluorescence. Only bright-field scans can be used."
    if tiling.left_out.any():
        return "What is not glass looks like ink, or has no colour. Check the scan."
    return "Check that it is a stained section, scanned in bright field."


def reading_order(coords: np.ndarray, side: int, batch: int) -> list[list[np.ndarray]]:
    """Row-by-row ``[N, 2]`` corners as bands of rows, each cut into runs of tile numbers.

    A band is read column by column. A run is then compact, and the stored tiles that it overlaps
    are decoded once.
    """
    numbers = (coords[:, 1] - coords[0, 1]) // (side * _BAND_ROWS)
    bands = np.split(np.arange(len(coords)), np.flatnonzero(np.diff(numbers)) + 1)
    ordered = (band[coords[band, 0].argsort(kind="stable")] for band in bands)
    length = max(batch, _RUN)
    return [np.split(band, range(length, len(band), length)) for band in ordered]


def _finite(features: Tensor, name: str) -> Tensor:
    if not features.isfinite().all():
        raise HistoclError(
            f"{name}: the encoder gave numbers that are not finite. Pass `precision='float32'`, or"
            " check its weights."
        )
    return features


@contextmanager
def in_parallel(
    slide: Slide, runs: Sequence[np.ndarray], side: int, scale: Scale, encoder: Encoder
) -> Iterator[Iterator[list[Embedded | None]]]:
    """The tiles of each run of ``[B, 2]`` corners, in order. A damaged one is None.

    Each thread reads and embeds runs of its own. On a CPU, threads that share out the cores beat
    one network on all of them, which a reader keeps interrupting. On a GPU, some threads read while
    another embeds.
    """
    cores = torch.get_num_threads()
    threads = min(len(runs), cores // math.ceil(cores / _MOST_THREADS))
    if encoder.device.type != "cpu":
        threads = max(2, threads)
    idle: queue.SimpleQueue[Slide] = queue.SimpleQueue()
    stop = threading.Event()

    def start() -> None:
        torch.get_num_threads()  # or torch's late set-up of this thread would undo the next line
        torch.set_num_threads(max(1, cores // threads))

    def embed(run: np.ndarray) -> list[Embedded | None]:
        found: list[Embedded | None] = []
        own = idle.get()
        try:
            while len(found) < len(run) and not stop.is_set():
                corners = run[len(found) :][: encoder.batch].tolist()
                found += _embed(own.tiles(corners, side, scale.tile), scale.mpp, encoder)
        finally:
            idle.put(own)
        return found

    with ExitStack() as stack:
        pool = ThreadPoolExecutor(threads, initializer=start)
        twins = (slide.again() for _ in range(1, threads))
        readers = [slide, *(stack.enter_context(twin) if twin else slide for twin in twins)]
        stack.callback(torch.set_num_threads, cores)
        stack.callback(pool.shutdown, cancel_futures=True)
        for reader in readers:
            idle.put(reader)
            stack.callback(reader.interrupt)
        stack.callback(stop.set)
        yield pool.map(embed, runs)


def _embed(
    tiles: Sequence[np.ndarray | None], mpp: float, encoder: Encoder
) -> list[Embedded | None]:
    whole = [tile for tile in tiles if tile is not None]
    features = iter(encoder.embed(whole) if whole else ())
    return [None if tile is None else (next(features), is_blurred(tile, mpp)) for tile in tiles]
