"""Embedding a slide's tiles, batch by batch."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from torch import Tensor

from histocl.errors import HistoclError
from histocl.progress import track
from histocl.slides.encoders import Encoder
from histocl.slides.reader import Slide
from histocl.slides.tiling import Tiling

_DARK = 60


def embed_tiles(
    slide: Slide, tiling: Tiling, pixels: int, encoder: Encoder
) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Batches of corners ``[B, 2]`` and features ``[B, D]``. A few damaged tiles are left out."""
    coords = tiling.coords()
    if not len(coords):
        dark = np.median(tiling.overview.pixels.max(-1)) < _DARK
        advice = "The image is dark, as in fluorescence. " if dark else ""
        raise HistoclError(
            f"{slide.name}: no tissue was found. {advice}Check that it is a section stained with"
            " H&E, scanned in bright field."
        )
    damaged, most = 0, min(len(coords) // 2, max(10, len(coords) // 20))

    def read(start: int) -> list[np.ndarray | None]:
        corners = coords[start : start + encoder.batch].tolist()
        return [slide.tile(x, y, tiling.side, pixels) for x, y in corners]

    with ThreadPoolExecutor(1) as reader:  # the next batch is read while this one is embedded
        coming = reader.submit(read, 0)
        for start in track(range(0, len(coords), encoder.batch), slide.name):
            tiles, coming = coming.result(), reader.submit(read, start + encoder.batch)
            whole = {start + n: tile for n, tile in enumerate(tiles) if tile is not None}
            damaged += len(tiles) - len(whole)
            if damaged > most:
                raise HistoclError(
                    f"{slide.name}: more than {most} of its {len(coords)} tiles are damaged. Copy"
                    " or scan it again."
                )
            if whole:
                yield coords[list(whole)], _finite(encoder.embed(list(whole.values())), slide.name)


def _finite(features: Tensor, name: str) -> Tensor:
    if not features.isfinite().all():
        raise HistoclError(
            f"{name}: the encoder gave numbers that are not finite. Pass --precision float32, or"
            " check its weights."
        )
    return features
