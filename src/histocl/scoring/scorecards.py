"""One task's answers as the figures that a user reads."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from histocl.data.classes import CLASS, Classes
from histocl.data.targets import TARGETS, ValueTarget
from histocl.scoring.answers import Answers, ByMode, Mode, Predictor
from histocl.scoring.metrics import Estimates, bootstrap, rates, with_intervals
from histocl.scoring.record_scores import mean_of_shares, wilson

ROUTED = "routed"
"""For a task that answers with values: the share of its slides that it is asked, when not told."""


def estimates(
    found: Answers, classes: Classes, task: str, mode: Mode, positive: int | None = None
) -> Estimates:
    """A task's scores in one mode, with the sensitivity and specificity of a ``positive``."""
    number = classes.require_task(task)
    target, ranks = classes.target_of[number], classes.ranks(number)
    own, called = found.truth == positive, found.choices == positive

    def measure(weights: np.ndarray) -> Estimates:
        if target != CLASS and mode == "class_il":
            return {ROUTED: weights @ (found.choices == found.truth) / weights.sum(1)}
        scores = found.scores(target, weights, ranks)
        return scores if positive is None else scores | rates(own, called, weights)

    return bootstrap(measure, found.cases)


def scorecard(both: ByMode, model: Predictor, task: str, in_depth: bool) -> dict[str, Any]:
    """A ``count``, its ``patients``, and the task's scores with their ``intervals``.

    A task of classes has them under each mode, with each of its ``classes``, to which ``in_depth``
    adds predictive values. A task of values has them directly.
    """
    classes, number, told = model.classes, model.classes.require_task(task), both["task_il"]
    target = TARGETS[classes.target_of[number]]
    found = {mode: estimates(own, classes, task, mode) for mode, own in both.items()}
    card: dict[str, Any] = {"count": len(told.truth), "patients": len(set(told.cases))}
    if isinstance(target, ValueTarget):
        details = target.details(told.values, told.outcomes, model.learner.value_spread(number))
        return card | with_intervals(found["task_il"] | found["class_il"]) | details
    for mode, own in both.items():
        of_class = partial(_of_class, own, classes, in_depth)
        each = {classes.pairs[c][1]: of_class(c) for c in classes.members(number)}
        card[mode] = {**with_intervals(found[mode]), "classes": each}
    return card | {"coverage": coverage(told, classes)}


def acceptance(both: ByMode, model: Predictor, task: str) -> dict[str, Any]:
    """The ``share`` of a task's rows that is accepted when told, and the ``error`` among those.

    ``classes`` has the same for the rows of each true class, and ``not_told`` all of it again.
    """
    members = model.classes.members(model.classes.require_task(task))
    labels = {model.classes.pairs[c][1]: c for c in members if c in model.classes.answerable}

    def of_mode(found: Answers) -> dict[str, Any]:
        each = {label: accepted(found.only(found.truth == c)) for label, c in labels.items()}
        return accepted(found) | {"classes": each}

    limit = {"max_error": model.rules[task].max_error}
    return of_mode(both["task_il"]) | limit | {"not_told": of_mode(both["class_il"])}


def accepted(found: Answers) -> dict[str, Any]:
    """The ``count`` and the ``share`` of the answers that are accepted, and their ``error``."""
    taken = found.accepted
    return {
        "count": int(taken.sum()),
        "share": _share(taken),
        "error": _share(found.wrong()[taken]),
    }


def coverage(found: Answers, classes: Classes) -> dict[str, Any]:
    """How many of a task's classes some rows have, and a ``floor`` under their balanced accuracy.

    That is the lower end of Wilson's interval. Resampling shows no doubt of a class without errors,
    however few its patients are.
    """
    shares = []
    for own in (found.only(found.truth == number) for number in np.unique(found.truth)):
        share = float(np.mean(own.choices == own.truth))
        shares.append((share, wilson(share, len(set(own.cases)))))
    members = classes.members(classes.task_of[found.truth[0]])
    known = sum(number in classes.answerable for number in members)
    return {"tested": len(shares), "known": known, "floor": mean_of_shares(shares)[1][0]}


def _of_class(found: Answers, classes: Classes, in_depth: bool, number: int) -> dict[str, Any]:
    """A class against the other rows of its own task. ``answers`` is what its rows were called."""
    own, called = found.truth == number, found.choices == number
    answers = sorted(Counter(found.choices[own].tolist()).items())
    figures: dict[str, Any] = {
        "count": int(own.sum()),
        "sensitivity": _share(called[own]),
        "specificity": _share(~called[~own]),
        "answers": {classes.name(choice): count for choice, count in answers},
    }
    if in_depth:
        from sklearn.metrics import average_precision_score

        shares = found.probabilities[:, number]
        area = float(average_precision_score(own, shares)) if own.any() else None
        figures.update(ppv=_share(own[called]), npv=_share(~own[~called]), average_precision=area)
    return figures


def _share(flags: np.ndarray) -> float | None:
    return float(flags.mean()) if len(flags) else None
