"""Turning a table into updates, and finding all that is wrong with them before any training."""

import secrets
from collections.abc import Mapping
from dataclasses import replace

from histocl.base.errors import UsageError, counted, listing
from histocl.data.classes import spelling_key
from histocl.data.problems import Problem, error, warning
from histocl.data.tables.row_checks import leaks
from histocl.data.tables.rows import Row
from histocl.methods.learner import Learner
from histocl.ops.intake import update_checks
from histocl.ops.intake.class_roles import unapplied_roles, unused_roles, with_normal, with_order
from histocl.ops.intake.cohort import Cohort
from histocl.ops.intake.groups import Groups
from histocl.ops.intake.labels import TaskRows
from histocl.ops.intake.plans import Plan, known_rows, rows_at_hand
from histocl.ops.intake.points import unsupported_point, with_point
from histocl.ops.options import LearnOptions
from histocl.scoring.decisions import checked_max_error
from histocl.scoring.operating_points import wanted_point
from histocl.store.task import Task, Tasks, classes_of, in_order


class Planner:
    """Plans updates for a model that has the ``current`` tasks. It changes and says nothing.

    ``past`` are those less the ones that are replaced, and ``tasks`` all as they will be after the
    ``plans``. ``problems`` gathers what is wrong, and ``notes`` what the user should hear if the
    work goes on. ``retuned`` are the tasks with nothing to learn, but a new operating point or
    allowed error. Without a ``learner``, the plans suit every method.
    """

    def __init__(
        self,
        cohort: Cohort,
        current: Tasks,
        options: LearnOptions,
        seed: int,
        learner: Learner | None,
    ) -> None:
        self._cohort, self._current, self._options = cohort, current, options
        self._seed, self._learner = seed, learner
        self._point = wanted_point(options.positive, options.sensitivity, options.specificity)
        self._cross_fits = bool(learner and learner.cross_fits)
        self._max_error = (
            None if options.max_error is None else checked_max_error(options.max_error)
        )
        self.retuned: list[Task] = []
        self.past, self.tasks = dict(current), dict(current)
        self.plans: list[Plan] = []
        self.problems: list[Problem] = []
        self.notes: list[str] = []

    def plan(self, tasks: Mapping[str, TaskRows], strict: bool = True) -> None:
        """An update for each task that has something new, in order.

        The plans leave out the rows that a waiver would. Unless ``strict``, a task may have test
        rows alone.
        """
        for name in tasks if self._options.replace else ():
            classes_of(self._current.values()).require_task(name)
            self._cohort.compatibility.scales.pop(name, None)
            del self.past[name], self.tasks[name]
        for found in tasks.values():
            self.problems += found.problems + leaks(found.rows, found.task)
            self._plan(found, strict)
        # A task that has learned files without an encoder's name has had that warning.
        earlier = (self.past[name].updates if name in self.past else () for name in tasks)
        said = all(any(u.features and not u.features.encoder for u in own) for own in earlier)
        known = any(
            u.features and u.features.encoder for t in self.past.values() for u in t.updates
        )
        self.problems += [] if said and known else self._cohort.compatibility.doubts

    def _plan(self, found: TaskRows, strict: bool) -> None:
        name, source, before = found.task, self._cohort.source, self.past.get(found.task)
        usable, problems = self._cohort.complete(found.rows, name, ("train", "val"))
        self.problems += problems
        to_learn = strict or any(row.split != "test" for row in found.rows)
        if to_learn and source.exists and all(row.split == "val" for row in usable):
            message = f"{name} has no training rows to learn from."
            self.problems.append(error(message, "Add some, or pick other tasks with `tasks=`.", []))
        elif not to_learn:
            message = f"{name} has test rows alone, so it can be evaluated but not learned."
            self.problems.append(warning(message))
        if before:
            usable, problems = update_checks.unlearned(usable, before, source, not self._cross_fits)
            self.problems += problems
        if not (train := [row for row in usable if row.split != "val"]):
            if before and (task := self._wished(before, before)) != before:
                self.problems += unsupported_point(task, [], self._cross_fits)
                self.retuned.append(task)
            if before:
                self.problems += update_checks.idle_validation(usable, before, source)
                self.problems += unapplied_roles(before, found.rows, self._options)
            return
        task = self._task(found, train)
        if too_many := update_checks.over_limits([*{**self.tasks, name: task}.values()]):
            self.problems += too_many  # before any file is read
            return
        val = known_rows([row for row in usable if row.split == "val"], task)
        if self._cross_fits:
            val += self._unrecorded(task, usable)
        test = [row for row in found.rows if row.split == "test"]
        self.problems += source.inspect([*train, *val], name)
        plan = Plan(task, train, val, test, step=self._step(name))
        plan = replace(plan, task=replace(task, group=self._group(plan)))
        if not self._cross_fits:
            shared = self._learner and not self._learner.independent
            earlier = [*self.tasks.values()] if shared else [task]
            plan, problems = plan.with_validation(source, self._seed, earlier)
            self.problems += problems
        labelled = [row for row in found.rows if row.label and row.split != "test"]
        self.problems += [
            *found.target.doubts(plan.train, name, first=not before),
            *update_checks.doubtful_labels(plan, found.rows, not self._cross_fits),
            *update_checks.split_patients(plan, found.rows),
            *update_checks.new_confounding(labelled, task, found.target),
            *update_checks.contributed(plan, source),
        ]
        if self._options.replace:
            self.problems += update_checks.discarded(plan, source, self._current[name])
        if self._point or self._options.replace:
            rows = plan.rows if self._cross_fits else plan.val
            self.problems += unsupported_point(plan.task, rows, self._cross_fits)
        self.plans.append(plan)
        self.tasks[name] = plan.recorded(source)

    def _task(self, found: TaskRows, train: list[Row]) -> Task:
        """The task as the user wants it. What is not chosen stays as it was."""
        name, options = found.task, self._options
        old = self._current.get(name) or Task(id=self._new_id(name), name=name, group=name)
        kept = {key: getattr(old, key) for key in ("id", "group", "group_stated", "ancestors")}
        task = self.past.get(name) or Task(name=name, **kept)
        if options.by_patient and task.updates and not old.by_patient:
            remedy = "Leave out `by_patient=True`, or teach it afresh with `replace=True`."
            self.problems.append(error(f"{name} was taught slide by slide.", remedy, []))
        if options.by_patient and self._cohort.table.of_tiles:
            raise UsageError(
                "`by_patient=True` joins a patient's slides, but these rows are tiles."
            )
        new = {row.label for row in train} - {row.label for row in known_rows(train, task)}
        columns = replace(found.table.columns, sheet=None)
        task = replace(
            task,
            target=found.target.name,
            labels=(*task.labels, *sorted(new, key=spelling_key)),
            columns=(*(each for each in task.columns if each != columns), columns),
            by_patient=options.by_patient or old.by_patient,
            group_stated=options.group is not None or old.group_stated,
        )
        task, problems = with_order(task, old, found.rows, options)
        task, more = with_normal(task, old, options)
        unused = unused_roles(task, options, self._learner) if self._learner else []
        self.problems += problems + more + unused
        return self._wished(task, old)

    def _wished(self, task: Task, old: Task) -> Task:
        """With the operating point and the allowed error that are given, or else the old ones."""
        wish, point = self._point, old.operating_point
        if wish and point and point.pinned:
            if not point.is_for(wish):
                message = (
                    f"{task.name} keeps its pinned threshold, in place of the {wish.measure} that"
                    " you give. To release it, ask `histocl.threshold()` for that figure."
                )
                self.problems.append(warning(message))
            wish = None
        if point := wish or point:
            task, problems = with_point(task, point, asked=bool(wish))
            self.problems += problems
        return replace(task, max_error=self._max_error or old.max_error)

    def _unrecorded(self, task: Task, usable: list[Row]) -> list[Row]:
        """The validation rows from before a task had a track record, if their files are at hand."""
        source, head = self._cohort.source, self._cohort.model.folder.head()
        older = tuple(u for u in task.updates if not u.record and u.entries("val"))
        if not older:
            return []
        cases = {source.identity(row)[1] for row in usable} | {row.case for row in task.record}
        cases |= {entry.case for entry in task.entries("train")}
        rows = rows_at_hand(replace(task, updates=older), source)
        keys = set(map(spelling_key, cases))
        return [
            r for r in rows if spelling_key(r.case) not in keys and not head.has_forgotten(r.case)
        ]

    def _new_id(self, name: str) -> str:
        """A task that is dropped and taught again has its old id, so that a merge knows it."""
        former = self._cohort.model.folder.head().task_ids.get(spelling_key(name))
        taken = {task.id for task in (*self._current.values(), *self.tasks.values())}
        return former if former and former not in taken else secrets.token_hex(8)

    def _step(self, name: str) -> int:
        """A replaced task keeps its place in the order."""
        if self._options.replace:
            return self._current[name].updates[0].step
        return max((update.step + 1 for _, update in in_order(self.tasks.values())), default=0)

    def _group(self, plan: Plan) -> str:
        name, group, stated = plan.task.name, plan.task.group, self._options.group
        groups, updates = Groups(self.tasks.values()), plan.recorded(self._cohort.source).updates
        if stated is not None:
            if plan.task.updates and groups.named(stated) != group:
                remedy = "Leave out `group=`, or teach it afresh with `replace=True`."
                self.problems.append(error(f"{name} is in the group {group}.", remedy, []))
            return groups.named(stated)
        if name not in self._current and name in groups.slides:
            self.notes.append(f"{name} joins the group of that name. `group=` can name another.")
        elif name not in self._current and (found := groups.to_join(updates)):
            group = found
            self.notes.append(
                f"{name} joins the group {group}, as they are asked of the same slides. Every task"
                f" of a group answers. To keep it apart, pass `group='{name}'`."
            )
        for other, ids in groups.shared(updates[-1:]).items():
            if other != group:
                message = (
                    f"{name}: the group {other} has learned"
                    f" {counted(len(ids), self._cohort.source.noun)} of these: {listing(ids)}. Tell"
                    " the task when you predict, since the same input now belongs to two groups."
                )
                self.problems.append(warning(message, ids))
        return group
