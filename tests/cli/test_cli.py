"""The command line: streams, exit codes and the shapes of its output."""

import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, roc_auc_score
from synthetic import WIDTH, small, write_bag

import histocl

SET = [f"--set={name}={value}" for name, value in small("panel").items()]


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_help_does_not_import_torch():
    code = "import sys, histocl.cli; histocl.cli.app(['--help'], standalone_mode=False)"
    done = subprocess.run(
        [sys.executable, "-c", f"{code}; sys.exit('torch' in sys.modules)"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0
    assert "predict" in done.stdout


def test_learn_prints_results_apart_from_progress(run, cohort, tmp_path):
    done = run("learn", tmp_path / "m", cohort.table, "--task", "kidney", "--task", "lung", *SET)
    assert done.code == 0
    assert "version 2 and knows: kidney, lung" in done.out
    assert "learning from 24 slides" in done.err
    assert json.loads(run("info", tmp_path / "m", "--json").out) == histocl.info(tmp_path / "m")
    assert "clear cell (8)" in run("info", tmp_path / "m").out


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["learn", "new", "none.csv"], 1, "no such table"),
        (["learn", "new", "TABLE", "--method", "magic"], 2, "Unknown method"),
        (["learn", "new", "TABLE", "--preset", "paper"], 2, "no preset 'paper'"),
        (["learn", "new", "TABLE", "--set", "triage.width"], 2, "NAME=VALUE"),
        (["learn", "new", "TABLE", "--set", "triage.width=-1"], 2, "triage.width is not valid"),
        (["learn", "TABLE/m", "TABLE"], 1, "Not a directory"),
        (["predict", "model", "x.h5", "--task", "liver"], 1, "It knows: lung"),
        (["predict", "model", "x.h5", "--out", "TABLE"], 2, "other than predictions"),
        (["predict", "model", "TABLE"], 2, "a list of slides, pass it as --list"),
        (["evaluate", "none", "TABLE"], 1, "no model here"),
        (["evaluate", "model", "TABLE", "--task", "kidney"], 1, "not learned a task 'kidney'"),
        (["extract", "x.svs", "--out", "f", "--encoder", "magic"], 1, "Unknown encoder"),
        (
            ["extract", "x.svs", "--out", "f", "--encoder", "resnet18", "--mpp", "0"],
            2,
            "--mpp is 0",
        ),
        (["predict"], 2, "Missing argument"),
    ],
)
def test_a_mistake_gets_a_message_and_its_exit_code(
    run, model, cohort, monkeypatch, arguments, code, cause
):
    monkeypatch.chdir(model.parent)
    done = run(*(argument.replace("TABLE", str(cohort.table)) for argument in arguments))
    assert (done.code, done.out) == (code, "")
    assert cause in done.err


def test_predictions_have_a_column_per_class_and_obey_the_task(run, model, cohort):
    histocl.learn(model, cohort.table, tasks="cervix")
    file = cohort.file("lung-1-12")
    done = run("predict", model, file)
    assert done.out.splitlines()[0] == (
        "slide_id,task,label,probability,status,lung/adenocarcinoma,lung/squamous cell carcinoma,"
        "cervix/adenocarcinoma,cervix/squamous cell carcinoma,decision,strangeness,version,error"
    )
    (row,) = rows_of(done.out)
    assert list(row.values())[:3] == ["lung-1-12", "lung", "squamous cell carcinoma"]
    assert row["probability"] == row["lung/squamous cell carcinoma"]
    assert sum(map(float, list(row.values())[5:9])) == pytest.approx(1, abs=1e-4)
    (told,) = rows_of(run("predict", model, file, "--task", "Cervix").out)
    assert (told["task"], told["lung/adenocarcinoma"], told["status"]) == (
        "cervix",
        "0",
        "unfamiliar",
    )


