"""Answering cases on other processes or on a Dask cluster."""

import threading
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from histocl.base.errors import HistoclError, UsageError, spelled
from histocl.base.workers import Workers
from histocl.ops.answering import Answerer, CaseAnswers
from histocl.ops.intake.compatibility import FeatureCompatibility
from histocl.ops.opened import OpenModel
from histocl.ops.options import PredictOptions
from histocl.slides.encoders.encoder import full_name
from histocl.slides.selection import Input
from histocl.store.manifest import Manifest

_LOADING = threading.Lock()  # a Dask worker's threads share one model


@dataclass(frozen=True)
class _Order:
    """What all the cases of one run share. Its ``run`` tells it from every other."""

    run: str
    model: Path
    model_hash: str
    device: str
    precision: str
    options: PredictOptions
    tiles: bool

    def __hash__(self) -> int:
        return hash(self.run)


@dataclass(frozen=True, eq=False)
class _Job:
    order: _Order
    name: str
    inputs: Sequence[Input]


def answer_elsewhere(
    pool: Workers,
    model: OpenModel,
    manifest: Manifest,
    options: PredictOptions,
    tiles: bool,
    cases: Sequence[tuple[str, list[Input]]],
    compatibility: FeatureCompatibility,
) -> Iterator[CaseAnswers]:
    """The cases' answers, in their order. If the cluster is lost, the rest are errors."""
    if model.folder.in_memory:
        raise UsageError("Workers need the model in a folder. Save it, and open that.")
    shared = PredictOptions(
        [],
        task=options.task,
        feature_key=options.feature_key,
        mpp=options.mpp,
        regions=None if options.regions is None else str(Path(options.regions).absolute()),
        allow_shift=options.allow_shift,
        encoder=options.encoder and full_name(str(options.encoder)),
        version=manifest.version,
        max_tiles=options.max_tiles,
        early_stop=options.early_stop,
    )
    hardware, folder = (model.device, model.precision), model.folder.path.absolute()
    order = _Order(uuid.uuid4().hex, folder, manifest.hash, *hardware, shared, tiles)
    jobs = [_Job(order, name, [each.absolute() for each in own]) for name, own in cases]
    done: dict[_Job, CaseAnswers | HistoclError] = {}
    with pool.connected():
        outcomes, lost = pool.run(_answer, jobs), None
        for job in jobs:
            try:
                while not lost and job not in done:
                    done.update([next(outcomes)])
            except HistoclError as error:
                lost = error
            try:
                if isinstance(outcome := done.pop(job, lost), HistoclError):
                    raise HistoclError(f"{job.name}: {outcome}")
                assert outcome
                for made in filter(None, (each.made for each in outcome.extents)):
                    compatibility.admit_encoder(*made)  # no one worker sees all the files
            except HistoclError as error:
                outcome = CaseAnswers.failed(job.name, str(error))
            said = [replace(p, error=p.error and spelled(p.error)) for p in outcome.predictions]
            yield replace(outcome, predictions=said)


def _answer(job: _Job) -> CaseAnswers:
    with _LOADING:
        answerer = _answerer(job.order)
    return answerer.answer(job.name, job.inputs)


@lru_cache(maxsize=1)
def _answerer(order: _Order) -> Answerer:
    if not order.model.is_dir():
        raise HistoclError(
            "The worker cannot see the model. Every machine needs it and the inputs under the same"
            " paths."
        )
    model = OpenModel(order.model, order.device, order.precision)
    manifest = model.folder.require(order.options.version)
    if manifest.hash != order.model_hash:
        raise HistoclError("The worker sees another model under that path, or it has changed.")
    return Answerer(model, manifest, order.options, order.tiles)
