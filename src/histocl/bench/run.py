"""Carrying out one job, in whichever process it lands."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import timm.optim  # noqa: F401 (here, so that no run is timed with its import)
from sklearn.manifold import TSNE
from sklearn.metrics import silhouette_score

from histocl.base.errors import HistoclError
from histocl.base.progress import quietly
from histocl.base.runtime import Runtime, derive_seed
from histocl.bench.answers import Figures, Outcome, Part, errors, figures, guessing, words_of
from histocl.bench.jobs import Job
from histocl.bench.scenarios import Stage
from histocl.bench.study import Files
from histocl.data.classes import CLASS, Classes
from histocl.data.examples import Example, in_batches
from histocl.data.splits import deal
from histocl.data.tables.rows import Row
from histocl.methods.catalogue import build_learner
from histocl.methods.gradient import GradientLearner
from histocl.methods.settings import pixel_side
from histocl.ops.intake.compatibility import FeatureCompatibility
from histocl.ops.intake.plans import Plan, examples_of
from histocl.ops.intake.sources import EmbeddedTiles, FeatureFiles, Source, TilePixels
from histocl.ops.recipes import new_recipe
from histocl.ops.training import Trainer
from histocl.scoring.answers import MODES, Answers, Mode, Predictor
from histocl.slides.encoders.encoder import Encoder
from histocl.store.task import Task, Tasks

_ONE_AT_A_TIME = threading.Lock()  # a Dask worker's threads would share torch's random numbers

_SCORED, _DRAWN = 2000, 500  # rows in the silhouette score, and in the t-SNE map

Named = dict[tuple[str, str], Example]
"""Examples that are scored together, by task and by their rows' ids."""


def carry_out(job: Job) -> tuple[Outcome, list[Part]]:
    """Learn the job's updates in turn, and score each. Also gives the last answers."""
    with _ONE_AT_A_TIME, quietly():
        return _Run(job).measure()


def refuse_unfit(tries: Iterable[Sequence[Job]]) -> None:
    """Refuse a method that cannot learn one of its scenario's targets, before any run."""
    for job, *_ in tries:
        targets = job.stages[-1].classes.targets
        runtime = Runtime.choose("cpu")
        if targets and not build_learner(job.method, job.settings, 1, 0, runtime).learns_values:
            task, target = targets[0]
            raise HistoclError(
                f"{job.cell.method} learns only classes, but {task} has the target '{target}'. Take"
                " it out of methods."
            )


@lru_cache(maxsize=2)
def _source(files: Files, side: int | None, encoder: str | None, runtime: Runtime) -> Source:
    """Kept from job to job, so that a process embeds or decodes each tile once."""
    fresh = FeatureCompatibility(None)
    if side:
        return TilePixels(files.path, fresh, side)
    if encoder:
        return EmbeddedTiles(files.path, fresh, lambda: Encoder(encoder, runtime))
    return FeatureFiles(files.path, fresh, files.key, files.in_use)


