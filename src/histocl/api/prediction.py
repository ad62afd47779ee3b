"""`predict`: a model's answer for slides, feature files or tiles."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from histocl.api.inputs import InputReader
from histocl.api.paths import PathLike
from histocl.data.classes import Classes
from histocl.errors import HistoclError
from histocl.learners.base import Answer
from histocl.progress import log, track
from histocl.runtime import Runtime
from histocl.store.folder import ModelFolder


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """The answer for one input. ``probabilities`` has every class, by (task, label).

    An ``unfamiliar`` input, one whose ``strangeness`` is above 1, still has its best guess; an
    ``error`` has only the ``error`` message. ``tile_scores`` is ``[N]``, in the order of the bag's
    rows. Methods other than ``panel`` give neither strangeness nor tile scores.
    """

    slide_id: str
    status: Literal["ok", "unfamiliar", "error"]
    task: str | None = None
    label: str | None = None
    probability: float | None = None
    probabilities: dict[tuple[str, str], float] = field(default_factory=dict)
    strangeness: float | None = None
    tile_scores: np.ndarray | None = field(default=None, repr=False, compare=False)
    error: str | None = None


def predict(
    model: PathLike,
    inputs: PathLike | Iterable[PathLike],
    *,
    task: str | None = None,
    mpp: float | None = None,
    slide_mpp: float | None = None,
    encoder: str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> list[Prediction]:
    """Classify each file, or each file under a folder, among the classes of ``task`` or all.

    A raw slide is tiled at its task's scale; ``mpp`` picks one where the tasks differ and none is
    told. ``slide_mpp`` replaces the scale that the slides state. ``encoder`` is the folder of the
    model's encoder, if it has moved. An input that fails has status ``error``; the others go on.
    """
    runtime = Runtime.choose(device, precision)
    folder = ModelFolder(Path(model))
    manifest = folder.require()
    classes = manifest.classes()
    told = None if task is None else classes.require_task(task)
    name = None if told is None else classes.tasks[told]
    reader = InputReader(manifest, name, runtime, encoder, mpp, slide_mpp)
    found = reader.find(inputs)
    learner = folder.open(manifest, runtime)
    predictions = []
    for slide_id, paths in track(found, "Predicting"):
        try:
            predictions.append(
                _describe(slide_id, learner.predict(reader.read(paths), told), classes)
            )
        except HistoclError as error:
            log.error("%s", error)
            predictions.append(Prediction(slide_id=slide_id, status="error", error=str(error)))
    return predictions


def _describe(slide_id: str, answer: Answer, classes: Classes) -> Prediction:
    if not answer.probabilities.isfinite().all():
        raise HistoclError(
            f"{slide_id}: the features are too large to compute with. Check the file."
        )
    if answer.choice is None:
        raise HistoclError(f"{slide_id}: greedy decoding spelled no class that the model knows.")
    probabilities = answer.probabilities.tolist()
    return Prediction(
        slide_id=slide_id,
        status="unfamiliar" if (answer.strangeness or 0) > 1 else "ok",
        task=classes.pairs[answer.choice][0],
        label=classes.pairs[answer.choice][1],
        probability=probabilities[answer.choice],
        probabilities=dict(zip(classes.pairs, probabilities, strict=True)),
        strangeness=answer.strangeness,
        tile_scores=None if answer.tile_scores is None else answer.tile_scores.numpy(),
    )
