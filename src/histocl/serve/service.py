"""Answering cases with the model's current version, and taking reviews of them."""

import os
import shutil
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from histocl.base.errors import HistoclError, UsageError, listing
from histocl.cases.database import LogFault
from histocl.cases.log import CaseLog, History, new_draw
from histocl.cases.records import Case, LoggedAnswer, Review, label_now, reviewable, safe_name
from histocl.cases.sampling import priority
from histocl.cases.worklist import cases_in
from histocl.data.classes import CLASS, spelling_key
from histocl.data.features.bags import read_bag
from histocl.data.features.index import holds_all_slides
from histocl.data.features.summary import summarise
from histocl.data.paths import slide_id
from histocl.data.tables.rows import LARGEST, parse_number, tidy_id, tidy_name, tidy_value
from histocl.ops.intake.compatibility import remembered_key
from histocl.ops.opened import OpenModel
from histocl.ops.options import PredictOptions
from histocl.ops.prediction import Prediction, as_plain, predict
from histocl.ops.revision import is_survival
from histocl.serve.options import MOST_WAITING, ServeOptions
from histocl.serve.uploads import hash_of, is_features, require_one_bag
from histocl.store.files import ChangedMeanwhile
from histocl.store.manifest import Manifest
from histocl.store.task import Task


class QueueFull(HistoclError):
    """The same request will succeed later."""


class ModelFault(HistoclError):
    """The model cannot be opened, through no fault of the input."""


FAULTS = (LogFault, ModelFault, OSError)
"""Those of the server, after which the same input is worth another try."""


