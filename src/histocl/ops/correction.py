"""`learn` with ``correct``: new labels for learned slides, from those slides' features alone."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from histocl.base.errors import HistoclError, UsageError, counted, listing
from histocl.base.progress import log
from histocl.data.classes import CLASS, spelling_key
from histocl.data.paths import as_list
from histocl.data.problems import (
    SKIP_MISSING,
    Problem,
    after_waivers,
    by_harm,
    error,
    raise_or_warn,
    waivers_of,
    warning,
)
from histocl.data.tables.row_checks import task_problems
from histocl.data.tables.rows import Row
from histocl.ops.comparison import Comparison
from histocl.ops.eval_sets import EvalSets
from histocl.ops.intake import update_checks
from histocl.ops.intake.class_roles import with_order
from histocl.ops.intake.cohort import Cohort
from histocl.ops.intake.consent import Consent
from histocl.ops.intake.labels import LabelReader, TaskRows
from histocl.ops.intake.plans import known_rows, row_of
from histocl.ops.intake.points import with_point
from histocl.ops.intake.shifts import shifts
from histocl.ops.learning import gate_of, refuse_held_back, reported_record
from histocl.ops.opened import OpenModel
from histocl.ops.options import LearnOptions
from histocl.ops.recipes import fixed_choices, method_to_build
from histocl.ops.revision import (
    FOR_REVIEW,
    Edit,
    Inputs,
    among_other_classes,
    inputs_at_hand,
    is_survival,
    outdated,
    places_among,
    recounted,
    require_revising,
    revised_model,
)
from histocl.ops.training import store_version
from histocl.scoring.record import with_truths
from histocl.store.manifest import Manifest
from histocl.store.task import Entry, Task, UpdateRecord

# Beyond these shares of wrong labels, a network is no help.
_OF_A_TASK, _OF_A_CLASS = 1 / 3, 1 / 2
_FOR_NEW_SLIDES = ("group", "normal", "positive", "sensitivity", "specificity", "max_error")

Rows = dict[tuple[str, str], Row]
"""By the `Entry.input` that each stands for."""


@dataclass(frozen=True)
class _Correction:
    edit: Edit
    notes: list[str]


class Correcting:
    """One call of `learn` or `check` with ``correct``."""

    def __init__(self, model: OpenModel, options: LearnOptions) -> None:
        self.model, self.options, self.gate = model, options, gate_of(options)
        if options.replace:
            raise UsageError("Give `correct=True` or `replace=True`, not both.")

    def check(self) -> list[Problem]:
        """What `run` would refuse or warn of."""
        self.model.refuse_export(current := self.model.folder.require())
        self._plan(current)
        return by_harm(after_waivers(self.problems, self.options))

    def run(self) -> list[int]:
        """Returns the new versions, one for each task that has changed labels."""
        folder, versions = self.model.folder, []
        with self.model.changing() as current:
            corrections = self._plan(current)
            raise_or_warn(self.problems, waivers_of(self.options))
            if not corrections:
                log.info("No label has changed.")
                return []
            comparison = self._comparison(current, corrections) if self.options.report else None
            for place, own in enumerate(corrections):
                trainer, name = revised_model(self.model, current, own.edit), own.edit.new.name
                report = comparison.after(trainer.predictor()) if comparison else None
                if report:
                    report |= {"notes": own.notes, "record": reported_record(trainer.tasks[name])}
                else:
                    log.info("%s: %s", name, " ".join(own.notes))
                manifest = trainer.manifest(folder.next_number(), current)
                state = trainer.learner.state()
                current = store_version(folder, manifest, state, report, name, "correct")
                versions.append(current.version)
                waiting = [each.edit.new.name for each in corrections[place + 1 :]]
                refuse_held_back(current, report, name, waiting, versions)
        return versions

    def _plan(self, current: Manifest) -> list[_Correction]:
        options = self.options
        require_revising(self.model, current, "correct labels")
        fixed_choices(options, current, method_to_build(options, current, to_run=False), False)
        self.reader = LabelReader(options, current.tasks, options.target)
        found = self.reader.read(as_list(options.tasks))
        self.cohort = Cohort(self.reader.table, options, self.model, current, found)
        self.consent = Consent(self.model.folder.head())
        self.found = {t: self.consent.admit(own, self.cohort.source) for t, own in found.items()}
        self.problems = [
            warning(f"`{name}=` has no effect on a correction.")
            for name in (*_FOR_NEW_SLIDES, "renewed_consent")
            if getattr(options, name) not in (None, [], ())
        ]
        ledgers = {name: self._learned(current.tasks.get(name), self.found[name]) for name in found}
        if not any(ledgers.values()):
            message = f"{self.reader.table.name} has no row that the model has learned."
            self.problems.append(error(message, "Leave out `correct=True` to learn new ones.", []))
        planned = (self._correction(current, n, rows) for n, rows in ledgers.items() if rows)
        return list(filter(None, planned))

    def _learned(self, task: Task | None, found: TaskRows) -> Rows:
        """The labelled rows that are in the task's ledger."""
        self.problems += found.problems + task_problems(found.rows, found.task)
        source, ledger = self.cohort.source, defaultdict(list)
        for entry in task.entries("train", "val") if task else ():
            ledger[entry.id].append(entry)

        def entries(row: Row) -> list[Entry]:
            """Where hospitals have numbered slides alike, the patient or the features tell."""
            key, case = source.identity(row)
            if len({entry.digest for entry in ledger[key]}) < 2:
                return ledger[key]
            own = [
                e for e in ledger[key] if spelling_key(e.case) == spelling_key(case) and case != key
            ]
            return own or [e for e in ledger[key] if source.holds(row, e.digest)]

        keys = {row: {entry.input for entry in entries(row)} for row in found.rows}
        left_out = {
            "has not learned": [r for r, k in keys.items() if not k and r.split != "test"],
            "keeps the label of": [r for r, k in keys.items() if k and not r.label],
        }
        remedies = "Only learned rows are corrected.", "An empty cell takes no label away."
        for (what, rows), remedy in zip(left_out.items(), remedies, strict=True):
            if names := [row.id for row in rows if row.label or keys[row]]:
                message = f"{found.task} {what} {counted(len(names), 'row')}: {listing(names)}."
                self.problems.append(warning(f"{message} {remedy}", names))
        return {key: row for row, own in keys.items() for key in own if row.label}

    def _correction(self, current: Manifest, name: str, rows: Rows) -> _Correction | None:
        old, source = current.tasks[name], self.cohort.source
        wrong = [
            entry
            for entry in old.entries("train", "val")
            if entry.input in rows and update_checks.differs(old, entry, rows[entry.input])
        ]
        if is_survival(old) and (names := [entry.id for entry in wrong if entry.inferred]):
            message = f"{name} has learned the old encoder's risks for {listing(names)}."
            remedy = "Those cannot stand beside true times. Teach it afresh with `replace=True`."
            self.problems.append(error(message, remedy, names))
        inputs, same = self._inputs(old, wrong), rows.keys() - {entry.input for entry in wrong}
        confirmed = [e for e in old.entries("train") if e.inferred and e.input in same]
        wrong = [entry for entry in wrong if entry.role == "val" or entry.input in inputs]
        if not (rows := {entry.input: rows[entry.input] for entry in (*wrong, *confirmed)}):
            return None
        new, problems = with_order(_relabelled(old, rows), old, [*rows.values()], self.options)
        self.problems += problems + update_checks.former_labels(old, new.labels)
        if strays := {*rows.values()} - {*known_rows([*rows.values()], new)}:
            message = f"{name}: no training row has {listing(sorted({r.label for r in strays}))}."
            remedy = "Give its validation rows one of the task's labels."
            self.problems.append(error(message, remedy, sorted(row.id for row in strays)))
        if old.by_patient:
            learned = (row_of(entry, new) for entry in new.entries("train", "val"))
            self.problems += update_checks.disagreeing(learned, name)
        if old.target != CLASS:
            learner = self.model.predictor(current).learner
            trained = [rows[entry.input] for entry in wrong if entry.role == "train"]
            if trained:
                self.problems += shifts(trained, old, source, current.tasks, current, learner)
        if old.operating_point:
            new, problems = with_point(new, old.operating_point, asked=False)
            self.problems += problems
        return self._edit(old, new, wrong, inputs)

    def _inputs(self, task: Task, wrong: Sequence[Entry]) -> Inputs:
        """Those that it takes to correct the ``wrong`` training rows, wherever they are complete.

        A patient's bag takes all its slides, and a survival time those of its whole update.
        """
        source, ids, sets = self.cohort.source, {entry.input for entry in wrong}, defaultdict(list)
        for update in task.updates:
            for entry in update.entries("train"):
                bag = entry.identity[task.by_patient]
                sets[update.step, None if is_survival(task) else bag].append(entry)
        needed = [own for own in sets.values() if any(entry.input in ids for entry in own)]
        inputs = inputs_at_hand(task, chain(*needed), source)
        if names := [e.path or e.id for e in chain(*needed) if e.input not in inputs]:
            message = (
                f"{task.name}: the correction needs {counted(len(names), source.noun)} that cannot"
                f" be found under {source.where} as they were learned: {listing(names)}."
            )
            if is_survival(task):
                message += " Survival compares the patients of an update, so it needs them all."
            remedy = "Name their folder with `features=`."
            self.problems.append(error(message, remedy, names, SKIP_MISSING))
        whole = (own for own in needed if all(entry.input in inputs for entry in own))
        return {entry.input: source for entry in chain(*whole)}

    def _edit(self, old: Task, new: Task, wrong: Sequence[Entry], inputs: Inputs) -> _Correction:
        source, sizes = self.cohort.source, old.sizes()
        places, notes = places_among(old.labels, new.labels), [_changes(old, new, wrong)]
        lost = Counter(old.label_of(entry) for entry in wrong if entry.role == "train")
        del lost[""]  # no network answers for a retired class
        if new.labels != old.labels:
            notes.append(f"Its classes are now {listing(new.labels, 20)}.")
        if lost.total() > _OF_A_TASK * sum(sizes.values()) and not is_survival(old):
            inputs = inputs_at_hand(old, old.entries("train", "val"), source)
            notes.append(
                "So many were wrong that its networks and its track record start again, from the"
                f" {counted(len(inputs), source.noun)} whose features are at hand."
            )
            return _Correction(Edit(old, new, places, inputs, start=0), notes)
        mistaught = [c for c, size in sizes.items() if lost[c] > _OF_A_CLASS * size]
        if mistaught := [
            label for label in mistaught if label in new.labels and old.target == CLASS
        ]:
            notes.append(
                f"Most labels of {listing(mistaught)} were wrong, so triage alone now answers for"
                " that, and may miss a small lesion. Teaching the task afresh would mend this."
            )
        if mistaught or among_other_classes(old, new):
            new = outdated(new)
            notes.append(FOR_REVIEW)
        return _Correction(
            Edit(old, new, places, inputs, places_among(mistaught, old.labels)), notes
        )

    def _comparison(self, current: Manifest, corrections: Sequence[_Correction]) -> Comparison:
        after = current.tasks | {own.edit.new.name: own.edit.new for own in corrections}
        sets = EvalSets(current.tasks, after, self.consent)
        for rows in {**self.reader.read_others(self.found, after), **self.found}.values():
            sets.add_own(rows, self.cohort.source)
        sets.add_tables(self.options.check_on, self.cohort.beside, self.options.slide_table)
        if self.gate.is_set and not sets.can_guard(current.classes, ()):
            raise HistoclError(
                "`max_drop=` has no rows to check. Give test rows with `check_on=`, or omit it."
            )
        return Comparison(sets.sets, self.model.predictor(current), self.gate)


