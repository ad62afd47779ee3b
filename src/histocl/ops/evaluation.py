"""`evaluate`: score a model on a table's test rows."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from histocl.base.errors import HistoclError, counted, listing
from histocl.base.progress import log
from histocl.data.classes import spelling_key
from histocl.data.problems import ALLOW_LEAKS, Problem, error, settle, warning
from histocl.data.tables.rows import Row, tidy_value
from histocl.methods.learner import Learner
from histocl.ops.intake.cohort import Cohort
from histocl.ops.intake.labels import LabelReader, TableInput, TaskRows
from histocl.ops.intake.leakage import learned_rows
from histocl.ops.intake.plans import examples_of
from histocl.ops.intake.shifts import shifts
from histocl.ops.intake.sources import Source
from histocl.ops.intake.update_checks import disagreeing
from histocl.ops.joining import Inputs
from histocl.ops.opened import OpenModel
from histocl.scoring.evaluations import ScoredTask
from histocl.scoring.predictions import score_examples
from histocl.scoring.predictor import Predictor
from histocl.store.manifest import Manifest, UpdateRecord, updates_of

_MOST_VALUES = 500
_UNKNOWN = "unknown"


@dataclass(frozen=True)
class Evaluated:
    """A version's answers for each task's test rows. ``about`` names the model, table and noun.

    ``left_out`` counts the rows that were not scored, because their task has learned them.
    """

    version: int
    predictor: Predictor
    tasks: dict[str, ScoredTask]
    left_out: dict[str, int]
    about: dict[str, str]
    notes: list[str]


def score_table(
    model: OpenModel,
    table: TableInput,
    inputs: Inputs,
    tasks: Sequence[str],
    by: Sequence[str],
    waivers: Collection[str],
    version: int | None,
) -> Evaluated:
    """Check all rows, then answer them. ``by`` are the columns by which scores are to be split."""
    manifest = model.folder.require(version)
    predictor, reader = model.predictor(manifest), LabelReader(table, manifest)
    classes, found = predictor.classes, _tasks(reader, tasks, manifest)
    inputs = inputs.for_tasks(manifest, [own.task for own in found])
    cohort = inputs.join(reader.table, model, manifest)
    keys = {column: reader.table.column(column, "`by=`") for column in by}
    chosen, problems = _test_rows(cohort, found, manifest, predictor.learner)
    learned = {
        task: set(learned_rows(cohort.source, rows, _seen_by(task, manifest, predictor.learner)))
        for task, rows in chosen.items()
    }
    problems += _leaks(chosen, learned, cohort.source, manifest, ALLOW_LEAKS in waivers)
    if ALLOW_LEAKS not in waivers:
        chosen = {t: left for t, own in chosen.items() if (left := _without(own, learned[t]))}
    cells = {column: _values(chosen, key, column) for column, key in keys.items()}
    settle(problems, waivers)
    if not chosen:
        raise HistoclError(
            f"{reader.table.name}: no test row has a task and a label that the model knows. Its"
            f" tasks are: {listing(classes.tasks, 20)}."
        )
    scored, source = {}, cohort.source
    for task, rows in chosen.items():
        by_patient = manifest.latest()[task].by_patient
        examples = examples_of(source, rows, task, classes, by_patient)
        behind = defaultdict(list)
        for row in rows:
            behind[source.identity(row)[by_patient]].append(row)
        # Copies of a tile share an id, and each has its own example.
        owns = [behind[e.id] if by_patient else [behind[e.id].pop(0)] for e in examples]
        scored[task] = ScoredTask(
            [own[0].case if by_patient else own[0].id for own in owns],
            *score_examples(predictor, examples, classes, f"{task}: scoring"),
            {
                column: [" and ".join(sorted({values[row] for row in own})) for own in owns]
                for column, values in cells.items()
            },
            [not learned[task].isdisjoint(own) for own in owns],
        )
    name = model.folder.path.resolve().name
    about = {"model": name, "table": reader.table.name, "noun": source.noun}
    notes = [problem.message for problem in dict.fromkeys(problems)]
    left_out = {t: len(own) for t, own in learned.items() if own and ALLOW_LEAKS not in waivers}
    return Evaluated(manifest.version, predictor, scored, left_out, about, notes)


def _tasks(reader: LabelReader, names: Sequence[str], manifest: Manifest) -> list[TaskRows]:
    """The rows of the tasks to score, in the order in which the model learned the tasks."""
    classes = manifest.classes()
    for name in names:
        classes.require_task(name)
    if not names and not reader.names_tasks:
        names = classes.tasks if len(classes.tasks) == 1 else reader.own_columns()
        if others := [task for task in classes.tasks if names and task not in names]:
            log.warning("Not scored, for want of a column of their own: %s.", listing(others, 20))
    elif not names:
        listed = reader.table.by_task([], classes)
        if unknown := [task for task in listed if task not in classes.tasks]:
            log.info(
                "Not scored, because the model has not learned them: %s.", listing(unknown, 20)
            )
        if not (names := [task for task in listed if task in classes.tasks]):
            return []
    found = reader.read(names)
    return [found[task] for task in classes.tasks if task in found]


def _test_rows(
    cohort: Cohort, tasks: Sequence[TaskRows], manifest: Manifest, learner: Learner
) -> tuple[dict[str, list[Row]], list[Problem]]:
    classes, source, chosen = manifest.classes(), cohort.source, {}
    problems: list[Problem] = []
    for found in tasks:
        task = found.task
        rows, more = cohort.complete(found.rows, task, ("test",))
        problems += found.problems + more
        if strange := [row.label for row in rows if classes.find(task, row.label) is None]:
            what = f"{counted(len(strange), 'row')} whose label the model has not learned"
            problems.append(
                warning(f"{task}: leaving out {what}: {listing(sorted(set(strange)))}.")
            )
        if not (rows := [row for row in rows if classes.find(task, row.label) is not None]):
            problems.append(warning(f"{task}: there are no test rows to score."))
            continue
        chosen[task] = rows
        problems += source.inspect(rows, task)
        problems += shifts(rows, task, source, manifest.updates, manifest, learner)
        if manifest.latest()[task].by_patient:
            problems += disagreeing(rows, task)
    if manifest.exported:
        problems.append(warning("An export cannot tell whether it was trained on these patients."))
    elif any(update.anonymous for update in manifest.updates):
        problems.append(warning("Merged exports name no patients, so these may be among them."))
    return chosen, problems + cohort.compatibility.doubts


def _seen_by(task: str, manifest: Manifest, learner: Learner) -> list[UpdateRecord]:
    """The updates that shaped a task's answers. Where tasks share a network, all did."""
    return updates_of(manifest.updates, task if learner.independent else None)


