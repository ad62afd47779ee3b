"""A benchmark's data sets as one list of rows, each with a task and a split."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from histocl.bench.config import Config, Data, Split
from histocl.bench.data_set import DataSet
from histocl.bench.folds import draw_folds
from histocl.data.classes import Classes, spelling_key
from histocl.data.fingerprint import Fingerprint
from histocl.errors import HistoclError
from histocl.intake.cohort import Cohort
from histocl.intake.groups import Groups
from histocl.intake.labels import TaskRows
from histocl.intake.plans import Plan
from histocl.progress import log
from histocl.runtime import derive_seed
from histocl.tables.problems import Problem, settle
from histocl.tables.row_checks import leaks, near_twins, task_problems
from histocl.tables.rows import Row, tidy_name
from histocl.tables.splits import draw_patients, shuffled

_TEST_SHARE = 0.2


@dataclass(frozen=True)
class Files:
    """Where the rows' inputs lie, and how they are read. ``stamp`` changes when one of them does.

    ``features`` describes those of slides. The tasks ``by_patient`` join a patient's slides.
    """

    path: Path
    of_tiles: bool
    stamp: int
    key: str | None
    in_use: tuple[str, ...]
    by_patient: tuple[str, ...]
    features: Fingerprint | None = field(compare=False)


class Study:
    """Reads and checks the data sets, for every split and seed. Their paths start from ``root``."""

    def __init__(self, config: Config, root: Path, out: Path) -> None:
        self._config, self._sets = config, [DataSet(data, root, out) for data in config.data]
        self._said: set[str] = set()
        self._folds, self._planned = cache(self._draw_folds), cache(self._plan)
        first = config.all_splits()[0]
        cohorts = [each.read(first.given)[0] for each in self._sets]
        self._home = cohorts[0]
        if len({c.table.of_tiles or (c.source.path, c.key) for c in cohorts}) > 1:
            raise HistoclError(
                "Several data sets must all be of tiles, or all of slides with the same features."
            )
        planned = self._planned(first, config.seeds[0])[0]
        stamps = [
            cohort.source.stamp(row)
            for cohort, tasks in (each.read(first.given) for each in self._sets)
            for own in tasks.values()
            for row in filter(cohort.source.has, own.rows)
        ]
        self.files = Files(
            self._home.source.folder,
            self._home.table.of_tiles,
            derive_seed(sorted(stamps)),
            self._home.key,
            tuple(sorted({title for cohort in cohorts for title in cohort.in_use})),
            tuple(plan.task for _, _, plan in planned if plan.by_patient),
            None if self._home.table.of_tiles else self._home.compatibility.fingerprint,
        )

    def rows(self, split: Split, seed: int, column: str | None) -> tuple[list[Row], Classes]:
        """The rows, and their tasks' targets and groups.

        ``domain`` is the row's cell in ``column``, or else the name of its data set.
        """
        planned, declared = self._planned(split, seed)
        found = []
        for data, cohort, plan in planned:
            key = column and cohort.table.column(column, "the scenario's column")
            sides = {"train": _fewer(plan.train, data, seed), "val": plan.val, "test": plan.test}
            for side, row in ((side, row) for side, rows in sides.items() for row in rows):
                domain = tidy_name(row.cells[key]) if key else data.name or cohort.table.name
                name = self._name(row, cohort)
                found.append(replace(row, id=name, split=side, domain=domain, cells={}))
        settle(near_twins({row.domain for row in found}, "domains", column or "data"))
        return found, declared

    def _plan(self, split: Split, seed: int) -> tuple[list[tuple[Data, Cohort, Plan]], Classes]:
        found, declared, groups = [], Classes(), Groups([])
        drawn: dict[str, str] = {}
        targets: dict[str, str] = {}
        for each in self._sets:
            cohort, tasks = each.read(split.given)
            tasks = {task: self._split(own, split, seed, drawn) for task, own in tasks.items()}
            plans, problems = each.plan(cohort, tasks, seed)
            self._settle(problems, each.waivers)
            for plan in plans:
                found.append((each.data, cohort, plan))
                if plan.task not in targets:
                    group = _group(plan, each.data, cohort, groups)
                    declared = declared.declared(plan.task, plan.target, group)
                if targets.setdefault(plan.task, plan.target) != plan.target:
                    raise HistoclError(
                        f"{plan.task} has two targets. Give each its own name in tasks."
                    )
        if not self._home.table.of_tiles and self._sets[1:]:
            for task in targets:
                rows = [r for *_, p in found if p.task == task for r in (*p.train, *p.val, *p.test)]
                waivers = [waiver for each in self._sets for waiver in each.waivers]
                self._settle(task_problems(rows, task) + leaks(rows, task), waivers)
        return found, declared

    def _split(self, own: TaskRows, split: Split, seed: int, drawn: dict[str, str]) -> TaskRows:
        """Where there is no split, draw test patients. ``drawn`` has the earlier tasks' sides."""
        if split.by:
            folds = self._folds(split.by)
            sides = {
                case: "test" if fold == split.fold else "train" for case, fold in folds.items()
            }
        elif all(row.split is None for row in own.rows):
            log.info(
                "%s has no split, so seed %d draws a fifth of its patients to test.", own.task, seed
            )
            new = [row for row in _by_stratum(own) if spelling_key(row.case) not in drawn]
            test = draw_patients(new, _TEST_SHARE, derive_seed(seed, "test"))
            drawn |= {spelling_key(row.case): "test" if row in test else "train" for row in new}
            sides = drawn
        else:
            return own
        rows = [replace(row, split=sides.get(spelling_key(row.case), "train")) for row in own.rows]
        return replace(own, rows=rows)

    def _draw_folds(self, by: str) -> dict[str, int]:
        assert self._config.folds
        rows: list[Row] = []
        for each in self._sets:
            cohort, tasks = each.read(None)
            errors = (p for own in tasks.values() for p in own.problems if p.severity == "error")
            settle([p for p in errors if p.waiver not in each.waivers])
            present = [row for own in tasks.values() for row in _by_stratum(own)]
            # Without any file, the checks that follow give the better message.
            rows += list(filter(cohort.source.has, present)) or present
        if any(row.split for row in rows):
            log.warning("The folds by %s take all rows, and ignore the table's own split.", by)
        strata = [(row.task or "", row.label) for row in rows]
        seed = derive_seed(self._config.seeds[0], "folds")
        return draw_folds(rows, strata, self._config.folds.count, by, seed)

    def _settle(self, problems: Iterable[Problem], waivers: Sequence[str]) -> None:
        """Each split would repeat the table's warnings, with other counts."""
        new = [problem for problem in problems if _kind(problem) not in self._said]
        settle(new, waivers)
        self._said.update(map(_kind, new))

    def _name(self, row: Row, cohort: Cohort) -> str:
        """A tile's path starts from the first data set's folder."""
        if not cohort.table.of_tiles:
            return row.id
        return os.path.relpath(cohort.table.folder.resolve() / row.id, self.files.path.resolve())


