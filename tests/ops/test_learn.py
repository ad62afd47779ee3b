"""`learn` as a user calls it: what it stores, and what it refuses before touching the model."""

import numpy as np
import pytest
from synthetic import WIDTH, small, snapshot, write_bag

import histocl
from histocl import HistoclError
from histocl.ops.intake import sources

SMALL = {"settings": small("panel")}
GOOD = np.ones((3, WIDTH))


def test_each_task_becomes_a_version_in_the_order_given(cohort, tmp_path):
    assert histocl.learn(tmp_path / "m", cohort.table, tasks=["cervix", "Lung"], **SMALL) == [1, 2]
    assert histocl.learn(tmp_path / "m", cohort.table, tasks="kidney") == [3]
    info = histocl.info(tmp_path / "m")
    assert (info["method"], info["version"], info["memory"]) == ("panel", 3, 0)
    found = [(u["task"], u["train"], u["val"]) for u in info["updates"]]
    assert found == [("cervix", 16, 6), ("lung", 16, 6), ("kidney", 24, 9)]


def test_test_rows_play_no_part_in_learning(cohort, tmp_path):
    histocl.learn(tmp_path / "whole", cohort.table, **SMALL)
    for row in cohort.rows:
        if row["split"] == "test":
            cohort.file(row["slide_id"]).write_text("not a bag")
    assert histocl.learn(tmp_path / "m", cohort.table, **SMALL) == [1, 2, 3]
    assert snapshot(tmp_path / "m/tensors") == snapshot(tmp_path / "whole/tensors")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "no file under .*: cervix-1-03"),
        (lambda path: write_bag(path, GOOD[:0]), "cervix-1-03.h5: the bag is empty"),
        (lambda path: write_bag(path, GOOD * np.nan), "cervix-1-03.h5: .* not finite"),
        (lambda path: write_bag(path, GOOD * -3e38), "cervix-1-03.h5: .* too large"),
        (lambda path: write_bag(path, GOOD[:, :5]), "cervix-1-03.h5: .*width 5.* width 16"),
        (lambda path: path.write_text("junk"), "cervix-1-03.h5: the features cannot be read"),
    ],
)
def test_a_bad_bag_in_the_last_task_stops_all_before_training(model, cohort, spoil, cause):
    spoil(cohort.file("cervix-1-03"))
    before = snapshot(model)
    for target in (model, model.with_name("new")):
        with pytest.raises(HistoclError, match=cause):
            histocl.learn(target, cohort.table, tasks=["kidney", "cervix"])
    assert snapshot(model) == before
    assert not model.with_name("new").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tasks": "liver"}, "no row has the task 'liver'. Its tasks are: lung, kidney, cervix"),
        ({"tasks": "lung"}, "already learned 16 slides"),
        ({"tasks": ["kidney", "Kidney"]}, "given twice"),
        ({"method": "ewc"}, "created with method panel"),
        ({"seed": 5}, "created with seed 0"),
        ({"settings": {"triage.width": 9}}, "created with triage.width 128"),
        ({"settings": {"triage.size": 9}}, "no setting 'triage.size'"),
        ({"features": "nowhere"}, "no such folder"),
        ({"encoder": "resnet18"}, "`encoder=` is for tiles"),
        ({"device": "tpu"}, "no device 'tpu'"),
    ],
)
def test_a_wrong_argument_leaves_the_model_as_it_was(model, cohort, options, cause):
    before = snapshot(model)
    with pytest.raises(HistoclError, match=cause):
        histocl.learn(model, cohort.table, **{"tasks": "kidney", **options})
    assert snapshot(model) == before


def test_another_encoder_of_the_same_width_is_refused(cohort, tmp_path):
    for number, row in enumerate(cohort.rows):
        write_bag(cohort.file(row["slide_id"]), GOOD + number / 99, encoder=f"for-{row['task']}")
    histocl.learn(tmp_path / "m", cohort.table, tasks="lung", **SMALL)
    with pytest.raises(HistoclError, match=r"encoder for-kidney.* the model have encoder for-lung"):
        histocl.learn(tmp_path / "m", cohort.table, tasks="kidney")


def test_an_encoder_that_cannot_be_compared_is_said_to_be_so(model, cohort, caplog):
    write_bag(cohort.file("kidney-0-00"), GOOD, encoder="uni")
    histocl.learn(model, cohort.table, tasks="kidney")
    assert "only the features' width was checked" in caplog.text


