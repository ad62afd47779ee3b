"""`learn` from a case log: the reviews that are new are learned, and changed ones corrected."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from histocl.base.errors import HeldBack, UsageError, counted, listing
from histocl.base.progress import log
from histocl.cases.log import FEATURES, CaseLog
from histocl.cases.records import Case, Review, label_now, patients_of, reviewable
from histocl.cases.sampling import Candidate, fair_sample
from histocl.data.classes import CLASS, spelling_key
from histocl.data.paths import as_list
from histocl.data.problems import Problem, raise_errors, raise_or_warn, waivers_of, warning
from histocl.data.tables.rows import Row
from histocl.data.tables.sheet import Columns
from histocl.data.tables.table import FOR_RECORD
from histocl.ops.correction import Correcting
from histocl.ops.intake.update_checks import differs
from histocl.ops.learning import Learning
from histocl.ops.opened import OpenModel
from histocl.ops.options import LearnOptions
from histocl.store.task import Entry, Met, Task

_FOR_TABLES = ("features", "splits", "slide_table", "target", "group", "replace", "correct")
_LEFT_OUT = {
    "task": "the model no longer has the task of",
    "class": "the model no longer has the class of",
    "test": "it keeps the patients of its test rows out of training, and so leaves out",
    "overruled": "its label was corrected from elsewhere since it learned",
    "withdrawn": "it has learned an earlier review, which a later one withdrew, of",
    "copy": "it has learned other features of the same slide, and cannot correct",
    "method": "only the default method can correct a learned label, so it leaves out",
}
_REMEDIES = {
    "class": " Review them again.",
    "test": " `allow_leaks=True` learns them.",
    "overruled": " Review them again to overrule that.",
    "withdrawn": " To take such a slide out, erase its patient or teach the task afresh.",
    "copy": " Correct them from a table.",
}


@dataclass(frozen=True)
class _Label:
    """A review, as a ``row`` of one of the model's tasks."""

    review: Review
    case: Case
    task: Task
    row: Row


