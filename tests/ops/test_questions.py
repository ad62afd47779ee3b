"""Many questions of one slide: groups, numbers, survival, patients and operating points."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from in_memory import PROBES, PURITY, SURVIVAL, TINY, Data, assert_same, data, teach, wide
from synthetic import small

import histocl
from histocl import Columns, HistoclError, Model


@pytest.fixture(scope="module")
def asked():
    """Kidney, then four questions of the lung slides."""
    model, lung = teach(data("kidney")), wide()
    teach(lung, model=model, tasks="subtype")
    marked = lung.having(marker=lung.frame.marker.mask(lung.frame.index < 8))
    guarded = {"model": model, "report": True, "max_drop": 0.0}
    teach(marked, tasks="marker", columns=Columns(label="marker"), **guarded)
    teach(lung, tasks="purity", **PURITY, **guarded)
    return teach(lung, tasks="os", **SURVIVAL, **guarded)


def test_further_questions_join_the_group_and_move_no_earlier_answer(asked):
    before, after = asked.predict(PROBES, version=2), asked.predict(PROBES)
    added = ["decision", "strangeness", "version", "error", "low", "high"]
    assert list(after)[-9:] == ["marker/+", "marker/-", "value", *added]
    tasks = after.groupby("slide_id").task.agg(tuple)
    assert tasks["lung-probe-ade-00"] == ("subtype", "marker", "purity", "os")
    assert tasks["kidney-probe-pap-00"] == ("kidney",)
    first = after[after.task.isin(["kidney", "subtype"])][list(before)].reset_index(drop=True)
    pd.testing.assert_frame_equal(first.assign(version=2), before, atol=1e-9)
    assert list(after.value.notna()) == list(after.task.isin(["purity", "os"]))
    assert [e["task"] for e in asked.info()["report"]["scores"]] == asked.tasks[1:]
    assert sum(asked.info()["tasks"]["marker"]["labels"].values()) == 36


def test_each_task_is_scored_through_the_columns_that_it_remembers(asked):
    test = wide("test", 100)
    found = asked.evaluate(
        test.frame.rename(columns={"label": "x"}), features=test.bags, by="marker"
    )
    assert list(found["tasks"]) == ["marker", "purity", "os"]
    purity, survival = found["tasks"]["purity"], found["tasks"]["os"]
    assert (purity["pearson"] > 0.8, purity["mae"] < 60, purity["r2"] > 0.6) == (True,) * 3
    assert survival["intervals"]["c_index"][0] < survival["c_index"] > 0.7
    assert (survival["routed"] > 0.9, survival["by"]["marker"]["+"]["count"] > 5) == (True, True)
    rows = found.rows[found.rows.task == "purity"]
    assert np.abs(rows.truth - rows.answer).mean() == pytest.approx(purity["mae"])
    json.dumps(found, allow_nan=False)


def test_the_command_line_asks_several_tasks_and_draws_their_pages(asked, tmp_path, run):
    test, model = wide("test", 20), asked.save(tmp_path / "m")
    (tmp_path / "features").mkdir()
    for name, bag in test.bags.items():
        np.save(tmp_path / f"features/{name}.npy", bag)
    test.frame.to_csv(table := tmp_path / "t.csv", index=False)
    done = run("predict", model, tmp_path / "features", "--task", "os", "--task", "marker")
    rows = pd.read_csv(io.StringIO(done.out))
    assert (list(rows.task[:2]), len(rows), set(rows.label[1::2])) == (
        ["os", "marker"],
        80,
        {"+", "-"},
    )
    done = run(
        "evaluate",
        model,
        table,
        "--task",
        "os",
        "--task",
        "purity",
        "--report",
        tmp_path / "r.html",
    )
    assert ("C-index" in done.out, "Pearson's r" in done.out) == (True, True)
    assert (tmp_path / "r.html").read_text().count("data:image/png") == 2
    assert "C-index" in run("learn", model, table, "--task", "os").out
    assert "in the group subtype" in histocl.export(model, tmp_path / "out").read_text()


def test_a_group_can_be_stated_or_refused(caplog):
    lung, other = wide(count=10), Columns(label="marker")
    model = teach(lung, tasks="subtype")
    teach(lung, model=model, tasks="apart", columns=other, group="apart")
    teach(wide("b", 10), model=model, tasks="joined", columns=other, group="Subtype")
    assert "joins the group" not in caplog.text
    groups = {task: facts.get("group") for task, facts in model.info()["tasks"].items()}
    assert groups == {"subtype": "subtype", "apart": None, "joined": "subtype"}
    with pytest.raises(HistoclError, match="is in the group subtype"):
        teach(wide("c", 10), model=model, tasks="joined", group="apart")
    model.rename("subtype", "lung")
    assert model.info()["tasks"]["joined"]["group"] == "lung"


def test_other_slides_under_the_same_ids_are_another_group():
    lung, cervix = data("lung"), data("cervix")
    cervix.bags = dict(zip(lung.bags, cervix.bags.values(), strict=True))
    model = teach(lung, cervix.having(slide_id=lung.frame.slide_id))
    assert len(model.predict(PROBES)) == len(PROBES)


@pytest.mark.parametrize("target", [PURITY, SURVIVAL])
def test_values_are_continual_repairable_and_mergeable(target, tmp_path):
    first, second, test = wide(), wide("bb"), wide("test", 100)
    model = teach(second, model=teach(first, tasks="t", **target), tasks="t")
    bags, case = first.bags | second.bags, first.frame.case_id[0]
    model.forget(case, erase=True, features=bags)
    expected = teach(first.where(first.frame.case_id != case), tasks="t", **target)
    assert_same(model, teach(second, model=expected, tasks="t"))
    teach(second, tasks="t", **target).export(tmp_path / "out", mergeable=True)
    merged = teach(first, tasks="t", **target).merge(tmp_path / "out")
    values = [each.predict(test.bags).value for each in (model, merged)]
    assert np.corrcoef(*values)[0, 1] > 0.95


def test_an_update_that_harms_a_number_is_held_back():
    model, later = teach(wide(), tasks="t", **PURITY), wide("bb")
    with pytest.raises(histocl.HeldBack, match="Pearson's r fell"):
        model.learn(
            later.frame.assign(purity=1000 - later.frame.purity),
            features=later.bags | wide().bags,
            tasks="t",
            check_on=wide().frame,
            max_drop=0.05,
        )
    assert model.version == 1


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({"dead": 0}, SURVIVAL, "no training row has an event"),
        ({"purity": 3}, PURITY, "every training row has the number 3"),
        ({}, {"columns": Columns(label="purity")}, "`target='number'`"),
        ({}, PURITY | {"method": "er", "settings": small("er")}, "learns only classes"),
        ({}, {"target": "ordinal"}, "Unknown target"),
        ({}, PURITY | {"positive": "x", "sensitivity": 0.9}, "needs two classes"),
        ({}, {"sensitivity": 0.9}, "needs `positive=`"),
        ({"case_id": list(range(40)) * 2}, {"by_patient": True}, "slides of 40 patients disagree"),
    ],
)
def test_what_cannot_be_learned_is_refused(change, options, cause):
    with pytest.raises(HistoclError, match=cause):
        teach(wide().having(**change), **options)


def test_a_task_keeps_its_target(asked):
    with pytest.raises(HistoclError, match="target is 'number', not 'class'"):
        teach(wide("bb"), model=asked, tasks="purity", target="class")


def test_by_patient_equals_one_joined_bag_for_each_patient():
    lung = data("lung", count=16).having(case_id=[f"p{n // 2:02d}" for n in range(32)])
    slides = lung.frame.groupby("case_id").slide_id.agg(list)
    bags = {case: np.concatenate([lung.bags[name] for name in own]) for case, own in slides.items()}
    joined = Data(lung.frame.drop_duplicates("case_id").assign(slide_id=lambda f: f.case_id), bags)
    sides = ["train"] * 5 + ["val", "val", "test"]
    model = teach(lung.having(split=np.repeat(sides * 2, 2)), by_patient=True)
    expected = teach(joined.having(split=sides * 2))
    assert_same(model, expected)
    found = model.predict(lung.bags, patients=lung.frame.rename(columns={"slide_id": "FILENAME"}))
    pd.testing.assert_frame_equal(found, expected.predict(bags))
    scored = model.evaluate(lung.frame, features=lung.bags, allow_leaks=True)
    assert list(scored.rows.slide_id) == list(bags)


def test_an_operating_point_holds_on_its_validation_rows_and_stays_with_the_task(tmp_path):
    lung, columns = wide(count=80), Columns(label="marker")
    model = Model(tmp_path / "m")
    point = {"positive": "+", "sensitivity": 0.93}
    model.learn(lung.frame, features=lung.bags, columns=columns, settings=TINY, **point)
    val = lung.frame[lung.frame.split == "val"].drop(columns="split")
    assert 14 <= (val.marker == "+").sum() < 28  # so that the threshold must pass them all
    scores = Model(model.path).evaluate(val, features=lung.bags, allow_leaks=True)
    (found,) = scores["tasks"].values()
    own, threshold = found["task_il"]["classes"]["+"], found["operating_point"]["threshold"]
    rows = model.predict({name: lung.bags[name] for name in val.slide_id})
    called, truth = rows.label.to_numpy() == "+", val.marker.to_numpy() == "+"
    assert list(called) == list(rows["default/+"] >= threshold) != list(rows["default/+"] >= 0.5)
    assert own["sensitivity"] == found["by_patient"]["task_il"]["classes"]["+"]["sensitivity"] == 1
    assert (own["ppv"], own["npv"]) == (truth[called].mean(), 1)
    teach(wide("bb", 80), model=model)
    point = model.info()["tasks"]["default"]["operating_point"]
    assert point["wanted"] == 0.93
    assert point["patients"] > found["operating_point"]["patients"]


def test_a_second_question_in_the_same_column_is_not_scored_as_the_first():
    lung = wide()
    model = teach(lung, tasks="er", columns=Columns(label="marker"))
    flipped = lung.having(marker=lung.frame.marker.map({"+": "-", "-": "+"}))
    options = {"columns": Columns(label="marker"), "report": True, "max_drop": 0.05}
    report = teach(flipped, model=model, tasks="pr", **options).info()["report"]
    assert ([entry["task"] for entry in report["scores"]], report["unchecked"]) == (["pr"], ["er"])


def test_the_column_label_never_stands_in_for_a_questions_own(asked):
    renamed = wide("bb").frame.rename(columns={"marker": "other", "purity": "more"})
    for task in ("marker", "purity"):
        with pytest.raises(HistoclError, match=f"no column '{task}'"):
            asked.evaluate(renamed, features=wide("bb").bags, tasks=task)
    lung = data("lung")
    model = teach(lung.having(dx=lung.frame.label), columns=Columns(label="dx"))
    teach(data("cervix"), model=model)
    with pytest.raises(HistoclError, match="name its task"):
        model.evaluate(lung.frame.drop(columns="task"), features=lung.bags)


def test_a_task_stays_by_patient_and_a_patient_keeps_one_answer():
    lung = data("lung").having(case_id=[f"p{n // 2}" for n in range(20)])
    model = teach(lung, model=teach(lung, by_patient=True), replace=True)
    assert_same(model, teach(lung, by_patient=True))
    later = data("lung", "b").having(case_id=lung.frame.case_id.to_numpy()[::-1])
    with pytest.raises(HistoclError, match="patients disagree"):
        teach(later, model=model)
