"""Classes with an order, on synthetic slides whose tiles move one way with the grade."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import cohen_kappa_score
from synthetic import WIDTH, normal, small

import histocl
from histocl.data.grades import joined_order, kappa
from histocl.methods.panel.grade_task import _cuts

ORDER = ["low", "mid", "high", "extreme"]  # not the alphabet's


def slides(part, grades, step=0.5):
    """A table and its bags."""
    names = [f"{part}{n}x" for n in range(len(grades))]
    bags = {
        name: 1
        + step * ORDER.index(grade) * normal(WIDTH, key="grade")
        + normal(WIDTH, key=name)
        + 0.5 * normal(6, WIDTH, key=(name, 1))
        for name, grade in zip(names, grades, strict=True)
    }
    return pd.DataFrame({"slide_id": names, "case_id": names, "task": "g", "label": grades}), bags


def teach(model, part, grades, method="panel", **options):
    table, bags = slides(part, grades)
    model.learn(table, features=bags, method=method, settings=small(method), **options)
    return model


TEST, BAGS = slides("test", ORDER * 40)


def shares(model, order=ORDER):
    found = model.predict_records(BAGS)
    return np.array([[p.probabilities["g", grade] for grade in order] for p in found])


def test_kappa_is_scikit_learns_also_with_weights_and_a_grade_that_nobody_has():
    rng = np.random.default_rng(0)
    truth, choices, weights = (
        rng.integers(3, size=50),
        rng.integers(3, size=50),
        rng.random((2, 50)),
    )
    choices[:25], ranks = truth[:25], np.array([3, 0, 1])
    peer = [
        cohen_kappa_score(
            ranks[truth], ranks[choices], labels=range(4), weights="quadratic", sample_weight=w
        )
        for w in weights
    ]
    assert kappa(ranks.tolist(), truth, choices, weights) == pytest.approx(peer)


def test_another_tasks_answer_counts_as_the_farthest_grade():
    ranks, truth, ones = [0, 1, 2, np.nan], np.array([0, 1, 2, 2]), np.ones((1, 4))
    astray, worst = np.array([3, 1, 2, -1]), np.array([2, 1, 2, 0])
    assert kappa(ranks, truth, astray, ones) == kappa(ranks, truth, worst, ones)


def test_orders_join_only_where_one_result_is_possible():
    assert joined_order(("a", "c"), ("A", "b", "C")) == ("a", "b", "c")
    assert joined_order(("b", "c"), ("a", "b")) == ("a", "b", "c")
    assert joined_order(("a", "b"), ("b", "a")) is None
    assert joined_order(("a", "b"), ("a", "c")) is None


def test_each_grade_is_answered_as_often_as_it_was_taught():
    means, taught = torch.tensor([[-0.5, 0.0, 0.8], [0.1, 0.6, 0.3]], dtype=torch.float64)
    below = torch.special.ndtr((_cuts(means, taught, 0.9)[:, None] - means) / 0.9) @ taught
    assert below.tolist() == pytest.approx([0.1, 0.7], abs=2e-3)


def test_probabilities_follow_the_order_and_kappa_is_reported_everywhere(tmp_path, run):
    model = teach(histocl.Model(tmp_path / "m"), "a", ORDER * 30, target="grade", order=ORDER)
    found = shares(model)
    rises = np.diff(found) > 0
    assert (np.diff(rises.astype(int)) <= 0).all()  # once they fall, they never rise again
    scores = model.evaluate(TEST, features=BAGS, report=tmp_path / "page.html")["tasks"]["g"]
    said = {p.slide_id: ORDER.index(p.label) for p in model.predict_records(BAGS)}
    peer = cohen_kappa_score(
        TEST.label.map(ORDER.index), TEST.slide_id.map(said), weights="quadratic"
    )
    assert scores["task_il"]["kappa"] == pytest.approx(peer)
    assert peer > 0.75
    assert f"quadratic kappa is {peer:.3f}" in (tmp_path / "page.html").read_text("utf-8")
    facts = json.loads(run("info", tmp_path / "m", "--json").out)["tasks"]["g"]
    assert (facts["target"], facts["order"]) == ("grade", ORDER)
    assert facts["record"]["kappa"] == pytest.approx(peer, abs=0.1)


def test_the_order_helps_where_slides_are_few():
    graded, plain = (teach(histocl.Model(), "a", ORDER * 5, order=o) for o in (ORDER, None))
    truth = [
        ORDER.index(TEST.label[TEST.slide_id == p.slide_id].item())
        for p in plain.predict_records(BAGS)
    ]
    ours, theirs = (
        cohen_kappa_score(truth, shares(m).argmax(1), weights="quadratic") for m in (graded, plain)
    )
    assert ours > theirs


def test_updates_and_a_merge_give_the_answers_of_teaching_at_once(tmp_path):
    one, other = ["low", "mid"] * 20, ["mid", "high", "extreme"] * 20
    (first, bags), (second, more) = slides("a", one), slides("b", other)
    whole = histocl.Model()
    whole.learn(
        pd.concat([first, second]), features=bags | more, order=ORDER, settings=small("panel")
    )
    in_turn = teach(teach(histocl.Model(), "a", one, order=ORDER[:2]), "b", other, order=ORDER[1:])
    teach(histocl.Model(tmp_path / "a"), "a", one, order=ORDER[:2])
    teach(histocl.Model(tmp_path / "b"), "b", other, order="mid, high ,extreme")
    histocl.merge(tmp_path / "both", [tmp_path / "b", tmp_path / "a"])
    for model in (in_turn, histocl.Model(tmp_path / "both")):
        assert model.info()["tasks"]["g"]["order"] == ORDER
        assert (shares(model).argmax(1) == shares(whole).argmax(1)).mean() > 0.98


def test_repairs_keep_the_order(tmp_path):
    table, bags = slides("a", ORDER[:3] * 15)
    model = teach(histocl.Model(tmp_path / "m"), "a", ORDER[:3] * 15, order=ORDER)
    before = shares(model, ORDER[:3])
    with pytest.raises(histocl.HistoclError, match="has a class 'extreme' already"):
        model.rename("g/low", "extreme")
    model.rename("g/low", "zero")
    order = ["zero", *ORDER[1:]]
    assert (shares(model, order[:3]) == before).all()
    model.forget("a0x", erase=True, features=bags)
    assert model.info()["tasks"]["g"]["order"] == order
    rest = table.iloc[1:].replace("low", "zero")
    erased = shares(model, order[:3])
    model.learn(rest, features=bags, replace=True)
    assert shares(model, order[:3]) == pytest.approx(erased)
    graded = model.info()["version"]
    model.learn(rest, features=bags, replace=True, target="class")
    assert model.info()["tasks"]["g"]["target"] == "class"
    model.rollback(graded, task="g")
    assert model.info()["tasks"]["g"]["order"] == order


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "grade"}, "list its grades from the lowest"),
        ({"order": "low"}, "two grades or more"),
        ({"order": "low,mid,Low"}, "each once"),
        ({"order": ORDER[:3]}, "no place for extreme"),
        ({"order": ORDER, "target": "class"}, "is for grades"),
        ({"order": ORDER, "normal": "low"}, "is for classes"),
    ],
)
def test_a_faulty_order_is_refused(options, message):
    with pytest.raises(histocl.HistoclError, match=message):
        teach(histocl.Model(), "a", ORDER * 5, **options)


def test_a_taught_order_cannot_be_contradicted(tmp_path):
    model = teach(histocl.Model(tmp_path / "a"), "a", ORDER * 5, order=ORDER)
    with pytest.raises(histocl.HistoclError, match="low < mid < high < extreme, which extreme <"):
        teach(model, "b", ORDER * 5, order=ORDER[::-1])
    with pytest.raises(histocl.HistoclError, match="is 'grade', not 'class'"):
        teach(model, "b", ORDER * 5, target="class")
    with pytest.raises(histocl.HistoclError, match="has no effect"):
        teach(model, "a", ORDER * 5, order=["none", *ORDER], skip_learned=True)
    for name, order, message in (("b", ORDER[::-1], "one order"), ("c", None, "target class")):
        teach(histocl.Model(tmp_path / name), name, ORDER * 5, order=order)
        with pytest.raises(histocl.HistoclError, match=message):
            histocl.merge(tmp_path / "both", [tmp_path / "a", tmp_path / name])


def test_another_method_says_that_it_learns_plain_classes(caplog):
    model = teach(histocl.Model(), "a", ORDER * 10, method="linear", order=ORDER)
    assert "learns grades as plain classes" in caplog.text
    assert model.evaluate(TEST, features=BAGS)["tasks"]["g"]["task_il"]["kappa"] > 0.5


@pytest.mark.usefixtures("undrawn")
def test_a_benchmark_is_judged_by_kappa(tmp_path):
    table, bags = slides("a", ORDER * 12)
    table.to_csv(tmp_path / "grades.csv", index=False)
    (tmp_path / "features").mkdir()
    for name, bag in bags.items():
        np.save(tmp_path / "features" / f"{name}.npy", bag)
    text = """methods = ["panel", "linear"]\nscore = "kappa"\nfolds = { count = 2 }
        [settings]\ntriage.width = 64\n[data]\ntable = "grades.csv"\n"""
    (config := tmp_path / "grades.toml").write_text(text, "utf-8")
    with pytest.raises(histocl.HistoclError, match="give each data set an order"):
        histocl.benchmark(config, tmp_path / "out")
    config.write_text(f"{text}order = {ORDER}", "utf-8")
    (scenario,) = histocl.benchmark(config, tmp_path / "out")["scenarios"]
    rows = pd.read_csv(tmp_path / "out/predictions.csv").query("method == 'panel'")
    peer = [
        cohen_kappa_score(own.truth, own.answer, labels=ORDER, weights="quadratic")
        for _, own in rows.groupby("split")
    ]
    assert scenario["methods"]["panel"]["figures"]["class_il_kappa"]["mean"] == pytest.approx(
        np.mean(peer)
    )
    assert [line["score"] for line in scenario["comparisons"]] == ["class_il_kappa"]
