"""`Model`: in memory and on a folder, with DataFrames and arrays."""

import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from in_memory import PROBES, TINY, answers, assert_same, data, teach
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from synthetic import small, snapshot

import histocl
from histocl import HistoclError, Model
from histocl.methods.panel.learner import PanelLearner


def read_bags(cohort):
    found = {}
    for path in cohort.features.glob("*.h5"):
        with h5py.File(path) as file:
            found[path.stem] = torch.from_numpy(file["features"][()])
    return found


def test_frames_and_arrays_teach_and_answer_as_files_do(model, cohort, run, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    before, held, bags = snapshot(tmp_path), Model(), read_bags(cohort)
    frame = pd.read_csv(cohort.table).sample(frac=1, random_state=0)
    assert held.learn(frame, features=bags, tasks="lung", settings=small("panel")) == [1]
    assert held.evaluate(frame, features=bags) == histocl.evaluate(model, cohort.table)
    assert snapshot(tmp_path) == before
    run("predict", model, cohort.features, "--out", "p.csv")
    found = held.predict(dict(sorted(bags.items())))
    pd.testing.assert_frame_equal(found, pd.read_csv("p.csv"), rtol=1e-5, check_dtype=False)


def test_a_saved_model_has_every_version_and_learns_on(tmp_path):
    held = teach(data("lung"), data("kidney"))
    saved = Model(held.save(tmp_path / "copy"))
    assert (saved.verify(), saved.tasks, saved.version) == ({}, ["lung", "kidney"], 2)
    assert saved.predict(PROBES, version=1).equals(held.predict(PROBES, version=1))
    assert_same(teach(data("cervix"), model=saved), teach(data("cervix"), model=held))
    with pytest.raises(HistoclError, match="holds other things"):
        held.save(tmp_path / "copy")


def test_a_version_is_loaded_once_until_someone_changes_the_model(tmp_path, monkeypatch):
    ours, loads = teach(data("lung"), model=Model(tmp_path / "m")), []
    real = PanelLearner.load_state
    monkeypatch.setattr(PanelLearner, "load_state", lambda *a: (loads.append(1), real(*a)))
    assert answers(ours).equals(answers(ours))
    assert len(loads) == 1
    teach(data("kidney"), model=Model(tmp_path / "m"))
    assert "kidney/papillary" in answers(ours)


def test_a_failed_update_leaves_the_object_as_it_was(monkeypatch):
    model = teach(data("lung"))
    before, real = answers(model), PanelLearner.learn
    monkeypatch.setattr(PanelLearner, "learn", lambda *a: (real(*a), 1 / 0))
    with pytest.raises(ZeroDivisionError):
        teach(data("kidney"), model=model)
    assert answers(model).equals(before)


def test_arrays_get_the_checks_of_files():
    lung = data("lung")
    lung.bags["lung-a-ade-00"][0, 0] = np.nan
    del lung.bags["lung-a-ade-01"]
    found = Model().check(lung.frame, features=lung.bags)
    assert {p.ids for p in found if p.severity == "error"} == {
        ("lung-a-ade-00",),
        ("lung-a-ade-01",),
    }
    with pytest.raises(HistoclError, match="`skip_missing=True`") as refused:
        teach(lung)
    assert "--" not in str(refused.value)


def test_any_exception_costs_one_input_only(monkeypatch):
    model, real, calls = teach(data("lung")), PanelLearner.read, iter(range(99))
    monkeypatch.setattr(PanelLearner, "read", lambda *a: real(*a) if next(calls) != 1 else [][0])
    found = model.predict_records(PROBES)
    assert [n for n, each in enumerate(found) if each.status == "error"] == [1]
    assert (len(found), "IndexError" in found[1].error) == (len(PROBES), True)


@pytest.mark.parametrize("method", ["panel", "finetune", "separate"])
def test_embeddings_keep_a_tasks_slides_together(method):
    model = teach(data("lung"), data("kidney"), method=method, settings=small(method))
    found = model.embed(PROBES)
    assert (found.index.name, list(found.index)) == ("slide_id", list(PROBES))
    apart = np.linalg.norm(found.to_numpy()[:, None] - found.to_numpy(), axis=2)
    assert apart[0, 1] < apart[0, 4:].mean()
    with pytest.raises(HistoclError, match="width"):
        model.embed({"x": np.ones((3, 5))})


def test_an_evaluations_rows_give_its_figures(model, cohort, run, tmp_path):
    histocl.learn(model, cohort.table, tasks="cervix", report=False)
    assert run("evaluate", model, cohort.table, "--out", tmp_path / "rows.csv").code == 0
    found, rows = Model(model).evaluate(cohort.table), pd.read_csv(tmp_path / "rows.csv")
    pd.testing.assert_frame_equal(found.rows, rows, rtol=1e-5, check_dtype=False)
    for task, own in found.rows.groupby("task"):
        figures, first = found["tasks"][task], own.truth == "adenocarcinoma"
        told = balanced_accuracy_score(own.truth, own.answer)
        assert figures["task_il"]["balanced_accuracy"] == pytest.approx(told)
        assert (
            figures["class_il"]["accuracy"]
            == (own.answer_not_told == task + "/" + own.truth).mean()
        )
        area = roc_auc_score(first, own[f"{task}/adenocarcinoma"])
        assert figures["task_il"]["auroc"] == pytest.approx(area)
    before = cohort.table.read_bytes()
    assert run("evaluate", model, cohort.table, "--out", cohort.table).code == 2
    assert cohort.table.read_bytes() == before


def test_a_model_shows_itself_and_keeps_names_as_text(tmp_path):
    assert repr(Model()) == "<Model in memory, untrained>"
    model = teach(data("lung").having(task="<b>"))
    assert repr(model) == "<Model in memory, version 1, panel: <b> (2 classes)>"
    assert "&lt;b&gt;" in model._repr_html_()
    assert "<b>" not in model._repr_html_()
    (tmp_path / "notes.txt").touch()
    assert "is not a model" in repr(Model(tmp_path))


def test_an_assumed_encoder_is_recorded_as_assumed(cohort, tmp_path, run, caplog):
    model = Model(tmp_path / "m")
    model.learn(cohort.table, tasks="lung", settings=TINY, report=False)
    for row in cohort.of("kidney"):
        with h5py.File(cohort.file(row["slide_id"]), "r+") as file:
            file["features"].attrs["encoder"] = "uni"
    model.learn(cohort.table, tasks="kidney", report=False)
    assert "came from uni is an assumption" in caplog.text
    assert [t for t, facts in model.info()["tasks"].items() if facts["encoder_assumed"]] == ["lung"]
    assert "assumed, not checked" in model.export(tmp_path / "out").read_text()
    assert "assumed, not checked" in run("info", model.path).out
    model.drop("kidney")
    assert model.info()["features"]["encoder"] is None


@pytest.mark.parametrize(
    ("command", "spared"),
    [
        ("info", "torch pandas scipy"),
        ("predict", "pandas scipy sklearn timm transformers matplotlib openslide openpyxl jinja2"),
    ],
)
def test_a_command_imports_only_what_it_needs(model, cohort, command, spared):
    words = [command, str(model), *[str(cohort.file("lung-0-12"))] * (command == "predict")]
    code = (
        f"import sys, histocl.cli as c; c.app({words}, standalone_mode=False); print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "adenocarcinoma" in done.stdout
    assert set(spared.split()) & set(done.stdout.splitlines()[-1].split()) == set()
