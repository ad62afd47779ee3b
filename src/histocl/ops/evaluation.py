"""`evaluate`: score a model on a table's test rows, as figures, a table of rows and a page."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from os.path import realpath
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from histocl.base.errors import HistoclError, UsageError, counted, listing
from histocl.base.progress import log
from histocl.base.writing import refuse_foreign, write_text
from histocl.data.classes import spelling_key
from histocl.data.paths import as_list
from histocl.data.problems import (
    ALLOW_LEAKS,
    Problem,
    by_harm,
    error,
    raise_or_warn,
    waivers_of,
    warning,
)
from histocl.data.tables.rows import Row, tidy_name, tidy_value
from histocl.data.tables.write import refuse_other_file, write_csv
from histocl.data.targets import ValueTarget, find_target
from histocl.data.targets.survival import time_unit
from histocl.ops.intake.cohort import Cohort
from histocl.ops.intake.labels import LabelReader, TaskRows
from histocl.ops.intake.leakage import learned_rows
from histocl.ops.intake.plans import examples_of, known_rows
from histocl.ops.intake.shifts import shifts
from histocl.ops.intake.update_checks import disagreeing
from histocl.ops.kept_evaluations import keep_evaluation
from histocl.ops.opened import OpenModel
from histocl.ops.options import EvaluateOptions
from histocl.scoring.answers import MODES, Answers, ByMode, only
from histocl.scoring.metrics import SMALL, calibration_error, mean_of_defined
from histocl.scoring.scorecards import acceptance, accepted, scorecard
from histocl.store.manifest import now

if TYPE_CHECKING:
    from pandas import DataFrame

_COLUMNS = ("slide_id", "case_id", "task", "truth", "answer", "probability")
_MOST_VALUES = 500


class Evaluation(dict[str, Any]):
    """An evaluation's figures, as the command prints them in JSON."""

    table: list[list[object]]

    @cached_property
    def rows(self) -> "DataFrame":
        """Each row that was scored, with its truth, its answers and their probabilities."""
        import pandas as pd

        return pd.DataFrame(self.table[1:], columns=self.table[0])


