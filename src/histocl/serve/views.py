"""A logged case in the viewer: its maps, and pictures that are read from the scan on demand."""

import threading
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from histocl.base.errors import HistoclError
from histocl.cases.log import History
from histocl.data.features.coords import read_coords
from histocl.ops.answering import Prediction
from histocl.ops.heatmaps import (
    maps_of,
    placed_on,
    run_of,
    side_by_side,
    strongest,
    thumbnail_of,
)
from histocl.ops.intake.compatibility import remembered_key
from histocl.ops.options import PredictOptions
from histocl.ops.prediction import predict
from histocl.report import heatmap
from histocl.report.deep_zoom import Pyramid
from histocl.report.slides_page import Card, Run, View
from histocl.serve.inbox import scan_of
from histocl.serve.service import Service
from histocl.slides.discovery import SlideFile
from histocl.slides.reader import Slide
from histocl.store.manifest import Manifest

_KEPT = 8
_READERS = 2  # each takes a process


@dataclass(frozen=True)
class Shown:
    """A case's page. Without maps it has no ``view``, and without a ``scan`` a blank ``ground``.

    ``scores`` ``[N]`` are the first task's for its answer.
    """

    card: Card
    run: Run
    view: View | None = None
    ground: Image.Image | None = None
    scan: SlideFile | None = None
    scores: np.ndarray | None = None


class Views:
    """Maps are not stored. The version that answered draws them again from the features."""

    def __init__(self, service: Service) -> None:
        self._service, self._model = service, service.open_model()
        self._drawing, self._readers = threading.Lock(), threading.Semaphore(_READERS)
        self._recent = lru_cache(_KEPT)(self._draw)

    def of(self, number: int) -> Shown:
        """Raises `NoSuchCase`, also for one that was shown before it was erased."""
        found = self._service.log.history(number)
        with self._drawing:
            answers = tuple(answer.id for answer in found.latest)
            return self._recent(number, answers, scan_of(found.case, self._service))

    def piece(self, shown: Shown, level: int, column: int, row: int) -> Image.Image | None:
        """Of the deep zoom; None if it has no such piece."""
        pyramid = shown.view and shown.view.pyramid
        if not (pyramid and shown.scan and 0 <= level < len(pyramid.levels)):
            return None
        if (column, row) not in pyramid.levels[level]:
            return None
        with self._readers, Slide(shown.scan.path, shown.scan.mpp) as slide:
            return pyramid.piece(slide, level, column, row)

    def top_tiles(self, shown: Shown, rows: np.ndarray) -> Image.Image | None:
        """These tiles in a strip; None without the scan."""
        if not (shown.view and shown.scan):
            return None
        with self._readers, Slide(shown.scan.path, shown.scan.mpp) as slide:
            return side_by_side(slide, shown.view.coords, rows)

    def _draw(self, number: int, _: tuple[int, ...], scan: SlideFile | None) -> Shown:
        found, folder = self._service.log.history(number), self._model.folder
        case, last = found.case, found.latest[-1] if found.latest else None
        card = Card(case.slide_id, [_as_shown(each.fields) for each in found.latest])
        card.notes += filter(None, [case.notes, case.error])
        kept = last is not None and last.version in folder.numbers()
        manifest = folder.require(last.version if last and kept else None)
        run = run_of(folder.path, manifest, self._model.predictor(manifest).learner)
        if last is None:
            return Shown(card, run)
        if run.model_hash != last.model_hash:
            card.notes.append(
                f"version {last.version} gave the answer, but has been deleted or changed since."
                f" The maps are those of version {manifest.version}."
            )
            run = replace(run, thresholds={})
        run = replace(run, version=last.version, model_hash=last.model_hash, created=last.created)
        try:
            return self._with_maps(Shown(card, run), found, manifest, scan)
        except HistoclError as error:
            card.notes.append(f"its maps could not be drawn. {error}")
            return Shown(card, run)

    def _with_maps(
        self, shown: Shown, found: History, manifest: Manifest, scan: SlideFile | None
    ) -> Shown:
        path, card = self._service.log.features_of(found.case), shown.card
        scored = self._scored(found, manifest, path)
        key = remembered_key(manifest, [str(each.task) for each in scored])
        scores = scored[0].tile_scores if scored else None
        if scores is None or (coords := read_coords([path], len(scores), key)) is None:
            card.notes.append(
                "its features have no tile coordinates, or the model scores no tiles."
            )
            return shown
        by_task = [maps_of(each, shown.run, coords) for each in scored]
        view = View(coords, [m for maps in by_task for m in maps], 1 if coords.in_microns else None)
        view.first = list(view.maps).index(strongest(by_task[0]))
        view.pictures = [f"maps/{number}.jpg" for number in range(len(view.maps))]
        ground = None
        if scan:
            with self._readers, Slide(scan.path, scan.mpp) as slide:
                view.coords, view.mpp = placed_on(slide, coords), scan.mpp or slide.stated_mpp
                ground = thumbnail_of(slide)
                view.pyramid = Pyramid(slide, view.mpp, ground, view.coords, None)
            view.strips = [f"top-tiles/{number}.jpg" for number in range(len(view.maps))]
        card.overlay = None if view.coords.in_microns else "overlay.geojson"
        return Shown(card, shown.run, view, ground or heatmap.blank_ground(coords), scan, scores)

    def _scored(self, found: History, manifest: Manifest, path: Path) -> list[Prediction]:
        """With tile scores, under the names that the tasks had when they answered."""
        tasks = ((answer.task_among(manifest.tasks), answer) for answer in found.latest)
        names = {task.name: a.task for task, a in tasks if task and a.status != "error"}
        options = PredictOptions(path, task=list(names))
        answers = list(predict(self._model, manifest, options, tiles=True)) if names else []
        if errors := [each.error for each in answers if each.error]:
            raise HistoclError(errors[0])
        return [replace(each, task=names[str(each.task)]) for each in answers]


def _as_shown(fields: dict[str, Any]) -> dict[str, Any]:
    """With the task's own probabilities by (task, label), as a `Prediction` has them."""
    task, every = fields["task"], fields["probabilities"]
    own = {
        name.removeprefix(f"{task}/"): p for name, p in every.items() if name.startswith(f"{task}/")
    }
    return fields | {"probabilities": {(task, label): p for label, p in own.items()}}
