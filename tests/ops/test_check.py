"""`check`, and the ledger's warnings."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from synthetic import WIDTH, bag, small, write_bag, write_tiles

import histocl
from histocl import HistoclError

GOOD = np.ones((3, WIDTH))


def by_ids(problems, severity="error"):
    return {p.ids: p.message for p in problems if p.severity == severity}


def test_a_clean_table_has_no_problem(cohort, run):
    done = run("check", cohort.table)
    assert (done.code, done.out) == (0, "0 errors, 0 warnings.\n")


def test_every_problem_is_listed_at_once_and_learn_finds_the_same(cohort, run, tmp_path):
    rows = {row["slide_id"]: dict(row) for row in cohort.rows}
    for name in rows:
        write_bag(cohort.file(name), bag("", "", name), encoder="uni", mpp=0.5, patch_size=224)
    cohort.file("lung-0-01").rename(cohort.file("LUNG-0-01"))
    write_bag(cohort.file("lung-0-00"), GOOD, encoder="phikon")
    write_bag(cohort.file("lung-0-02"), GOOD[:0])
    write_bag(cohort.file("kidney-0-00"), 2 * GOOD, encoder="uni", mpp=1, patch_size=224)
    write_bag(cohort.file("kidney-0-01"), GOOD * np.inf)
    write_bag(cohort.file("cervix-0-14"), GOOD * np.nan)
    rows["lung-0-03"]["split"] = "trian"
    rows["lung-1-14"]["case_id"] = "P-LUNG-1-00"
    rows["kidney-1-00"]["label"] = "Clear Cell"
    rows["cervix-0-00"]["label"] = "#N/A"
    rows["cervix-0-01"]["label"] = "sarcoma"
    table = cohort.write([*rows.values(), rows["cervix-1-00"]])
    problems = histocl.check(table)
    expected = {
        ("5",): "line 5: the split is 'trian'",
        ("P-LUNG-1-00",): "on two sides",
        ("lung-0-01",): "lung-0-01 (but there is LUNG-0-01)",
        ("lung-0-02",): "the bag is empty",
        ("lung-0-00",): "have encoder phikon",
        ("Clear Cell", "clear cell"): "differ only in letter case",
        ("kidney-0-01",): "not finite",
        ("kidney-0-00",): "at 1 µm/px",
        ("cervix-1-00",): "more than one row",
        ("cervix-0-14",): "not finite",
    }
    found = by_ids(problems)
    assert found.keys() == expected.keys()
    assert [ids for ids, text in expected.items() if text not in found[ids]] == []
    assert any("fewer than 5 patients teach sarcoma" in p.message for p in problems)
    assert "1 slide with no label" in by_ids(problems, "warning")["cervix-0-00",]
    assert ("LUNG-0-01", "lung-0-03") in by_ids(problems, "warning")
    done = run("check", table, "--json")
    assert (done.code, len(json.loads(done.out))) == (1, len(problems))
    with pytest.raises(HistoclError, match="has 9 problems") as refused:
        histocl.learn(tmp_path / "m", table)
    assert [ids for ids, text in found.items() if text not in str(refused.value)] == [
        ("cervix-0-14",)
    ]


def test_a_table_of_test_rows_alone_is_fit_to_check(model, cohort):
    table = cohort.write([row for row in cohort.rows if row["split"] == "test"])
    assert by_ids(histocl.check(table, model=model)) == {}


def test_a_tile_copied_across_the_split_is_named(tmp_path):
    tiles = write_tiles(tmp_path / "tiles")
    (tiles / "test/tumor/9.png").write_bytes((tiles / "train/tumor/0.png").read_bytes())
    assert [p.ids for p in histocl.check(tiles)] == [("test/tumor/9.png", "train/tumor/0.png")]


def test_a_long_list_is_printed_whole(cohort, run):
    for row in cohort.of("lung")[:9]:
        cohort.file(row["slide_id"]).unlink()
    assert "    lung-0-08\n" in run("check", cohort.table).out


def test_the_table_is_checked_even_without_features(cohort):
    found = by_ids(histocl.check(cohort.write(cohort.rows + cohort.rows[:1]), features="none"))
    assert found.keys() == {(), ("lung-0-00",)}
    assert "no such folder" in found[()]


def test_a_pickled_object_is_never_run(cohort, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    cohort.file("lung-0-00").unlink()
    torch.save(Payload(), cohort.features / "lung-0-00.pt")
    assert "never run" in by_ids(histocl.check(cohort.table))["lung-0-00",]
    assert not (tmp_path / "ran").exists()


def test_a_table_is_held_against_a_model(model, cohort):
    write_bag(cohort.file("kidney-0-00"), GOOD[:, :5])
    learned, narrow = (p for p in histocl.check(cohort.table, model=model) if p.severity == "error")
    assert (learned.waiver, len(learned.ids)) == ("--skip-learned", 16)
    assert "the model have width 16" in narrow.message


@pytest.mark.parametrize(
    ("row", "patient", "warning"),
    [
        (14, "P-lung-0-00", "was trained on 1 patient of the test rows"),
        (0, "p-lung-0-14", "training on 1 patient from the test rows"),
    ],
)
def test_a_patient_who_crosses_between_updates_is_named(
    model, cohort, caplog, row, patient, warning
):
    rows = cohort.of("kidney")
    rows[row]["case_id"] = patient
    assert warning in by_ids(histocl.check(cohort.write(rows), model=model), "warning")[patient,]
    histocl.learn(model, cohort.write(rows))
    assert warning in caplog.text


def test_a_patient_who_crosses_between_tasks_of_one_table_is_named(cohort, tmp_path, caplog):
    cohort.rows[-1]["case_id"] = "p-lung-0-00"
    histocl.learn(tmp_path / "m", cohort.write(cohort.rows), tasks="lung", settings=small("panel"))
    assert "lung: training on 1 patient from the test rows of another task" in caplog.text


def test_the_ledger_follows_a_rollback(model, cohort):
    histocl.learn(model, cohort.table, tasks="kidney")
    rows = cohort.of("cervix")
    rows[-1]["case_id"] = "p-kidney-0-00"
    assert ("p-kidney-0-00",) in by_ids(histocl.check(cohort.write(rows), model=model), "warning")
    histocl.rollback(model, 1)
    found = by_ids(histocl.check(cohort.write(rows), model=model), "warning")
    assert ("p-kidney-0-00",) not in found


def test_a_dataframe_to_check_on_is_checked_too(model, cohort):
    old = pd.read_csv(cohort.table)
    problems = histocl.check(cohort.table, model=model, tasks="kidney", check_on=old)
    assert not [problem for problem in problems if problem.severity == "error"]