class Evaluator:
    """One call of `evaluate`. It checks all rows and files before it answers any.

    For each task, ``answers`` has its answers, ``cells`` their values in each column of ``by``, and
    ``leaked`` whether the task has learned them. ``left_out`` counts the rows not scored for that.
    """

    def __init__(self, model: OpenModel, options: EvaluateOptions) -> None:
        self.model, self.options = model, options
        self.answers: dict[str, ByMode] = {}
        self.cells: dict[str, dict[str, list[str]]] = {}
        self.leaked: dict[str, list[bool]] = {}
        self.left_out: dict[str, int] = {}

    def run(self) -> Evaluation:
        """Also writes the files that were asked for."""
        out, page = (
            None if p is None else Path(p) for p in (self.options.out, self.options.report)
        )
        if out and page and realpath(out) == realpath(page):
            raise UsageError("`out=` and `report=` name the same file. Name two.")
        refuse_other_file(out, _COLUMNS)
        refuse_foreign([page] if page else [])
        if self.options.keep is not None and not tidy_name(str(self.options.keep)):
            raise UsageError("`keep=` needs a name for the card, such as that of the cohort.")
        self.manifest = self.model.folder.require(self.options.version)
        self.predictor = self.model.predictor(self.manifest)
        reader = LabelReader(self.options, self.manifest.tasks)
        found = reader.read_to_score(as_list(self.options.tasks))
        self.cohort = Cohort(reader.table, self.options, self.model, self.manifest, found)
        self.time_units = {
            name: time_unit(own.table.columns.time)
            for name, own in found.items()
            if own.table.columns.time and "time" in own.target.columns
        }
        warnings = by_harm(self._answer(found))
        evaluation = self._figures(self.options.predictive_values)
        if self.options.keep is not None:
            keep_evaluation(
                self.model, self.manifest, evaluation, tidy_name(str(self.options.keep))
            )
        rows = [row for task in self.answers for row in self._rows(task)]
        header = list(dict.fromkeys([*_COLUMNS, *(column for row in rows for column in row)]))
        evaluation.table = [[*header], *([row.get(column) for column in header] for row in rows)]
        if out:
            write_csv(out.resolve(), evaluation.table)
            log.info("Wrote %s to %s.", counted(len(rows), "row"), out)
        if page:
            from histocl.report.evaluation_page import evaluation_page

            name, noun = self.model.folder.path.resolve().name, self.cohort.source.noun
            about = {"model": name, "table": reader.table.name, "noun": noun, "created": now()}
            shown = evaluation if self.options.predictive_values else self._figures(in_depth=True)
            write_text(page, evaluation_page(shown, self.answers, self.predictor, about, warnings))
        return evaluation

    def _answer(self, found: Mapping[str, TaskRows]) -> list[Problem]:
        table, source, tasks = self.cohort.table, self.cohort.source, self.manifest.tasks
        keys = {column: table.column(column, "`by=`") for column in as_list(self.options.by)}
        chosen, problems = self._test_rows(found)
        shared = not self.predictor.learner.independent  # then every task shaped every answer
        learned = {
            name: learned_rows(source, rows, [*tasks.values()] if shared else [tasks[name]])
            for name, rows in chosen.items()
        }
        problems += self._leaks(chosen, learned)
        if not self.options.allow_leaks:
            self.left_out = {name: len(own) for name, own in learned.items() if own}
            chosen = {t: [row for row in own if row not in learned[t]] for t, own in chosen.items()}
        cells = {column: _values(chosen, key, column) for column, key in keys.items()}
        raise_or_warn(problems, waivers_of(self.options))
        if not any(chosen.values()):
            raise HistoclError(
                f"{table.name}: no test row has a task and a label that the model knows. Its"
                f" tasks are: {listing(tasks, 20)}."
            )
        for name, rows in (pair for pair in chosen.items() if pair[1]):
            examples, behind = (
                examples_of(source, rows, tasks[name], self.predictor.classes),
                defaultdict(list),
            )
            for row in rows:
                behind[row.case if tasks[name].by_patient else row.id].append(row)
            self.answers[name] = self.predictor.ask(examples, f"{name}: scoring")
            self.leaked[name] = [not learned[name].isdisjoint(behind[key]) for key in examples]
            self.cells[name] = {
                column: [
                    " and ".join(sorted({own[row] for row in behind[key]})) for key in examples
                ]
                for column, own in cells.items()
            }
        return problems

    def _test_rows(
        self, found: Mapping[str, TaskRows]
    ) -> tuple[dict[str, list[Row]], list[Problem]]:
        manifest, source, learner = self.manifest, self.cohort.source, self.predictor.learner
        chosen, problems = {}, list[Problem]()
        for name, own in found.items():
            task = manifest.tasks[name]
            usable, more = self.cohort.complete(own.rows, name, ["test"])
            problems += own.problems + more
            if len(rows := known_rows(usable, task)) < len(usable):
                labels = sorted({row.label for row in usable} - {row.label for row in rows})
                what = f"leaving out {counted(len(usable) - len(rows), 'row')} whose label"
                problems.append(
                    warning(f"{name}: {what} the model has not learned: {listing(labels)}.")
                )
            if not rows:
                problems.append(warning(f"{name}: there are no test rows to score."))
                continue
            chosen[name] = rows
            problems += source.inspect(rows, name)
            problems += shifts(rows, task, source, manifest.tasks, manifest, learner)
            if task.by_patient:
                problems += disagreeing(rows, name)
        if manifest.exported:
            problems.append(
                warning(
                    "An export cannot tell whether it was trained on these patients.", harm="high"
                )
            )
        elif any(update.anonymous for task in manifest.tasks.values() for update in task.updates):
            problems.append(
                warning("Merged exports name no patients, so these may be among them.", harm="high")
            )
        return chosen, problems + self.cohort.compatibility.doubts

    def _leaks(
        self, chosen: Mapping[str, Sequence[Row]], learned: Mapping[str, Collection[Row]]
    ) -> Iterator[Problem]:
        """What is said of the ``learned`` rows. It is an error if no others remain."""
        source, allowed = self.cohort.source, self.options.allow_leaks
        for task, rows in chosen.items():
            if cases := sorted({row.case for row in learned[task]}):
                yield warning(
                    f"{task}: {'the scores are inflated by' if allowed else 'left out'}"
                    f" {len(learned[task])} of {counted(len(rows), 'row')}, whose patient or"
                    f" {source.noun} the model has learned: {listing(cases)}.",
                    cases,
                    "high" if allowed else "medium",
                )
            rest = [r for r in rows if r not in learned[task] and self.predictor.classes.routed[1:]]
            others = learned_rows(source, rest, self.manifest.tasks.values(), ["train"])
            if cases := sorted({row.case for row in others}):
                yield warning(
                    f"{task}: another task was trained on {counted(len(cases), 'patient')} of"
                    f" these, which can flatter the scores with no task told: {listing(cases)}.",
                    cases,
                    "high",
                )
        if chosen and not allowed and all(len(learned[t]) == len(set(chosen[t])) for t in chosen):
            message = (
                f"The model has learned the patient or the {source.noun} of every row of"
                f" {listing(chosen, 20)}, so their scores would be inflated by a leak."
            )
            yield error(message, "Evaluate it on other patients.", [], ALLOW_LEAKS)

    def _figures(self, in_depth: bool) -> Evaluation:
        """What is not by task is over the tasks of classes, and None without any."""
        each = {task: self._of_task(task, in_depth) for task in self.answers}
        classed = [task for task, card in each.items() if "task_il" in card]
        found = Evaluation(
            version=self.manifest.version,
            tasks=each,
            calibration_error=dict.fromkeys(MODES),
            unfamiliar=dict.fromkeys(MODES),
            accepted=dict.fromkeys(MODES),
            leaked={task: sum(own) for task, own in self.leaked.items() if any(own)},
            left_out=self.left_out,
        )
        for mode in MODES:
            names = ("accuracy", "balanced_accuracy", "auroc")
            found[mode] = {n: mean_of_defined(each[t][mode][n] for t in classed) for n in names}
            if classed:
                pooled = Answers.join(self.answers[task][mode] for task in classed)
                found["calibration_error"][mode] = calibration_error(*pooled.confidence())
                found["accepted"][mode] = accepted(pooled)
                if self.predictor.learner.flags_unfamiliar:
                    found["unfamiliar"][mode] = float((pooled.strangeness > 1).mean())
        return found

    def _of_task(self, task: str, in_depth: bool) -> dict[str, Any]:
        model, both, point = self.predictor, self.answers[task], self.predictor.points[task]
        in_depth = in_depth or bool(point)
        found = scorecard(both, model, task, in_depth)
        found["accepted"] = acceptance(both, model, task)
        patients = {mode: answers.by_patient(model) for mode, answers in both.items()}
        found["by_patient"] = scorecard(patients, model, task, in_depth)
        if task in self.time_units:
            found["time_unit"] = self.time_units[task]
        if point:
            found["operating_point"] = point.model_dump()
        for column, cells in self.cells[task].items():
            groups = found.setdefault("by", {}).setdefault(column, {})
            for value in sorted(set(cells)):
                own = only(both, np.array(cells) == value)
                card = groups[value] = scorecard(own, model, task, in_depth)
                card.update(small=card["patients"] < SMALL, accepted=acceptance(own, model, task))
        return found

    def _rows(self, task: str) -> Iterator[dict[str, object]]:
        classes, (untold, told) = self.predictor.classes, self.answers[task].values()
        target, names = find_target(self.manifest.tasks[task].target), classes.answerable
        for place, name in enumerate(told.ids.tolist()):
            row: dict[str, object] = {
                "slide_id": name,
                "case_id": str(told.cases[place]),
                "task": task,
            }
            row["status"] = "unfamiliar" if told.strangeness[place] > 1 else "ok"
            row["answer_not_told"] = classes.name(untold.choices[place])
            if isinstance(target, ValueTarget):
                row |= dict(zip(target.outcome_names, told.outcomes[place].tolist(), strict=True))
                row["answer"] = float(told.values[place])
            else:
                choice, shares = int(told.choices[place]), told.probabilities[place].tolist()
                row["truth"] = names[told.truth[place]][1]
                if choice in names:
                    row |= {"answer": names[choice][1], "probability": shares[choice]}
                row |= {"/".join(pair): shares[c] for c, pair in names.items()}
                shares = untold.probabilities[place].tolist()
                row |= {"not told: " + "/".join(pair): shares[c] for c, pair in names.items()}
            for column, own in (("decision", told), ("decision_not_told", untold)):
                row[column] = "accept" if own.accepted[place] else "review"
            if not np.isnan(margin := told.margins[place]):
                row |= {
                    "low": float(told.values[place] - margin),
                    "high": float(told.values[place] + margin),
                }
            if any(self.leaked[task]):
                row["leaked"] = self.leaked[task][place]
            yield row | {f"by: {column}": own[place] for column, own in self.cells[task].items()}


def _values(chosen: Mapping[str, Sequence[Row]], key: str, column: str) -> dict[Row, str]:
    """Each row's cell in a column, with one spelling for each value."""
    cells = {row: tidy_value(row.cells[key]) or "unknown" for own in chosen.values() for row in own}
    spelled = {spelling_key(value): value for value in sorted(set(cells.values()), reverse=True)}
    if len(spelled) > _MOST_VALUES:
        raise HistoclError(
            f"The column {column} has {len(spelled):,} values, and `by=` takes up to"
            f" {_MOST_VALUES}. Put them into groups first."
        )
    return {row: spelled[spelling_key(value)] for row, value in cells.items()}
