from collections import Counter

from histocl.data.splits import set_aside
from histocl.data.tables.row_checks import leaks
from histocl.data.tables.rows import Row


def test_a_class_of_one_slide_stays_in_training():
    rows = [Row(str(n), str(n), "common") for n in range(20)] + [Row("x", "x", "rare")]
    assert rows[-1] not in set_aside(rows, "task", 0)[0]


def test_too_few_patients_are_split_by_row_and_it_is_said():
    rows = [Row(f"{label}{n}", label, label) for label in "ab" for n in range(30)]
    val, (problem,) = set_aside(rows, "task", 0)
    assert Counter(row.label for row in val) == {"a": 3, "b": 3}
    assert "too few patients" in problem.message


def test_a_patient_on_two_sides_is_named():
    rows = [Row("1", "p", "a", None, "train"), Row("2", "p", "a", None, "test")]
    assert "p (test and train)" in leaks(rows, "task")[0].message
