"""`predict` and `embed`: a model's answers, and its summaries, for slides, features or tiles."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from histocl.base.errors import HistoclError, UsageError, listing, spelled
from histocl.base.progress import log, track
from histocl.data.features import Features
from histocl.data.features.bags import LongBag, Tiles
from histocl.data.paths import PathLike
from histocl.data.problems import settle
from histocl.data.tables.rows import own_case
from histocl.ops.answers import Prediction, PredictionList, describe
from histocl.ops.intake.inputs import InputReader, Reading, ReadInput
from histocl.ops.opened import OpenModel
from histocl.slides.selection import Input
from histocl.store.manifest import Manifest

if TYPE_CHECKING:
    from histocl.data.tables.read import TableLike


@dataclass(frozen=True)
class Selection:
    """The inputs that the user gave, and how to read them. `Model.predict` describes each."""

    given: Features | Iterable[PathLike]
    patients: "TableLike | None" = None
    case_column: str | None = None
    reading: Reading = Reading()  # noqa: RUF009 (it is frozen)

    def find(
        self, model: OpenModel, manifest: Manifest, tasks: Sequence[str]
    ) -> tuple[InputReader, list[tuple[str, list[Input]]]]:
        """The reader, and each slide or patient with its inputs."""
        load = partial(model.encoder, manifest, self.reading.encoder, model.runtime)
        reader = InputReader(manifest, tasks, self.reading, load)
        inputs = reader.find(self.given)
        assumed = [task for task in manifest.assumed_encoder() if task in (tasks or [task])]
        if assumed and any(each.slide and not each.features for each in inputs):
            log.warning(
                "The features of %s named no encoder, so that it was %s is an assumption.",
                listing(assumed),
                manifest.recipe.features.encoder,
            )
        if self.patients is None:
            if self.case_column:
                raise UsageError("`case_column=` is for the table of `patients=`. Name one.")
            return reader, [(each.id, [each]) for each in inputs]
        if manifest.recipe.inputs == "tiles":
            raise UsageError("`patients=` joins a patient's slides, but the model learned tiles.")
        from histocl.ops.intake.patients import by_patient

        patients, problems = by_patient(inputs, self.patients, self.case_column)
        settle(problems)
        return reader, list(patients.items())


def predict(
    model: OpenModel,
    selection: Selection,
    tasks: Sequence[str],
    version: int | None,
    heatmaps: Path | None,
    deep_zoom: bool,
) -> PredictionList:
    """An input that fails has the status ``error``, and the others go on."""
    manifest = model.folder.require(version)
    predictor = model.predictor(manifest)
    classes = predictor.classes
    told = list(dict.fromkeys(map(classes.require_task, tasks)))
    names = [classes.tasks[number] for number in told]
    if not (heatmaps or deep_zoom):
        raise UsageError("`deep_zoom=False` is for `heatmaps=`. Name a folder, or leave it out.")
    reader, cases = selection.find(model, manifest, names)
    unjoined = _unjoined(manifest, selection, [name for name, _ in cases])
    if refused := [unjoined[task] for task in names if task in unjoined]:
        raise UsageError(refused[0])
    if unjoined.keys() == set(classes.tasks):
        raise UsageError(unjoined[classes.tasks[0]])
    pictures = None
    if heatmaps:
        from histocl.ops.heatmaps import Heatmaps

        inputs = [each for _, own in cases for each in own]
        pictures = Heatmaps(heatmaps, manifest, predictor.learner, inputs, deep_zoom)
    predictions, said = PredictionList(), set()
    predictions.classes = classes
    for name, own in track(cases, "Predicting"):
        try:
            read = [reader.read(each) for each in own]
            coords = None if read[1:] else read[0].coords
            found = [
                describe(name, answer, classes, coords)
                for answer in predictor.answers(_joined(read), told)
            ]
        except Exception as error:  # noqa: BLE001 (a library's fault, too, costs one input only)
            read, found = [], [_failed(name, None, _cause(name, error))]
        for place, task in ((n, each.task) for n, each in enumerate(found) if each.task):
            faults = (reader.misfit(i.id, r, task) for i, r in zip(own, read, strict=True))
            if fault := unjoined.get(task) or next(filter(None, faults), None):
                found[place] = _failed(name, task, spelled(fault))
        for message in (each.error for each in found if each.error and each.error not in said):
            log.error("%s", message)
            said.add(message)
        predictions += found
        if pictures:
            pictures.add_case(own, found, read)
    settle(reader.compatibility.doubts)
    if pictures:
        pictures.finish(names)
    return predictions


def embed(
    model: OpenModel, selection: Selection, version: int | None
) -> tuple[list[str], np.ndarray]:
    """Each slide's or patient's id, and their ``[B, F]`` summaries. A bad input is an error."""
    manifest = model.folder.require(version)
    learner = model.predictor(manifest).learner
    reader, cases = selection.find(model, manifest, [])
    rows = []
    for _, own in track(cases, "Embedding"):
        features = learner.read(_joined([reader.read(each) for each in own]))(None).features
        assert features is not None
        rows.append(features.float().numpy())
    settle(reader.compatibility.doubts)
    return [name for name, _ in cases], np.stack(rows)


def _unjoined(manifest: Manifest, selection: Selection, ids: Sequence[str]) -> dict[str, str]:
    """For each task that is taught by patient, why it cannot answer these slides one by one."""
    cases = {own_case(name) for name in ids} - set(ids)  # which only TCGA's barcodes give
    if selection.patients is not None or len(ids) in (1, len(cases)):
        return {}
    return {
        task: f"{task} was taught by patient, so it answers a patient's slides together. Name a"
        " table of slide_id and case_id with `patients=`."
        for task, update in manifest.latest().items()
        if update.by_patient
    }


def _joined(read: Sequence[ReadInput]) -> Tiles:
    bags = [each.tiles for each in read]
    if not bags[1:]:
        return bags[0]
    return torch.cat([bag.whole() if isinstance(bag, LongBag) else bag for bag in bags])


def _failed(name: str, task: str | None, message: str) -> Prediction:
    return Prediction(slide_id=name, task=task, status="error", error=message)


def _cause(name: str, error: Exception) -> str:
    if isinstance(error, HistoclError):
        return str(error)
    return f"{name}: it could not be classified ({type(error).__name__}: {error})."
