"""Turning whatever `predict` is given into bags that fit the model."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from histocl.base.errors import HistoclError, UsageError, check_count, counted, listing, spelled
from histocl.base.progress import log
from histocl.data.features import Features
from histocl.data.features.bags import LongBag, Tiles, in_memory, read_bag
from histocl.data.features.coords import TileCoords, read_coords
from histocl.data.features.index import holds_all_slides
from histocl.data.features.origins import Origin, pick_file
from histocl.data.fingerprint import Fingerprint, Scale, TissueChoice, check_mpp
from histocl.data.paths import (
    FEATURE_SUFFIXES,
    IMAGE_SUFFIXES,
    PathLike,
    as_paths,
    gather,
    require_file,
)
from histocl.data.problems import error, raise_or_warn, warning
from histocl.data.tables import patchcamelyon
from histocl.data.tables.frames import is_frame
from histocl.data.tables.read import TableLike, read_sheet
from histocl.data.tables.sheet import Columns
from histocl.data.tables.table import scan_table
from histocl.methods.settings import pixel_side
from histocl.ops.intake.compatibility import NO_ENCODER, FeatureCompatibility, remembered_key
from histocl.ops.intake.shifts import ignores_magnitude, magnitude_ratio
from histocl.ops.opened import OpenModel
from histocl.ops.options import EmbedOptions
from histocl.slides.discovery import SlideFile
from histocl.slides.selection import Input, select, select_held
from histocl.slides.tiles import CHECKED_TILES, read_pixels, read_tile, tile_exists
from histocl.store.manifest import Manifest

if TYPE_CHECKING:
    from histocl.slides.encoders.encoder import Encoder
    from histocl.slides.quality import Quality
    from histocl.slides.regions import OutlineFiles

_MOST_MAGNITUDE = 5  # one bag may stray further than a cohort's median
_IDS = ("slide_id", "filename")


@dataclass(frozen=True)
class ReadInput:
    """An input's ``[N, D]`` bag or its pixels, where its tiles lie, and how it was made.

    ``unread`` counts the tiles of tissue that it lacks. A raw slide has a ``quality``, and a
    feature file has its name and its encoder in ``made``.
    """

    tiles: Tiles
    coords: TileCoords | None = None
    scale: Scale | None = None
    tissue: TissueChoice = TissueChoice()  # noqa: RUF009 (it is frozen)
    magnitude: float | None = None
    unread: int = 0
    quality: "Quality | None" = None
    made: tuple[str, Fingerprint] | None = None


def joined(read: Sequence[ReadInput]) -> Tiles:
    """One bag of a patient's slides."""
    return torch.cat([in_memory(each.tiles) for each in read]) if read[1:] else read[0].tiles


