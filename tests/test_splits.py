import random
from collections import Counter

import pytest

from histocl import HistoclError
from histocl.data.rows import Row
from histocl.data.splits import refuse_leaks, set_aside


@pytest.mark.parametrize("seed", range(20))
def test_patients_stay_whole_and_every_class_is_on_both_sides(seed):
    chance = random.Random(seed)
    rows = [
        Row(f"{label}{patient}-{slide}", f"{label}{patient}", label)
        for label in "abc"
        for patient in range(chance.randint(5, 40))
        for slide in range(chance.randint(1, 3))
    ]
    train, val = set_aside(rows, "task", seed)
    assert Counter(train + val) == Counter(rows)
    assert not {row.case for row in train} & {row.case for row in val}
    assert {row.label for row in train} == {row.label for row in val} == set("abc")
    assert 0.15 <= len(val) / len(rows) < 0.35


def test_a_class_of_one_slide_stays_in_training():
    rows = [Row(str(n), str(n), "common") for n in range(20)] + [Row("x", "x", "rare")]
    assert rows[-1] in set_aside(rows, "task", 0)[0]


def test_too_few_patients_are_split_by_row_and_it_is_said(caplog):
    rows = [Row(f"{label}{n}", label, label) for label in "ab" for n in range(30)]
    _, val = set_aside(rows, "task", 0)
    assert Counter(row.label for row in val) == {"a": 3, "b": 3}
    assert "too few patients" in caplog.text


def test_a_patient_on_two_sides_is_named():
    rows = [Row("1", "p", "a", None, "train"), Row("2", "p", "a", None, "test")]
    with pytest.raises(HistoclError, match=r"p \(test and train\)"):
        refuse_leaks(rows, "task")
