"""An evaluation as one HTML file that needs no other."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import precision_recall_curve, roc_curve

from histocl.data.classes import Classes
from histocl.data.targets import ValueTarget, find_target
from histocl.data.targets.base import Spread
from histocl.report.figures import as_png, unit_square
from histocl.report.pages import render
from histocl.report.wording import MODE_TITLES
from histocl.scoring.answers import Answers, ByMode, Predictor
from histocl.scoring.metrics import SMALL, reliability


def evaluation_page(
    evaluation: Mapping[str, Any],
    tasks: Mapping[str, ByMode],
    model: Predictor,
    about: Mapping[str, str],
    notes: Sequence[str],
) -> str:
    """``evaluation`` has the figures in depth. ``about`` has model, table and noun."""
    pictures, classed = {}, []
    for task, own in tasks.items():
        number = model.classes.require_task(task)
        if isinstance(target := find_target(model.classes.target_of[number]), ValueTarget):
            spread = model.learner.value_spread(number)
            pictures[task] = _draw_values(target, own["task_il"].by_patient(model), spread)
        else:
            pictures[task] = _draw_curves([*own.values()], model.classes)
            classed.append([*own.values()])
    pooled = [Answers.join(side) for side in zip(*classed, strict=True)]
    return render(
        "evaluation.html",
        evaluation=evaluation,
        about=about,
        notes=notes,
        small=SMALL,
        pictures=pictures,
        calibration=_draw_calibration(pooled) if pooled else None,
    )


@as_png
def _draw_curves(both: Sequence[Answers], classes: Classes) -> Figure:
    """Each class's ROC curves and its precision-recall curve, then the calibration."""
    present = np.unique(both[1].truth)
    if len(present) < 2:
        return _calibration_alone(both)
    figure = Figure((13, 3.4), layout="constrained")
    *rocs, precision, last = figure.subplots(1, 4)
    for number in present:
        own = both[1].truth == number
        for axes, found in zip(rocs, both, strict=True):
            axes.plot(*roc_curve(own, found.probabilities[:, number])[:2])
        right, recalled, _ = precision_recall_curve(own, both[1].probabilities[:, number])
        (line,) = precision.step(recalled, right, where="post")
        precision.axhline(own.mean(), color=line.get_color(), linestyle=":", linewidth=1)
    for axes, title in zip(rocs, MODE_TITLES.values(), strict=True):
        unit_square(axes, f"ROC, task {title}", "1 - specificity", "sensitivity")
    names = [textwrap.fill(classes.pairs[number][1], 32) for number in present]
    rocs[0].legend(rocs[0].lines[: len(names)], names, loc="lower right", fontsize=8)
    precision.set(title="Precision and recall, task told", xlabel="recall (sensitivity)")
    precision.set(ylabel="precision (PPV)", xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    _reliability(last, both)
    return figure


def _calibration_alone(both: Sequence[Answers]) -> Figure:
    """How often answers of each confidence are right."""
    figure = Figure((3.7, 3.6), layout="constrained")
    _reliability(figure.subplots(), both)
    return figure


_draw_calibration = as_png(_calibration_alone)


@as_png
def _draw_values(target: ValueTarget, found: Answers, spread: Spread) -> Figure:
    """The target's own picture."""
    figure = Figure(layout="constrained")
    target.draw(figure, found.values, found.outcomes, spread)
    return figure


def _reliability(axes: Axes, both: Sequence[Answers]) -> None:
    for colour, title, found in zip("km", MODE_TITLES.values(), both, strict=True):
        stated, right, shares = reliability(*found.confidence())
        axes.plot(stated, right, colour, linewidth=0.6, label=f"task {title}")
        axes.scatter(stated, right, 8 + 200 * shares, colour, alpha=0.5, linewidths=0)
    axes.legend(loc="lower right", fontsize=8)
    unit_square(axes, "Calibration", "top probability", "share of right answers")
