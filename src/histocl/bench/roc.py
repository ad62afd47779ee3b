"""Each class against the rest of its task: ROC curves, AUROC, sensitivity and specificity.

Figures are means over a method's runs, as the main scores are. Pooling the folds' probabilities
would mix models that are calibrated differently, and lower the AUROC.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from histocl.bench.answers import Part, mean_scores
from histocl.data.classes import CLASS, Classes, spelling_key
from histocl.scoring import metrics
from histocl.scoring.answers import Answers
from histocl.scoring.metrics import Estimates

FALSE_POSITIVE_RATES = np.linspace(0, 1, 101)

Answered = tuple[Classes, Sequence[Part]]
"""A run's classes, and its last answers."""


def against_the_rest(
    runs: Mapping[str, Sequence[Answered]], positives: Mapping[str, str], patients: np.ndarray
) -> list[dict[str, Any]]:
    """An entry for each class, with each method's figures when it is told the task.

    A task of two classes has one entry: for its label in ``positives``, or else its rarer one.
    ``patients`` are all that any run tested, sorted.
    """
    return [
        {"task": task, "positive": label}
        | {"methods": {name: _figures(own, task, label, patients) for name, own in runs.items()}}
        for task, label in _shown(next(iter(runs.values())), positives)
    ]


def _shown(runs: Sequence[Answered], positives: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    sizes = Counter(
        classes.pairs[number]
        for classes, parts in runs
        for part in parts
        if part.target == CLASS
        for number in part.modes["task_il"].truth
    )
    for task in dict.fromkeys(task for task, _ in sizes):
        labels = sorted(label for own, label in sizes if own == task)
        if len(labels) > 2:
            yield from ((task, label) for label in labels)
        elif len(labels) == 2:
            named = (c for c in labels if spelling_key(c) == spelling_key(positives.get(task, "")))
            yield task, next(named, min(labels, key=lambda label: sizes[task, label]))


def _figures(
    runs: Sequence[Answered], task: str, label: str, patients: np.ndarray
) -> dict[str, Any]:
    each = []
    for classes, parts in runs:
        if (positive := classes.find(task, label)) is not None:
            told = Answers.join(part.modes["task_il"] for part in parts if part.target == CLASS)
            own = told.only(np.isin(told.truth, classes.members(classes.task_of[positive])))
            each.append((own, positive, np.searchsorted(patients, own.cases)))

    def measure(counts: np.ndarray) -> Estimates:
        return mean_scores(_scores(own, positive, counts[:, rows]) for own, positive, rows in each)

    found = metrics.bootstrap(measure, patients)
    curves = found.pop("roc")
    drawn = curves[1:][~np.isnan(curves[1:, 0])]
    figures: dict[str, Any] = {
        name: {"mean": metrics.plain_value(values), "interval": metrics.interval(values)}
        for name, values in found.items()
    }
    if not len(drawn):  # no run tested both this class and another
        return figures | {"roc": None}
    lines = np.vstack([curves[0], np.quantile(drawn, [0.025, 0.975], axis=0)]).round(4).tolist()
    return figures | {"roc": dict(zip(("mean", "low", "high"), lines, strict=True))}


def _scores(found: Answers, positive: int, weights: np.ndarray) -> Estimates:
    own, shares = found.truth == positive, found.probabilities[:, positive]
    return {
        "auroc": metrics.auroc(own, shares, weights),
        **metrics.rates(own, found.choices == positive, weights),
        "roc": metrics.roc(own, shares, weights, FALSE_POSITIVE_RATES),
    }