class InputReader:
    """Reads feature files, and embeds slides or tiles as the model's own were embedded.

    ``tasks`` are those that are told.
    """

    def __init__(
        self, opened: OpenModel, model: Manifest, tasks: Sequence[str], options: EmbedOptions
    ) -> None:
        check_mpp(options.mpp, "`mpp=`")
        check_count(options.max_tiles, "max_tiles")
        self._opened, self._model, self._options = opened, model, options
        self._tasks = tasks or list(model.tasks)
        self._key = options.feature_key or remembered_key(model, self._tasks)
        self._of_tiles, self._side = (
            model.recipe.inputs == "tiles",
            pixel_side(model.recipe.settings),
        )
        self.compatibility = FeatureCompatibility(model)
        if self._side and options.encoder:
            raise HistoclError(NO_ENCODER)

    def find(self) -> list[tuple[str, list[Input]]]:
        """Each slide or patient, with its inputs. Loads the encoder if one of them needs it."""
        options = self._options
        inputs = self._select(options.inputs)
        raw = [i for i in inputs if i.slide and not i.features and tile_exists(i.slide.path)]
        if options.regions is not None and (self._of_tiles or not raw):
            raise UsageError("`regions=` is for raw slides, and there are none. Leave it out.")
        if options.max_tiles and (self._of_tiles or len(raw) < len(inputs)):
            log.warning(spelled("`max_tiles=` is for raw slides. The other inputs are read whole."))
        if raw and not self._side:
            encoder = self._encoder.fingerprint.encoder
            if self._of_tiles:
                self._encoder.check(_some_tiles(raw), "the tiles")
            else:  # found out now, since embedding a slide takes minutes
                planned = ReadInput(torch.zeros(0), None, self._scale, self._raw_tissue)
                self._refuse_misfit(raw[0].id, planned)
                _ = self._outlines
                if older := [t for t in self._tasks if not self._model.tasks[t].tissue.rules]:
                    log.warning(
                        "The features of %s do not say how their tissue was found, so raw slides"
                        " may be tiled otherwise. To be sure, teach it afresh from new features.",
                        listing(older),
                    )
            if assumed := [
                t for t in self._tasks if self._model.assumes_encoder(self._model.tasks[t])
            ]:
                message = "The features of %s named no encoder, so that it was %s is an assumption."
                log.warning(message, listing(assumed), encoder)
        if options.patients is None:
            if options.case_column:
                raise UsageError("`case_column=` is for the table of `patients=`. Name one.")
            return [(each.id, [each]) for each in inputs]
        if self._of_tiles:
            raise UsageError("`patients=` joins a patient's slides, but the model learned tiles.")
        return list(_by_patient(inputs, options.patients, options.case_column).items())

    def misfit(self, name: str, found: ReadInput, task: str) -> str | None:
        """Why the task must not answer the input ``name``, which was not made as its own were."""
        own = self._model.tasks[task]
        scale = own.scale
        if scale and found.scale and not scale.matches(found.scale):
            return (
                f"{name}: the bag has {found.scale}, but the task {task} has {scale}. Make it again"
                " with matching `mpp=` and `tile=`."
            )
        if self._options.allow_shift:
            return None
        if conflict := own.tissue.conflict(found.tissue):
            return (
                f"{name}: the bag comes {conflict[0]} like those of the task {task}. {conflict[1]},"
                " or pass `allow_shift=True`."
            )
        ratio = magnitude_ratio(found.magnitude, [own])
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
        slide_list, slide_mpp = self._options.slide_list, self._options.slide_mpp
        if is_frame(given) or isinstance(given, Mapping):
            return self._held(given)
        given = as_paths(given)
        if len(given) == 1 and given[0].is_file() and holds_all_slides(given[0]):
            return self._held(given[0])
        if not self._of_tiles:
            return select(given, slide_list, slide_mpp, with_features=True)
        if slide_list is not None or slide_mpp:
            raise UsageError("The model learned tiles. Leave out `slide_list=` and `slide_mpp=`.")
        return [found for file in gather(given, IMAGE_SUFFIXES) for found in _tiles(file)]

    def read(self, found: Input) -> ReadInput:
        """At most ``max_tiles`` of a raw slide, and all of any other input."""
        with self.reading(found) as read:
            return read(self._options.max_tiles)

    @contextmanager
    def reading(self, found: Input) -> Iterator[Callable[[int | None], ReadInput]]:
        """Gives a function that reads a raw slide up to so many tiles, and any other input whole.

        Refuses an input that none of the tasks may answer.
        """
        if (whole := self._read_whole(found)) is not None:
            yield lambda _: whole
            return
        from histocl.slides.reader import Slide
        from histocl.slides.regions import regions_of
        from histocl.slides.slide_bag import SlideBag

        assert found.slide
        regions = regions_of(found.slide, self._outlines) if self._outlines else None
        scale, encoder = self._scale, self._encoder
        with Slide(found.slide.path, found.slide.mpp, encoder.fingerprint.icc) as slide:
            bag = SlideBag(slide, scale, encoder, regions)

            def read(most: int | None) -> ReadInput:
                tiles, coords, quality = bag.read(most)
                tissue, unread = self._raw_tissue, quality.unread
                return ReadInput(tiles, coords, scale, tissue, unread=unread, quality=quality)

            yield read

    def _read_whole(self, found: Input) -> ReadInput | None:
        """None for a raw slide."""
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
            return ReadInput(self._encoder.embed([read_tile(found.slide.path)]))
        return None

    def extract(self, scan: SlideFile, path: Path) -> "Quality":
        """Write the feature file of a scan, made as the tasks' own were."""
        from histocl.slides.feature_file import FeatureFile
        from histocl.slides.reader import Slide
        from histocl.slides.tiling import find_tiles

        made, scale = self._encoder.fingerprint, self._scale
        self._refuse_misfit(scan.id, ReadInput(torch.zeros(0), None, scale, self._raw_tissue))
        with Slide(scan.path, scan.mpp, made.icc) as slide:
            tiling = find_tiles(slide, scale, None)
            target = FeatureFile(path, scan, scale, made, int8=self._opened.runtime.int8)
            return target.write(slide, tiling, self._encoder)

    def _held(self, given: Features) -> list[Input]:
        if self._side:
            raise UsageError("The model learns from the tiles' pixels. Give it image files.")
        options, in_use = self._options, self._model.titles_in_use
        return select_held(given, options.slide_list, options.slide_mpp, self._key, in_use)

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
            bag.tissue,
            None if ignores_magnitude(self._model) else float(bag.features.norm(dim=1).median()),
            bag.unread,
            made=(path.name, bag.fingerprint),
        )
        self._refuse_misfit(path.name, found)
        return found

    @cached_property
    def _encoder(self) -> "Encoder":
        return self._opened.encoder(self._model, self._options.encoder)

    @cached_property
    def _outlines(self) -> "OutlineFiles":
        from histocl.slides.regions import outline_files

        return {} if self._options.regions is None else outline_files(Path(self._options.regions))

    @property
    def _raw_tissue(self) -> TissueChoice:
        from histocl.slides.tissue import TISSUE_RULE

        return TissueChoice.of_bag(TISSUE_RULE, self._options.regions is not None)

    @cached_property
    def _scale(self) -> Scale:
        known = {t: scale for t in self._tasks if (scale := self._model.tasks[t].scale)}
        mpp = self._options.mpp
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


