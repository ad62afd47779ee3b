"""`predict` and `embed`: a model's answers, and its summaries, for slides, features or tiles."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from histocl.base.errors import UsageError, spelled
from histocl.base.progress import log, track
from histocl.data.classes import CLASS
from histocl.data.problems import raise_or_warn
from histocl.data.tables.rows import own_case
from histocl.ops.answering import Answerer, CaseAnswers, Extent, Prediction
from histocl.ops.intake.reader import InputReader, joined
from histocl.ops.opened import OpenModel
from histocl.ops.options import EmbedOptions, PredictOptions
from histocl.store.manifest import Manifest, now

if TYPE_CHECKING:
    from pandas import DataFrame

    from histocl.base.workers import Workers

COLUMNS = ("slide_id", "task", "label", "probability", "status")
_ADDED = ("decision", "strangeness", "version", "error")


def predict(
    model: OpenModel, manifest: Manifest, options: PredictOptions, tiles: bool
) -> Iterator[Prediction]:
    """With tile scores if ``tiles``. An input that fails has the status ``error``."""
    if not (options.heatmaps or options.deep_zoom):
        raise UsageError("`deep_zoom=False` is for `heatmaps=`. Name a folder, or leave it out.")
    if options.heatmaps and options.early_stop:
        raise UsageError("A heatmap needs every tile. Leave out `early_stop=True`, or `heatmaps=`.")
    tiles, pool, here = tiles or bool(options.heatmaps), _pool(model, options), model
    if pool and not model.folder.in_memory:  # this machine may lack the workers' GPU
        here = OpenModel(model.folder.path, "cpu", model.precision)
    answerer = Answerer(here, manifest, options, tiles)
    cases, names = answerer.reader.find(), answerer.tasks
    unjoined = {} if options.patients is not None else _unjoined(manifest, [n for n, _ in cases])
    if refused := [unjoined[task] for task in names if task in unjoined]:
        raise UsageError(refused[0])
    if unjoined.keys() == manifest.tasks.keys():
        raise UsageError(unjoined[manifest.classes.tasks[0]])
    pictures, said, compatibility = None, set(), answerer.reader.compatibility
    if options.heatmaps:
        from histocl.ops.heatmaps import Heatmaps, run_of

        folder, inputs = Path(options.heatmaps), [each for _, own in cases for each in own]
        stored = None if model.folder.in_memory else model.folder.path
        run = run_of(stored, manifest, answerer.predictor.learner)
        pictures = Heatmaps(folder, manifest, run, inputs, options.deep_zoom)
    outcomes: Iterator[CaseAnswers] = (answerer.answer(name, own) for name, own in cases)
    if pool and any(each.held for _, own in cases for each in own):
        log.warning("The features are in memory already, so they are answered without workers.")
    elif pool:
        from histocl.ops.remote_answering import answer_elsewhere

        outcomes = answer_elsewhere(pool, model, manifest, options, tiles, cases, compatibility)
    for (name, own), outcome in zip(track(cases, "Predicting"), outcomes, strict=True):
        found = []
        for answer in outcome.predictions:
            if answer.task and answer.task in unjoined:
                why = spelled(unjoined[answer.task])
                answer = Prediction(slide_id=name, task=answer.task, status="error", error=why)
            found.append(replace(answer, version=manifest.version))
        for each, extent in zip(own, outcome.extents, strict=False):
            _log_reading(each.id, extent)
        for message in (each.error for each in found if each.error and each.error not in said):
            log.error("%s", message)
            said.add(message)
        if pictures:
            pictures.add_case(own, found, outcome.extents)
        yield from found
    raise_or_warn(compatibility.doubts)
    if pictures:
        pictures.finish(names)


def _pool(model: OpenModel, options: PredictOptions) -> "Workers | None":
    """None if the work is done in this process."""
    if options.workers is None and not options.scheduler:
        return None
    from histocl.base.workers import Workers

    pool = Workers(options.workers, options.scheduler, model.device, model.precision)
    return None if pool.here else pool


def _log_reading(name: str, extent: Extent) -> None:
    if quality := extent.quality:
        quality.warn(name, with_mask=False)
        if quality.unread:
            log.info("%s: answered from %s.", name, quality.counted())


def prediction_table(model: OpenModel, options: PredictOptions) -> list[list[object]]:
    """The header, then a row for each prediction. No slide's tile scores are kept."""
    manifest = model.folder.require(options.version)
    pairs = manifest.classes.answerable.values()
    targets = set(manifest.classes.target_of)
    predictions = [
        replace(each, coords=None) for each in predict(model, manifest, options, tiles=False)
    ]
    last = [
        *(["value"] if targets - {CLASS} else []),
        *_ADDED,
        *(["low", "high"] if "number" in targets else []),
        *(["unread_tiles"] if any(each.unread_tiles for each in predictions) else []),
    ]
    rows: list[list[object]] = [[*COLUMNS, *map("/".join, pairs), *last]]
    for found in predictions:
        first, rest = ([getattr(found, name) for name in names] for names in (COLUMNS, last))
        rows.append([*first, *map(found.probabilities.get, pairs), *rest])
    return rows


