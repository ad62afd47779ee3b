"""`learn` with ``correct``: triage is as if the labels had been right from the start."""

import numpy as np
import pytest
from in_memory import (
    PURITY,
    SURVIVAL,
    TINY,
    assert_same,
    assert_same_triage,
    data,
    only,
    teach,
    wide,
)
from synthetic import snapshot

import histocl
from histocl import HeldBack, HistoclError

SQUAMOUS, ADENO = "squamous cell carcinoma", "adenocarcinoma"


def mislabelled(update, labels):
    """``labels`` are by the number of the row."""
    return update.having(label=[labels.get(n, own) for n, own in enumerate(update.frame.label)])


def correct(model, update, rows, **options):
    """Give the whole table, and the features of these rows alone."""
    bags = only(update, update.frame.slide_id.iloc[list(rows)])
    return model.learn(update.frame, features=bags, correct=True, **options)


def record(model, task):
    return {row.id: row for row in model._open.folder.require().tasks[task].record}


def test_triage_and_the_router_are_those_of_a_model_taught_right_also_with_sites():
    sites = ["Ash"] * 7 + ["Oak"] * 3 + ["Ash"] * 2 + ["Elm"] * 8
    first, second = (data("lung", batch).having(site=sites) for batch in "ab")
    wrong = mislabelled(first, {1: SQUAMOUS, 8: SQUAMOUS, 15: ADENO})
    model, right = teach(wrong, data("kidney"), second), teach(first, data("kidney"), second)
    with pytest.raises(AssertionError):
        assert_same_triage(model, right, "lung")
    answers = {key: row.answer for key, row in record(model, "lung").items()}
    assert correct(model, first, [1, 8, 15]) == [4]
    assert_same_triage(model, right, "lung")
    assert_same(model, right, "kidney")
    now, truths = record(model, "lung"), record(right, "lung")
    assert {key: (row.truth, row.answer) for key, row in now.items()} == {
        key: (truths[key].truth, answer) for key, answer in answers.items()
    }
    assert model.info()["report"]["notes"] == [
        f"It corrected 3 labels: 2 from {SQUAMOUS} to {ADENO}, 1 from {ADENO} to {SQUAMOUS}."
    ]
    assert correct(model, first, [0]) == []
    third = data("lung", "c")
    assert_same_triage(teach(third, model=model), teach(third, model=right), "lung")


def test_a_class_that_was_a_typing_error_goes_and_a_new_one_comes():
    kidney = data("kidney")
    wrong = mislabelled(kidney, dict.fromkeys(range(10), "papillary") | {12: "a clear cell"})
    wrong = wrong.where(~wrong.frame.index.isin(range(5)))
    right = kidney.where(kidney.frame.index.isin(wrong.frame.index))
    model = teach(wrong)
    correct(model, right, [0, 1, 2, 3, 4, 7])
    assert (
        model.info()["tasks"]["kidney"]["labels"]
        == teach(right).info()["tasks"]["kidney"]["labels"]
    )
    assert_same_triage(model, teach(right), "kidney")


def test_after_swapped_labels_no_network_and_no_record_of_them_stays():
    lung = data("lung", count=20)
    model = teach(lung.having(label=lung.frame.label[::-1].tolist()), settings=TINY | LONGER)
    correct(model, lung, range(40))
    assert_same_triage(model, teach(lung), "lung")
    assert model.info()["tasks"]["lung"]["record"]["accuracy"] > 0.9
    test = data("lung", "test")
    assert model.evaluate(test.frame, features=test.bags)["task_il"]["accuracy"] > 0.9
    (blend,) = model._open.predictor(model._open.folder.require()).learner.tasks[0]._blends
    assert blend.specialist.taught == 40


LONGER = {"specialist.rounds": 6, "specialist.rate": 0.02}


def test_a_specialist_no_longer_answers_for_a_class_that_it_was_mostly_taught_wrongly():
    lung = data("lung", count=30).where(np.r_[[True] * 36, [False] * 24])
    model = teach(mislabelled(lung, dict.fromkeys(range(8), SQUAMOUS)))
    correct(model, lung, range(8))
    assert "triage alone now answers" in " ".join(model.info()["report"]["notes"])
    assert model._open.predictor(model._open.folder.require()).learner.tasks[0]._blends == []


def test_numbers_and_their_record():
    cohort = wide()
    wrong = cohort.having(purity=cohort.frame.purity + 300 * cohort.frame.index.isin([0, 5, 7]))
    model, right = (teach(each, tasks="purity", **PURITY) for each in (wrong, cohort))
    correct(model, cohort, [0, 5], tasks="purity")  # a validation row needs no features
    assert_same_triage(model, right, "purity")
    row = record(model, "purity")[cohort.frame.slide_id[7]]
    assert row.outcome == (pytest.approx(cohort.frame.purity[7]),)
    assert row.miss == pytest.approx(abs(row.value - row.outcome[0]), rel=0.1)


