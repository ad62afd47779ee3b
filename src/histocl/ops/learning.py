"""`learn` and `check`: examine all input, then teach one update after another and store each."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from histocl.base.errors import HeldBack, HistoclError, UsageError, counted, listing
from histocl.base.progress import log
from histocl.data.classes import Classes, spelling_key
from histocl.data.paths import as_list
from histocl.data.problems import Problem, error, settle, waivers_of, warning
from histocl.data.tables.sheet import Columns
from histocl.methods.catalogue import build_learner, learns_pixels
from histocl.methods.learner import Learner
from histocl.methods.settings import NetworkSettings, pixel_side
from histocl.ops.comparison import Comparison
from histocl.ops.eval_sets import EvalSets
from histocl.ops.gate import Gate
from histocl.ops.intake.check_tables import named_tables
from histocl.ops.intake.consent import Consent
from histocl.ops.intake.earlier import earlier_plans
from histocl.ops.intake.labels import LabelReader, TableInput, TaskRows, answer_column
from histocl.ops.intake.leakage import leakage, stored_hashes
from histocl.ops.intake.planning import Planner, TaskChoices
from histocl.ops.intake.plans import Plan, hashes_of
from histocl.ops.intake.shifts import shifts
from histocl.ops.joining import Inputs
from histocl.ops.opened import OpenModel, refuse_export
from histocl.ops.options import LearnOptions
from histocl.ops.recipes import RecipeChoices, new_recipe, too_wide
from histocl.ops.repair import require_independent
from histocl.ops.storing import store_version
from histocl.ops.training import Trainer, as_update, now, unfit_targets
from histocl.report.wording import held_back
from histocl.scoring.operating_points import wanted_point
from histocl.store.manifest import Change, Manifest, UpdateRecord, class_history, ledger_of


class Learning:
    """One call of `learn` or `check`. Both find the same problems, by the same steps."""

    def __init__(self, model: OpenModel, options: LearnOptions) -> None:
        self.model, self.options, self.gate = model, options, Gate(options.max_drop)
        self.recipe = RecipeChoices(options.method, options.preset, options.seed, options.settings)
        self.choices = TaskChoices(
            replace=options.replace,
            group=options.group,
            by_patient=options.by_patient,
            operating_point=wanted_point(
                options.positive, options.sensitivity, options.specificity
            ),
        )
        if (named_tables(options.check_on) or self.gate.is_set) and not options.report:
            raise UsageError(
                "`check_on=` and `max_drop=` need the report. Leave out `report=False`."
            )

    def run(self) -> list[int]:
        """Returns the new versions."""
        folder = self.model.folder
        with ExitStack() as lock:
            if exists := folder.current():  # a refused first update must not even leave a folder
                refuse_export(folder, exists)
                lock.enter_context(folder.writing())
            self._read(checking=False)
            current = self.current
            trainer = Trainer.resume(self.model, current, self.method) if current else None
            settle(self._plan(trainer.learner if trainer else None), waivers_of(self.options))
            if not self.planner.plans:
                log.info("There is nothing new to learn.")
                return []
            trainer = self._prepared(trainer)
            comparison = None
            if sets := self._eval_sets(trainer.learner):
                before = trainer.predictor() if current else None
                comparison = Comparison(sets.sets, before, self.gate)
            if not exists:
                lock.enter_context(folder.writing())
                if folder.current():
                    raise HistoclError(
                        f"{folder.path}: another process has just created this model."
                    )
            for note in self.planner.notes:
                log.warning("%s", note)
            if head := self.consent.head_after():
                folder.point(head)
            return self._teach(trainer, comparison)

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
            problems.append(warning(message, strays))
        waived = waivers_of(self.options)
        problems = [warning(p.message, p.ids) if p.waiver in waived else p for p in problems]
        if self.planner.plans and not any(problem.severity == "error" for problem in problems):
            try:
                if current:
                    refuse_export(self.model.folder, current)
                if current and learner.needs_earlier_data:
                    list(earlier_plans(self.reader, source, current, self.model.folder.head()))
                if self.options.check_on or self.gate.is_set:
                    self._eval_sets(learner)
            except HistoclError as fault:
                problems.append(error(str(fault), "", []))
        return sorted(dict.fromkeys(problems), key=lambda problem: problem.severity)

    def _read(self, checking: bool) -> None:
        """Read the table, and find its inputs."""
        options, folder = self.options, self.model.folder
        self.current = current = folder.require() if options.replace else folder.current()
        given = TableInput(
            options.table, options.columns or Columns(), options.splits, options.slide_table
        )
        self.reader = LabelReader(given, current, options.target, options.replace)
        found, table = self.reader.read(as_list(options.tasks)), self.reader.table
        self.method = self.recipe.method_for(current, to_run=not checking)
        pixels = not current and learns_pixels(self.method, table.of_tiles, options.encoder)
        self.fixed = self.recipe.fixed(current, self.method, pixels)
        # A check only opens tiles, so a new model needs no encoder and any side will do.
        side = NetworkSettings().side if checking else pixel_side(self.fixed["settings"])
        encoder = None if checking and table.of_tiles and not current else options.encoder
        inputs = Inputs(options.features, options.feature_key, encoder).for_tasks(current, found)
        self.cohort = inputs.join(table, self.model, current, side)
        self.consent = Consent(folder.head(), as_list(options.renewed_consent))
        self.found = {t: self.consent.admit(own, self.cohort.source) for t, own in found.items()}
        if current and options.replace:
            require_independent(self.model, current, "teach a task afresh", list(found))

    def _new_learner(self) -> Learner:
        """A new model's width is not known yet, and has no bearing on what its method can do."""
        return build_learner(self.method, self.fixed["settings"], 8, 0, self.model.runtime)

    def _plan(self, learner: Learner | None, strict: bool = True) -> list[Problem]:
        """Plan the updates for the model's learner, and find all that is wrong with them."""
        current, source, table = self.current, self.cohort.source, self.reader.table
        learner = learner or self._new_learner()
        self.planner = planner = Planner(
            self.cohort,
            current.updates if current else [],
            self.fixed["seed"],
            learner.independent,
            self.choices,
            learner.validates_values,
        )
        planner.plan(self.found, strict)
        problems = [
            *planner.problems,
            *leakage(source, table.name, table.rows, planner.plans, planner.past),
            *unfit_targets(planner.plans, learner, self.fixed["method"]),
            *too_wide(self.cohort.compatibility.fingerprint),
            *self.consent.unused(),
        ]
        for plan in planner.plans:
            rows = [*plan.train, *plan.val]
            problems += shifts(rows, plan.task, source, planner.past, current, learner)
        if self.choices.operating_point and not planner.plans:
            message = "An operating point is chosen in learning, but nothing is new."
            problems.append(error(message, "", []))
        return problems

    def _prepared(self, trainer: Trainer | None) -> Trainer:
        """The model's trainer, or a new model's, with all that it needs to learn."""
        source, made = self.cohort.source, self.cohort.compatibility.fingerprint
        assert made is not None
        if not trainer:
            recipe = new_recipe(self.fixed, self.cohort.inputs, made, self.recipe.settings or {})
            trainer = Trainer(recipe, self.model.runtime, self.method)
        if self.current and trainer.learner.needs_earlier_data:
            again = earlier_plans(self.reader, source, self.current, self.model.folder.head())
            trainer.earlier = [as_update([plan], source, classes) for plan, classes in again]
        trainer.learner.fetch()
        return trainer

    def _eval_sets(self, learner: Learner) -> EvalSets | None:
        """The rows for the report. Refuses a limit on losses that no row could show."""
        if not self.options.report:
            return None
        past, plans, source = self.planner.past, self.planner.plans, self.cohort.source
        steps = [class_history(past)[-1] if past else Classes()]
        for plan in plans:
            steps.append(plan.after(steps[-1]))
        updates = self.current.updates if self.current else []
        ledger = ledger_of(updates)
        hashes = {each for u in updates for key in u.train for each in stored_hashes(u, key)}
        for plan in plans:
            ledger["train"] += map(source.identity, plan.train)
            ledger["val"] += map(source.identity, plan.val)
            hashes.update(each for row in plan.train for each in hashes_of(source, row))
        taught: list[UpdateRecord | Plan] = [*past, *plans]
        by_patient = {each.task for each in taught if each.by_patient}
        sets = EvalSets(steps[-1], ledger, hashes, by_patient, self.consent)
        for rows in {**_others(self.reader, self.found, steps[-1]), **self.found}.values():
            sets.add_own(rows, source)
        layouts = [(each.task, each.columns) for each in taught]
        tables = named_tables(self.options.check_on)
        sets.add_tables(tables, layouts, self.cohort.beside, self.options.slide_table)
        old = self.current.classes() if self.current else steps[-2]
        retaught = [plan.task for plan in plans] if self.current else []
        # A new task that only joins a group changes no old answer, so there is nothing to guard.
        joining = (steps[-1].tasks.index(p.task) not in steps[-1].routed for p in plans)
        harmless = learner.independent and all(joining) and not {*retaught} & {*old.tasks}
        if self.gate.is_set and old and not (harmless or sets.can_guard(old, retaught)):
            raise HistoclError(
                f"`max_drop=` cannot check any old task: {listing(old.tasks, 20)}. Give their test"
                " rows with `check_on=`, or leave out `max_drop=`."
            )
        return sets

    def _teach(self, trainer: Trainer, comparison: Comparison | None) -> list[int]:
        folder, source, plans = self.model.folder, self.cohort.source, self.planner.plans
        current, versions = self.current, []
        for place, plan in enumerate(plans):
            _announce(plan, source.noun)
            pupil = trainer.untrained() if self.choices.replace else trainer
            changed = pupil.teach([plan], source, folder.next_number())
            record = pupil.updates[-1] = _with_held_out(pupil.updates[-1], trainer, comparison)
            if pupil is not trainer:
                trainer = trainer.with_tasks({plan.task: pupil})
            report = comparison.after(trainer.predictor()) if comparison else None
            if report and report["unchecked"]:
                log.warning(
                    "%s: the effect on %s could not be checked. `check_on=` takes old test rows.",
                    plan.task,
                    listing(report["unchecked"], 20),
                )
            change = Change(action="replace", task=plan.task, created=now())
            how = change if self.choices.replace else changed
            current = store_version(folder, trainer, current, report, how)
            versions.append(current.version)
            log.info("%s: stored as version %d (%.0f s).", plan.task, versions[-1], record.seconds)
            if report and report["harmed"]:
                raise HeldBack(_held_back(current, report, plans[place + 1 :]), versions)
        return versions


