"""Answering one slide or patient from as many tiles as it takes, in whichever process it lands."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import torch

from histocl.base.errors import HistoclError, spelled
from histocl.data.classes import NO_CLASS, Classes
from histocl.data.features.coords import TileCoords
from histocl.data.fingerprint import Fingerprint
from histocl.data.paths import as_list
from histocl.methods.learner import Answer
from histocl.ops.intake.reader import InputReader, ReadInput, joined
from histocl.ops.opened import OpenModel
from histocl.ops.options import PredictOptions
from histocl.scoring.early_stopping import SIZES, PartAnswers
from histocl.slides.quality import Quality
from histocl.slides.selection import Input
from histocl.store.manifest import Manifest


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
    that shows a finding. ``unread_tiles`` counts the tiles of tissue that the answer does without.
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
    unread_tiles: int = 0


@dataclass(frozen=True)
class Extent:
    """How many ``tiles`` of an input were read, where they lie, and a raw slide's ``quality``.

    ``made`` is a feature file's name and encoder.
    """

    tiles: int
    coords: TileCoords | None
    quality: Quality | None
    made: tuple[str, Fingerprint] | None


@dataclass(frozen=True)
class CaseAnswers:
    """Each task's prediction, and each input's extent. A case that failed has no extents."""

    predictions: list[Prediction]
    extents: Sequence[Extent] = ()

    @classmethod
    def failed(cls, name: str, cause: str) -> "CaseAnswers":
        """With the ``cause`` as its error."""
        return cls([Prediction(slide_id=name, status="error", error=cause)])


class Answerer:
    """One version's answers, with tile scores if ``tiles``. ``tasks`` are those that are told."""

    def __init__(
        self, model: OpenModel, manifest: Manifest, options: PredictOptions, tiles: bool
    ) -> None:
        self.predictor, self._classes = model.predictor(manifest), manifest.classes
        self._told = list(dict.fromkeys(map(self._classes.require_task, as_list(options.task))))
        self.tasks = [self._classes.tasks[number] for number in self._told]
        self.reader = InputReader(model, manifest, self.tasks, options)
        self._most, self._tiles = options.max_tiles, tiles
        self._early_stop = False if tiles and options.early_stop is None else options.early_stop

    def answer(self, name: str, inputs: Sequence[Input]) -> CaseAnswers:
        """A failure costs this case alone, or only the task that may not answer it."""
        try:
            read, answers = self._read_enough(inputs)
            coords, unread = _coords(read), sum(each.unread for each in read)
            found = [_describe(name, answer, self._classes, coords) for answer in answers]
        except HistoclError as error:
            return CaseAnswers.failed(name, str(error))
        except Exception as error:  # noqa: BLE001 (a library's fault, too, costs one input only)
            cause = f"{name}: it could not be classified ({type(error).__name__}: {error})."
            return CaseAnswers.failed(name, cause)
        for place, (answer, each) in enumerate(zip(answers, found, strict=True)):
            task = str(each.task)
            faults = [self.reader.misfit(i.id, r, task) for i, r in zip(inputs, read, strict=True)]
            if unread and self.predictor.calls_normal(answer):
                faults.append(
                    f"{name}: {task} cannot answer '{each.label}' while {unread:,} tiles were not"
                    " read, since a finding may lie among them. Run `histocl.extract()` again"
                    " without `max_tiles=`, which adds them."
                )
            if fault := next(filter(None, faults), None):
                each = Prediction(slide_id=name, task=task, status="error", error=spelled(fault))
            found[place] = replace(each, unread_tiles=unread)
        extents = [Extent(len(r.tiles), r.coords, r.quality, r.made) for r in read]
        return CaseAnswers(found, extents)

    def _read_enough(self, inputs: Sequence[Input]) -> tuple[list[ReadInput], list[Answer]]:
        with ExitStack() as stack:
            readers = [stack.enter_context(self.reader.reading(each)) for each in inputs]
            # Equal samples of a patient's slides would not weigh them as their whole bags do.
            for size in SIZES if self._may_stop() and not readers[1:] else ():
                if self._most and size >= self._most:
                    break
                read = [readers[0](size)]
                if not read[0].quality or read[0].unread < size:
                    break
                answers = self._ask(read)
                if not all(map(self._stops_early, answers)):
                    break
                if self._part(read, answers).are_settled():
                    return read, answers
            answers = self._ask(read := [reader(self._most) for reader in readers])
            more_to_read = any(each.unread and each.quality for each in read)
            if more_to_read and any(map(self.predictor.needs_every_tile, answers)):
                answers = self._ask(read := [reader(None) for reader in readers])
        if any(each.unread for each in read):
            answers = self._part(read, answers).vouched()
        return read, answers

    def _may_stop(self) -> bool:
        tasks = self._told or range(len(self._classes.tasks))
        if self._early_stop is None:
            return any(map(self.predictor.learner.answers_from_samples, tasks))
        return self._early_stop

    def _stops_early(self, answer: Answer) -> bool:
        task = self._classes.task_of[answer.choice]
        return self._early_stop or self.predictor.learner.answers_from_samples(task)

    def _ask(self, read: Sequence[ReadInput]) -> list[Answer]:
        return self.predictor.answer(joined(read), self._told, self._tiles, _coords(read))

    def _part(self, read: Sequence[ReadInput], answers: Sequence[Answer]) -> PartAnswers:
        return PartAnswers(self.predictor, self._told, joined(read), answers)


def _coords(read: Sequence[ReadInput]) -> TileCoords | None:
    return None if read[1:] else read[0].coords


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