def _without(rows: Sequence[Row], others: Collection[Row]) -> list[Row]:
    return [row for row in rows if row not in others]


def _leaks(
    chosen: Mapping[str, Sequence[Row]],
    learned: Mapping[str, Collection[Row]],
    source: Source,
    manifest: Manifest,
    allowed: bool,
) -> list[Problem]:
    """What is said of the ``learned`` rows. It is an error if no others remain."""
    problems, several_groups = [], len(manifest.classes().routed) > 1
    for task, rows in chosen.items():
        if cases := sorted({row.case for row in learned[task]}):
            what = (
                f"{len(learned[task])} of {counted(len(rows), 'row')}, whose patient or"
                f" {source.noun} the model has learned: {listing(cases)}"
            )
            done = "the scores are inflated by" if allowed else "left out"
            problems.append(warning(f"{task}: {done} {what}.", cases))
        rest = _without(rows, learned[task]) if several_groups else []
        if cases := sorted(
            {r.case for r in learned_rows(source, rest, manifest.updates, ["train"])}
        ):
            message = (
                f"{task}: another task was trained on {counted(len(cases), 'patient')} of these,"
                f" which can flatter the scores with no task told: {listing(cases)}."
            )
            problems.append(warning(message, cases))
    if chosen and not allowed and all(len(learned[t]) == len(set(chosen[t])) for t in chosen):
        message = (
            f"The model has learned the patient or the {source.noun} of every row of"
            f" {listing(chosen, 20)}, so their scores would be inflated by a leak."
        )
        problems.append(error(message, "Evaluate it on other patients.", [], ALLOW_LEAKS))
    return problems


def _values(chosen: Mapping[str, Sequence[Row]], key: str, column: str) -> dict[Row, str]:
    """Each row's cell in a column, with one spelling for each value."""
    cells = {row: tidy_value(row.cells[key]) or _UNKNOWN for own in chosen.values() for row in own}
    spelled = {spelling_key(value): value for value in sorted(set(cells.values()), reverse=True)}
    if len(spelled) > _MOST_VALUES:
        raise HistoclError(
            f"The column {column} has {len(spelled):,} values, and `by=` takes up to"
            f" {_MOST_VALUES}. Put them into groups first."
        )
    return {row: spelled[spelling_key(value)] for row, value in cells.items()}
