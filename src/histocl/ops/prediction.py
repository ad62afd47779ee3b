"""`predict` and `embed`: a model's answers, and its summaries, for slides, features or tiles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch

from histocl.base.errors import HistoclError, UsageError, spelled
from histocl.base.progress import log, track
from histocl.data.classes import CLASS, NO_CLASS, Classes
from histocl.data.features.bags import Tiles, in_memory
from histocl.data.features.coords import TileCoords
from histocl.data.paths import as_list
from histocl.data.problems import raise_or_warn
from histocl.data.tables.rows import own_case
from histocl.methods.learner import Answer
from histocl.ops.intake.reader import InputReader, ReadInput
from histocl.ops.opened import OpenModel
from histocl.ops.options import EmbedOptions, PredictOptions
from histocl.store.manifest import Manifest, now

if TYPE_CHECKING:
    from pandas import DataFrame

COLUMNS = ("slide_id", "task", "label", "probability", "status")
_ADDED = ("decision", "strangeness", "version", "error")


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """One task's answer for one input. ``probabilities`` has every class, by (task, label).

    A number or survival task has a ``value`` in place of a label and probabilities. An
    ``unfamiliar`` input, one whose ``strangeness`` is above 1, still has its best guess; an
    ``error`` has only the ``error`` message. ``tile_scores`` is ``[N]``, and so is each label's
    entry in ``class_tile_scores``. ``coords`` are the tiles' ``[N, 2]`` top-left corners in level-0
    pixels. What a method or a file does not give is None.

    The ``decision`` is ``accept`` where the task's track record shows that such answers are rarely
    wrong. A number lies between ``low`` and ``high`` as reliably. ``version`` is the one that
    answered. In a task with a normal class, ``finding_share`` is roughly the share of the tissue
    that shows a finding.
    """

    slide_id: str
    status: Literal["ok", "unfamiliar", "error"]
    task: str | None = None
    label: str | None = None
    probability: float | None = None
    probabilities: dict[tuple[str, str], float] = field(default_factory=dict)
    strangeness: float | None = None
    tile_scores: np.ndarray | None = field(default=None, repr=False, compare=False)
    coords: np.ndarray | None = field(default=None, repr=False, compare=False)
    error: str | None = None
    value: float | None = None
    class_tile_scores: dict[str, np.ndarray] | None = field(default=None, repr=False, compare=False)
    decision: Literal["accept", "review"] = "review"
    low: float | None = None
    high: float | None = None
    finding_share: float | None = None
    version: int | None = field(default=None, compare=False)


def predict(
    model: OpenModel, manifest: Manifest, options: PredictOptions, tiles: bool
) -> Iterator[Prediction]:
    """With tile scores if ``tiles``. An input that fails has the status ``error``."""
    predictor, classes = model.predictor(manifest), manifest.classes
    told = list(dict.fromkeys(map(classes.require_task, as_list(options.task))))
    names = [classes.tasks[number] for number in told]
    if not (options.heatmaps or options.deep_zoom):
        raise UsageError("`deep_zoom=False` is for `heatmaps=`. Name a folder, or leave it out.")
    reader = InputReader(model, manifest, names, options)
    cases = reader.find()
    unjoined = {} if options.patients is not None else _unjoined(manifest, [n for n, _ in cases])
    if refused := [unjoined[task] for task in names if task in unjoined]:
        raise UsageError(refused[0])
    if unjoined.keys() == manifest.tasks.keys():
        raise UsageError(unjoined[classes.tasks[0]])
    pictures, said = None, set()
    if options.heatmaps:
        from histocl.ops.heatmaps import Heatmaps, run_of

        folder, inputs = Path(options.heatmaps), [each for _, own in cases for each in own]
        run = run_of(
            model.folder.path if not model.folder.in_memory else None, manifest, predictor.learner
        )
        pictures = Heatmaps(folder, manifest, run, inputs, options.deep_zoom)
    for name, own in track(cases, "Predicting"):
        try:
            read = [reader.read(each) for each in own]
            coords = None if read[1:] else read[0].coords
            answers = predictor.answer(_joined(read), told, tiles or bool(pictures), coords)
            found = [_describe(name, answer, classes, coords) for answer in answers]
        except Exception as error:  # noqa: BLE001 (a library's fault, too, costs one input only)
            cause = f"{name}: it could not be classified ({type(error).__name__}: {error})."
            cause = str(error) if isinstance(error, HistoclError) else cause
            read, found = [], [Prediction(slide_id=name, status="error", error=cause)]
        for place, task in ((n, each.task) for n, each in enumerate(found) if each.task):
            faults = (reader.misfit(i.id, r, task) for i, r in zip(own, read, strict=True))
            if fault := spelled(unjoined.get(task) or next(filter(None, faults), "")):
                found[place] = Prediction(slide_id=name, task=task, status="error", error=fault)
        found = [replace(each, version=manifest.version) for each in found]
        for message in (each.error for each in found if each.error and each.error not in said):
            log.error("%s", message)
            said.add(message)
        if pictures:
            pictures.add_case(own, found, read)
        yield from found
    raise_or_warn(reader.compatibility.doubts)
    if pictures:
        pictures.finish(names)


def prediction_table(model: OpenModel, options: PredictOptions) -> list[list[object]]:
    """The header, then a row for each prediction. No slide's tile scores are kept."""
    manifest = model.folder.require(options.version)
    pairs = manifest.classes.answerable.values()
    targets = set(manifest.classes.target_of)
    last = [
        *(["value"] if targets - {CLASS} else []),
        *_ADDED,
        *(["low", "high"] if "number" in targets else []),
    ]
    rows: list[list[object]] = [[*COLUMNS, *map("/".join, pairs), *last]]
    for found in predict(model, manifest, options, tiles=False):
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
    plain = {name: getattr(found, name) for name in (*COLUMNS, "value", "low", "high", *_ADDED)}
    return plain | {"probabilities": {"/".join(c): p for c, p in found.probabilities.items()}}