class CaseLearning:
    """One call of `learn` or `check`. An answer that nobody has reviewed is never a label."""

    def __init__(self, model: OpenModel, options: LearnOptions) -> None:
        values = {name: getattr(options, name) for name in _FOR_TABLES}
        given = [name for name, own in values.items() if own is not None and own is not False]
        given += ["columns"] if options.columns not in (None, Columns()) else []
        if given:
            raise UsageError(f"`{given[0]}=` is for a table, but this is a case log. Leave it out.")
        self.model, self.options, self._folder = model, options, Path(str(options.table))

    def check(self) -> list[Problem]:
        """What `run` would refuse or warn of."""
        with CaseLog(self._folder) as cases:
            self._plan(cases, may_rename=False)
            return self._problems + [p for _, step in self._steps(cases) for p in step.check()]

    def run(self) -> list[int]:
        """Returns the new versions. Nothing is corrected if the new reviews would be refused."""
        versions: list[int] = []
        with CaseLog(self._folder) as cases:
            self._plan(cases, may_rename=True)
            raise_or_warn(self._problems)
            self._note(self._same, cases)
            if not (steps := list(self._steps(cases))):
                log.info("%s has no review that is new or has changed.", self._folder)
            for _, step in steps[1:]:
                raise_errors(step.check(), waivers_of(self.options))
            for labels, step in steps:
                try:
                    versions += step.run()
                except HeldBack as held:
                    held.versions[:0] = versions
                    raise
                self._note(labels, cases)
        return versions

    def _note(self, labels: Sequence[_Label], cases: CaseLog) -> None:
        cases.note_learned([own.review for own in labels], self.model.folder.require().version)

    def _descends_from(self, version: int) -> bool:
        """Whether the current version does. A pruned version hides its parents, and may."""
        folder = self.model.folder
        number = folder.require().version
        while number > version and number in folder.numbers():
            number = min(folder.read(number).parent or 0, number - 1)
        return number >= version

    def _plan(self, cases: CaseLog, may_rename: bool) -> None:
        current = self.model.folder.require()
        self.model.refuse_export(current)
        wanted = {current.task(name).name for name in as_list(self.options.tasks)} or current.tasks
        self._new, self._changed, self._same = list[_Label](), list[_Label](), list[_Label]()
        self._left_out: dict[str, list[str]] = defaultdict(list)
        logged = {case.id: case for case in cases.cases()}
        (patients, guesses), by_task = patients_of(logged.values()), defaultdict(list)
        for review in (r for r in cases.standing_reviews() if r.case_number in logged):
            if task := review.task_among(current.tasks):
                by_task[task.name].append(review)
            elif review.label is not None:
                self._left_out["task"].append(logged[review.case_number].name)
        for name in (name for name in current.tasks if name in wanted):
            self._sort(current.tasks[name], by_task[name], logged, patients, cases)
        self._new = list(self._named_apart(cases, may_rename))
        if self._changed and not self.model.predictor(current).learner.revises:
            self._left_out["method"], self._changed = [own.case.name for own in self._changed], []
        self._problems = [
            warning(
                f"{self._folder}: {_LEFT_OUT[why]} {counted(len(ids), 'reviewed slide')}:"
                f" {listing(ids)}.{_REMEDIES.get(why, '')}",
                ids,
            )
            for why, ids in self._left_out.items()
        ]
        if ids := sorted({own.case.name for own in self._new if own.case.id in guesses}):
            pairs = (f"{o.case.name} as {o.row.case}" for o in self._new if o.case.id in guesses)
            message = f"{self._folder}: patients were read from the ids, such as {next(pairs)}."
            self._problems.append(warning(f"{message} To state them, send a case_id.", ids))

    def _sort(
        self,
        task: Task,
        reviews: Sequence[Review],
        logged: dict[int, Case],
        patients: dict[int, str],
        cases: CaseLog,
    ) -> None:
        """A slide is known by its features, since a table may have given it another name."""
        ledger = {key: entry for entry in task.entries("train", "val") for key in entry.hashes}
        tested, by_input = Met.of([task], "test"), {(c.name, c.digest): c for c in logged.values()}
        # A scan and its feature file are two cases, of which the later review counts.
        latest = {logged[r.case_number].content: r for r in reviews if r.label is not None}
        for review in latest.values():
            case = logged[review.case_number]
            entry = ledger.get(case.content) or ledger.get(case.digest)
            case = by_input.get(entry.input, case) if entry else case
            if (row := _row(review, case, patients[case.id], task)) is None:
                self._left_out["class"].append(case.name)
            elif entry:
                self._sort_learned(_Label(review, case, task, row), entry)
            elif (row.id, row.case) in tested and not self.options.allow_leaks:
                self._left_out["test"].append(case.name)
            else:
                self._new.append(_Label(review, case, task, row))
        for case in (logged[n] for n in cases.once_learned(task.id) & logged.keys()):
            if case.content not in latest and case.hashes & ledger.keys():
                self._left_out["withdrawn"].append(case.name)

    def _sort_learned(self, label: _Label, entry: Entry) -> None:
        taken = label.review.learned_in
        if not (entry.inferred or differs(label.task, entry, label.row)):
            self._same += [] if taken else [label]
        elif taken and self._descends_from(taken):
            self._left_out["overruled"].append(label.case.name)
        elif (entry.id, entry.digest) != (label.case.name, label.case.digest):
            self._left_out["copy"].append(label.case.name)
        else:
            self._changed.append(replace(label, row=replace(label.row, case=entry.case)))

    def _named_apart(self, cases: CaseLog, may_rename: bool) -> Iterator[_Label]:
        """A new slide whose id the model has for other features needs another."""
        tasks, renamed = self.model.folder.require().tasks.values(), dict[int, Case]()
        owners = defaultdict[str, set[str]](set)
        for entry in Met.of(tasks, "train", "val").entries:
            owners[entry.id] |= entry.hashes
        for own in self._new:
            if own.case.name not in owners or owners[own.case.name] & own.case.hashes:
                yield own
            elif may_rename:
                if own.case.id not in renamed:
                    renamed[own.case.id] = cases.rename(own.case, owners)
                    note = "%s: the model has another slide of this id, so this one is '%s'."
                    log.info(note, own.case.name, renamed[own.case.id].name)
                case = renamed[own.case.id]
                yield replace(own, case=case, row=replace(own.row, id=case.name))

    def _steps(self, cases: CaseLog) -> Iterator[tuple[list[_Label], Correcting | Learning]]:
        if self._changed:
            yield self._changed, Correcting(self.model, self._options(self._changed, correct=True))
        if self._new:
            new = _with_picked(self._new, cases)
            yield new, Learning(self.model, self._options(new), own_columns=True)

    def _options(self, labels: Sequence[_Label], correct: bool = False) -> LearnOptions:
        rows = [own.row for own in labels]
        table = pd.DataFrame(
            [(r.id, r.case, r.task, r.label, r.site, "no" if r.picked else "yes") for r in rows],
            columns=["slide_id", "case_id", "task", "label", "site", FOR_RECORD],
        )
        return replace(
            self.options,
            table=table,
            columns=Columns(case="case_id", label="label", site="site"),
            features=self._folder / FEATURES,
            tasks=None,
            correct=correct,
        )


def _row(review: Review, case: Case, patient: str, task: Task) -> Row | None:
    """None if the task has no such class any more."""
    assert review.label is not None
    if task.target != CLASS:
        # With an exponent, no digit can pass for a mark of thousands or for a missing value.
        text = f"{float(review.label):.12e}"
        return Row(case.name, patient, text, task.name, site=case.site, outcome=(float(text),))
    label = label_now(review.label, task)
    if spelling_key(label) not in map(spelling_key, reviewable(task)):
        return None
    return Row(case.name, patient, label, task.name, site=case.site)


def _with_picked(labels: Sequence[_Label], cases: CaseLog) -> list[_Label]:
    """With a mark on those that were so chosen for review that they would bias the record."""
    pending = defaultdict(set)
    for own in labels:
        pending[own.review.task_id].add(own.case.id)
    fair = {key: fair_sample(_candidates(cases, key, own), own) for key, own in pending.items()}
    found = [
        replace(own, row=replace(own.row, picked=own.case.id not in fair[own.review.task_id]))
        for own in labels
    ]
    if picked := sum(own.row.picked for own in found):
        log.info(
            "The track record leaves out %d of the %s, so that it stays a fair sample of all"
            " cases. All are learned.",
            picked,
            counted(len(labels), "new review"),
        )
    return found


def _candidates(cases: CaseLog, task_id: str, pending: set[int]) -> list[Candidate]:
    """The task's first answers by the versions that answered the ``pending`` cases."""
    with cases.database.reading() as db:
        rows = db.execute(
            "SELECT a.version, c.id, c.draw, a.decision = 'accept', coalesce(a.priority, 1),"
            " a.review IS NOT NULL FROM answers a JOIN cases c ON c.id = a.case_number"
            " WHERE a.first AND a.task_id = ? AND a.status != 'error'",
            [task_id],
        ).fetchall()
    versions = {version for version, case, *_ in rows if case in pending}
    return [Candidate(*rest) for version, *rest in rows if version in versions]
