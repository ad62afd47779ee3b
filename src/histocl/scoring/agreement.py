"""How a task on a new encoder compares with the old task that taught it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from histocl.base.errors import counted
from histocl.data.classes import CLASS, Classes
from histocl.scoring.record import Answered, informative, patients_in, probability_of
from histocl.scoring.record_scores import record_scores

_LEAST_PATIENTS = 20
_MAIN_SCORES = {
    "kappa": "quadratic kappa",
    "balanced_accuracy": "balanced accuracy",
    "c_index": "C-index",
    "pearson": "Pearson's r",
}


@dataclass(frozen=True)
class Compared:
    """A bridge slide of this ``label``, and each model's answer while it had not learned it.

    The new model ``learns`` it unless it is a test row. Its label is ``true``, or else inferred.
    """

    label: int
    learns: bool
    true: bool
    old: Answered | None
    new: Answered | None


def agreement(
    slides: Sequence[Compared], record: Sequence[Answered], classes: Classes
) -> dict[str, Any]:
    """The figures of a switch's report for one task, given the old task's track ``record``."""
    pairs = [(s.old, s.new) for s in slides if s.old and s.new]
    found: dict[str, Any] = {**_sizes(slides), "agreement": _agreement(pairs), "classes": {}}
    for place, (_, label) in classes.answerable.items():
        own = [pair for pair in pairs if pair[0].answer == place]
        sizes = _sizes([slide for slide in slides if slide.label == place])
        found["classes"][label] = {**sizes, "agreement": _agreement(own)}
    known = [(s.old, s.new) for s in slides if s.old and s.new and s.true]
    if patients_in([old for old, _ in known]) >= _LEAST_PATIENTS:
        worse, verdict = _by_labels(known, classes)
    elif classes.target_of[0] == CLASS:
        worse, verdict = _by_disagreement(pairs, informative(record))
    else:
        worse, verdict = _by_correlation(found["agreement"], informative(record), classes)
    return found | {"worse": worse, "verdict": verdict}


Pairs = Sequence[tuple[Answered, Answered]]
_UNKNOWN = None, "Nothing shows whether the new model is better or worse. Test it with labels."
_UNPROVEN = "That does not speak against the new model, but only labels can show a gain."


def _sizes(slides: Sequence[Compared]) -> dict[str, int]:
    learned = [slide for slide in slides if slide.learns]
    return {"slides": len(learned), "labelled": sum(slide.true for slide in learned)}


def _agreement(pairs: Pairs) -> float | None:
    """The share of equal answers, or the correlation of values."""
    if not pairs or not pairs[0][0].outcome:
        return float(np.mean([old.answer == new.answer for old, new in pairs])) if pairs else None
    values = np.array([(old.value, new.value) for old, new in pairs]).T
    return float(np.corrcoef(values)[0, 1]) if values.std(1).all() else None


def _by_labels(pairs: Pairs, classes: Classes) -> tuple[bool | None, str]:
    old, new = (record_scores(rows, classes) for rows in zip(*pairs, strict=True))
    name = next(name for name in _MAIN_SCORES if name in old)
    if old[name] is None or new[name] is None:
        return _UNKNOWN
    low, high = new["intervals"][name] or (math.nan, math.nan)
    verdict = "The new model is " + (
        "worse" if new[name] < old[name] else "better" if new[name] > old[name] else "as good"
    )
    if not (old[name] < low or high < old[name]) and new[name] != old[name]:
        verdict += ", though not beyond doubt"
    form = ".1%" if name == "balanced_accuracy" else ".3f"
    return new[name] < old[name], (
        f"{verdict}. On {counted(old['patients'], 'labelled patient')}, its {_MAIN_SCORES[name]} is"
        f" {new[name]:{form}} ({low:{form}} to {high:{form}}), and the old model's"
        f" {old[name]:{form}}."
    )


def _by_disagreement(pairs: Pairs, record: Sequence[Answered]) -> tuple[bool | None, str]:
    """A flawless model would disagree with the old one just where that is wrong.

    A student copies many of its teacher's errors, so a better one disagrees less than that. One
    that is as good, on unlike features, may disagree more.
    """
    if patients_in([old for old, _ in pairs]) < _LEAST_PATIENTS:
        return _UNKNOWN
    expected = 1 - np.mean([probability_of(old.level + 0.5) for old, _ in pairs])
    if patients_in(record) >= _LEAST_PATIENTS:  # some methods are too sure of themselves
        wrong = [row.truth != row.answer for row in record]
        expected = max(expected, np.average(wrong, weights=[row.slides for row in record]))
    differing = np.mean([old.answer != new.answer for old, new in pairs])
    facts = (
        f"The two disagree on {differing:.0%} of held-out slides, and the old model"
        f" expects to be wrong on {expected:.0%}."
    )
    if differing > expected + 1 / len(pairs):
        return True, f"The new model is probably worse. {facts}"
    return None, f"{facts} {_UNPROVEN}"


def _by_correlation(
    found: float | None, record: Sequence[Answered], classes: Classes
) -> tuple[bool | None, str]:
    """A flawless model would agree with the old one as well as the truth does."""
    truth = record_scores(record, classes) if patients_in(record) >= _LEAST_PATIENTS else {}
    if found is None or not truth.get("intervals", {}).get("pearson"):
        return _UNKNOWN
    facts = (
        f"Its held-out values correlate with the old model's at {found:.2f}, and the truth does at"
        f" {truth['pearson']:.2f}."
    )
    if found < truth["intervals"]["pearson"][0]:
        return True, f"The new model is probably worse. {facts}"
    return None, f"{facts} {_UNPROVEN}"