def test_one_bad_input_does_not_stop_the_others(run, model, cohort, tmp_path):
    write_bag(tmp_path / "narrow.h5", np.ones((3, 5)))
    write_bag(tmp_path / "huge.h5", np.full((3, WIDTH), 3e38))
    inputs = [
        *(tmp_path / f"{n}.h5" for n in ("narrow", "absent", "huge")),
        cohort.file("lung-0-00"),
    ]
    done = run("predict", model, *inputs, "--out", tmp_path / "new" / "p.csv")
    rows = rows_of((tmp_path / "new" / "p.csv").read_text())
    assert (done.code, done.out) == (1, "")
    assert [row["status"] for row in rows] == ["error", "error", "error", "ok"]
    assert "narrow.h5: the features have width 5" in done.err
    assert "absent.h5: there is no such file" in done.err


def test_users_text_stays_text(run, cohort, tmp_path):
    names = {"adenocarcinoma": "=1+1", "squamous cell carcinoma": "[bold]x[/red] :smile:"}
    rows = [{**row, "task": "@../t", "label": names[row["label"]]} for row in cohort.of("lung")]
    run("learn", tmp_path / "m", cohort.write(rows), *SET)
    assert "[bold]x[/red] :smile:" in run("info", tmp_path / "m").out
    file = cohort.file("lung-0-12").rename(tmp_path / "-2+3.h5")
    (row,) = rows_of(run("predict", tmp_path / "m", file).out)
    assert (row["slide_id"], row["task"], row["label"]) == ("'-2+3", "'@../t", "'=1+1")
    assert "'@../t/=1+1" in row


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_evaluate_agrees_with_scikit_learn_on_the_predictions(run, model, cohort):
    histocl.learn(model, cohort.table, tasks="cervix")
    rows = [row for row in cohort.rows if row["split"] == "test"][1:]
    rows[0]["label"] = "squamous cell carcinoma"
    cohort.file(rows[1]["slide_id"]).write_bytes(cohort.file("cervix-1-12").read_bytes())
    table = cohort.write(rows)
    found = json.loads(run("evaluate", model, table, "--json").out)
    assert list(found["tasks"]) == ["lung", "cervix"]
    lung = [row for row in rows if row["task"] == "lung"]
    truth, files = [f"lung/{r['label']}" for r in lung], [cohort.file(r["slide_id"]) for r in lung]
    for mode, task in (("class_il", None), ("task_il", "lung")):
        predictions = histocl.predict(model, files, task=task)
        said, scores = [f"{p.task}/{p.label}" for p in predictions], found["tasks"]["lung"][mode]
        assert scores["accuracy"] == pytest.approx(accuracy_score(truth, said))
        assert scores["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(truth, said))
        both = scores["accuracy"] + found["tasks"]["cervix"][mode]["accuracy"]
        assert found[mode]["accuracy"] == pytest.approx(both / 2)
    chances = [p.probabilities["lung", "squamous cell carcinoma"] for p in predictions]
    assert scores["auroc"] == pytest.approx(roc_auc_score(truth, chances))
    assert (
        f"{100 * found['class_il']['balanced_accuracy']:.1f}" in run("evaluate", model, table).out
    )


def test_evaluate_says_what_is_undefined_or_left_out(run, model, cohort):
    rows = cohort.of("lung")[:16]
    rows[-1]["label"] = "sarcoma"
    done = run("evaluate", model, cohort.write(rows, without=["split", "task"]))
    assert done.code == 0
    assert "undefined" in done.out
    assert "left out 11 of 15 rows" in done.err
    assert "has not learned: sarcoma" in done.err


def test_output_fits_a_terminal_of_eighty_columns(run, model, cohort, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(model.parent)
    for words in (
        ["learn", "model", cohort.table, "--task", "kidney"],
        ["evaluate", "model", cohort.table, "--by", "label"],
        ["info", "model"],
        ["forget", "model", "--case", "p-lung-0-00", "--erase"],
        ["export", "model", "out", "--mergeable"],
        ["encoders"],
    ):
        done = run(*words)
        assert (done.code, [line for line in done.out.splitlines() if len(line) > 80]) == (0, [])
