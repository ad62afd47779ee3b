"""`evaluate`: score a model on a table's test rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from histocl.api.cohort import Cohort
from histocl.api.paths import PathLike
from histocl.data.classes import Classes
from histocl.data.columns import Columns
from histocl.data.examples import Example
from histocl.data.rows import Row
from histocl.data.tables import read_table
from histocl.errors import HistoclError, counted, listing
from histocl.learners.scoring import Scores, Verdicts, judge, mean_scores
from histocl.progress import log
from histocl.runtime import Runtime
from histocl.store.folder import ModelFolder
from histocl.store.manifest import Manifest


class TaskEvaluation(TypedDict):
    """One task's number of test rows, and its scores with the task not told and told."""

    count: int
    class_il: Scores
    task_il: Scores


class Evaluation(TypedDict):
    """``class_il`` and ``task_il`` are means over tasks. The last two entries pool all rows."""

    version: int
    class_il: Scores
    task_il: Scores
    tasks: dict[str, TaskEvaluation]
    calibration_error: dict[str, float]
    unfamiliar: dict[str, float | None]


def evaluate(
    model: PathLike,
    table: PathLike,
    *,
    features: PathLike | None = None,
    tasks: str | Sequence[str] | None = None,
    columns: Columns | None = None,
    encoder: str | None = None,
    skip_missing: bool = False,
    device: str = "auto",
    precision: str = "auto",
) -> Evaluation:
    """Score the test rows (all rows where there is no split) of the tasks that the model knows.

    The arguments are those of `learn`. Figures are fractions; an undefined one is None.
    """
    runtime = Runtime.choose(device, precision)
    folder = ModelFolder(Path(model))
    manifest = folder.require()
    classes = manifest.classes()
    cohort = Cohort(
        read_table(Path(table), columns or Columns()), features, encoder, manifest, runtime
    )
    chosen = _test_rows(
        cohort, [tasks] if isinstance(tasks, str) else tasks or [], classes, skip_missing
    )
    for task, rows in chosen.items():
        cohort.source.inspect(rows, task)
    learner = folder.open(manifest, runtime)
    untold, told = {}, {}
    for task, rows in chosen.items():
        examples = cohort.source.examples(rows, task, classes)
        _warn_of_known_cases(examples, task, manifest)
        untold[task], told[task] = judge(learner, examples, classes, f"{task}: scoring")
    each: dict[str, TaskEvaluation] = {
        task: {
            "count": len(rows),
            "class_il": untold[task].scores(),
            "task_il": told[task].scores(),
        }
        for task, rows in chosen.items()
    }
    pooled = {"class_il": Verdicts.join(untold.values()), "task_il": Verdicts.join(told.values())}
    return {
        "version": manifest.version,
        "class_il": mean_scores([scores["class_il"] for scores in each.values()]),
        "task_il": mean_scores([scores["task_il"] for scores in each.values()]),
        "tasks": each,
        "calibration_error": {mode: v.calibration_error() for mode, v in pooled.items()},
        "unfamiliar": {mode: v.unfamiliar_share() for mode, v in pooled.items()},
    }


def _test_rows(
    cohort: Cohort, names: Sequence[str], classes: Classes, skip_missing: bool
) -> dict[str, list[Row]]:
    """The rows to score, by task, in the order in which the model learned the tasks."""
    table = cohort.table
    for name in names:
        classes.require_task(name)
    if not names and table.rows[0].task is None and len(classes.tasks) == 1:
        names = classes.tasks
    groups = table.by_task(names, classes)
    if unknown := [task for task in groups if task not in classes.tasks]:
        log.info("Not scored, because the model has not learned them: %s.", listing(unknown, 20))
    chosen = {}
    for task in (task for task in classes.tasks if task in groups):
        rows = cohort.usable(groups[task], task, ("test",), skip_missing)
        if strange := [row.label for row in rows if classes.find(task, row.label) is None]:
            log.warning(
                "%s: leaving out %s whose label the model has not learned: %s.",
                task,
                counted(len(strange), "row"),
                listing(sorted(set(strange))),
            )
        if rows := [row for row in rows if classes.find(task, row.label) is not None]:
            chosen[task] = rows
        else:
            log.warning("%s: there are no test rows to score.", task)
    if not chosen:
        raise HistoclError(
            f"{table.name}: no test row has a task and a label that the model knows. Its tasks"
            f" are: {listing(classes.tasks, 20)}."
        )
    return chosen


def _warn_of_known_cases(examples: Sequence[Example], task: str, model: Manifest) -> None:
    learned = model.trained_on()
    cases = set(learned.values())
    if known := {e.case for e in examples if e.id in learned or e.case in cases}:
        log.warning(
            "%s: the model was trained on %s of the scored rows, so its scores are optimistic: %s.",
            task,
            counted(len(known), "patient"),
            listing(sorted(known)),
        )
