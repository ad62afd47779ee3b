"""Each task's answers on its test rows, as an evaluation's figures and as a table of rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from histocl.data.targets import ValueTarget, find_target
from histocl.scoring.metrics import mean_of_defined
from histocl.scoring.predictions import MODES, Predictions
from histocl.scoring.predictor import Predictor
from histocl.scoring.scorecards import class_name, scorecard

SMALL = 20
"""A group of fewer patients is marked as small."""

ROW_COLUMNS = ("slide_id", "case_id", "task", "truth", "answer", "probability")


@dataclass(frozen=True)
class ScoredTask:
    """B rows by their ids, answered with the task not told and told. ``by`` has further cells.

    ``leaked`` marks the rows whose patient or input the task has learned.
    """

    ids: list[str]
    untold: Predictions
    told: Predictions
    by: dict[str, list[str]]
    leaked: list[bool]


def figures(tasks: Mapping[str, ScoredTask], model: Predictor, in_depth: bool) -> dict[str, Any]:
    """Means, calibration and flags are over the tasks of classes, and None if there are none."""
    each = {task: _of_task(task, own, model, in_depth) for task, own in tasks.items()}
    classed = [task for task, found in each.items() if "task_il" in found]
    pooled = {
        mode: Predictions.join(getattr(tasks[task], side) for task in classed) if classed else None
        for mode, side in zip(MODES, ("untold", "told"), strict=True)
    }
    names = ("accuracy", "balanced_accuracy", "auroc")
    return {
        **{m: {n: mean_of_defined(each[t][m][n] for t in classed) for n in names} for m in MODES},
        "tasks": each,
        "leaked": {task: sum(own.leaked) for task, own in tasks.items() if any(own.leaked)},
        "calibration_error": {m: own and own.calibration_error() for m, own in pooled.items()},
        "unfamiliar": {mode: own and own.unfamiliar_share() for mode, own in pooled.items()},
    }


def _of_task(task: str, own: ScoredTask, model: Predictor, in_depth: bool) -> dict[str, Any]:
    point = model.points.get(task)

    def card(untold: Predictions, told: Predictions) -> dict[str, Any]:
        return scorecard((untold, told), model, task, in_depth or bool(point))

    found = card(own.untold, own.told)
    found["by_patient"] = card(*(side.by_patient(model.choose) for side in (own.untold, own.told)))
    if point:
        found["operating_point"] = point.model_dump()
    for column, cells in own.by.items():
        groups = found.setdefault("by", {}).setdefault(column, {})
        for value in sorted(set(cells)):
            chosen = np.array(cells) == value
            patients = len(set(own.told.cases[chosen]))
            size = {"patients": patients, "small": patients < SMALL}
            groups[value] = card(own.untold.only(chosen), own.told.only(chosen)) | size
    return found


def rows_table(tasks: Mapping[str, ScoredTask], model: Predictor) -> list[list[object]]:
    """The header, then each row's truth and answers. A column that no row has is left out."""
    rows = [row for task, own in tasks.items() for row in _rows(task, own, model)]
    header = list(dict.fromkeys([*ROW_COLUMNS, *(column for row in rows for column in row)]))
    return [[*header], *([row.get(column) for column in header] for row in rows)]


def _rows(task: str, own: ScoredTask, model: Predictor) -> Iterator[dict[str, object]]:
    classes, told, untold = model.classes, own.told, own.untold
    number = classes.require_task(task)
    target, names = find_target(classes.target_of[number]), classes.answerable
    leaks = any(own.leaked)
    for place, name in enumerate(own.ids):
        row: dict[str, object] = {"slide_id": name, "case_id": str(told.cases[place]), "task": task}
        row["status"] = "unfamiliar" if told.strangeness[place] > 1 else "ok"
        row["answer_not_told"] = class_name(untold.choices[place], classes)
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
        if leaks:
            row["leaked"] = own.leaked[place]
        yield row | {f"by: {column}": cells[place] for column, cells in own.by.items()}
