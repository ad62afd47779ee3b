"""Each update's before and after, the guard on it, and the evaluation's page."""

import re
from html.parser import HTMLParser
from itertools import product

import pytest
from sklearn.metrics import recall_score
from synthetic import TASKS, Cohort, bag, small, snapshot, write_bag

import histocl
from histocl import Columns, HeldBack, HistoclError

FORGETFUL = {"method": "finetune", "settings": small("finetune") | {"training.min_steps": 30}}


def entries(model, version=None):
    return {
        (e["task"], e["kind"]): e for e in histocl.info(model, version=version)["report"]["scores"]
    }


def test_the_report_agrees_with_evaluate_and_predict_on_both_versions(cohort, tmp_path):
    model = tmp_path / "m"
    histocl.learn(model, cohort.table, tasks=["lung", "kidney"], **FORGETFUL)
    found, report = entries(model), histocl.info(model)["report"]
    assert list(found) == [("lung", "old"), ("kidney", "new task")]
    before, after = (histocl.evaluate(model, cohort.table, version=v)["tasks"] for v in (1, 2))
    for mode in ("class_il", "task_il"):
        for score, steps in found["lung", "old"][mode].items():
            old, new = before["lung"][mode], after["lung"][mode]
            assert steps["before"] == {"value": old[score], "interval": old["intervals"][score]}
            assert steps["after"] == {"value": new[score], "interval": new["intervals"][score]}
            assert steps["change"]["value"] == new[score] - old[score]
    files = [cohort.file(r["slide_id"]) for r in cohort.of("lung") if r["split"] == "test"]
    pairs = zip(*(histocl.predict(model, files, version=v) for v in (1, 2)), strict=True)
    changed = {
        a.slide_id: f"{b.task}/{b.label}"
        for a, b in pairs
        if (a.task, a.label) != (b.task, b.label)
    }
    assert {c["id"]: c["after"] for c in report["changed"] if not c["told"]} == changed != {}


@pytest.mark.parametrize("method", ["panel", "cosformer", "icarl"])
def test_the_report_does_not_change_what_is_learned(cohort, tmp_path, method):
    for name in ("with", "without"):
        options = {"method": method, "settings": small(method), "report": name == "with"}
        histocl.learn(tmp_path / name, cohort.table, tasks=["lung", "kidney"], **options)
    assert snapshot(tmp_path / "with/tensors") == snapshot(tmp_path / "without/tensors")
    assert histocl.info(tmp_path / "without")["report"] is None


def test_an_old_task_without_rows_or_files_is_said_to_be_unchecked(model, cohort, run):
    assert "Not checked: lung." in run("learn", model, cohort.write(cohort.of("kidney"))).out
    for row in cohort.of("lung"):
        cohort.file(row["slide_id"]).unlink()
    assert "Not checked: lung." in run("learn", model, cohort.table, "--task", "cervix").out
    assert list(entries(model)) == [("kidney", "old"), ("cervix", "new task")]


def sources(model):
    scores = histocl.info(model)["report"]["scores"]
    return [(e["task"], e["table"], e["count"], e["rows"]) for e in scores if e["kind"] == "old"]


def test_other_tables_are_scored_without_the_patients_that_were_learned(
    model, cohort, run, tmp_path
):
    old = Cohort(tmp_path / "archive", {"lung": TASKS["lung"]})
    bare = old.write(old.rows, without=["task", "split"])
    for row in cohort.of("lung"):
        cohort.file(row["slide_id"]).unlink()
    assert run("learn", model, cohort.write(cohort.of("kidney")), "--check-on", bare).code == 0
    assert sources(model) == [("lung", "other.csv", 8, "test")]
    cervix, val = cohort.write(cohort.of("cervix")), old.write(old.rows[:11], "val.csv")
    done = run("learn", model, cervix, "--check-on", bare)
    assert (done.code, "its labels fit lung, cervix" in done.err) == (2, True)
    assert run("learn", model, cervix, "--check-on", f"lung={bare}", "--check-on", val).code == 0
    assert sources(model) == [
        ("lung", "other.csv", 8, "test"),
        ("lung", "val.csv", 3, "validation"),
    ]


def test_a_new_sites_gain_does_not_hide_the_old_sites_loss(cohort, tmp_path):
    histocl.learn(tmp_path / "m", cohort.table, tasks="lung", **FORGETFUL)
    swapped, site = dict(zip(TASKS["lung"], TASKS["lung"][::-1], strict=True)), []
    for row, copy in product(cohort.of("lung"), "ab"):
        name = f"{copy}-{row['slide_id']}"
        write_bag(cohort.file(name), bag("lung", row["label"], name))
        site.append({**row, "slide_id": name, "case_id": name, "label": swapped[row["label"]]})
    with pytest.raises(HistoclError, match="cannot check any old task"):
        histocl.learn(tmp_path / "m", cohort.write(site, without=["split"]), max_drop=0.05)
    with pytest.raises(HeldBack):
        histocl.learn(tmp_path / "m", cohort.write(site), check_on=cohort.table, max_drop=0.05)


def test_an_old_task_is_read_from_its_own_label_column(cohort, tmp_path):
    rows = [
        {**r, "kras": int("-1-" in r["slide_id"]), "tp53": n % 2}
        for n, r in enumerate(cohort.of("lung"))
    ]
    table, model = cohort.write(rows, without=["task", "label"]), tmp_path / "m"
    histocl.learn(
        model, table, tasks="kras", columns=Columns(label="kras"), settings=small("panel")
    )
    histocl.learn(model, table, tasks="tp53", columns=Columns(label="tp53"), check_on=table)
    assert entries(model)["kras", "old"]["task_il"]["accuracy"]["before"]["value"] == 1


