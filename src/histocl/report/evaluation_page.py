"""An evaluation as one HTML file that needs no other."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import precision_recall_curve, roc_curve

from histocl.data.classes import Classes
from histocl.data.problems import Problem
from histocl.data.targets import ValueTarget, find_target
from histocl.data.targets.base import Spread
from histocl.report import evaluation_tables as tables
from histocl.report import verdicts
from histocl.report.figures import as_png, unit_square
from histocl.report.pages import render
from histocl.scoring.answers import MODES, Answers, ByMode, Predictor
from histocl.scoring.metrics import SMALL, reliability


def evaluation_page(
    evaluation: Mapping[str, Any],
    tasks: Mapping[str, ByMode],
    model: Predictor,
    about: Mapping[str, str],
    warnings: Sequence[Problem],
) -> str:
    """``evaluation`` has the figures in depth. ``about`` has model, table, noun and created."""
    pictures, classed, differ = {}, [], False
    for task, own in tasks.items():
        number, card = model.classes.require_task(task), evaluation["tasks"][task]
        if isinstance(target := find_target(model.classes.target_of[number]), ValueTarget):
            patients, spread = own["task_il"].by_patient(model), model.learner.value_spread(number)
            pictures[task] = _draw_values(target, patients, spread, card.get("time_unit", ""))
        else:
            differ |= (own_differ := tables.answers_differ(card))
            pictures[task] = _draw_curves(_shown(own, own_differ), model.classes)
            classed.append(own)
    pooled = {mode: Answers.join(own[mode] for own in classed) for mode in MODES if classed}
    accepted = tables.accepted_table(evaluation["tasks"])
    return render(
        "evaluation.html",
        evaluation=evaluation,
        found_verdicts=verdicts.of_evaluation(evaluation),
        tables=tables,
        overview=tables.tasks_table(evaluation),
        accepted=accepted,
        any_not_told=differ or tables.has_not_told([accepted]),
        about=about,
        warnings=warnings,
        small=SMALL,
        pictures=pictures,
        calibration=_draw_calibration(_shown(pooled, differ)) if classed[1:] else None,
    )


def _shown(both: ByMode, differ: bool) -> dict[str, Answers]:
    """The answers by the words that tell them apart, the told ones first."""
    if not differ:
        return {"": both["task_il"]}
    return {"task told": both["task_il"], tables.NOT_TOLD: both["class_il"]}


@as_png
def _draw_curves(both: Mapping[str, Answers], classes: Classes) -> Figure:
    """Each class's ROC curve and its precision-recall curve when told, then the calibration."""
    told = next(iter(both.values()))
    if len(present := np.unique(told.truth)) < 2:
        return _calibration_alone(both)
    figure = Figure((10, 3.4), layout="constrained")
    roc, precision, last = figure.subplots(1, 3)
    for number in present:
        own = told.truth == number
        roc.plot(*roc_curve(own, told.probabilities[:, number])[:2])
        right, recalled, _ = precision_recall_curve(own, told.probabilities[:, number])
        (line,) = precision.step(recalled, right, where="post")
        precision.axhline(own.mean(), color=line.get_color(), linestyle=":", linewidth=1)
    unit_square(roc, "ROC", "1 - specificity", "sensitivity")
    names = [textwrap.fill(classes.pairs[number][1], 32) for number in present]
    roc.legend(roc.lines[: len(names)], names, loc="lower right", fontsize=8)
    precision.set(title="PPV and sensitivity", xlabel="sensitivity", ylabel="PPV")
    precision.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    _reliability(last, both)
    return figure


def _calibration_alone(both: Mapping[str, Answers]) -> Figure:
    """How often answers of each confidence are right."""
    figure = Figure((3.7, 3.6), layout="constrained")
    _reliability(figure.subplots(), both)
    return figure


_draw_calibration = as_png(_calibration_alone)


@as_png
def _draw_values(target: ValueTarget, found: Answers, spread: Spread, unit: str) -> Figure:
    """The target's own picture."""
    figure = Figure(layout="constrained")
    target.draw(figure, found.values, found.outcomes, spread, unit)
    return figure


def _reliability(axes: Axes, both: Mapping[str, Answers]) -> None:
    for colour, (title, found) in zip("km", both.items(), strict=False):
        stated, right, shares = reliability(*found.confidence())
        axes.plot(stated, right, colour, linewidth=0.6, label=title)
        axes.scatter(stated, right, 8 + 200 * shares, colour, alpha=0.5, linewidths=0)
    if len(both) > 1:
        axes.legend(loc="lower right", fontsize=8)
    unit_square(axes, "Calibration", "top probability", "share of right answers")
