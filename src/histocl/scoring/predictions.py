"""A learner's answers on labelled examples, and the scores that follow from them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Literal, TypedDict

import numpy as np

from histocl.data.classes import Classes
from histocl.data.examples import Example
from histocl.methods.learner import Answer, Learner
from histocl.methods.networks.base import NO_CLASS
from histocl.scoring import metrics
from histocl.scoring import metrics as intervals
from histocl.scoring.predictor import Predictor

Mode = Literal["class_il", "task_il"]
MODES: tuple[Mode, ...] = ("class_il", "task_il")
Chooser = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Scores(TypedDict):
    """Fractions. AUROC is None where the examples show one class only."""

    accuracy: float
    balanced_accuracy: float
    auroc: float | None


@dataclass(frozen=True)
class Predictions:
    """B answers. ``probabilities`` is ``[B, C]``, ``outcomes`` ``[B, K]``, and the rest ``[B]``.

    ``strangeness`` and ``values`` are NaN where there is none.
    """

    truth: np.ndarray
    choices: np.ndarray
    probabilities: np.ndarray
    strangeness: np.ndarray
    cases: np.ndarray
    values: np.ndarray
    outcomes: np.ndarray

    @classmethod
    def of(cls, examples: Sequence[Example], answers: Sequence[Answer]) -> "Predictions":
        """Pair each example with its answer. The examples' targets must be of one kind."""
        return cls(
            np.array([example.label for example in examples]),
            np.array([NO_CLASS if a.choice is None else a.choice for a in answers]),
            np.stack([answer.probabilities.numpy() for answer in answers]),
            np.array([answer.strangeness for answer in answers], dtype=float),
            np.array([example.case for example in examples]),
            np.array([answer.value for answer in answers], dtype=float),
            np.array([example.outcome for example in examples], dtype=float),
        )

    @classmethod
    def join(cls, parts: Iterable["Predictions"]) -> "Predictions":
        """All the parts' answers in one."""
        return cls(*map(np.concatenate, zip(*(part._columns() for part in parts), strict=True)))

    def only(self, chosen: np.ndarray) -> "Predictions":
        """The answers that ``[B]`` booleans pick."""
        return self if chosen.all() else Predictions(*(each[chosen] for each in self._columns()))

    def by_patient(self, choose: Chooser | None = None) -> "Predictions":
        """One answer for each patient and truth, from the mean of their probabilities or values.

        ``choose`` is `Predictor.choose`, for a model with operating points.
        """
        keys = np.c_[np.unique(self.cases, return_inverse=True)[1], self.truth, self.outcomes]
        _, first, groups, sizes = np.unique(
            keys, axis=0, return_index=True, return_inverse=True, return_counts=True
        )
        means = np.zeros((len(first), self.probabilities.shape[1] + 1))
        np.add.at(means, groups.ravel(), np.c_[self.probabilities, self.values])
        means /= sizes[:, None]
        choices = np.where(sizes == 1, self.choices[first], means[:, :-1].argmax(1))
        return Predictions(
            self.truth[first],
            choose(means[:, :-1], choices) if choose else choices,
            means[:, :-1],
            np.full(len(first), np.nan),
            self.cases[first],
            means[:, -1],
            self.outcomes[first],
        )

    def _columns(self) -> list[np.ndarray]:
        return [getattr(self, field.name) for field in fields(self)]

    @cached_property
    def resampled(self) -> dict[str, np.ndarray]:
        """Each of `scores`, ``[R]``, over resamples of the patients."""
        return intervals.resample(self.truth, self.choices, self.probabilities, self.cases)

    def scores(self) -> Scores:
        """Accuracy, balanced accuracy and AUROC."""
        return {
            "accuracy": float((self.choices == self.truth).mean()),
            "balanced_accuracy": metrics.balanced_accuracy(self.truth, self.choices),
            "auroc": metrics.auroc(self.truth, self.probabilities),
        }

    def calibration_error(self) -> float:
        """How far the top probability is from the share of right answers."""
        right = self.probabilities.argmax(1) == self.truth
        return metrics.calibration_error(self.probabilities.max(1), right)

    def unfamiliar_share(self) -> float | None:
        """The share of inputs flagged as unfamiliar; None for a method that flags none."""
        return None if np.isnan(self.strangeness).all() else float((self.strangeness > 1).mean())


def ask(
    learner: Learner, examples: Sequence[Example], classes: Classes, title: str
) -> tuple[list[Answer], list[Answer]]:
    """`Predictor.ask`, for a bare learner."""
    return Predictor(learner, classes).ask(examples, title)


def score_examples(
    learner: Learner | Predictor, examples: Sequence[Example], classes: Classes, title: str
) -> tuple[Predictions, Predictions]:
    """The predictions with the task not told, and with it told."""
    predictor = learner if isinstance(learner, Predictor) else Predictor(learner, classes)
    untold, told = predictor.ask(examples, title)
    return Predictions.of(examples, untold), Predictions.of(examples, told)


def mean_scores(scores: Sequence[Scores]) -> Scores:
    """The mean of each figure, with every entry counting the same."""
    return {
        "accuracy": float(np.mean([s["accuracy"] for s in scores])),
        "balanced_accuracy": float(np.mean([s["balanced_accuracy"] for s in scores])),
        "auroc": metrics.mean_of_defined(s["auroc"] for s in scores),
    }
