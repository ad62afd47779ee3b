"""Turning whatever `predict` is given into bags that fit the model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from histocl.base.errors import HistoclError, UsageError, listing
from histocl.data.features import Features
from histocl.data.features.bags import LongBag, Tiles, read_bag
from histocl.data.features.coords import TileCoords, read_coords
from histocl.data.features.index import holds_all_slides
from histocl.data.features.origins import Origin, pick_file
from histocl.data.fingerprint import Scale, TissueChoice, check_mpp
from histocl.data.paths import (
    FEATURE_SUFFIXES,
    IMAGE_SUFFIXES,
    PathLike,
    as_paths,
    gather,
    require_file,
)
from histocl.data.tables import patchcamelyon
from histocl.data.tables.frames import is_frame
from histocl.data.tables.read import TableLike
from histocl.data.tables.sheet import titles_in_use
from histocl.methods.settings import pixel_side
from histocl.ops.intake.compatibility import FeatureCompatibility, remembered_key
from histocl.ops.intake.shifts import ignores_magnitude, learned_tissue, magnitude_ratio
from histocl.slides.discovery import SlideFile
from histocl.slides.selection import Input, select, select_held
from histocl.slides.tiles import read_pixels, read_tile, tile_exists
from histocl.store.manifest import Manifest, updates_of

if TYPE_CHECKING:
    from histocl.slides.encoders.encoder import Encoder
    from histocl.slides.regions import OutlineFiles

_MOST_MAGNITUDE = 5  # one bag may stray further than a cohort's median


@dataclass(frozen=True)
class Reading:
    """How `predict`'s inputs are to be read. `Model.predict_records` describes each."""

    feature_key: str | None = None
    mpp: float | None = None
    slide_mpp: float | None = None
    slide_list: TableLike | None = None
    encoder: str | None = None
    regions: PathLike | None = None
    allow_shift: bool = False


@dataclass(frozen=True)
class ReadInput:
    """An input's ``[N, D]`` bag or its pixels, where its tiles lie, and how it was made."""

    tiles: Tiles
    coords: TileCoords | None = None
    scale: Scale | None = None
    tissue: TissueChoice = TissueChoice()  # noqa: RUF009 (it is frozen)
    magnitude: float | None = None


