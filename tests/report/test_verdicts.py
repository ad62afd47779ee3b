"""What a reader who is no statistician takes from the pages and the terminal."""

import re

import numpy as np
import pytest
from in_memory import PURITY, SURVIVAL, data, teach
from synthetic import Cohort, small

import histocl
from histocl.data.problems import by_harm, error, warning
from histocl.data.targets.survival import time_unit
from histocl.report import changes
from histocl.report.verdicts import of_evaluation, of_report, verdict


def scored(name, value, ends, **more):
    return {"patients": 50, name: value, "intervals": {name: ends}, **more}


@pytest.mark.parametrize(
    ("value", "ends", "classes", "level", "claim"),
    [
        (0.30, [0.20, 0.45], 2, "bad", "is worse than guessing"),
        (0.48, [0.40, 0.60], 2, "bad", "is no better than guessing"),
        (0.60, [0.49, 0.70], 2, "bad", "is not shown to be better than guessing"),
        (0.60, [0.52, 0.70], 2, "weak", "is better than guessing, but weak"),
        (0.60, [0.52, 0.70], 4, "good", "is clearly better than guessing"),
        (0.95, [0.90, 0.99], 2, "good", "is far better than guessing"),
        (1.00, [1.00, 1.00], 1, "unknown", "cannot be judged yet"),
    ],
)
def test_a_verdict_follows_the_interval_and_the_chance(value, ends, classes, level, claim):
    scores = scored("balanced_accuracy", value, ends, coverage={"tested": classes})
    found = verdict("t", scores, "On {}")
    assert (found.level, found.claim) == (level, claim)
    assert classes == 1 or f"guessing has {100 / classes:.1f}%" in found.evidence


def test_few_patients_or_events_support_no_verdict():
    good = scored("c_index", 0.9, [0.8, 0.95], events=20)
    levels = [verdict("t", good | c, "{}").level for c in ({}, {"events": 9}, {"patients": 9})]
    assert levels == ["good", "unknown", "unknown"]


def test_one_right_patient_of_a_class_or_a_few_of_the_classes_support_no_strong_verdict():
    model, test = teach(data("kidney")), data("kidney", "b", 11, ["papillary"])
    test += data("kidney", "b", 1, ["clear cell"])
    found = model.evaluate(test.frame, features=test.bags)
    assert found["task_il"]["balanced_accuracy"] == 1
    (own,) = of_evaluation(found)
    assert "only 2 of its 3 classes" in own.evidence
    poor = scored("balanced_accuracy", 0.45, [0.4, 0.49], coverage={"tested": 2, "known": 10})
    lucky = scored("balanced_accuracy", 1, [1, 1], coverage={"tested": 2, "floor": 0.5})
    assert [verdict("t", each, "{}").level for each in (poor, lucky)] == ["unknown"] * 2
    assert own.level == "weak" and "it may be 58." in own.evidence


def text_of(page):
    return re.sub(r"<style>.*?</style>|<[^>]*>", "", page.read_text("utf-8"), flags=re.DOTALL)


@pytest.mark.usefixtures("undrawn")
def test_a_page_opens_with_the_truth_about_a_number_and_about_survival(tmp_path):
    def cohort(batch, offset):
        found = data("lung", batch, 20)
        level = (found.frame.label == "adenocarcinoma") + np.arange(40) / 400
        dead = np.arange(40) % 4 > 0
        return found.having(purity=1 + level + offset, days=10 + 50 * level, dead=dead + 0)

    train, test = cohort("a", 0), cohort("b", 0.9)
    train.frame, test.frame = (each.frame.drop(columns="task") for each in (train, test))
    model = teach(train, tasks="purity", **PURITY)
    teach(train, model=model, tasks="os", **SURVIVAL)
    found = model.evaluate(test.frame, features=test.bags, report=tmp_path / "page.html")
    assert found["tasks"]["purity"]["pearson"] > 0.8  # which alone would read well
    text = text_of(tmp_path / "page.html")
    assert 0 < text.index("purity is worse than guessing the mean") < 300
    assert "with 30 events" in text and "Their times, in days" in text
    assert "The C-index is how often" in text and "not told" not in text


@pytest.mark.parametrize(
    ("title", "unit"),
    [("OS_MONTHS", "months"), ("days_to_death", "days"), ("t", "the unit of the column t")],
)
def test_the_unit_of_time_comes_from_the_title(title, unit):
    assert time_unit(title) == unit


def test_a_slide_whose_answer_changed_has_one_row():
    def change(name, told, before, after):
        answers = {"truth": "t/a", "before": before, "after": after}
        return {"task": "t", "id": name, "case_id": name, "told": told, **answers}

    report = {
        "scores": [],
        "changed": [
            *(change("mended", told, "t/b", "t/a") for told in (False, True)),
            change("strayed", False, "t/a", "u/x"),
            change("still", True, "t/b", "t/c"),
        ],
    }
    assert [(row.id, row.outcome, row.steps) for row in changes.changed_answers(report)] == [
        ("strayed", "now wrong", [("a", "u/x", "not told")]),
        ("mended", "now right", [("b", "a", "")]),
        ("still", "still wrong", [("b", "c", "told")]),
    ]
    assert changes.effects(report) == [
        "3 answers changed: 1 now right, 1 now wrong, 1 still wrong."
    ]


def test_warnings_are_ranked_by_harm():
    given = [warning("3", harm="low"), warning("2"), warning("1", harm="high"), error("0", "", [])]
    assert [problem.message for problem in by_harm(given)] == ["0", "1", "2", "3"]


def test_a_weekly_update_prints_a_few_lines_and_no_warning(tmp_path, run):
    cohort, model = Cohort(tmp_path / "cohort"), tmp_path / "model"
    week = [row for row in cohort.of("lung") if row["split"] == "val"]
    first = cohort.write([r for r in cohort.rows if r["split"] == "train"], "first.csv")
    histocl.learn(model, first, settings=small("panel"))
    said = run("learn", model, cohort.write(week, without=["split"]))
    assert "Warning" not in said.err and "told" not in said.out
    assert len((said.out + said.err).splitlines()) <= 6
    assert re.search(r"lung is \w+ better than guessing\. In its track record of 22", said.out)
    text = text_of(model / "reports/4.html")
    assert all(f"{task} is " in text for task in ("lung", "kidney", "cervix"))


def test_a_switched_task_points_to_the_comparison_with_the_old_model():
    report = {"task": "a", "scores": [], "standing": {"a": {"patients": 0}}}
    assert of_report(report)[0].claim == "cannot be judged yet"
    assert "comparison with the old model" in of_report(report | {"bridge": {"a": {}}})[0].evidence
