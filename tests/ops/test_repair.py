"""Tasks are independent: their order, and every repair, leave no trace in the others."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from in_memory import PROBES, answers, assert_same, data, second_question, teach
from places import STORED
from synthetic import TASKS, small, snapshot

import histocl
from histocl import HistoclError, Model

FORMAT_1 = STORED / "format-1/panel"
quick = settings(max_examples=3, deadline=None, derandomize=True, database=None)


@st.composite
def courses(draw):
    """Each task once and one of them again, in any order."""
    tasks = [*TASKS, draw(st.sampled_from(list(TASKS)))]
    sizes = st.integers(5, 12)
    return [data(t, f"b{n}", draw(sizes)) for n, t in enumerate(draw(st.permutations(tasks)))]


def task_of(update):
    return update.frame.task.iloc[0]


@quick
@given(courses(), st.permutations(list(TASKS)))
def test_any_order_of_tasks_gives_the_same_model(course, order):
    assert_same(teach(*course), teach(*sorted(course, key=lambda u: order.index(task_of(u)))))


@quick
@given(courses(), st.sampled_from(list(TASKS)))
def test_dropped_equals_never_taught(course, task):
    model = teach(*course)
    assert model.drop(task.upper()) == 5
    assert_same(model, teach(*(update for update in course if task_of(update) != task)))


@quick
@given(courses(), st.sampled_from(list(TASKS)))
def test_replaced_equals_taught_right_the_first_time(course, task):
    model, right = teach(*course), data(task, "right")
    told, order = {t: answers(model, t) for t in TASKS}, model.tasks
    teach(right, model=model, replace=True, allow_loss=True)
    assert_same(model, teach(right, *(update for update in course if task_of(update) != task)))
    assert model.tasks == order
    assert [t for t in TASKS if not answers(model, t).equals(told[t])] == [task]


def test_one_task_goes_back_and_the_others_stay():
    model = teach(data("lung"), data("lung", "b"), data("kidney"))
    assert model.rollback(1, task="lung") == 4
    assert_same(model, teach(data("lung"), data("kidney")))
    model.drop("kidney")
    model.rollback(3, task="kidney")
    teach(data("lung", "b"), model=model)
    assert answers(model).equals(answers(teach(data("lung"), data("kidney"), data("lung", "b"))))
    with pytest.raises(HistoclError, match="Version 1 has no task 'kidney'"):
        model.rollback(1, task="kidney")


def test_a_rename_changes_no_number_and_the_model_learns_on_under_the_new_names():
    model, more = teach(data("lung"), data("kidney")), data("lung", "b")
    before = model.predict(PROBES)
    model.rename("LUNG/Adenocarcinoma", "lung/zz")
    model.rename("lung", "chest")
    after = model.predict(PROBES)
    assert list(after)[5:7] == ["chest/zz", "chest/squamous cell carcinoma"]
    assert (after.iloc[:, 5:-2].to_numpy() == before.iloc[:, 5:-2].to_numpy()).all()
    assert list(after.label == "zz") == list(before.label == "adenocarcinoma")
    labels = more.frame.label.replace("adenocarcinoma", "zz")
    teach(more.having(task="chest", label=labels), model=model)
    expected = teach(data("lung"), data("kidney"), more).predict(PROBES)
    assert model.predict(PROBES).iloc[:, 5:-3].to_numpy() == pytest.approx(
        expected.iloc[:, 5:-3].to_numpy()
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m: m.rename("lung", "Kidney"), "has a task 'Kidney' already"),
        (lambda m: m.rename("kidney/papillary", "clear  cell"), "cannot make two into one"),
        (lambda m: m.rename("kidney/papillary", "lung/papillary"), "cannot move"),
        (lambda m: m.rename("kidney/papillary", "unknown"), "no word for unknown"),
        (lambda m: m.rename("liver", "x"), "no task or class 'liver'"),
        (lambda m: m.drop("liver"), "not learned a task 'liver'"),
        (lambda m: teach(data("cervix"), model=m, replace=True), "not learned a task 'cervix'"),
        (lambda m: m.drop("lung", features={}), "is for the tables of `check_on=`"),
    ],
)
def test_a_doubtful_repair_changes_nothing(call, cause):
    model = teach(data("lung"), data("kidney"))
    with pytest.raises(HistoclError, match=cause):
        call(model)
    assert len(model.info()["versions"]) == 2


def test_a_repair_needs_no_other_files_shares_them_and_has_a_report(cohort, model, run):
    histocl.learn(model, cohort.table, tasks=["kidney", "cervix"], report=False)
    wrong = [{**row, "label": TASKS["lung"][row["label"][0] == "a"]} for row in cohort.of("lung")]
    files = len(list(model.glob("tensors/*")))
    done = run("drop", model, "kidney", "--check-on", cohort.table)
    assert (done.code, "Version 4 dropped kidney." in done.out) == (0, True)
    assert len(list(model.glob("tensors/*"))) == files + 1  # the router
    report = histocl.info(model)["report"]
    assert [(e["task"], e["kind"]) for e in report["scores"]] == [
        ("lung", "old"),
        ("cervix", "old"),
    ]
    for path in cohort.features.glob("[kc]*"):
        path.unlink()
    done = run("learn", model, cohort.write(wrong), "--replace")
    (entry,) = histocl.info(model)["report"]["scores"]
    assert entry["task_il"]["balanced_accuracy"]["change"]["value"] > 0.7
    assert "Not checked: cervix" in done.out
    assert run("rename", model, "cervix", "uterus").code == run("verify", model).code == 0
    assert "knows: lung, uterus" in run("rollback", model, 1, "--task", "lung").out
    assert "replace lung" in run("info", model).out
    assert all((model / f"reports/{n}.html").is_file() for n in range(4, 8))


def test_corrected_labels_are_named_and_not_skipped():
    lung = data("lung")
    model = teach(lung)
    labels = lung.frame.label.mask(lung.frame.index == 3, TASKS["lung"][1])
    with pytest.raises(
        HistoclError, match=r"lung-a-ade-03 \(adenocarcinoma to squ.*`replace=True`"
    ):
        teach(lung.having(label=labels), model=model, skip_learned=True)
    assert model.learn(lung.frame, features=lung.bags, skip_learned=True) == []


def test_separate_networks_can_be_dropped_too():
    options = {"method": "separate", "settings": small("separate")}
    model = teach(data("lung"), data("kidney"), data("cervix"), **options)
    model.drop("kidney")
    assert_same(model, teach(data("lung"), data("cervix"), **options))


@pytest.mark.parametrize("stored", ["panel", "ewc", "cosformer"])
def test_a_model_that_cannot_be_exact_says_so_and_gives_the_way_out(stored, cohort, tmp_path):
    model = Model(shutil.copytree(FORMAT_1.with_name(stored), tmp_path / "m"))
    (model.path / ".lock").touch()
    before = snapshot(model.path)
    for call in (
        lambda: model.drop("kidney"),
        lambda: model.rollback(2, task="kidney"),
        lambda: model.learn(cohort.table, tasks="kidney", replace=True),
    ):
        with pytest.raises(HistoclError, match=r"cannot .* exactly.* Roll back to version 1"):
            call()
    with pytest.raises(HistoclError, match=r"Nothing was changed.* format 1"):
        model.forget("p-lung-0-00", erase=True)
    assert snapshot(model.path) == before
    if stored == "cosformer":
        with pytest.raises(HistoclError, match="cannot be renamed"):
            model.rename("lung", "chest")
    else:
        expected = model.predict(PROBES).iloc[:, 5:-3].to_numpy()
        model.rename("kidney/chromophobe", "z")
        assert (model.predict(PROBES).iloc[:, 5:-3].to_numpy() == expected).all()


def test_a_rollback_follows_a_renamed_task_and_an_old_label_is_refused():
    model = teach(data("lung"), data("kidney"), data("lung", "b"))
    model.rename("lung", "chest")
    for name in ("chest", "lung"):
        model.rollback(np.int64(1), task=name)
        assert (model.tasks, len(model.info()["updates"])) == (["chest", "kidney"], 2)
    model.rename("kidney/papillary", "KIRP")
    with pytest.raises(HistoclError, match="'papillary' was renamed to 'KIRP'"):
        teach(data("kidney", "b"), model=model)
    model.rollback(np.int64(2))
    assert model.prune(1) == [1]


def test_a_groups_other_tasks_are_as_if_its_first_had_never_been_taught():
    lung, kidney = data("lung"), data("kidney")
    organ = (lung + kidney).having(label=lambda frame: frame.task).having(task="organ")
    rest = lung, kidney, second_question(lung)
    model = teach(organ, *rest)
    model.drop("organ")
    assert_same(model, teach(*rest))
    teach(data("cervix").having(task="organ"), model=model)
    assert model.info()["tasks"]["organ"]["group"] is None


def test_a_far_wider_task_stands_for_its_group_in_any_order():
    lung = data("lung", count=14)
    narrow = second_question(lung).where(lung.frame.label == "adenocarcinoma")
    assert_same(teach(narrow, lung, data("cervix")), teach(data("cervix"), lung, narrow))


def test_a_restored_task_returns_to_its_group_under_the_groups_new_name():
    lung = data("lung")
    model = teach(lung, second_question(lung), data("kidney"))
    model.drop("marker")
    model.rename("lung", "chest")
    model.rollback(3, task="marker")
    assert_same(model, teach(lung.having(task="chest"), second_question(lung), data("kidney")))
