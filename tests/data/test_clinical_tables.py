"""Tables as registries write them give the rows that were meant, or a refusal with the cause."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

import histocl
from histocl import Columns, HistoclError
from histocl.data.tables.write import csv_text
from histocl.ops.intake.labels import LabelReader
from histocl.ops.options import TableOptions


def read(target=None, columns=None, **cells):
    frame = pd.DataFrame(cells)
    if "slide_id" not in frame and not (columns and columns.id):
        frame["slide_id"] = [f"S{n}" for n in range(len(frame))]
    (found,) = LabelReader(TableOptions(frame, columns=columns), {}, target).read([]).values()
    return found


def errors(found):
    return [problem for problem in found.problems if problem.severity == "error"]


def survival(days, status, title="status", field="event"):
    return read("survival", Columns(time="days", **{field: title}), days=days, **{title: status})


@pytest.mark.parametrize(
    ("field", "titles"),
    [
        ("censored", "censorship|OS_censor|CNSR|is_alive|isAlive|survived|death_censored|no_event"),
        ("censored", "disease_free|Living|status (0=dead, 1=alive)"),
        ("event", "os_event|Death|is_dead|deceased|recurrence|uncensored|not_censored"),
        ("event", "event_free_survival_event|status (1=dead, 0=alive)"),
    ],
)
def test_a_column_of_flags_is_refused_as_the_kind_that_its_title_denies(field, titles):
    other = "event" if field == "censored" else "censored"
    for title in titles.split("|"):
        assert survival([5, 7], [1, 0], title, field).problems == []
        (problem,) = errors(survival([5, 7], [1, 0], title, other))
        assert f"`Columns({field}=)`" in problem.remedy
        assert survival([5, 7], ["dead", "alive"], title, other).problems == []


@pytest.mark.parametrize("title", ["survival_status", "dead_or_alive", "OS", "disease free status"])
def test_a_title_that_says_nothing_of_its_flags_is_either_kind(title):
    for field in ("event", "censored"):
        assert survival([5, 7], [1, 0], title, field).problems == []


@pytest.mark.parametrize(
    "status",
    [
        ("1:DEAD WITH TUMOR", "0:ALIVE OR DEAD TUMOR FREE"),
        ("1:Recurred/Progressed", "0:Disease free or died of other causes"),
        ("1 - Died of disease", "0 - NED"),
        ("1 (Yes)", "0 (No)"),
        ("2=Dead", "1=Alive"),
    ],
)
def test_a_status_of_a_code_and_words_is_read(status):
    found = survival([5, 7], status)
    assert ([row.outcome for row in found.rows], found.problems) == ([(5, 1), (7, 0)], [])


def test_a_code_that_may_mean_the_opposite_is_refused():
    assert errors(survival([5], ["1:DEAD WITH TUMOR"], field="censored"))[0].ids == ("S0",)
    assert errors(survival([5, 7], ["1:Alive", "0:Dead of disease"]))[0].ids == ("S0",)
    assert errors(survival([5], ["-1"]))[0].ids == ("S0",)


@pytest.mark.parametrize(
    ("days", "status"),
    [
        ([10, 20, 30, 40, *[None] * 4], ["Dead"] * 4 + ["Alive"] * 4),
        ([10, 20, 30, 40, *["'--"] * 4, 900], ["Dead"] * 4 + ["Alive"] * 5),
        ([10, 20, 30, 40, *[0] * 4], [1] * 4 + [0] * 4),
        ([10, 20, 30, 40, *[None] * 4], [0] * 4 + [1] * 4),
        ([10, 20, 30, 40, 50, 60, 70, 80], ["yes"] * 4 + [None] * 4),
        ([10, 20, 30, 40, *[None] * 4], ["yes"] * 4 + [None] * 4),
    ],
)
def test_gaps_that_go_with_the_status_are_refused(days, status):
    (problem,) = errors(survival(days, status))
    assert (problem.ids, problem.waiver) == (("S4", "S5", "S6", "S7"), None)


def test_gaps_on_both_sides_only_cost_their_rows():
    found = survival([None] * 6 + [*range(1, 7)], [0, 1] * 6)
    assert (sum(bool(row.outcome) for row in found.rows), found.problems) == (6, [])


FRACTIONS, AGES = [0.3, 0.41, 0.55, 0.7], [34, 51, 67, 88, 90]


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        *((FRACTIONS, [code]) for code in (999, 99, 9, -1, -9, -999, 9999.9, 888, 998)),
        *((AGES, [code]) for code in (999, -1, -99)),
        ([-2.1, 0.4, 1.7], [-99]),
        ([0, 1, 2, 3], [9, 9]),
        ([12, 870, 2400, 6100], [9999] * 3),
        ([*AGES, 99], []),
        ([12, 870, 999, 2400], []),
        ([-1, 0, 1, 2, 3], []),
        ([-1, -0.4, 0.2, 1.3], []),
        ([*FRACTIONS, "999e0"], []),
    ],
)
def test_a_code_for_a_missing_value_is_refused_by_its_cells(values, codes):
    expected = [tuple(f"S{n}" for n in range(len(codes)))] if codes else []
    assert [p.ids for p in errors(read("number", label=codes + values))] == expected


def test_a_code_among_times_is_refused():
    assert errors(survival([9999, 14, 31, 60], [0, 1, 0, 1]))[0].ids == ("S0",)


@pytest.mark.parametrize("cells", [["4.005", "612", "1.250"], ["1.000", "612"], ["1.250", "1"]])
def test_a_point_that_may_mark_thousands_is_refused(cells):
    for found in (read("number", label=cells), survival(cells, 1)):
        assert "a point that may mark decimals or thousands" in errors(found)[0].message


@pytest.mark.parametrize(
    "cells", [["4.005", "1.250", "7.000"], ["0.125", "612", "1.250"], ["4.005", "61.5", "612"]]
)
def test_a_point_is_the_decimal_mark_where_the_column_shows_it(cells):
    assert [row.outcome for row in read("number", label=cells).rows] == [(float(c),) for c in cells]


@pytest.mark.parametrize(
    "form",
    [
        "patient_{p:03d}_node_{n}.tif",
        "HE-Case{p}-block{n}",
        "slide{p}{n}_subject{p}",
        "S21-{p:05d}-A{n}",
        "P{p}_{n}",
        "{p}-HE-{n}",
        "C3L-{p:05d}-2{n}",
        "GTEX-1{p:03d}F-{n}226",
    ],
)
@pytest.mark.parametrize("title", ["slide_id", "patient"])
def test_slides_whose_ids_name_one_patient_count_as_that_patient(form, title):
    ids = [form.format(p=p, n=n) for p in range(10) for n in range(3)]
    found = read(None, Columns(id=title), **{title: ids}, label="x")
    cases = [row.case for row in found.rows]
    assert (len(set(cases)), cases[::3], cases[::3]) == (10, cases[1::3], cases[2::3])
    said = [p for p in found.problems if "seem to name patients" in p.message]
    assert len(said) == (not form.startswith(("C3L", "GTEX")))
    apart = read(None, Columns(id=title, case=title), **{title: ids}, label="x")
    assert (len({row.case for row in apart.rows}), apart.problems) == (30, [])


def test_a_patient_in_an_id_is_the_same_in_a_table_of_one_row():
    assert read(slide_id=["patient_004_node_1"], label="x").rows[0].case == "patient_004"


@pytest.mark.parametrize(
    ("ids", "labels"),
    [
        ([f"S{19 + n % 3}-{4000 + n}" for n in range(90)], "x"),
        ([f"batch{n // 30}_{n % 30}" for n in range(270)], "x"),
        ([f"2021-03-{1 + n // 3:02d}_{n}" for n in range(60)], "x"),
        ([np.random.default_rng(n).bytes(16).hex() for n in range(400)], "x"),
        ([f"c{n // 4}-{n % 4}" for n in range(40)], [n // 4 for n in range(40)]),
    ],
)
def test_years_batches_days_hashes_and_classes_are_no_patients(ids, labels):
    found = read(slide_id=ids, label=labels)
    assert ([row.case for row in found.rows], found.problems) == (ids, [])


def test_normal_tissue_never_gets_a_tumors_answer():
    ids = [f"TCGA-ZZ-900{n}-{'11A' if n > 3 else '01Z'}-00-DX1" for n in range(6)]
    for found in (
        read(slide_id=ids, label=list("ababab")),
        read("number", slide_id=ids, label=0.5),
    ):
        assert [row.id for row in found.rows] == ids[:4]
        assert [p.ids for p in found.problems] == [tuple(ids[4:])]
    for found in (
        read(slide_id=ids, label=list("ababnn")),
        read("number", slide_id=ids, label=[0.5] * 4 + [0, 0]),
    ):
        assert (len(found.rows), found.problems) == (6, [])


def test_frozen_sections_are_named_with_their_share_of_each_class():
    ids = [f"TCGA-ZZ-900{n}-01A-01-{kind}" for n, kind in enumerate(["DX1", "TS1", "DX1", "BSA"])]
    (problem,) = read(slide_id=ids, label=list("abab")).problems
    assert (problem.ids, "0 of 2 in a, 2 of 2 in b" in problem.message) == (tuple(ids[1::2]), True)
    assert read(slide_id=ids[1::2], label="b").problems == []


def test_a_models_own_answers_are_no_truth(model, cohort, tmp_path):
    predicted = histocl.Model(model).predict(cohort.table.parent / "features")
    scored = histocl.Model(model).evaluate(cohort.table).rows

    def refused(frame, label):
        found = LabelReader(TableOptions(frame, columns=Columns(label=label)), {}).table.problems
        return ["own output" in problem.message for problem in found] == [True]

    assert refused(predicted.drop(columns="status"), "label")
    assert refused(predicted, "lung/adenocarcinoma") and refused(predicted, "decision")
    assert refused(scored, "answer")
    assert not refused(scored, "truth")
    assert not refused(predicted.assign(checked="x"), "checked")
    with pytest.raises(HistoclError, match="own output"):
        histocl.learn(tmp_path / "other", predicted, features=cohort.table.parent / "features")
    with pytest.raises(HistoclError, match="own output"):
        histocl.evaluate(model, predicted, features=cohort.table.parent / "features")


def test_csv_keeps_every_digit_of_a_users_value():
    values = [1234567.0, 1234567.125, 0.123456789, 1 / 3, 1e300, 98765432101234.5]
    (cells,) = csv.reader(io.StringIO(csv_text([[*values, float(np.float32(0.1))]])))
    assert (list(map(float, cells[:-1])), cells[0], cells[-1]) == (values, "1234567", "0.1")
