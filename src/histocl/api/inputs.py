"""Turning whatever `predict` is given into bags that fit the model."""

from collections.abc import Iterable
from contextlib import closing
from functools import cached_property
from pathlib import Path

from torch import Tensor

from histocl.api.agreement import Agreement
from histocl.api.encoding import model_encoder, refuse_encoder
from histocl.api.paths import PathLike, gather, require_file
from histocl.data import patchcamelyon
from histocl.data.bags import pick_file, read_bag
from histocl.data.fingerprint import Scale
from histocl.data.names import FEATURE_SUFFIXES, IMAGE_SUFFIXES, SLIDE_SUFFIXES, slide_id
from histocl.errors import HistoclError, UsageError, listing
from histocl.runtime import Runtime
from histocl.settings import pixel_side
from histocl.slides.embedding import embed_slide
from histocl.slides.encoders import Encoder
from histocl.slides.reader import Slide, check_mpp
from histocl.slides.tiles import read_pixels, read_tile, tile_exists
from histocl.store.manifest import Manifest


class InputReader:
    """Reads feature files, and embeds slides or tiles as the model's own were embedded."""

    def __init__(
        self,
        model: Manifest,
        task: str | None,
        runtime: Runtime,
        encoder: str | None,
        mpp: float | None,
        slide_mpp: float | None,
    ) -> None:
        check_mpp(slide_mpp, "--slide-mpp")
        self._model, self._task, self._runtime = model, task, runtime
        self._folder, self._mpp, self._slide_mpp = encoder, mpp, slide_mpp
        self._of_tiles = model.recipe.inputs == "tiles"
        self._agreement = Agreement(model)
        self._side = pixel_side(model.recipe.settings)
        if self._side:
            refuse_encoder(encoder)

    def find(self, given: PathLike | Iterable[PathLike]) -> list[tuple[str, list[Path]]]:
        """Each input's id, with the files that stand for it. Loads the encoder if one needs it."""
        if self._of_tiles:  # tiles in different class folders often share a name
            files = gather(given, IMAGE_SUFFIXES)
            inputs = [(tile.as_posix(), [tile]) for file in files for tile in _tiles(file)]
        else:
            inputs = _by_slide(gather(given, FEATURE_SUFFIXES + SLIDE_SUFFIXES))
        raw = (tile_exists(paths[0]) and not _is_features(paths[0]) for _, paths in inputs)
        if not self._side and any(raw):
            _ = self._encoder, self._of_tiles or self._scale
        return inputs

    def read(self, paths: list[Path]) -> Tensor:
        """One input's ``[N, D]`` bag, or its pixels."""
        path = paths[0]
        if not tile_exists(path):
            require_file(path)
        if self._side:
            return read_pixels(path, self._side)
        if _is_features(path):
            return self._read_features(pick_file(paths))
        if self._of_tiles:
            return self._encoder.embed([read_tile(path)])
        with closing(Slide(path, self._slide_mpp)) as slide:
            return embed_slide(slide, self._scale, self._encoder)

    def _read_features(self, path: Path) -> Tensor:
        bag = read_bag(path)
        if self._of_tiles and len(bag.features) > 1:
            raise HistoclError(f"{path.name}: this is a slide's bag, but the model learned tiles.")
        self._agreement.admit_encoder(path.name, bag.fingerprint)
        scales = self._model.scales()
        tasks = [self._task] if self._task else self._model.classes().tasks
        if bag.scale and all(t in scales and not scales[t].matches(bag.scale) for t in tasks):
            self._agreement.admit_scale(path.name, bag.scale, tasks[0])
        return bag.features

    @cached_property
    def _encoder(self) -> Encoder:
        return model_encoder(self._model, self._folder, self._runtime)

    @cached_property
    def _scale(self) -> Scale:
        known = {t: s for t, s in self._model.scales().items() if self._task in (None, t)}
        if not known:
            raise HistoclError("The features of this task recorded no scale. Give feature files.")
        fitting = [
            scale
            for scale in known.values()
            if self._mpp is None or scale.matches(Scale(mpp=self._mpp, tile=scale.tile))
        ]
        if not fitting or not all(scale.matches(fitting[0]) for scale in fitting):
            options = listing((f"{task} ({scale})" for task, scale in known.items()), 20)
            raise UsageError(f"Pick the scale for tiling with --task or --mpp: {options}.")
        return fitting[0]


def _tiles(file: Path) -> list[Path]:
    return patchcamelyon.tiles_in(file) if patchcamelyon.is_images(file) else [file]


def _is_features(path: Path) -> bool:
    return path.suffix.lower() in FEATURE_SUFFIXES


def _by_slide(paths: list[Path]) -> list[tuple[str, list[Path]]]:
    """A slide's feature files are one input, and spare the slide itself from being embedded."""
    groups: dict[str, list[Path]] = {}
    for path in paths:
        groups.setdefault(slide_id(path.name), []).append(path)
    inputs = []
    for name, files in groups.items():
        features = [file for file in files if _is_features(file)]
        inputs += [(name, features)] if features else [(name, [file]) for file in files]
    return inputs