def _relabelled(task: Task, rows: Rows) -> Task:
    """With these rows' labels and outcomes in its ledger and its record."""
    new = {row.label for row in rows.values()} - {
        r.label for r in known_rows([*rows.values()], task)
    }
    labels = (*task.labels, *sorted(new, key=spelling_key))
    places = {spelling_key(label): place for place, label in reversed([*enumerate(labels)])}

    def corrected(entry: Entry) -> Entry:
        if (row := rows.get(entry.input)) is None:
            return entry
        return replace(
            entry, label=places[spelling_key(row.label)], outcome=row.outcome, inferred=False
        )

    def with_rows(update: UpdateRecord) -> UpdateRecord:
        ledger = tuple(map(corrected, update.ledger))
        truths = {
            entry.identity[task.by_patient]: (entry.label, entry.outcome)
            for entry in ledger
            if entry.input in rows and entry.label is not None
        }
        return replace(update, ledger=ledger, record=tuple(with_truths(update.record, truths)))

    return recounted(replace(task, labels=labels, updates=tuple(map(with_rows, task.updates))))


def _changes(old: Task, new: Task, wrong: Collection[Entry]) -> str:
    """``It corrected 3 labels: 2 from a to b, 1 from b to a.``"""
    entries = {entry.input: entry for entry in wrong}
    total = f"It corrected {counted(len(entries), 'label')}"
    if not entries:
        return "The table confirms labels that were the old encoder's answers."
    if old.target != CLASS:
        return f"{total}."
    now = {entry.input: new.label_of(entry) for entry in new.entries("train", "val")}
    moves = Counter((old.label_of(e) or "a retired class", now[e.input]) for e in entries.values())
    each = (f"{n} from {was} to {label or 'no class'}" for (was, label), n in moves.most_common())
    return f"{total}: {listing(each, 6)}."
