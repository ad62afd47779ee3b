"""A folder of heatmaps: each slide's pictures, overlay for QuPath and viewer, and the worklist."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from histocl.base.errors import HistoclError, UsageError, counted, listing, spelled
from histocl.base.progress import log
from histocl.base.runtime import derive_seed
from histocl.base.writing import is_ours, refuse_foreign, write_png, write_text
from histocl.cases.records import reviewable
from histocl.cases.sampling import SAMPLED, priority
from histocl.data.features.coords import TileCoords
from histocl.methods.learner import Learner
from histocl.ops.answering import Extent, Prediction
from histocl.report import heatmap
from histocl.report.deep_zoom import Pyramid
from histocl.report.slides_page import (
    GROUND,
    LIBRARY,
    OVERLAY_SCRIPT,
    Card,
    Preview,
    Run,
    View,
    overlay_script,
    viewer_library,
    viewer_page,
    worklist_page,
)
from histocl.report.tile_maps import (
    TileMap,
    attention_map,
    class_map,
    value_maps,
    with_neighbours,
    write_geojson,
)
from histocl.report.verdicts import Verdict, of_record
from histocl.scoring.record_scores import standing
from histocl.slides.reader import Slide
from histocl.slides.selection import Input
from histocl.slides.tiling import Overview
from histocl.store.manifest import Manifest, now

_VIEWERS = "viewer"
_TILE_PIXELS, _TILES_IN_PNG, _PREVIEW = 224, 8, (240, 160)


@dataclass(frozen=True)
class SlideFiles:
    """Where a slide's files lie in the heatmaps ``folder``."""

    folder: Path
    stem: str

    @staticmethod
    def stems_in(folder: Path) -> set[str]:
        """The slides that have a viewer there."""
        return {p.parent.name for p in folder.glob(f"{_VIEWERS}/*/index.html") if is_ours(p)}

    @property
    def own(self) -> Path:
        """The folder of its viewer."""
        return self.folder / _VIEWERS / self.stem

    def named(self) -> tuple[Path, Path, Path, Path]:
        """Its picture, overlay, top tiles and viewer."""
        here, stem = self.folder, self.stem
        tiles = here / "top-tiles" / f"{stem}.png"
        return here / f"{stem}.png", here / f"{stem}.geojson", tiles, self.own / "index.html"

    def link(self, path: Path) -> str:
        """The way to a file from the worklist."""
        return path.relative_to(self.folder).as_posix()

    def clear(self) -> None:
        """Delete an earlier run's files, which must not pass for this one's."""
        refuse_foreign(self.named())
        for path in (*self.named(), self.own):
            _delete_ours(path)


