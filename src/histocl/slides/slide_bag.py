"""A slide's bag in memory, which grows as more of its tiles are asked for."""

import numpy as np
import torch

from histocl.data.features.coords import TileCoords
from histocl.data.fingerprint import Scale
from histocl.slides.embedding import Band, check_encoder, embed_tiles, no_tile_read
from histocl.slides.encoders.encoder import Encoder
from histocl.slides.quality import Quality
from histocl.slides.reader import Slide
from histocl.slides.regions import Regions
from histocl.slides.sampling import sample
from histocl.slides.tiling import find_tiles


class SlideBag:
    """Embeds each tile of an open slide at most once."""

    def __init__(
        self, slide: Slide, scale: Scale, encoder: Encoder, regions: Regions | None
    ) -> None:
        self._slide, self._scale, self._encoder = slide, scale, encoder
        self._tiling = find_tiles(slide, scale, regions)
        self._tried = np.zeros(self._tiling.kept.sum(), bool)
        self._bands: list[Band] = []
        check_encoder(slide, self._tiling, scale, encoder)

    def read(self, most: int | None) -> tuple[torch.Tensor, TileCoords, Quality]:
        """The ``[N, D]`` bag that `extract` would write with this ``max_tiles``."""
        slide, tiling = self._slide, self._tiling
        new = sample(tiling.kept, most) & ~self._tried
        damaged = int(self._tried.sum()) - sum(len(band.corners) for band in self._bands)
        self._bands += embed_tiles(slide, tiling, self._scale, self._encoder, new, damaged)
        self._tried |= new
        if not self._bands:
            raise no_tile_read(slide)
        self._bands = [bag := Band.joined(self._bands)]
        unread = tiling.coords()[~self._tried]
        coords = TileCoords(bag.corners, tiling.side, bounds=slide.bounds, unread=unread)
        return bag.features, coords, Quality.of(slide, tiling, bag.blurred, len(unread))