class Service:
    """Any thread may call it. ``queued`` is set whenever a slide joins the queue."""

    def __init__(self, options: ServeOptions) -> None:
        self.options, self.queued = options, threading.Event()
        self._model, self._answering = self.open_model(), threading.RLock()
        manifest = self._model.folder.require()
        if manifest.recipe.inputs == "tiles":
            raise UsageError(f"{options.model} learned tiles, and a server answers slides.")
        self._usual_task = manifest.task(options.task).id if options.task else None
        self.current()
        self.log = CaseLog(options.cases, create=True)

    def open_model(self) -> OpenModel:
        """The model once more, for a thread that must not keep the answers waiting."""
        return OpenModel(self.options.model, self.options.device, self.options.precision)

    def current(self) -> Manifest:
        """The version that answers now, loaded."""
        with self._answering:
            try:
                self._model.predictor(manifest := self._model.folder.require())
            except ChangedMeanwhile:
                return self.current()
            except HistoclError as error:
                raise ModelFault(str(error)) from error
            return manifest

    def new_case(self, file_name: str, task: str = "", patient: str = "", site: str = "") -> Case:
        """A case that is not logged yet, and lacks its hash."""
        if task := tidy_name(task):
            task = self.current().task(task).name
        elif self._usual_task:
            tasks = self.current().tasks.values()
            if not (task := next((t.name for t in tasks if t.id == self._usual_task), "")):
                raise ModelFault(f"The model no longer has the task {self.options.task}.")
        return Case(
            slide_id=slide_id(file_name),
            patient=tidy_value(patient),
            site=tidy_value(site) or tidy_value(self.options.site or ""),
            asked=task,
            input_hash="",
            draw=new_draw(),
        )

    def submit(self, data: BinaryIO, file_name: str, *about: str, copied_from: str = "") -> History:
        """Answer a feature file or queue a scan. ``about`` is as for `new_case`."""
        name = tidy_id(file_name).rpartition("/")[2]
        suffix, case = Path(name).suffix.lower(), self.new_case(name, *about)
        has_features = is_features(name, suffix)
        with self.log.incoming() as folder:
            with (path := folder / (safe_name(case.slide_id) + suffix)).open("wb") as file:
                shutil.copyfileobj(data, file)
            case = replace(case, input_hash=hash_of([path]), copied_from=copied_from)
            if has_features:
                number = self.log.add(*self._answered(case, path))
            elif not self.log.same_as(case) and cases_in(self.log, "queued") >= MOST_WAITING:
                raise QueueFull(f"{MOST_WAITING} slides are waiting already. Send this one later.")
            else:
                number = self.queue(case, path)
        return self.log.history(number)

    def queue(self, case: Case, upload: Path | None) -> int:
        """Log a scan, and return its case's id. One that has features already is answered anew."""
        known = self.log.same_as(case)
        number = self.log.add(case, upload)
        if known and known.features:
            known = replace(known, asked=case.asked)
            self.log.add(case, None, self.answer(known, self.log.features_of(known)))
        self.queued.set()
        return number

    def answer(self, case: Case, features: Path) -> list[LoggedAnswer]:
        """Raises `HistoclError` if no task can answer."""
        with self._answering:
            manifest = self.current()
            options = PredictOptions(features, task=case.asked or None)
            found = list(predict(self._model, manifest, options, tiles=False))
        if all(each.error for each in found):
            raise HistoclError(str(found[0].error).replace(f"{features.parent}{os.sep}", ""))
        return [self._logged(each, case, manifest) for each in found]

    def with_hashes(self, case: Case, features: Path) -> Case:
        """The case, with those of its bag."""
        manifest = self.current()
        key = remembered_key(manifest, [case.asked] if case.asked else list(manifest.tasks))
        summary = summarise(read_bag(features, key=key))
        return replace(case, digest=summary.digest, content=summary.content)

    def review(self, number: int, task: str, label: str | None, reviewer: str) -> History:
        """A ``label`` must be one that the task has, so that a slip makes no new class."""
        manifest = self.current()
        own = manifest.task(task)
        if not (reviewer := tidy_name(reviewer)):
            raise HistoclError("The review names no reviewer.")
        label = None if label is None else _checked(label, own)

        def judge(answer: LoggedAnswer) -> bool | None:
            if answer.label is not None:
                return label_now(answer.label, own) == label
            low, high = answer.fields["low"], answer.fields["high"]
            return None if low is None or label is None else bool(low <= float(label) <= high)

        about: dict[str, Any] = _about(own, manifest) | {
            "case_number": number,
            "reviewer": reviewer,
        }
        self.log.review(Review(label=label, **about), judge)
        return self.log.history(number)

    def _answered(self, case: Case, path: Path) -> tuple[Case, Path, list[LoggedAnswer]]:
        require_one_bag(path)
        if path.suffix in (".csv", ".parquet") and holds_all_slides(path):
            raise HistoclError(f"{path.name}: this is no table of one slide's tiles.")
        case = self.with_hashes(case, path)
        if known := self.log.same_as(case):
            case = replace(case, slide_id=known.slide_id, draw=known.draw)
        return case, path, self.answer(case, path)

    def _logged(self, found: Prediction, case: Case, manifest: Manifest) -> LoggedAnswer:
        task, share = manifest.tasks[str(found.task)], self.options.sample
        fields = as_plain(found)
        fields |= {"slide_id": case.slide_id, "finding_share": found.finding_share}
        same = ("label", "value", "probability", "status", "decision", "version")
        return LoggedAnswer(
            **_about(task, manifest),
            **{name: fields[name] for name in same},
            model_hash=manifest.hash,
            told=bool(case.asked),
            max_error=task.max_error,
            sampled=case.draw < share,
            priority=None if is_survival(task) else priority(fields, case.draw, share),
            fields=fields,
        )


def _about(task: Task, manifest: Manifest) -> dict[str, Any]:
    first = next(each for each in manifest.tasks.values() if each.group == task.group)
    return {"task_id": task.id, "task": task.name, "task_group": first.id}


def _checked(label: str, task: Task) -> str:
    """As the task spells it."""
    if is_survival(task):
        raise HistoclError(f"{task.name} needs a time and an event. Teach those from a table.")
    if task.target != CLASS:
        number = None if "," in label else parse_number(label)
        if number is None or not abs(number) < LARGEST:
            raise HistoclError(f"{task.name}: '{label}' is no number such as 1234.5.")
        return repr(number)
    known = {spelling_key(each): each for each in reviewable(task)}
    if (key := spelling_key(label_now(tidy_name(label), task))) not in known:
        raise HistoclError(
            f"{task.name} has no class '{label}'. It has: {listing(known.values(), 30)}. Teach a"
            " new class from a table."
        )
    return known[key]
