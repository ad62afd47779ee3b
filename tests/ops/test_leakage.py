"""Patients and copies that cross between training and validation, from update to update."""

import pytest
from in_memory import data, teach
from synthetic import small

from histocl import Model
from histocl.store.task import in_order


def sides(model, place):
    _, update = in_order(model._open.folder.require().tasks.values())[place]
    return tuple({entry.case for entry in update.entries(role)} for role in ("train", "val"))


def warnings_of(model, update):
    return {p.ids: p.message for p in model.check(update.frame, features=update.bags)}


def with_split(update, val):
    return update.having(split=["val" if n in val else "train" for n in range(len(update.frame))])


def test_a_patient_who_changes_sides_between_tasks_is_named():
    patients = [f"p{n}" for n in range(20)]
    model = teach(with_split(data("lung").having(case_id=patients), (0, 1, 10)))
    later = with_split(data("cervix").having(case_id=patients), (0, 2, 10))
    found = warnings_of(model, later)
    assert found.keys() == {("p1",), ("p2",)}
    assert "validating on 1 patient whom another task was trained on" in found["p2",]
    assert "from the validation rows of another task" in found["p1",]


@pytest.mark.parametrize(("method", "task"), [("separate", "lung"), ("finetune", "cervix")])
def test_our_own_draw_keeps_patients_on_their_side(method, task):
    first = with_split(data("lung").having(case_id=range(20)), (3, 4, 13, 14))
    again = data(task, "b").having(case_id=range(20)) + data(task, "c", 20)
    model = teach(first, method=method, settings=small(method))
    assert warnings_of(model, again) == {}
    teach(again, model=model)
    (train, val), (train_now, val_now) = sides(model, 0), sides(model, 1)
    assert (train <= train_now, val < val_now) == (True, True)


def test_independent_tasks_agree_on_the_sides_without_knowing_each_other():
    tasks = (data(task, count=60).having(case_id=range(120)) for task in ("lung", "cervix"))
    model = teach(*tasks, method="separate", settings=small("separate"))
    assert sides(model, 0) == sides(model, 1)
    assert 10 <= len(sides(model, 0)[1]) <= 28


def test_copied_bags_are_named_and_kept_out_of_the_report():
    lung = data("lung").having(split=(["train"] * 7 + ["test"] * 3) * 2)
    lung.bags["lung-a-ade-09"] = lung.bags["lung-a-ade-00"].astype("float64")
    assert "a leak" in warnings_of(Model(), lung)["lung-a-ade-00", "lung-a-ade-09"]
    lung.frame.loc[[1, 11], "split"] = "val"
    model = teach(lung, report=True, allow_leaks=True)
    assert model.info()["report"]["scores"][0]["count"] == 5


def test_features_of_another_magnitude_are_named():
    model, later = teach(data("lung")), data("lung", "b")
    assert warnings_of(model, later) == {}
    later.bags = {name: 10 * bag for name, bag in later.bags.items()}
    assert "times that of those that the model has learned" in warnings_of(model, later)[()]


def test_other_features_under_learned_ids_are_not_skipped_unsaid(caplog):
    lung = data("lung")
    model = teach(lung)
    larger = {name: 10 * bag for name, bag in lung.bags.items()}
    assert model.learn(lung.frame, features=larger, skip_learned=True) == []
    assert "20 slides had other features" in caplog.text
