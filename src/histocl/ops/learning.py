"""`learn` and `check`: examine all input, then teach one update after another and store each."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from histocl.base.errors import HeldBack, HistoclError, UsageError, counted, listing
from histocl.base.progress import log
from histocl.data.classes import spelling_key
from histocl.data.examples import Update
from histocl.data.paths import as_list
from histocl.data.problems import (
    Problem,
    after_waivers,
    by_harm,
    error,
    raise_or_warn,
    waivers_of,
    warning,
)
from histocl.methods.catalogue import build_learner, learns_pixels
from histocl.methods.learner import Learner
from histocl.methods.settings import NetworkSettings, pixel_side
from histocl.ops.comparison import Comparison, Gate
from histocl.ops.eval_sets import EvalSets, named_tables
from histocl.ops.info import record_facts
from histocl.ops.intake.cohort import Cohort
from histocl.ops.intake.consent import Consent
from histocl.ops.intake.labels import LabelReader
from histocl.ops.intake.leakage import leakage
from histocl.ops.intake.planning import Planner
from histocl.ops.intake.plans import Plan, known_rows
from histocl.ops.intake.shifts import shifts
from histocl.ops.opened import OpenModel
from histocl.ops.options import Checks, LearnOptions
from histocl.ops.recipes import fixed_choices, method_to_build, new_recipe, too_wide
from histocl.ops.recording import Screening, with_threshold
from histocl.ops.repair import require_independent
from histocl.ops.thresholds import store_rule
from histocl.ops.training import Trainer, as_update, store_version, unfit_targets
from histocl.report.wording import held_back
from histocl.store.manifest import Manifest, Report
from histocl.store.task import Entry, Identity, Met, Task, class_history, classes_of, in_order

_REPORTED_UPDATES = 12  # with all of them in each report, a folder would grow with their square


class Learning:
    """One call of `learn` or `check`. Both find the same problems, by the same steps.

    A table with histocl's ``own_columns`` says nothing of those that the user's tables have.
    """

    def __init__(self, model: OpenModel, options: LearnOptions, own_columns: bool = False) -> None:
        self.model, self.options, self.gate = model, options, gate_of(options)
        self._own_columns = own_columns

    def run(self) -> list[int]:
        """Returns the new versions."""
        folder = self.model.folder
        with ExitStack() as lock:
            if exists := folder.current():  # a refused first update must not even leave a folder
                lock.enter_context(self.model.changing())
            self._read(checking=False)
            current = self.current
            trainer = Trainer.resume(self.model, current, self.method) if current else None
            learner = trainer.learner if trainer else self._new_learner()
            raise_or_warn(self._plan(learner), waivers_of(self.options))
            if not (self.planner.plans or self.planner.retuned):
                log.info("There is nothing new to learn.")
                return []
            versions = []
            for task in map(with_threshold, self.planner.retuned):
                assert current and trainer
                versions.append(store_rule(self.model, current, task, Checks()))
                current = folder.require()
                trainer.know(current.tasks.values())
            if not self.planner.plans:
                return versions
            if not trainer:
                source, chosen = self.cohort.source, self.options.settings or {}
                recipe = new_recipe(
                    self.fixed, source.noun, source.compatibility.fingerprint, chosen
                )
                trainer = Trainer(recipe, self.model.runtime, self.method)
            elif learner.needs_earlier_data:
                trainer.earlier = list(self._earlier_updates())
            trainer.learner.fetch()
            sets = self._eval_sets(learner) if self.options.report else None
            before = trainer.predictor() if current else None
            comparison = Comparison(sets.sets, before, self.gate) if sets else None
            if not exists:
                lock.enter_context(folder.files.locked())
                if folder.current():
                    raise HistoclError(
                        f"{folder.path}: another process has just created this model."
                    )
            for note in self.planner.notes:
                log.warning("%s", note)
            if head := self.consent.head_after():
                folder.point(head)
            return self._teach(trainer, current, comparison, versions)

    def check(self) -> list[Problem]:
        """What `run` would refuse or warn of, with the test rows and unused files besides."""
        self._read(checking=True)
        current, cohort, source = self.current, self.cohort, self.cohort.source
        learner = self.model.predictor(current).learner if current else self._new_learner()
        problems = self._plan(learner, strict=False)
        for task, own in self.found.items():
            usable, more = cohort.complete(own.rows, task, ["test"])
            problems += more + source.inspect([row for row in usable if row.split == "test"], task)
        problems += cohort.compatibility.doubts
        if strays := source.strays(self.reader.table.rows):
            message = f"No row names {counted(len(strays), 'feature file')}: {listing(strays)}."
            problems.append(warning(message, strays, "low"))
        problems = after_waivers(problems, self.options)
        if self.planner.plans and not any(problem.severity == "error" for problem in problems):
            try:
                self.model.refuse_export(current)
                if current and learner.needs_earlier_data:
                    list(self._earlier_updates())
                if named_tables(self.options.check_on) or self.gate.is_set:
                    self._eval_sets(learner)
            except HistoclError as fault:
                problems.append(error(str(fault), "", []))
        return by_harm(problems)

    def _read(self, checking: bool) -> None:
        """Read the table, and find its inputs."""
        options, folder = self.options, self.model.folder
        self.current = current = folder.require() if options.replace else folder.current()
        self.tasks = current.tasks if current else {}
        self.reader = LabelReader(options, self.tasks, options.target, options.replace)
        found, table = self.reader.read(as_list(options.tasks)), self.reader.table
        self.method = method_to_build(options, current, to_run=not checking)
        pixels = not current and learns_pixels(self.method, table.of_tiles, options.encoder)
        self.fixed = fixed_choices(options, current, self.method, pixels)
        # A check only opens tiles, so a new model needs no encoder and any side will do.
        side = NetworkSettings().side if checking else pixel_side(self.fixed["settings"])
        if checking and table.of_tiles and not current:
            options = replace(options, encoder=None)
        self.cohort = Cohort(table, options, self.model, current, found, side)
        self.consent = Consent(folder.head(), as_list(options.renewed_consent))
        self.found = {t: self.consent.admit(own, self.cohort.source) for t, own in found.items()}
        for name, own in self.found.items() if self._own_columns else ():
            as_before = replace(own.table, columns=self.tasks[name].columns[-1])
            self.found[name] = replace(own, table=as_before)
        if current and options.replace:
            require_independent(self.model, current, "teach a task afresh", list(found))

    def _new_learner(self) -> Learner:
        """A new model's width is not known yet, and has no bearing on what its method can do."""
        return build_learner(self.method, self.fixed["settings"], 8, 0, self.model.runtime)

    def _plan(self, learner: Learner, strict: bool = True) -> list[Problem]:
        """Plan the updates for the model's learner, and find all that is wrong with them."""
        source, table = self.cohort.source, self.reader.table
        self.planner = Planner(self.cohort, self.tasks, self.options, self.fixed["seed"], learner)
        self.planner.plan(self.found, strict)
        plans, past = self.planner.plans, self.planner.past
        problems = [
            *self.planner.problems,
            *leakage(source, table.name, table.rows, plans, past),
            *unfit_targets((plan.task for plan in plans), learner, self.fixed["method"]),
            *too_wide(source.compatibility.fingerprint),
            *self.consent.unused(),
        ]
        for plan in plans:
            problems += shifts(plan.rows, plan.task, source, past, self.current, learner)
        return problems

    def _earlier_updates(self) -> Iterator[Update]:
        """For a method that retrains on everything: each past update, less forgotten patients."""
        source, head = self.cohort.source, self.model.folder.head()
        found, tasks = self.reader.read_as_learned(self.tasks), self.tasks.values()
        for (task, record), classes in zip(in_order(tasks), class_history(tasks), strict=True):
            listed = known_rows(found[task.name].rows, task) if task.name in found else []
            rows = {source.identity(row)[0]: row for row in filter(source.has, listed)}
            entries = [e for e in record.entries("train", "val") if not head.has_forgotten(e.case)]
            if absent := [entry.id for entry in entries if entry.id not in rows]:
                raise HistoclError(
                    f"{self.reader.table.name}: {self.fixed['method']} training needs all earlier"
                    f" data again, but for {counted(len(absent), source.noun)} of {task.name} the"
                    f" row or the file is missing: {listing(absent)}. List old and new rows in one"
                    " table; pass `skip_learned=True` if they share a task."
                )
            train, val = ([rows[e.id] for e in entries if e.role == r] for r in ("train", "val"))
            raise_or_warn(source.inspect([*train, *val], task.name))
            yield as_update([Plan(task, train, val)], source, classes)

    def _eval_sets(self, learner: Learner) -> EvalSets:
        """The rows for the report. Refuses a limit on losses that no row could show."""
        after, planned = self.planner.tasks, [plan.task.name for plan in self.planner.plans]
        sets = EvalSets(self.tasks, after, self.consent)
        for rows in {**self.reader.read_others(self.found, after), **self.found}.values():
            sets.add_own(rows, self.cohort.source)
        sets.add_tables(self.options.check_on, self.cohort.beside, self.options.slide_table)
        old = classes_of((self.tasks or {name: after[name] for name in planned[:-1]}).values())
        retaught = {*planned} if self.current else set()
        # A new task that only joins a group changes no old answer, so there is nothing to guard.
        joining = (sets.classes.require_task(name) not in sets.classes.routed for name in planned)
        harmless = learner.independent and all(joining) and not retaught & {*old.tasks}
        if self.gate.is_set and old and not (harmless or sets.can_guard(old, retaught)):
            raise HistoclError(
                f"`max_drop=` cannot check any old task: {listing(old.tasks, 20)}. Give their test"
                " rows with `check_on=`, or leave out `max_drop=`."
            )
        return sets

    def _teach(
        self,
        trainer: Trainer,
        current: Manifest | None,
        comparison: Comparison | None,
        versions: list[int],
    ) -> list[int]:
        folder, source, plans = self.model.folder, self.cohort.source, self.planner.plans
        afresh = self.options.replace
        for place, plan in enumerate(plans):
            _announce(plan, source.noun)
            name, number = plan.task.name, folder.next_number()
            pupil = trainer.untrained() if afresh else trainer
            parts = pupil.teach([plan], source, number)
            if afresh:
                tasks = (trainer.tasks | pupil.tasks).values()
                trainer = trainer.with_tasks(tasks, {plan.task.id: (pupil, name)})
                parts = trainer.learner.state()
            trainer.validate(name, source, folder.head())
            report = self._report(trainer, name, pupil.screenings.get(name), comparison)
            manifest = trainer.manifest(number, current)
            if current and not afresh:
                manifest = replace(manifest, files=current.files)
            current = store_version(
                folder, manifest, parts, report, name, "replace" if afresh else None
            )
            versions.append(number)
            if waiting := [each.task.name for each in plans[place + 1 :]]:
                log.info("%s: stored as version %d.", name, number)
            refuse_held_back(current, report, name, waiting, versions)
        return versions

    def _report(
        self, trainer: Trainer, name: str, found: Screening | None, comparison: Comparison | None
    ) -> Report | None:
        """An update that is held back has a report even if the user wants none."""
        if found and found.corrections:
            log.warning(
                "%s: the model had nearly all of these wrong, and was unsure of them, so they are"
                " taken for corrections. They are learned, but left out of the track record.",
                name,
            )
        against = found.contradictions if found and self.gate.max_drop != 1 else []
        if not (comparison or against):
            return None
        report = (comparison or Comparison([], None, None)).after(trainer.predictor())
        if comparison:
            _note_test_rows(trainer, name, comparison.scored_rows())
        if found:  # its own record has checked it
            report["unchecked"] = [each for each in report["unchecked"] if each != name]
        if (unchecked := listing(report["unchecked"], 20)) and not report["independent"]:
            advice = "`check_on=` takes old test rows."
            log.warning("%s: the effect on %s could not be checked. %s", name, unchecked, advice)
        if found and against:
            report |= {"contradictions": against, "disagreeing": found.disagreeing}
            report["harmed"] = list(dict.fromkeys([name, *report["harmed"]]))
        return report | {"record": reported_record(trainer.tasks[name])}