def _by_patient(
    inputs: Sequence[Input], table: TableLike, case_column: str | None
) -> dict[str, list[Input]]:
    """Each patient's inputs, in the table's order. The table picks among the inputs."""
    sheet = read_sheet(table, _IDS, 1, "It needs the columns slide_id and case_id.")
    column = next(name for name in _IDS if sheet.column(name) is not None)
    found = scan_table(table, Columns(id=column, case=case_column), labelled=False)
    if all(row.case == row.id for row in found.rows):
        raise HistoclError(
            f"{found.name} names no patients. Add a column case_id, or pass `case_column=`."
        )
    owners, named = defaultdict(set), defaultdict(list)
    patients: dict[str, list[Input]] = defaultdict(list)
    for row in found.rows:
        owners[row.id].add(row.case)
    for each in inputs:
        named[each.id].append(each)
    for name in (name for name in owners if name in named):
        patients[min(owners[name])] += named[name]
    if not patients:
        raise HistoclError(f"{found.name} names none of the inputs: {listing(named, 3)}.")
    problems = [problem for problem in found.problems if problem.severity == "error"]
    if doubtful := [n for n, cases in owners.items() if len(cases) > 1 or named.get(n, [])[1:]]:
        message = f"{found.name}: two patients or two inputs share the id {listing(doubtful)}."
        problems.append(error(message, "Keep one of each.", doubtful))
    if absent := [name for name in owners if name not in named]:
        message = f"{found.name}: {counted(len(absent), 'slide')} not among the inputs"
        problems.append(warning(f"{message}, and left out: {listing(absent)}.", absent))
    if unlisted := [name for name in named if name not in owners]:
        message = f"{found.name} does not name {counted(len(unlisted), 'input')}, left out"
        problems.append(warning(f"{message}: {listing(unlisted)}.", unlisted))
    raise_or_warn(problems)
    return patients


def _scan_mpp(found: Input) -> float | None:
    if found.slide and not found.mpp:
        from histocl.slides.reader import Slide

        with suppress(HistoclError), Slide(found.slide.path) as slide:
            return slide.stated_mpp
    return found.mpp


def _some_tiles(inputs: Sequence[Input]) -> Iterator[np.ndarray]:
    """Readable ones, from all over the list."""
    for each in inputs[:: max(1, len(inputs) // CHECKED_TILES)]:
        with suppress(HistoclError):  # it gets its own error later
            yield read_tile(each.files()[0])


def _tiles(file: Path) -> list[Input]:
    """A tile's id is its path, since tiles in different class folders often share a name."""
    if patchcamelyon.is_images(file):
        paths = patchcamelyon.tiles_in(file)
    elif file.suffix.lower() in FEATURE_SUFFIXES:
        return [Input(file.as_posix(), features=(file,))]
    else:
        paths = [file]
    return [Input(path.as_posix(), SlideFile(path.as_posix(), (path,))) for path in paths]