class SlideDrawing:
    """Writes what it can of one slide, and notes on the slide's card why the rest is missing."""

    def __init__(
        self, files: SlideFiles, found: Input, predictions: Sequence[Prediction], run: Run
    ) -> None:
        self._files, self._found, self._run = files, found, run
        self._picture, self._overlay, self._top_tiles, self._viewer = files.named()
        self._card = Card(found.id, [vars(each) for each in predictions])
        self._scored = [each for each in predictions if each.tile_scores is not None]

    def draw(self, coords: TileCoords | None, deep_zoom: bool) -> Card:
        """Replace the slide's files."""
        with self._noting("its heatmaps could not be drawn"):
            self._files.clear()
            if self._scored and coords is None:
                self._card.notes.append(
                    "its features have no tile coordinates, so there is no heatmap."
                )
            elif self._scored and coords is not None:
                self._draw(coords, deep_zoom)
        return self._card

    def _draw(self, coords: TileCoords, deep_zoom: bool) -> None:
        by_task = [maps_of(each, self._run, coords) for each in self._scored]
        self._maps = [shown for maps in by_task for shown in maps]
        self._leading = list(map(strongest, by_task))
        view, ground = View(coords, self._maps, 1 if coords.in_microns else self._found.mpp), None
        if self._found.slide:
            with (
                self._noting("the heatmap has a blank ground"),
                Slide(self._found.slide.path, self._found.mpp) as slide,
            ):
                view, ground = self._look_at(slide, coords, deep_zoom)
        view.first = self._maps.index(self._leading[0])
        self._write_overlay(view.coords)
        self._write_pictures(view, ground or heatmap.blank_ground(view.coords))
        write_text(self._viewer, viewer_page(self._card, view, self._run))
        self._card.viewer = self._files.link(self._viewer)

    def _look_at(
        self, slide: Slide, coords: TileCoords, deep_zoom: bool
    ) -> tuple[View, Image.Image]:
        """Save what needs the scan itself, and return the view with the thumbnail."""
        coords, thumbnail = placed_on(slide, coords), thumbnail_of(slide)
        view = View(coords, self._maps, self._found.mpp or slide.stated_mpp)
        for number, shown in enumerate(self._maps):
            strip = side_by_side(slide, coords, shown.top)
            view.strips.append(self._save(number, "-top-tiles", strip))
        write_png(
            self._top_tiles, side_by_side(slide, coords, self._leading[0].top[:_TILES_IN_PNG])
        )
        if deep_zoom:
            with self._noting("there is no deep zoom"):
                top = np.concatenate([shown.top for shown in self._maps])
                pyramid = Pyramid(slide, view.mpp, thumbnail, coords, top)
                pyramid.write(self._files.own / "zoom")
                view.pyramid = pyramid
            if not view.pyramid:
                _delete_ours(self._files.own / "zoom")  # which may have filled the disk
        return view, thumbnail

    def _write_overlay(self, coords: TileCoords) -> None:
        if coords.in_microns:
            self._card.notes.append(
                spelled("its coordinates are in µm, so QuPath needs the slide, or `slide_mpp=`.")
            )
            return
        named = {shown.measurement: shown.scores for shown in self._maps}
        assert self._scored[0].tile_scores is not None
        write_geojson(self._overlay, coords, self._scored[0].tile_scores, named)
        write_text(self._files.own / OVERLAY_SCRIPT, overlay_script(self._overlay))
        self._card.overlay = f"../../{self._files.link(self._overlay)}"

    def _write_pictures(self, view: View, ground: Image.Image) -> None:
        heatmap.write_jpeg(self._files.own / GROUND, ground)
        for number, shown in enumerate(self._maps):
            picture = heatmap.draw(view.coords, shown, ground)
            titled = heatmap.with_title(picture, shown, len(view.coords.unread))
            view.pictures.append(self._save(number, "", heatmap.with_legend(titled, shown)))
            if shown is self._leading[0]:
                write_png(self._picture, titled)
            if shown in self._leading:
                picture.thumbnail(_PREVIEW)
                small = self._files.link(self._files.own / self._save(number, "-small", picture))
                score = shown.scores[shown.top[0]]
                self._card.previews[shown.task] = Preview(number, shown.label, score, small)

    def _save(self, number: int, kind: str, image: Image.Image) -> str:
        """Write one of a map's pictures beside the viewer, and return the file's name."""
        words = re.sub(r"\W+", "-", self._maps[number].title)[:50].strip("-")
        name = f"{number + 1}-{words}{kind}.jpg"
        heatmap.write_jpeg(self._files.own / name, image)
        return name

    @contextmanager
    def _noting(self, loss: str) -> Iterator[None]:
        try:
            yield
        except HistoclError as error:
            self._card.notes.append(f"{loss}. {error}")
        except Exception as error:  # noqa: BLE001 (a full disk or a library's fault costs one slide)
            self._card.notes.append(f"{loss} ({type(error).__name__}: {error}).")


def _delete_ours(top: Path) -> None:
    """Delete a file, or all in a folder, that histocl made."""
    for path in (*sorted(top.rglob("*"), reverse=True), top):
        if path.is_dir():
            with suppress(OSError):  # it holds something of the user's
                path.rmdir()
        elif is_ours(path):
            path.unlink()


def run_of(folder: Path | None, model: Manifest, learner: Learner) -> Run:
    """What the pages say of a version of the model in a ``folder``, which answers now."""
    points = {name: task.positive_from for name, task in model.tasks.items()}
    return Run(
        model.version,
        learner.tile_score or "",
        dict(model.classes.targets),
        model=folder.resolve().name if folder else "",
        model_hash=model.hash,
        created=now(),
        thresholds={name: (p[0], p[1]) for name, p in points.items() if p and p[1] is not None},
        choices=review_choices(model),
        verdicts=verdicts_of(model),
    )


@lru_cache(maxsize=1)  # a server asks for every page
def verdicts_of(model: Manifest) -> dict[str, Verdict]:
    """How good each task is, by its track record."""
    return {n: of_record(n, standing(own.rule, own.classes)) for n, own in model.tasks.items()}


def review_choices(model: Manifest) -> dict[str, list[str]]:
    """The labels of each task that can be reviewed. A slide does not show survival."""
    return {name: reviewable(t) for name, t in model.tasks.items() if t.target != "survival"}


def placed_on(slide: Slide, coords: TileCoords) -> TileCoords:
    """In the slide's pixels, and with its bounds."""
    coords = coords.in_pixels(slide.mpp) if coords.in_microns else coords
    resized = coords.bounds and coords.bounds[2:] not in (slide.bounds[2:], slide.size)
    if resized or (coords.corners >= slide.size).any():
        raise HistoclError(f"{slide.name} is not the image that the features came from.")
    return replace(coords, bounds=slide.bounds)


def thumbnail_of(slide: Slide) -> Image.Image:
    """As large as a heatmap."""
    return Image.fromarray(Overview(slide, max(1, max(slide.bounds[2:]) / heatmap.PIXELS)).pixels)


def strongest(maps: Sequence[TileMap]) -> TileMap:
    """The map with the brightest tile, so that a finding shows whatever the answer was."""
    return max(maps, key=lambda shown: shown.shades.max())