def prediction_json(model: OpenModel, options: PredictOptions) -> dict[str, Any]:
    """The ``answers`` as plain values, with the time and the hash of the model that gave them."""
    manifest = model.folder.require(options.version)
    answers = [as_plain(found) for found in predict(model, manifest, options, tiles=False)]
    about = {"model_hash": manifest.hash, "version": manifest.version, "created": now()}
    return about | {"histocl": metadata.version("histocl"), "answers": answers}


def as_plain(found: Prediction) -> dict[str, Any]:
    """The fields of `predict`'s table, with the ``probabilities`` by ``task/label``."""
    names = *COLUMNS, "value", "low", "high", *_ADDED, "unread_tiles"
    plain = {name: getattr(found, name) for name in names}
    return plain | {"probabilities": {"/".join(c): p for c, p in found.probabilities.items()}}


def prediction_frame(model: OpenModel, options: PredictOptions) -> "DataFrame":
    """`prediction_table`, with NaN for a number that a row does not have."""
    import pandas as pd

    header, *rows = prediction_table(model, options)
    as_given = (
        "slide_id",
        "task",
        "label",
        "status",
        "decision",
        "version",
        "error",
        "unread_tiles",
    )
    columns = {
        place: list(cells) if header[place] in as_given else np.array(cells, dtype=float)
        for place, cells in enumerate(zip(*rows, strict=True))
    }
    errors = header.index("error")
    columns[errors] = [text or np.nan for text in columns[errors]]
    return pd.DataFrame(columns).set_axis(header, axis=1)


def embed(model: OpenModel, options: EmbedOptions) -> "DataFrame":
    """Each slide's or patient's summary. A bad input is an error."""
    import pandas as pd

    manifest = model.folder.require(options.version)
    learner, reader = model.predictor(manifest).learner, InputReader(model, manifest, [], options)
    cases, rows = reader.find(), []
    for _, own in track(cases, "Embedding"):
        read = [reader.read(each) for each in own]
        for each, found in zip(own, read, strict=True):
            if found.quality:
                found.quality.warn(each.id, with_mask=False)
        (answer,) = learner.read([joined(read)])(None)
        rows.append(np.asarray(answer.features, np.float32))
    raise_or_warn(reader.compatibility.doubts)
    return pd.DataFrame(np.stack(rows), pd.Index([name for name, _ in cases], name="slide_id"))


def _unjoined(manifest: Manifest, ids: Sequence[str]) -> dict[str, str]:
    """For each task that is taught by patient, why it cannot answer these slides one by one."""
    cases = {own_case(name) for name in ids} - set(ids)  # which only barcodes give
    return {
        name: f"{name} was taught by patient, so it answers a patient's slides together. Name a"
        " table of slide_id and case_id with `patients=`."
        for name, task in manifest.tasks.items()
        if task.by_patient and len(ids) not in (1, len(cases))
    }