def gate_of(options: LearnOptions) -> Gate:
    """The limit on losses that the user has set, if any."""
    gate = Gate(options.max_drop)
    if (named_tables(options.check_on) or gate.is_set) and not options.report:
        raise UsageError("`check_on=` and `max_drop=` need the report. Leave out `report=False`.")
    return gate


def reported_record(task: Task) -> dict[str, Any]:
    """What a version's report says of a task's track record."""
    return record_facts(task, _REPORTED_UPDATES)


def refuse_held_back(
    stored: Manifest, report: Report | None, task: str, waiting: Sequence[str], versions: list[int]
) -> None:
    """Stop, if the version that was just ``stored`` is held back."""
    if report and stored.held_back:
        why, rest = held_back({**report, "task": task}), listing(waiting, 20)
        raise HeldBack(
            f"Version {stored.version} is held back. {why} Version {stored.parent} stays current."
            f" `histocl.rollback()` to {stored.version} accepts it, and `max_drop=1` would have let"
            f" it pass.{rest and f' Not learned: {rest}.'}",
            versions,
        )


def _note_test_rows(trainer: Trainer, name: str, scored: set[Identity]) -> None:
    """The ledger of a task's last update also gets the rows that its report scores."""
    known = {entry.identity for entry in Met.of(trainer.tasks.values(), "val", "test").entries}
    task, more = trainer.tasks[name], (Entry(*pair, "test") for pair in sorted(scored - known))
    last = task.updates[-1]
    trainer.tasks[name] = task.with_last(replace(last, ledger=(*last.ledger, *more)))


def _announce(plan: Plan, noun: str) -> None:
    sites = {spelling_key(row.site) for row in plan.val}
    val = str(len(plan.val))
    if sites.isdisjoint(spelling_key(row.site) for row in plan.train) and any(sites):
        val += f" (from {counted(len(sites), 'other site')})"
    if plan.drawn:
        val += " that were set aside, as no validation rows were given"
    taught = counted(len(plan.train), noun)
    log.info(
        "%s: learning from %s%s.",
        plan.task.name,
        taught,
        f", validating on {val}" if plan.val else "",
    )