def test_survival_needs_the_slides_of_that_update_and_of_no_other():
    first, second = wide(), wide("b", 20)
    wrong = second.having(days=second.frame.days.mask(second.frame.index < 2, 9000))
    model, right = (teach(first, each, tasks="os", **SURVIVAL) for each in (wrong, second))
    with pytest.raises(HistoclError, match=r"needs 18 slides.*so it needs them all"):
        correct(model, second, [0, 1], tasks="os")
    correct(model, second, range(40), tasks="os")
    assert_same_triage(model, right, "os")


def test_a_patients_slides_are_corrected_together():
    lung = data("lung").having(case_id=[f"P{n // 2}" for n in range(20)])
    model = teach(mislabelled(lung, {0: SQUAMOUS, 1: SQUAMOUS}), by_patient=True)
    with pytest.raises(HistoclError, match="1 patient disagree"):
        model.learn(lung.frame[:1], features=lung.bags, correct=True)
    with pytest.raises(HistoclError, match="as they were learned: lung-a-ade-01"):
        correct(model, lung, [0])
    correct(model, lung, [0, 1])
    assert_same_triage(model, teach(lung, by_patient=True), "lung")


def test_an_erasure_does_not_go_back_to_the_wrong_labels():
    first, second = data("lung"), data("lung", "b")
    model = teach(mislabelled(first, {1: SQUAMOUS}), second)
    correct(model, first, [1])
    model.forget("P-lung-b-ade-00", erase=True, features=first.bags | second.bags)
    assert_same(model, teach(first, second.where(second.frame.index > 0)))


def test_what_cannot_be_corrected_is_said(caplog):
    lung = data("lung")
    model, wrong = teach(lung), mislabelled(lung, {0: SQUAMOUS, 1: SQUAMOUS})
    other = wrong.bags | {"lung-a-ade-00": 2 * wrong.bags["lung-a-ade-00"]}
    (problem,) = model.check(wrong.frame, features=other, correct=True)
    assert (problem.ids, problem.waiver) == (("lung-a-ade-00",), "--skip-missing")
    with pytest.raises(HistoclError, match="no row that the model has learned"):
        correct(model, data("lung", "b"), [0])
    with pytest.raises(HistoclError, match="the method linear cannot"):
        correct(teach(lung, method="linear", settings={}), wrong, [0, 1])
    with pytest.raises(HistoclError, match="not both"):
        correct(model, wrong, [0, 1], replace=True)
    assert model.version == 1
    mixed = mislabelled(wrong, {2: ""}) + data("lung", "b", 1)
    correct(model, mixed, [1], skip_missing=True, max_error=0.1)
    said = "has not learned 2 rows", "keeps the label of 1 row", "ade-00. Leaving", "no effect"
    assert [text for text in said if text not in caplog.text] == []
    assert model.info()["tasks"]["lung"]["labels"] == {ADENO: 9, SQUAMOUS: 11}


def test_the_command_reports_before_and_after_and_holds_a_harmful_correction_back(
    model, cohort, run
):
    rows = cohort.of("lung")
    rows[0]["label"] = SQUAMOUS
    refused = run("learn", model, cohort.write(rows), "--skip-learned")
    assert refused.err.index("--correct") < refused.err.index("--replace")
    done = run("learn", model, cohort.write(rows), "--correct")
    assert (done.code, "It corrected 1 label" in done.out, "got worse" in done.out.lower()) == (
        0,
        True,
        True,
    )
    assert "It corrected 1 label" in (model / "reports/2.html").read_text(encoding="utf-8")
    for row in (row for row in rows if row["split"] != "test"):
        row["label"] = ADENO if row["slide_id"].startswith("lung-1") else SQUAMOUS
    before = snapshot(model / "tensors")
    with pytest.raises(HeldBack):
        histocl.learn(model, cohort.write(rows), correct=True, max_drop=0.2)
    assert histocl.Model(model).version == 2
    assert before.items() <= snapshot(model / "tensors").items()


def test_a_threshold_from_mostly_wrong_labels_does_not_stay():
    lung = data("lung", count=30).where(np.r_[[True] * 36, [False] * 24])
    wrong = mislabelled(lung, dict.fromkeys(range(8), SQUAMOUS))
    model = teach(wrong, positive=ADENO, sensitivity=0.8)
    correct(model, lung, range(8))
    assert model.info()["tasks"]["lung"]["operating_point"]["threshold"] is None


def test_mending_one_typing_error_keeps_the_answers_accepted():
    lung = data("lung", count=60)
    model = teach(mislabelled(lung, {0: "adenocarcinom"}))
    correct(model, lung, [0])
    assert (model.predict(data("lung", "test").bags).decision == "accept").mean() > 0.5


def test_a_validation_row_cannot_get_a_label_that_is_not_taught():
    lung = data("lung").having(split=["val"] + ["train"] * 19)
    with pytest.raises(HistoclError, match="no training row has typo"):
        correct(teach(lung), mislabelled(lung, {0: "typo"}), [0])