def test_rows_and_classes_that_drop_out_are_named(model, cohort, caplog):
    for number in range(11, 15):
        cohort.file(f"lung-0-{number}").unlink()
    write_bag(cohort.file("lung-1-11"), [[1.0]])
    histocl.learn(model, cohort.table, tasks="kidney")
    assert "4 slides of lung with no file" in caplog.text
    assert (
        "1 slide of lung with an unfit file (lung-1-11.h5: the features have width 1" in caplog.text
    )
    assert histocl.info(model)["report"]["unchecked"] == ["lung/adenocarcinoma"]


def test_a_new_class_is_scored_apart_from_the_old_ones(cohort, tmp_path):
    rows = cohort.of("kidney")
    histocl.learn(tmp_path / "m", cohort.write(rows[15:]), settings=small("panel"))
    histocl.learn(tmp_path / "m", cohort.write(rows), skip_learned=True)
    counts = {key: entry["count"] for key, entry in entries(tmp_path / "m").items()}
    assert counts == {("kidney", "old"): 8, ("kidney", "new classes"): 4}


def test_a_harmful_update_is_stored_but_not_made_current(cohort, tmp_path, run):
    model = tmp_path / "m"
    with pytest.raises(
        HeldBack, match=r"For lung, .* fell .* more than the limit of 0.05.*Not learned: cervix"
    ) as held:
        histocl.learn(model, cohort.table, max_drop=0.05, **FORGETFUL)
    info = histocl.info(model)
    assert (held.value.versions, info["version"]) == ([1, 2], 1)
    assert [version["held_back"] for version in info["versions"]] == [False, True]
    drop = -entries(model, 2)["lung", "old"]["class_il"]["balanced_accuracy"]["change"]["value"]
    again = "learn", model, cohort.table, "--task", "kidney", "--max-drop"
    done = run(*again, drop - 0.01)
    assert (done.code, "Version 3 learned kidney" in done.out) == (1, True)
    assert "held back" in run("info", model).out
    histocl.rollback(model, 2)
    assert list(histocl.info(model)["tasks"]) == ["lung", "kidney"]


def test_a_harmless_update_passes_the_strictest_guard(model, cohort):
    assert histocl.learn(model, cohort.table, tasks="kidney", max_drop=0) == [2]
    assert histocl.info(model)["version"] == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_drop": 0.05}, "cannot check any old task: lung"),
        ({"max_drop": 5}, "0.05 is 5 points"),
        ({"max_drop": float("nan")}, "Give a fraction"),
        ({"max_drop": 0.1, "report": False}, "need the report"),
        ({"check_on": "none.csv"}, "no such table"),
    ],
)
def test_a_guard_that_cannot_work_is_refused_before_training(model, cohort, options, cause):
    before = snapshot(model)
    with pytest.raises(HistoclError, match=cause):
        histocl.learn(model, cohort.write(cohort.rows[30:]), **options)
    assert snapshot(model) == before


def test_sensitivity_and_specificity_by_slide_and_by_patient(model, cohort, run):
    rows = [row for row in cohort.of("lung") if row["split"] == "test"]
    write_bag(cohort.file("lung-0-11"), bag("lung", TASKS["lung"][1], "odd one"))
    rows[0]["case_id"] = rows[1]["case_id"] = rows[2]["case_id"]
    found = histocl.evaluate(model, cohort.write(rows))["tasks"]["lung"]
    said = [p.label for p in histocl.predict(model, [cohort.file(r["slide_id"]) for r in rows])]
    recalls = recall_score([row["label"] for row in rows], said, average=None).tolist()
    first = found["task_il"]["classes"]["adenocarcinoma"]
    assert [first["sensitivity"], first["specificity"]] == recalls == [0.75, 1]
    assert first["answers"] == {"lung/adenocarcinoma": 3, "lung/squamous cell carcinoma": 1}
    first = found["by_patient"]["task_il"]["classes"]["adenocarcinoma"]
    assert (found["by_patient"]["count"], first["count"], first["sensitivity"]) == (6, 2, 1)
    said = run("evaluate", model, cohort.write(rows)).out
    shown = re.findall(r"^lung/adenocarcinoma +(\d) +([\d.]+) +([\d.]+)$", said, re.MULTILINE)
    assert shown == [("4", "75.0", "100.0"), ("2", "100.0", "100.0")]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text_in_every_page_and_file_name(cohort, tmp_path):
    nasty = "../<script>$\\x$</script>|[a](b)"
    for row in cohort.rows:
        row |= {column: f"{nasty} {row[column]}" for column in ("task", "label", "case_id")}
    table, model = cohort.write(cohort.rows[:75]), tmp_path / "deep/m"
    histocl.learn(model, table, **FORGETFUL)
    histocl.evaluate(model, table, report=tmp_path / "deep/e.html")
    for path, pictures in ((model / "reports/2.html", 0), (tmp_path / "deep/e.html", 3)):
        page = Page(path)
        assert ("script" in page.tags, page.tags.count("img")) == (False, pictures)
        assert f"{nasty} adenocarcinoma" in page.text
    card = histocl.export(model, tmp_path / "deep/out").read_text(encoding="utf-8")
    assert r"../\<script\>\$\\x\$\</script\>\|\[a\](b) lung" in card
    assert [p for p in tmp_path.rglob("*") if "script" in p.name or "<" in p.name] == []


def test_the_page_replaces_only_its_own_kind(model, cohort, tmp_path):
    one_class = cohort.write(cohort.of("lung")[:15])
    for table in (cohort.table, one_class):
        histocl.evaluate(model, table, report=tmp_path / "e.html")
    assert "undefined" in Page(tmp_path / "e.html").text
    with pytest.raises(HistoclError, match="will not replace"):
        histocl.evaluate(model, cohort.table, report=cohort.table)