def maps_of(prediction: Prediction, run: Run, coords: TileCoords) -> list[TileMap]:
    """One task's, for a prediction with tile scores."""
    task, by_label = str(prediction.task), prediction.class_tile_scores
    if by_label is None:
        assert prediction.tile_scores is not None
        return [attention_map(task, prediction.tile_scores)]
    by_label = {label: with_neighbours(scores, coords) for label, scores in by_label.items()}
    if prediction.label is None:
        return value_maps(task, run.noun(task), *by_label.values())
    return [class_map(task, label, scores) for label, scores in by_label.items()]


def side_by_side(slide: Slide, coords: TileCoords, rows: np.ndarray) -> Image.Image:
    """These tiles in a strip. A damaged one is white."""
    corners = [tuple(map(math.floor, corner)) for corner in coords.corners[rows]]
    white = np.full((_TILE_PIXELS, _TILE_PIXELS, 3), 255, np.uint8)
    tiles = slide.tiles(corners, coords.side, _TILE_PIXELS)
    return Image.fromarray(np.hstack([white if tile is None else tile for tile in tiles]))


class Heatmaps:
    """Checks first that it will replace nothing of the user's."""

    def __init__(
        self,
        folder: Path,
        model: Manifest,
        run: Run,
        inputs: Sequence[Input],
        deep_zoom: bool,
    ) -> None:
        if model.recipe.inputs == "tiles":
            raise UsageError("`heatmaps=` is for slides, but the model learned tiles.")
        if not run.meaning:
            raise UsageError(
                "This model scores no tiles. `heatmaps=` needs the panel, the word decoder or"
                " attention pooling."
            )
        if folder.is_file():
            raise UsageError(f"{folder}: this is a file. `heatmaps=` names a folder.")
        self._folder, self._page, self._deep_zoom = folder, folder / "index.html", deep_zoom
        self._run = run
        self._files = [SlideFiles(folder, stem) for stem in _stems([each.id for each in inputs])]
        self._cards: list[Card] = []
        named = (path for files in self._files for path in files.named())
        refuse_foreign([self._page, folder / LIBRARY, *named])
        folder.mkdir(parents=True, exist_ok=True)

    def add_case(
        self, inputs: Sequence[Input], answers: Sequence[Prediction], read: Sequence[Extent]
    ) -> None:
        """Draw the next slide, or each of a patient's. ``read`` is empty if one of them failed."""
        start = 0
        for place, found in enumerate(inputs):
            tiles = slice(start, start := start + (read[place].tiles if read else 0))
            own = [_of_tiles(answer, tiles) for answer in answers]
            self._add(found, own, read[place].coords if read else None)

    def _add(
        self, found: Input, predictions: Sequence[Prediction], coords: TileCoords | None
    ) -> None:
        """Draw the next input, for each task that answered."""
        if not self._cards:
            self._page.unlink(missing_ok=True)  # it would lead old answers to new pictures
            write_text(self._folder / LIBRARY, viewer_library())
        files = self._files[len(self._cards)]
        card = SlideDrawing(files, found, predictions, self._run).draw(coords, self._deep_zoom)
        draw = derive_seed("review", found.id) % 10**6 / 10**6
        card.sampled, card.tiles = draw < SAMPLED, len(coords.corners) if coords else 0
        reviewed = (each for each in predictions if each.task in self._run.choices)
        card.priorities = {each.task: priority(vars(each), draw, SAMPLED) for each in reviewed}
        for note in card.notes:
            log.warning("%s: %s", found.id, note)
        self._cards.append(card)

    def finish(self, told: Sequence[str]) -> None:
        """Write the worklist."""
        write_text(self._page, worklist_page(self._cards, replace(self._run, told=told)))
        if earlier := SlideFiles.stems_in(self._folder) - {files.stem for files in self._files}:
            log.warning(
                "%s also holds an earlier run's heatmaps of %s. The page leaves them out.",
                self._folder,
                listing(sorted(earlier)),
            )
        drawn = sum(card.viewer is not None for card in self._cards)
        log.info("Drew the heatmaps of %s. Open %s.", counted(drawn, "slide"), self._page)


def _of_tiles(answer: Prediction, tiles: slice) -> Prediction:
    """The answer with the scores of these tiles alone."""
    scores, maps = answer.tile_scores, answer.class_tile_scores
    return replace(
        answer,
        tile_scores=None if scores is None else scores[tiles],
        class_tile_scores=maps and {label: own[tiles] for label, own in maps.items()},
    )


def _stems(ids: Sequence[str]) -> list[str]:
    """File names for the ids. Slides of one name, in different folders, get a number."""
    names = [name if name.strip(".") else "_" for name in ids]  # ".." would name another folder
    taken, stems = {name.casefold(): False for name in names}, []
    for name in names:
        stem, number = name, 1
        while taken.get(stem.casefold()) or (number > 1 and stem.casefold() in taken):
            number += 1
            stem = f"{name}-{number}"
        taken[stem.casefold()] = True
        stems.append(stem)
    return stems