class InputReader:
    """Reads feature files, and embeds slides or tiles as the model's own were embedded.

    ``tasks`` are those that are told. ``load`` gives the model's encoder.
    """

    def __init__(
        self,
        model: Manifest,
        tasks: Sequence[str],
        reading: Reading,
        load: "Callable[[], Encoder]",
    ) -> None:
        check_mpp(reading.mpp, "`mpp=`")
        self._model, self._reading, self._encoder = model, reading, cache(load)
        self._tasks = tasks or model.classes().tasks
        self._key = reading.feature_key or remembered_key(model, self._tasks)
        self._of_tiles = model.recipe.inputs == "tiles"
        self.compatibility = FeatureCompatibility(model)
        self._scales, self._side = model.scales(), pixel_side(model.recipe.settings)
        self._updates = cache(partial(updates_of, model.updates))
        if self._side and reading.encoder:
            from histocl.ops.intake.encoding import refuse_encoder

            refuse_encoder(reading.encoder)

    def find(self, given: Features | Iterable[PathLike]) -> list[Input]:
        """The inputs. Loads the encoder if one of them needs it."""
        inputs = self._select(given)
        raw = [i for i in inputs if i.slide and not i.features and tile_exists(i.slide.path)]
        if self._reading.regions is not None and (self._of_tiles or not raw):
            raise UsageError("`regions=` is for raw slides, and there are none. Leave it out.")
        if raw and not self._side:
            self._encoder()
            if not self._of_tiles:  # found out now, since embedding a slide takes minutes
                planned = ReadInput(torch.zeros(0), None, self._scale, self._raw_tissue)
                self._refuse_misfit(raw[0].id, planned)
                _ = self._outlines
        return inputs

    def misfit(self, name: str, found: ReadInput, task: str) -> str | None:
        """Why the task must not answer the input ``name``, which was not made as its own were."""
        scale, updates = self._scales.get(task), self._updates(task)
        if scale and found.scale and not scale.matches(found.scale):
            return (
                f"{name}: the bag has {found.scale}, but the task {task} has {scale}. Make it again"
                " with matching `mpp=` and `tile=`."
            )
        if self._reading.allow_shift:
            return None
        if conflict := learned_tissue(updates).conflict(found.tissue):
            return (
                f"{name}: the bag comes {conflict[0]} like those of the task {task}. {conflict[1]},"
                " or pass `allow_shift=True`."
            )
        ratio = magnitude_ratio(found.magnitude, updates)
        if max(ratio, 1 / ratio) > _MOST_MAGNITUDE:
            return (
                f"{name}: the features' magnitude is {ratio:.3g} times that of those of the task"
                f" {task}. Extract and normalise them in the same way, or pass `allow_shift=True`."
            )
        return None

    def _refuse_misfit(self, name: str, found: ReadInput) -> None:
        faults = [self.misfit(name, found, task) for task in self._tasks]
        if all(faults):
            raise HistoclError(faults[0])

    def _select(self, given: Features | Iterable[PathLike]) -> list[Input]:
        slide_list, slide_mpp = self._reading.slide_list, self._reading.slide_mpp
        if is_frame(given) or isinstance(given, Mapping):
            return self._held(given, slide_list, slide_mpp)
        given = as_paths(given)
        if len(given) == 1 and given[0].is_file() and holds_all_slides(given[0]):
            return self._held(given[0], slide_list, slide_mpp)
        if not self._of_tiles:
            return select(given, slide_list, slide_mpp, with_features=True)
        if slide_list is not None or slide_mpp:
            raise UsageError("The model learned tiles. Leave out `slide_list=` and `slide_mpp=`.")
        return [found for file in gather(given, IMAGE_SUFFIXES) for found in _tiles(file)]

    def read(self, found: Input) -> ReadInput:
        """Refuses an input that none of the tasks may answer."""
        if found.held:
            return self._read_features([found.held])
        if not found.files():
            raise HistoclError(f"{found.id}: the list names this slide, but it was not found.")
        for path in found.features or found.files():
            if not tile_exists(path):
                require_file(path)
        if self._side:
            return ReadInput(read_pixels(found.files()[0], self._side))
        if found.features:
            read = self._read_features([pick_file(list(found.features)), *found.features])
            if read.coords:
                mpp = _scan_mpp(found) if read.coords.in_microns else None
                read = replace(read, coords=read.coords.in_pixels(mpp))
            return read
        assert found.slide
        if self._of_tiles:
            return ReadInput(self._encoder().embed([read_tile(found.slide.path)]))
        from histocl.slides.embedding import embed_slide
        from histocl.slides.regions import regions_of

        regions = regions_of(found.slide, self._outlines) if self._outlines else None
        bag, coords = embed_slide(found.slide, self._scale, self._encoder(), regions)
        return ReadInput(bag, coords, self._scale, self._raw_tissue)

    def _held(
        self, given: Features, slide_list: TableLike | None, mpp: float | None
    ) -> list[Input]:
        if self._side:
            raise UsageError("The model learns from the tiles' pixels. Give it image files.")
        in_use = titles_in_use(*(update.columns for update in self._model.updates))
        return select_held(given, slide_list, mpp, self._key, in_use)

    def _read_features(self, origins: Sequence[Origin]) -> ReadInput:
        """The first has the features. The coordinates may be in any."""
        path = origins[0]
        long = LongBag.find(path, self._key) if isinstance(path, Path) else None
        bag = long.piece(0) if long else read_bag(path, key=self._key)
        if self._of_tiles and len(bag.features) > 1:
            raise HistoclError(f"{path.name}: this is a slide's bag, but the model learned tiles.")
        self.compatibility.admit_encoder(path.name, bag.fingerprint)
        tiles = long or bag.features
        found = ReadInput(
            tiles,
            read_coords(list(origins), len(tiles), self._key),
            bag.scale,
            TissueChoice.of_bag(bag.tissue_rule, bag.outlined),
            None if ignores_magnitude(self._model) else float(bag.features.norm(dim=1).median()),
        )
        self._refuse_misfit(path.name, found)
        return found

    @cached_property
    def _outlines(self) -> "OutlineFiles":
        from histocl.slides.regions import outline_files

        return {} if self._reading.regions is None else outline_files(Path(self._reading.regions))

    @property
    def _raw_tissue(self) -> TissueChoice:
        from histocl.slides.tissue import TISSUE_RULE

        return TissueChoice.of_bag(TISSUE_RULE, self._reading.regions is not None)

    @cached_property
    def _scale(self) -> Scale:
        known = {task: self._scales[task] for task in self._tasks if task in self._scales}
        mpp = self._reading.mpp
        if not known:
            raise HistoclError("The features of this task recorded no scale. Give feature files.")
        fitting = [
            scale
            for scale in known.values()
            if mpp is None or scale.matches(Scale(mpp=mpp, tile=scale.tile))
        ]
        if not fitting or not all(scale.matches(fitting[0]) for scale in fitting):
            options = listing((f"{task} ({scale})" for task, scale in known.items()), 20)
            raise UsageError(f"Pick the scale for tiling with `task=` or `mpp=`: {options}.")
        return fitting[0]


def _scan_mpp(found: Input) -> float | None:
    if found.slide and not found.mpp:
        from histocl.slides.reader import Slide

        with suppress(HistoclError), Slide(found.slide.path) as slide:
            return slide.stated_mpp
    return found.mpp


def _tiles(file: Path) -> list[Input]:
    """A tile's id is its path, since tiles in different class folders often share a name."""
    if patchcamelyon.is_images(file):
        paths = patchcamelyon.tiles_in(file)
    elif file.suffix.lower() in FEATURE_SUFFIXES:
        return [Input(file.as_posix(), features=(file,))]
    else:
        paths = [file]
    return [Input(path.as_posix(), SlideFile(path.as_posix(), (path,))) for path in paths]
