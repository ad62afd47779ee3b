"""Turning a table into updates, and finding all that is wrong with them before any training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from histocl.base.errors import UsageError, counted, listing
from histocl.data.classes import CLASS, Classes
from histocl.data.problems import Problem, error, warning
from histocl.data.tables.row_checks import leaks
from histocl.ops.intake import update_checks
from histocl.ops.intake.cohort import Cohort
from histocl.ops.intake.confounding import site_confounding
from histocl.ops.intake.groups import Groups
from histocl.ops.intake.labels import TaskRows
from histocl.ops.intake.plans import Plan, contribution, digest_of
from histocl.scoring.operating_points import OperatingPoint
from histocl.store.manifest import UpdateRecord, class_history, ledger_of, updates_of


@dataclass(frozen=True, kw_only=True)
class TaskChoices:
    """How the user wants tasks taught. What is not chosen stays as a task has it."""

    replace: bool = False
    group: str | None = None
    by_patient: bool = False
    operating_point: OperatingPoint | None = None


class Planner:
    """Plans updates for a model that holds the ``past`` ones. It changes nothing and says nothing.

    ``problems`` gathers what is wrong, and ``notes`` what the user should hear if the work goes on.
    An ``independent`` model's draw of validation rows heeds no other task, and one that
    ``validates_values`` has them drawn for a task of values too.
    """

    def __init__(
        self,
        cohort: Cohort,
        past: Sequence[UpdateRecord],
        seed: int,
        independent: bool,
        choices: TaskChoices,
        validates_values: bool = True,
    ) -> None:
        self._validates_values = validates_values
        self._cohort, self._past, self._seed = cohort, list(past), seed
        self._independent, self._choices = independent, choices
        self._latest = {update.task: update for update in past}
        self._replaced: list[UpdateRecord] = []
        self.plans: list[Plan] = []
        self.problems: list[Problem] = []
        self.notes: list[str] = []

    def plan(self, tasks: Mapping[str, TaskRows], strict: bool = True) -> None:
        """An update for each task that has something new, in order.

        The plans leave out the rows that a waiver would. Unless ``strict``, a task may have test
        rows alone.
        """
        if self._choices.replace:
            known = class_history(self._past)[-1] if self._past else Classes()
            for task in tasks:
                known.require_task(task)
                self._cohort.compatibility.scales.pop(task, None)
            self._replaced = [update for update in self._past if update.task in tasks]
            self._past = [update for update in self._past if update.task not in tasks]
        self._groups = Groups(self._past)
        for found in tasks.values():
            self.problems += found.problems + leaks(found.rows, found.task)
            if plan := self._plan(found, strict):
                self.plans.append(plan)
        self.problems += self._cohort.compatibility.doubts
        self.problems += update_checks.over_limits(self._past, self.plans)

    @property
    def past(self) -> list[UpdateRecord]:
        """The earlier updates, less those of the tasks that are replaced."""
        return self._past

    def _plan(self, found: TaskRows, strict: bool) -> Plan | None:
        task, source, own = found.task, self._cohort.source, updates_of(self._past, found.task)
        usable, problems = self._cohort.complete(found.rows, task, ("train", "val"))
        self.problems += problems
        to_learn = strict or any(row.split != "test" for row in found.rows)
        if to_learn and source.exists and all(row.split == "val" for row in usable):
            message = f"{task} has no training rows to learn from."
            self.problems.append(error(message, "Add some, or pick other tasks with `tasks=`.", []))
        elif not to_learn:
            message = f"{task} has test rows alone, so it can be evaluated but not learned."
            self.problems.append(warning(message))
        usable, problems = update_checks.unlearned(usable, task, source, own)
        self.problems += problems
        if not (train := [row for row in usable if row.split != "val"]):
            return None
        before = class_history(own)[-1] if own else Classes()
        columns, key = found.table.columns, self._cohort.key
        plan = Plan(task, train, target=found.target.name, columns=columns, feature_key=key)
        if too_many := update_checks.over_limits(own, [plan]):  # before any file is read
            self.problems += too_many
            return None
        after = plan.after(before)
        val = [r for r in usable if r.split == "val" and after.find(task, r.label) is not None]
        unfit = source.inspect([*train, *val], task)
        self.problems += unfit
        plan = self._as_chosen(
            replace(plan, val=val, test=[row for row in found.rows if row.split == "test"]), after
        )
        if self._validates_values or plan.target == CLASS:
            plan, problems = plan.with_validation(source, self._seed, self._ledger(task))
            self.problems += problems
        labelled = [row for row in found.rows if row.label and row.split != "test"]
        self.problems += [
            *found.target.doubts(plan.train, task, first=not own),
            *update_checks.thin_classes(plan, found.rows, before),
            *update_checks.split_patients(plan, found.rows, own),
            *update_checks.former_labels(plan, before, own),
            *update_checks.discarded(plan, source, updates_of(self._replaced, task)),
            *site_confounding(labelled, found.target.strata(labelled), task),
        ]
        if self._choices.operating_point or self._choices.replace:
            self.problems += update_checks.unsupported_point(plan)
        if not any(problem.severity == "error" for problem in unfit):
            self.problems += update_checks.contributed(plan, source, own)
        return plan

    def _ledger(self, task: str) -> dict[str, list[tuple[str, str]]]:
        """Who stands on which side already, as far as this task's draw must heed it."""
        met = ledger_of(updates_of(self._past, task if self._independent else None))
        for plan in [] if self._independent else self.plans:
            met["train"] += map(self._cohort.source.identity, plan.train)
            met["val"] += map(self._cohort.source.identity, plan.val)
        return met

    def _as_chosen(self, plan: Plan, classes: Classes) -> Plan:
        chosen, last = self._choices, self._latest.get(plan.task)
        by_patient = chosen.by_patient or bool(last and last.by_patient)
        if last and not chosen.replace and by_patient != last.by_patient:
            remedy = "Leave out `by_patient=True`, or teach it afresh with `replace=True`."
            self.problems.append(error(f"{plan.task} was taught slide by slide.", remedy, []))
        if by_patient and self._cohort.table.of_tiles:
            raise UsageError(
                "`by_patient=True` joins a patient's slides, but these rows are tiles."
            )
        point = chosen.operating_point or (last.operating_point if last else None)
        if point and chosen.replace:
            point = point.model_copy(update={"threshold": None})
        elif point and last and last.operating_point and last.operating_point.is_for(point):
            point = last.operating_point  # the same wish again is no reason to lose its threshold
        if point:
            point, problems = update_checks.fitting_point(
                point, plan.task, classes, asked=bool(chosen.operating_point)
            )
            self.problems += problems
        stated = chosen.group is not None or bool(last and last.group_stated)
        plan = replace(plan, by_patient=by_patient, operating_point=point)
        return replace(plan, group=self._group(plan), group_stated=stated)

    def _group(self, plan: Plan) -> str | None:
        task, source, last = plan.task, self._cohort.source, self._latest.get(plan.task)
        slides = [(source.identity(r)[0], digest_of(source, r)) for r in (*plan.train, *plan.val)]
        group, stated = last.group if last else None, self._choices.group is not None
        if self._choices.group is not None:
            group = self._groups.named(self._choices.group)
            if last and not self._choices.replace and group != (last.group or task):
                message = f"{task} is in the group {last.group or task}."
                remedy = "Leave out `group=`, or teach it afresh with `replace=True`."
                self.problems.append(error(message, remedy, []))
        elif not last and task in self._groups:
            self.notes.append(f"{task} joins the group of that name. `group=` can name another.")
        elif not last and (group := self._groups.to_join(slides, contribution(source, plan))):
            self.notes.append(
                f"{task} joins the group {group}, as they are asked of the same slides. Every task"
                f" of a group answers. To keep it apart, pass `group='{task}'`."
            )
        for other, names in self._groups.shared(slides).items():
            if other != (group or task) and not stated:
                message = (
                    f"{task}: the group {other} has learned {counted(len(names), source.noun)} of"
                    f" these: {listing(names)}. Tell the task when you predict, since the same"
                    " input now belongs to two groups."
                )
                self.problems.append(warning(message, names))
        self._groups.add(task, group, (digest for _, digest in slides))
        return group
