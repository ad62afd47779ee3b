"""Writing a slide's feature file, and recognising one that is finished."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from histocl.base.errors import HistoclError
from histocl.base.writing import replacing
from histocl.data.features.coords import UNREAD
from histocl.data.features.hdf5 import FORMAT
from histocl.data.fingerprint import Fingerprint, Scale
from histocl.slides.discovery import SlideFile
from histocl.slides.embedding import Band, check_encoder, embed_tiles, no_tile_read
from histocl.slides.encoders.encoder import Encoder
from histocl.slides.quality import Quality
from histocl.slides.reader import Slide
from histocl.slides.sampling import sample
from histocl.slides.tiling import Tiling
from histocl.slides.tissue import TISSUE_RULE

_CHUNK_ROWS, _COPIED_ROWS = 64, 4096
_ALWAYS = {"histocl_format", "slide_stamp", "slide_mpp", "stated_mpp", "damaged_tiles"}
_ELSEWHERE = "Choose another `out=`, or delete it."


@dataclass(frozen=True)
class FeatureFile:
    """Where a slide's features go, and how they are to be made. ``regions`` hashes the outlines."""

    path: Path
    source: SlideFile
    scale: Scale
    made: Fingerprint
    regions: str | None = None
    max_tiles: int | None = None
    int8: bool = False

    def write(self, slide: Slide, tiling: Tiling, encoder: Encoder) -> Quality:
        """Stream the slide's bag to the file. Tiles that the file has already are copied."""
        chosen, done, flags = sample(tiling.kept, self.max_tiles), 0, []
        planned, unread = int(chosen.sum()), tiling.coords()[~chosen]
        check_encoder(slide, tiling, self.scale, encoder)
        with replacing(self.path) as temporary, h5py.File(temporary, "w", locking=False) as file:

            def rows(name: str, width: int, kind: str) -> h5py.Dataset:
                chunks = max(1, min(planned, _CHUNK_ROWS)), width
                return file.create_dataset(
                    name, (planned, width), kind, chunks=chunks, maxshape=(None, width)
                )

            coords, features = rows("coords", 2, "i8"), rows("features", self.made.width, "f4")
            for corners, batch, blurred in self._bands(slide, tiling, encoder, chosen):
                coords[done : done + len(batch)] = corners
                features[done : done + len(batch)] = batch.numpy()
                flags.append(blurred)
                done += len(batch)
            if not done:
                raise no_tile_read(slide)
            for dataset in (coords, features):
                dataset.resize(done, axis=0)
                dataset.flush()  # or its last chunk would lie wherever the order of closing puts it
            file["blurred"] = blurred = np.concatenate(flags)
            if len(unread):
                file[UNREAD] = unread
            quality = Quality.of(slide, tiling, blurred, len(unread))
            self._describe(file, slide, tiling.side, quality)
            self.stored()  # refuses a file that another tool has put there meanwhile
        return quality

    def finished(self) -> Quality | None:
        """What the file holds, if `write` would add nothing to it today; None if it is to do."""
        if not (stored := self._current()):
            return None
        enough = stored.tiles + stored.damaged >= (self.max_tiles or math.inf)
        return stored if enough or not stored.unread else None

    def stored(self) -> Quality | None:
        """What the file holds, if it was made from this slide just so, under any tissue rule.

        Any other file is refused, unless it is provably our own from an earlier state of the slide.
        """
        if not os.path.lexists(self.path):
            return None
        found, tiles = self._attributes()
        if found["histocl_format"] != FORMAT or self._made_otherwise(found):
            raise HistoclError(
                f"{self.path}: the file exists, and was made with another encoder, scale or choice"
                f" of `icc=True`, `regions=` or `precision='int8'`. {_ELSEWHERE}"
            )
        if (rule := int(found.get("tissue_rule", 1))) > TISSUE_RULE:
            raise HistoclError(f"{self.path}: a newer histocl made this file. Upgrade histocl.")
        used, stated = float(found["slide_mpp"]), float(found["stated_mpp"]) or None
        same_scale = math.isclose(self.source.mpp or stated or used, used, rel_tol=1e-5)
        same_slide = found["slide_stamp"] == self.source.stamp()
        if not (same_scale and same_slide and found.get("regions") == self.regions):
            return None
        kinds = "blurred", "left_out", "unread"
        counts = {kind: int(found[f"{kind}_tiles"]) for kind in kinds if f"{kind}_tiles" in found}
        return Quality(tiles, int(found["damaged_tiles"]), used, stated, rule, **counts)

    def tiles(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The corners ``[N, 2]`` of a file's tiles, of its blurred ones, and of its unread ones."""
        with self.path.open("rb") as stream, h5py.File(stream) as file:
            corners = file["coords"][()]
            blurred = corners[file["blurred"][()]] if "blurred" in file else corners[:0]
            return corners, blurred, file[UNREAD][()] if UNREAD in file else corners[:0]

    def _current(self) -> Quality | None:
        stored = self.stored()
        return stored if stored and stored.tissue_rule == TISSUE_RULE else None

    def _bands(
        self, slide: Slide, tiling: Tiling, encoder: Encoder, chosen: np.ndarray
    ) -> Iterator[Band]:
        """The chosen tiles, row by row."""
        if not (stored := self._current()):
            yield from embed_tiles(slide, tiling, self.scale, encoder, chosen, 0)
            return
        corners, _, unread = self.tiles()
        new, start = chosen & tiling.grid(unread)[tiling.kept], 0
        with self.path.open("rb") as stream, h5py.File(stream) as file:

            def old(rows: slice) -> Band:
                features = torch.from_numpy(file["features"][rows])
                return Band(corners[rows], features, file["blurred"][rows])

            for band in embed_tiles(slide, tiling, self.scale, encoder, new, stored.damaged):
                end = int(corners[:, 1].searchsorted(band.corners[-1, 1], "right"))
                yield Band.joined([old(slice(start, end)), band])
                start = end
            for first in range(start, len(corners), _COPIED_ROWS):
                yield old(slice(first, first + _COPIED_ROWS))

    def _attributes(self) -> tuple[dict[str, Any], int]:
        try:  # as a stream, which HDF5 opens even where this process has the file open already
            with self.path.open("rb") as stream, h5py.File(stream) as file:
                found = dict(file.attrs)
                if found.keys() >= _ALWAYS:
                    features = file["features"]
                    return {**found, **features.attrs, **file["coords"].attrs}, len(features)
        except (OSError, KeyError, RuntimeError, ValueError) as error:
            raise HistoclError(
                f"{self.path}: the file exists and cannot be opened, so it may be another tool's,"
                f" in use or damaged. {_ELSEWHERE}"
            ) from error
        raise HistoclError(f"{self.path}: the file exists, and another tool made it. {_ELSEWHERE}")

    def _made_otherwise(self, found: dict[str, Any]) -> bool:
        wanted = {**self._recipe(), "patch_size": self.scale.tile}
        del wanted["encoder"]  # the hashes identify the weights, wherever they lie
        if self.made.has_weights(str(found.get("revision"))):
            del wanted["revision"]  # a file may have one of its hashes only
        if "buffers" not in found:
            wanted.pop("buffers", None)
        differs = any(found.get(key) != value for key, value in wanted.items())
        differs |= (found.get("precision") == "int8") != self.int8
        return differs or ("regions" in found) != bool(self.regions)

    def _recipe(self) -> dict[str, object]:
        return {
            **self.made.model_dump(exclude={"width"}, exclude_defaults=True),
            "mpp": self.scale.mpp,
        }

    def _describe(self, file: h5py.File, slide: Slide, side: int, quality: Quality) -> None:
        file["features"].attrs.update(name=self.source.id, **self._recipe())
        file["coords"].attrs.update(
            name=self.source.id,
            patch_size=self.scale.tile,
            patch_size_level0=side,
            level0_magnification=_magnification(slide.mpp),
            target_magnification=_magnification(self.scale.mpp),
            overlap=0,
            level0_width=slide.size[0],
            level0_height=slide.size[1],
        )
        file.attrs.update(
            histocl_format=FORMAT,
            slide_stamp=self.source.stamp(),
            slide_bounds=slide.bounds,
            slide_mpp=slide.mpp,
            stated_mpp=slide.stated_mpp or 0.0,
            damaged_tiles=quality.damaged,
            blurred_tiles=quality.blurred,
            left_out_tiles=quality.left_out,
            tissue_rule=TISSUE_RULE,
        )
        if self.regions:
            file.attrs["regions"] = self.regions
        if quality.unread:
            file.attrs.update(max_tiles=self.max_tiles, unread_tiles=quality.unread)
        if self.int8:
            file.attrs["precision"] = "int8"


def _magnification(mpp: float) -> float:
    """By the convention that 0.5 µm/px is 20x."""
    return round(10 / mpp, 1)