def prediction_frame(model: OpenModel, options: PredictOptions) -> "DataFrame":
    """`prediction_table`, with NaN for a number that a row does not have."""
    import pandas as pd

    header, *rows = prediction_table(model, options)
    as_given = ("slide_id", "task", "label", "status", "decision", "version", "error")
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
        (answer,) = learner.read([_joined([reader.read(each) for each in own])])(None)
        rows.append(np.asarray(answer.features, np.float32))
    raise_or_warn(reader.compatibility.doubts)
    return pd.DataFrame(np.stack(rows), pd.Index([name for name, _ in cases], name="slide_id"))


def _describe(name: str, answer: Answer, classes: Classes, coords: TileCoords | None) -> Prediction:
    numbers = answer.probabilities, answer.tile_scores, torch.tensor(answer.value or 0.0)
    if not all(each.isfinite().all() for each in numbers if each is not None):
        raise HistoclError(f"{name}: the features are too large to compute with. Check the file.")
    if answer.choice == NO_CLASS:
        raise HistoclError(f"{name}: greedy decoding spelled no class that the model knows.")
    (task, label), shares = classes.pairs[answer.choice], answer.probabilities.tolist()
    of_class, maps = answer.choice in classes.answerable, None
    low = high = None
    if answer.value is not None and answer.margin is not None:
        low, high = answer.value - answer.margin, answer.value + answer.margin
    if answer.class_tile_scores is not None:
        maps = dict(zip(classes.labels(task), answer.class_tile_scores.numpy().T, strict=True))
    return Prediction(
        slide_id=name,
        status="unfamiliar" if (answer.strangeness or 0) > 1 else "ok",
        task=task,
        label=label if of_class else None,
        probability=shares[answer.choice] if of_class else None,
        probabilities={pair: shares[n] for n, pair in classes.answerable.items() if of_class},
        strangeness=answer.strangeness,
        tile_scores=None if answer.tile_scores is None else answer.tile_scores.numpy(),
        coords=coords.corners if coords and not coords.in_microns else None,
        value=answer.value,
        class_tile_scores=maps,
        decision="accept" if answer.accepted else "review",
        low=low,
        high=high,
        finding_share=answer.finding_share,
    )


def _unjoined(manifest: Manifest, ids: Sequence[str]) -> dict[str, str]:
    """For each task that is taught by patient, why it cannot answer these slides one by one."""
    cases = {own_case(name) for name in ids} - set(ids)  # which only barcodes give
    return {
        name: f"{name} was taught by patient, so it answers a patient's slides together. Name a"
        " table of slide_id and case_id with `patients=`."
        for name, task in manifest.tasks.items()
        if task.by_patient and len(ids) not in (1, len(cases))
    }


def _joined(read: Sequence[ReadInput]) -> Tiles:
    return torch.cat([in_memory(each.tiles) for each in read]) if read[1:] else read[0].tiles