def _others(
    reader: LabelReader, found: Mapping[str, TaskRows], classes: Classes
) -> dict[str, TaskRows]:
    """The model's other tasks in the table: by its task column, or in their own label columns."""
    if reader.names_tasks:
        names = (name for name in reader.table.by_task([], classes) if name in classes.tasks)
        return reader.read_as_learned([name for name in names if name not in found])
    taught = [classes.tasks.index(task) for task in found if task in classes.tasks]
    grouped = {classes.tasks[number] for task in taught for number in classes.grouped_with(task)}
    others = reader.read_as_learned(reader.own_columns(among=grouped - found.keys()))
    # A column that holds the new answers cannot hold an old task's as well.
    used = {answer_column(own.table.columns) for own in found.values()}
    return {
        task: own for task, own in others.items() if answer_column(own.table.columns) not in used
    }


def _with_held_out(
    record: UpdateRecord, trainer: Trainer, comparison: Comparison | None
) -> UpdateRecord:
    """The ledger also gets the rows that the report scores."""
    known = ledger_of([update for update in trainer.updates if update is not record])
    scored = comparison.scored(trainer.classes) if comparison else set()
    scored -= {*record.val.items(), *known["val"], *known["test"]}
    return record.model_copy(update={"test": dict(sorted({*record.test.items(), *scored}))})


def _announce(plan: Plan, noun: str) -> None:
    sites = {spelling_key(row.site) for row in plan.val}
    apart = sites.isdisjoint(spelling_key(row.site) for row in plan.train) and any(sites)
    drawn = " that were set aside, as no validation rows were given" if plan.drawn else ""
    where = f" (from {counted(len(sites), 'other site')})" if apart else ""
    taught = counted(len(plan.train), noun)
    log.info(
        "%s: learning from %s, validating on %d%s%s.",
        plan.task,
        taught,
        len(plan.val),
        where,
        drawn,
    )


def _held_back(version: Manifest, report: Mapping[str, Any], waiting: Sequence[Plan]) -> str:
    rest = f" Not learned: {listing((plan.task for plan in waiting), 20)}." if waiting else ""
    return (
        f"Version {version.version} is held back. {held_back(report)} Version {version.parent}"
        f" stays current. `histocl.rollback()` to {version.version} accepts it, and `max_drop=`"
        f" sets the limit.{rest}"
    )
