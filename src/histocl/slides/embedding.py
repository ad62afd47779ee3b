"""Embedding a slide's tiles, into memory or into a feature file."""

from collections.abc import Iterator
from pathlib import Path

import h5py
import torch
from torch import Tensor

from histocl.atomic import replacing
from histocl.data.bags import FORMAT
from histocl.data.fingerprint import Scale
from histocl.data.names import slide_id
from histocl.errors import HistoclError
from histocl.progress import track
from histocl.slides.encoders import Encoder
from histocl.slides.reader import Slide
from histocl.slides.tiling import Tiling, find_tiles


def embed_slide(slide: Slide, scale: Scale, encoder: Encoder) -> Tensor:
    """The slide's ``[N, D]`` bag."""
    return torch.cat(list(_batches(slide, find_tiles(slide, scale), scale, encoder)))


def write_features(slide: Slide, scale: Scale, encoder: Encoder, path: Path) -> int:
    """Stream the slide's bag to a feature file, and return the number of tiles."""
    tiling = find_tiles(slide, scale)
    name = slide_id(slide.name)
    with replacing(path) as temporary, h5py.File(temporary, "w") as file:
        file.attrs.update(histocl_format=FORMAT, **_source(slide))
        coords = file.create_dataset("coords", data=tiling.coords, dtype="int64")
        coords.attrs.update(
            name=name,
            patch_size=scale.tile,
            patch_size_level0=tiling.side,
            level0_magnification=_magnification(slide.mpp),
            target_magnification=_magnification(scale.mpp),
            overlap=0,
            level0_width=slide.size[0],
            level0_height=slide.size[1],
        )
        features = file.create_dataset("features", (len(coords), encoder.fingerprint.width), "f4")
        features.attrs.update(name=name, **_recipe(scale, encoder))
        done = 0
        for batch in _batches(slide, tiling, scale, encoder):
            features[done : done + len(batch)] = batch.numpy()
            done += len(batch)
    return done


def finished_tiles(slide: Slide, scale: Scale, encoder: Encoder, path: Path) -> int | None:
    """The number of tiles in ``path`` if `write_features` made it just so; otherwise None.

    Another tool's or another encoder's file is refused, so that hours of work are not replaced.
    """
    try:
        with h5py.File(path) as file:
            found = dict(file.attrs)
            for name in {"features", "coords"} & file.keys():
                found.update(file[name].attrs)
            tiles = len(file.get("features", ()))
    except OSError:  # missing or damaged
        return None
    wanted = {**_recipe(scale, encoder), "patch_size": scale.tile, "histocl_format": FORMAT}
    del wanted["encoder"]  # the revision identifies the weights, wherever they lie
    if any(found.get(key) != value for key, value in wanted.items()):
        raise HistoclError(
            f"{path}: the file exists, and was made with another encoder, scale or tool. Choose"
            " another --out, or delete it."
        )
    return tiles if all(found.get(key) == value for key, value in _source(slide).items()) else None


def _source(slide: Slide) -> dict[str, object]:
    return {"slide_mpp": slide.mpp, "slide_bytes": slide.bytes}


def _recipe(scale: Scale, encoder: Encoder) -> dict[str, object]:
    return {**encoder.fingerprint.model_dump(exclude={"width"}), "mpp": scale.mpp}


def _magnification(mpp: float) -> float:
    """By the convention that 0.5 µm/px is 20x."""
    return round(10 / mpp, 1)


def _batches(slide: Slide, tiling: Tiling, scale: Scale, encoder: Encoder) -> Iterator[Tensor]:
    extent, size = (tiling.side, tiling.side), (scale.tile, scale.tile)
    for start in track(range(0, len(tiling.coords), encoder.batch), slide.name):
        corners = tiling.coords[start : start + encoder.batch].tolist()
        features = encoder.embed([slide.read(x, y, extent, size) for x, y in corners])
        if not features.isfinite().all():
            raise HistoclError(
                f"{slide.name}: the encoder gave numbers that are not finite. Pass --precision"
                " float32, or check its weights."
            )
        yield features
