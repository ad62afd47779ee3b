import numpy as np
import pytest
from scipy.stats import binom
from sklearn.metrics import accuracy_score, balanced_accuracy_score, roc_auc_score

from histocl.data.classes import Classes
from histocl.scoring.answers import Answers, Predictor
from histocl.scoring.metrics import bootstrap, class_scores, interval


def test_weighted_figures_agree_with_scikit_learn():
    chance = np.random.default_rng(0)
    truth, probabilities = chance.integers(3, size=60), chance.random((60, 3)).round(1)
    choices, weights = probabilities.argmax(1), chance.integers(4, size=(5, 60))
    found = class_scores(truth, choices, probabilities, weights)
    for row, w in enumerate(weights):
        areas = [roc_auc_score(truth == c, probabilities[:, c], sample_weight=w) for c in range(3)]
        expected = [
            f(truth, choices, sample_weight=w) for f in (accuracy_score, balanced_accuracy_score)
        ]
        assert [values[row] for values in found.values()] == pytest.approx(
            [*expected, np.mean(areas)]
        )


def accuracy_interval(right, cases):
    found = bootstrap(lambda weights: {"accuracy": weights @ right / weights.sum(1)}, cases)
    assert found["accuracy"][0] == pytest.approx(right.mean())
    return interval(found["accuracy"])


def test_the_interval_is_the_binomials_and_more_slides_of_a_patient_do_not_narrow_it():
    right, cases = (np.arange(200) < 150).astype(int), np.arange(200)
    found = accuracy_interval(right, cases)
    assert found == pytest.approx(np.array(binom.interval(0.95, 200, 0.75)) / 200, abs=0.011)
    assert accuracy_interval(right.repeat(20), cases.repeat(20)) == pytest.approx(found)


def test_one_patient_has_no_interval():
    assert accuracy_interval(np.array([0, 1, 1]), np.array(["p"] * 3)) is None


def test_a_patient_has_one_answer_for_each_true_class():
    first = np.array([0.6, 0.6, 0.0, 0.9, 0.2])
    probabilities, cases = np.stack([first, 1 - first], 1), np.array(list("pppqq"))
    truth, no_outcomes = np.array([0, 0, 0, 0, 1]), np.zeros((5, 0))
    answers = probabilities.argmax(1), probabilities, first
    slides = Answers(
        np.arange(5), cases, truth, no_outcomes, *answers, 10 * first, first > 0, first
    )
    found = slides.by_patient(Predictor(None, Classes()))
    assert list(zip(found.cases, found.truth, found.choices, strict=True)) == [
        ("p", 0, 1),
        ("q", 0, 0),
        ("q", 1, 1),
    ]
    assert found.probabilities[:, 0] == pytest.approx([0.4, 0.9, 0.2])
    assert found.values == pytest.approx([4, 9, 2])