class _Run:
    def __init__(self, job: Job) -> None:
        self.job, runtime = job, Runtime.choose(job.device, job.precision)
        self.source = _source(job.files, pixel_side(job.settings), job.encoder, runtime)
        self.classes = job.stages[-1].classes
        # The training rows too, so that no run is timed with embedding or hashing them.
        _, self.val, self.test = (
            [self._examples(stage.of(split)) for stage in job.stages]
            for split in ("train", "val", "test")
        )
        self.source.magnitude(row for stage in job.stages for row in stage.rows)
        fixed = {"method": Path(job.method).name, "preset": job.preset, "seed": job.cell.seed}
        features = job.files.features or self.source.compatibility.fingerprint
        recipe = new_recipe(
            {**fixed, "settings": job.settings}, self.source.noun, features, job.given
        )
        self.trainer = Trainer(recipe, runtime, job.method)

    def measure(self) -> tuple[Outcome, list[Part]]:
        trainer = self.trainer
        trainer.learner.fetch()
        matrix: dict[Mode, list[list[Figures | None]]] = {mode: [] for mode in MODES}
        seconds = np.zeros(2)
        for stage in self.job.stages:
            # All of the update's classes, even if its first part lacks some.
            trainer.classes = replace(stage.classes, sizes=trainer.classes.sizes)
            seconds -= time.monotonic(), time.process_time()
            for plans in self._parts(stage):
                trainer.teach(plans, self.source)
            seconds += time.monotonic(), time.process_time()
            answers = self._ask(trainer.predictor(), self.test)
            for mode in MODES:
                matrix[mode].append(self._by_update(answers, mode))
        kept = [e for update in trainer.earlier for e in update.train] or trainer.learner.kept()
        parts = trainer.learner.state().values()
        outcome = Outcome(
            updates=[stage.name for stage in self.job.stages],
            tasks=len(self.classes.tasks),
            matrix=matrix,
            untrained=self._untrained(),
            validation=self._validation(),
            **errors(answers, self.classes),
            seconds=seconds[0],
            cpu_seconds=seconds[1],
            examples_kept=len(kept),
            bytes_kept=sum(example.load().nbytes for example in kept),
            model_bytes=sum(tensor.nbytes for part in parts for tensor in part.values()),
            text_tower=trainer.recipe.settings.get("memory.text_tower"),
            **self._clusters(),
        )
        return outcome, answers

    def _parts(self, stage: Stage) -> Iterator[list[Plan]]:
        """The update whole, or in the scenario's parts. Validation rows come with the last."""
        train, classes = stage.of("train"), stage.classes
        # One that is fitted afresh to all data so far would end the same, only much later.
        whole = not self.job.part or self.trainer.learner.needs_earlier_data
        count = 1 if whole else math.ceil(len(train) / (self.job.part or 1))
        known = [r for r in stage.of("val") if classes.find(r.task or "", r.label) is not None]
        val = _by_task(known)
        for number, part in enumerate(
            deal(train, count, derive_seed(self.job.cell.seed, "part")), 1
        ):
            last = val if number == count else {}
            own = sorted(_by_task(part).items(), key=lambda pair: classes.require_task(pair[0]))
            taught = self.trainer.tasks
            yield [Plan(self._task(n, classes, taught), rows, last.get(n, [])) for n, rows in own]

    def _task(self, name: str, classes: Classes, taught: Tasks) -> Task:
        """As it was ``taught`` so far, with all the labels of these ``classes``."""
        number = classes.require_task(name)
        new = Task(
            id=name,
            name=name,
            group=classes.group_of[number],
            target=classes.target_of[number],
            order=dict(classes.orders).get(name, ()),
            normal=dict(classes.normals).get(name),
        )
        labels, joined = tuple(classes.labels(name)), name in self.job.files.by_patient
        return replace(taught.get(name, new), labels=labels, by_patient=joined)

    def _examples(self, rows: Sequence[Row]) -> list[Named]:
        """Those of all tasks of plain classes together, and those of each other task apart."""
        found: dict[str | None, Named] = defaultdict(dict)
        for name, own in sorted(_by_task(rows).items()):
            task = self._task(name, self.classes, {})
            examples = examples_of(self.source, own, task, self.classes)
            found[None if task.kind == CLASS else name] |= {
                (name, k): e for k, e in examples.items()
            }
        return list(found.values())

    def _ask(self, model: Predictor, updates: Sequence[Sequence[Named]]) -> list[Part]:
        """The answers where the classes are known."""
        found = []
        for number, part in ((n, part) for n, parts in enumerate(updates) for part in parts):
            known: dict[str, dict[str, Example]] = defaultdict(dict)
            for (task, key), example in part.items():
                if example.label < len(model.classes):
                    known[task][key] = example
            if each := [model.ask(examples, "Scoring") for examples in known.values()]:
                first = self.classes.require_task(min(known))
                target, ranks = self.classes.target_of[first], self.classes.ranks(first)
                modes = {mode: Answers.join(own[mode] for own in each) for mode in MODES}
                found.append(Part(number, target, modes, words_of(self.classes), ranks))
        return found

    def _clusters(self) -> dict[str, Any]:
        """How well the classifier's inputs fall into tasks, or else classes, on the test rows."""
        classes, by_task = self.classes, len(self.classes.tasks) > 1
        groups = classes.tasks if by_task else [label for _, label in classes.pairs]
        tests = [example for parts in self.test for part in parts for example in part.values()]
        tests = [tests[n] for n in np.random.default_rng(0).permutation(len(tests))[:_SCORED]]
        owners = np.array([classes.task_of[e.label] if by_task else e.label for e in tests])
        readers = map(self.trainer.learner.read, in_batches(example.load() for example in tests))
        features = np.stack(
            [np.asarray(answer.features) for read in readers for answer in read(None)]
        )
        return {"groups": groups, **clustering(features, owners, self.job.with_map)}

    def _by_update(self, answers: Sequence[Part], mode: Mode) -> list[Figures | None]:
        each = ([part for part in answers if part.update == n] for n in range(len(self.test)))
        return [figures(own, mode) if own else None for own in each]

    def _untrained(self) -> dict[Mode, list[Figures | None]]:
        """An untrained network's scores; for a method that has none to ask, those of guessing."""
        learner, classes = self.trainer.untrained().learner, self.classes
        if isinstance(learner, GradientLearner) and not learner.by_means:
            learner.grow(classes)
            answers = self._ask(Predictor(learner, classes), self.test)
            return {mode: self._by_update(answers, mode) for mode in MODES}
        labels = [[e.label for part in parts for e in part.values()] for parts in self.test]
        return {mode: [guessing(own, classes, mode) for own in labels] for mode in MODES}

    def _validation(self) -> dict[Mode, Figures] | None:
        answers = self._ask(self.trainer.predictor(), self.val)
        return {mode: figures(answers, mode) for mode in MODES} if answers else None


def clustering(features: np.ndarray, owners: np.ndarray, with_map: bool) -> dict[str, Any]:
    """The ``silhouette`` of ``[B, F]`` features in ``[B]`` groups, and a t-SNE map's ``points``."""
    if not 1 < len(set(owners)) < len(owners) or not np.ptp(features, axis=0).any():
        return {"silhouette": None, "points": []}
    found: dict[str, Any] = {"silhouette": float(silhouette_score(features, owners)), "points": []}
    if with_map:
        features, owners = features[:_DRAWN], owners[:_DRAWN]
        places = TSNE(perplexity=min(30, len(features) / 3), random_state=0).fit_transform(features)
        found["points"] = list(zip(*places.astype(float).round(2).T, owners, strict=True))
    return found


def _by_task(rows: Iterable[Row]) -> dict[str, list[Row]]:
    found = defaultdict(list)
    for row in rows:
        found[row.task or ""].append(row)
    return found