def test_the_scale_may_differ_between_tasks_but_not_within_one(cohort, tmp_path):
    for name, mpp in {
        "lung-0-00": 0.5,
        "kidney-0-00": 1,
        "cervix-0-00": 0.5,
        "cervix-0-01": 1,
    }.items():
        write_bag(cohort.file(name), GOOD, mpp=mpp, patch_size=224)
    histocl.learn(tmp_path / "m", cohort.table, tasks=["lung", "kidney"], **SMALL)
    assert [t["scale"]["mpp"] for t in histocl.info(tmp_path / "m")["tasks"].values()] == [0.5, 1]
    with pytest.raises(HistoclError, match=r"cervix-0-01.h5: .* 1 µm/px, but cervix-0-00.h5"):
        histocl.learn(tmp_path / "m", cohort.table, tasks="cervix")


def test_incomplete_rows_are_left_out_only_when_told(cohort, tmp_path, caplog):
    rows = cohort.of("lung")
    rows[0]["label"] = rows[1]["split"] = ""
    cohort.file(rows[2]["slide_id"]).unlink()
    with pytest.raises(HistoclError, match="`skip_missing=True`"):
        histocl.learn(tmp_path / "m", cohort.write(rows))
    histocl.learn(tmp_path / "m", cohort.write(rows), skip_missing=True, **SMALL)
    assert histocl.info(tmp_path / "m")["updates"][0]["train"] == 13
    assert all(row["slide_id"] in caplog.text for row in rows[:3])


def test_a_leaking_split_is_taken_only_when_told(cohort, tmp_path):
    rows = cohort.of("lung")
    rows[-1]["case_id"] = rows[0]["case_id"]
    with pytest.raises(HistoclError, match="p-lung-0-00"):
        histocl.learn(tmp_path / "m", cohort.write(rows))
    assert histocl.learn(tmp_path / "m", cohort.write(rows), allow_leaks=True, **SMALL) == [1]


def test_skip_learned_goes_on_where_a_run_stopped(cohort, tmp_path):
    table = cohort.write(cohort.rows, without=["split"])
    histocl.learn(tmp_path / "m", table, tasks="lung", **SMALL)
    assert histocl.learn(tmp_path / "m", table, skip_learned=True) == [2, 3]
    assert histocl.learn(tmp_path / "m", table, skip_learned=True) == []


@pytest.mark.parametrize("method", ["panel", "cosformer", "derpp", "ewc"])
def test_a_later_class_and_more_cases_join_their_task(cohort, tmp_path, method):
    rows, options = cohort.of("kidney"), {"method": method, "settings": small(method)}
    late = [row for row in rows if row["label"] == "chromophobe"]
    early = [row for row in rows if row not in late]
    for part in (early[::2], cohort.of("lung"), late, early[1::2]):
        histocl.learn(tmp_path / "m", cohort.write(part), **options)
    labels = histocl.info(tmp_path / "m")["tasks"]["kidney"]["labels"]
    assert list(labels.items()) == [("clear cell", 8), ("papillary", 8), ("chromophobe", 8)]
    (found,) = histocl.predict(tmp_path / "m", cohort.file("kidney-0-12"), task="kidney")
    assert sum(found.probabilities["kidney", label] for label in labels) == pytest.approx(1)


def test_thin_classes_are_named_before_training(cohort, tmp_path, caplog):
    absent = {("chromophobe", "train"), ("papillary", "val")}
    rows = [row for row in cohort.of("kidney") if (row["label"], row["split"]) not in absent]
    histocl.learn(tmp_path / "m", cohort.write(rows), method="linear")
    assert "no training row has chromophobe" in caplog.text
    assert "no validation row has papillary" in caplog.text


@pytest.mark.parametrize("method", ["panel", "cosformer"])
@pytest.mark.parametrize("rows", [[0], [0, 15]], ids=["one slide", "two slides"])
def test_the_smallest_updates_work(cohort, tmp_path, method, rows):
    table = cohort.write([cohort.rows[n] for n in rows])
    histocl.learn(tmp_path / "m", table, method=method, settings=small(method))
    (found,) = histocl.predict(tmp_path / "m", cohort.file("lung-0-12"))
    assert (found.status, sum(found.probabilities.values())) == ("ok", pytest.approx(1))


def test_a_cohort_that_does_not_fit_the_cache_gives_the_same_model(model, cohort, monkeypatch):
    monkeypatch.setattr(sources, "_CACHE_BYTES", 1000)
    other = model.with_name("streamed")
    histocl.learn(other, cohort.table, tasks="lung", **SMALL)
    assert snapshot(other / "tensors") == snapshot(model / "tensors")


def test_a_text_encoder_that_cannot_be_loaded_creates_nothing(cohort, tmp_path):
    (tmp_path / "empty").mkdir()
    settings = {"network.text_encoder": str(tmp_path / "empty")}
    with pytest.raises(HistoclError, match="could not be loaded"):
        histocl.learn(tmp_path / "m", cohort.table, method="cosformer", settings=settings)
    assert not (tmp_path / "m").exists()