def _kind(problem: Problem) -> str:
    """An error's message, or a warning's first sentence without its counts."""
    if problem.severity == "error":
        return problem.message
    return re.sub(r" \d+\b", "", problem.message.partition(". ")[0])


def _by_stratum(own: TaskRows) -> list[Row]:
    """The rows that have an answer, with their stratum as the label."""
    rows = [row for row in own.rows if row.label]
    strata = own.target.strata(rows) if rows else []
    return [replace(row, label=stratum) for row, stratum in zip(rows, strata, strict=True)]


def _group(plan: Plan, data: Data, cohort: Cohort, groups: Groups) -> str | None:
    """As stated, or else that of the same slides in this data set or an earlier one."""
    slides = [(row.id, cohort.source.digest(row)) for row in (*plan.train, *plan.val)]
    group = groups.named(data.group) if data.group else groups.to_join(slides)
    groups.add(plan.task, group, (digest for _, digest in slides))
    return group


def _fewer(train: Sequence[Row], data: Data, seed: int) -> list[Row]:
    """Subsample the training rows of each class."""
    most = data.per_class or len(train)
    if data.equal_classes:
        most = min([most, *Counter(row.label for row in train).values()])
    seen: Counter[str] = Counter()
    dropped = set()
    for row in shuffled(train, derive_seed(seed, "fewer")):
        seen[row.label] += 1
        if seen[row.label] > most:
            dropped.add(row)
    return [row for row in train if row not in dropped]
