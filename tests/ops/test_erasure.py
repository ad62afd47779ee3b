"""`forget` with ``erase``: the model is as if it had never met the patient."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from in_memory import PROBES, SURVIVAL, TINY, assert_same, data, teach
from synthetic import small, snapshot, write_tiles

import histocl
from histocl import HistoclError, Model

GONE = "Withdrawn-1"


def without(updates, case=GONE):
    return [update.where(update.frame.case_id != case) for update in updates]


def all_bags(updates):
    return {name: bag for update in updates for name, bag in update.bags.items()}


def holding(folder, text):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path.name for path in files if text.encode() in path.read_bytes()]


@settings(max_examples=5, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sets(st.integers(0, 19), max_size=2), min_size=3, max_size=3), st.booleans())
def test_erased_equals_never_seen(places, split_given):
    course = [data("lung"), data("kidney"), data("lung", "b")]
    for update, own in zip(course, [*places[:2], places[2] | {0}], strict=True):
        update.frame.loc[list(own), "case_id"] = GONE
        if split_given:
            is_val = (update.frame.index % 5 == 4) & (update.frame.case_id != GONE)
            update.frame["split"] = ["val" if flag else "train" for flag in is_val]
    model = teach(*course)
    model.forget(GONE.lower(), erase=True, features=all_bags(course))
    assert_same(model, teach(*without(course)))


@pytest.mark.parametrize("method", ["er", "joint"])
def test_a_shared_network_is_taught_again_from_where_it_met_the_patient(method):
    course = [data("lung"), data("kidney"), data("cervix")]
    course[1].frame.loc[2, "case_id"] = GONE
    options = {"method": method, "settings": small(method)}
    model = teach(course[0] + course[1] + course[2], **options)
    found = model.forget(GONE, erase=True, features=all_bags(course))
    assert found.retaught == ["lung"] * (method == "joint") + ["kidney", "cervix"]
    assert (found.deleted, found.untouched) == ([2, 3], [1, 4])
    assert_same(model, teach(*without([course[0] + course[1] + course[2]]), **options))


def test_no_file_holds_the_id_afterwards_and_only_their_tasks_files_are_needed(
    cohort, tmp_path, run
):
    rows = [dict(row) for row in cohort.rows]
    for row in rows:
        if row["slide_id"] in ("lung-0-14", "kidney-1-02"):  # a test row, and a training row
            row["case_id"] = GONE
    model = tmp_path / "m"
    histocl.learn(model, cohort.write(rows), settings=TINY)
    for path in [*cohort.features.glob("[lc]*"), cohort.file("kidney-1-02")]:
        path.unlink()
    moved = cohort.features.rename(tmp_path / "moved")
    before = snapshot(model)
    refused = run("forget", model, "--case", GONE, "--erase")
    assert (refused.code, "Nothing was changed, because 32 inputs" in refused.err) == (1, True)
    planned = run("forget", model, "--case", GONE, "--erase", "--features", moved, "--dry-run")
    assert "taught again: kidney" in planned.err
    assert "go, with their reports: 2, 3" in planned.err
    assert snapshot(model) == before
    for _ in range(2):
        assert run("forget", model, "--case", GONE, "--erase", "--features", moved).code == 0
        assert [holding(model, text) for text in (GONE, "lung-0-14", "kidney-1-02")] == [[]] * 3
        assert [each["version"] for each in histocl.info(model)["versions"]] == [1, 4]
        assert histocl.verify(model) == {}
    back = data("lung", "again").having(case_id=[GONE, *range(19)])
    assert any(
        "told to forget" in p.message for p in Model(model).check(back.frame, features=back.bags)
    )


def test_a_file_that_changed_is_not_taught_in_place_of_the_one_that_was_learned():
    lung = data("lung")
    model = teach(lung)
    changed = lung.bags | {"lung-a-squ-03": 2 * lung.bags["lung-a-squ-03"]}
    with pytest.raises(HistoclError, match="as they were learned: lung-a-squ-03"):
        model.forget("P-lung-a-ade-00", erase=True, features=changed)
    model.forget(["P-lung-a-ade-00", "P-lung-a-squ-03"], erase=True, features=changed)
    assert model.info()["patient_data"]["ids"] == 18


def test_an_earlier_update_without_the_patient_is_not_needed_again():
    first, second = data("lung"), data("lung", "b")
    model = teach(first, second)
    found = model.forget("P-lung-b-ade-00", erase=True, features=second.bags)
    assert [len(ids) for ids in found.needed.values()] == [19]
    assert_same(model, teach(first, *without([second], "P-lung-b-ade-00")))


def test_a_class_of_one_patient_goes_with_them():
    rare = data("kidney", count=1, labels=["chromophobe"]).having(case_id=GONE)
    common = data("kidney", labels=["clear cell", "papillary"])
    model = teach(common + rare)
    model.forget(GONE, erase=True, features=common.bags)
    assert_same(model, teach(common))


def test_tiles_are_found_again_by_their_paths(tmp_path, encoder):
    tiles, model = write_tiles(tmp_path / "tiles", train=6, test=1), Model()
    model.learn(tiles, encoder=encoder, settings=TINY, report=False)
    with pytest.raises(HistoclError, match=r"such as (\w+)") as unknown:
        model.forget("nobody", erase=True)
    case = str(unknown.value).partition("such as ")[2].partition(",")[0]
    model.forget(case, erase=True)
    assert model.info()["patient_data"]["ids"] == 13


def test_forget_does_not_clear_a_task_whose_patients_it_cannot_know():
    unnamed = data("kidney")
    unnamed.frame.pop("case_id")
    model = teach(unnamed, data("lung"))
    found = model.forget("P-lung-a-ade-00", erase=True, features=data("lung").bags)
    assert (found.untouched, found.unknown) == ([], ["kidney"])


def test_a_patient_who_was_forgotten_before_does_not_return_to_the_memory():
    lung = data("lung")
    model = teach(lung, method="er", settings=small("er"))
    first, second = (each["case_id"] for each in model.info()["patient_data"]["examples"][:2])
    model.forget(first)
    model.forget(second, erase=True, features=lung.bags)
    assert {first, second}.isdisjoint(
        e["case_id"] for e in model.info()["patient_data"]["examples"]
    )


def test_a_patient_whom_only_a_report_names_can_be_erased(tmp_path):
    lung, test = data("lung"), data("lung", "test").having(split="test")
    wrong = lung.having(label=lung.frame.label.to_numpy()[::-1])
    model = teach(wrong, model=teach(lung, model=Model(tmp_path / "m")), replace=True)
    model.rollback(1, task="lung", check_on=("lung", test.frame), features=test.bags)
    assert sorted(holding(model.path, "P-lung-test-ade-00")) == ["3.html", "3.json"]
    model.forget(test.frame.case_id[:2], erase=True)
    assert (holding(model.path, "lung-test-ade-00"), model.verify()) == ([], {})


def test_another_patients_slide_of_the_same_id_stays():
    lung, cervix = data("lung"), data("cervix")
    cervix.bags = dict(zip(lung.bags, cervix.bags.values(), strict=True))
    model = teach(lung, cervix.having(slide_id=lung.frame.slide_id))
    assert model.forget("P-lung-a-ade-03", erase=True, features=lung.bags).retaught == ["lung"]


def test_an_erasure_keeps_a_merged_tasks_seed_and_a_renamed_labels_place():
    def built(lung):
        model = teach(data("kidney")).merge(teach(lung, seed=5))
        model.rename("lung/adenocarcinoma", "zz")
        return model

    model = built(data("lung"))
    model.forget("P-lung-a-squ-03", erase=True, features=data("lung").bags)
    expected = built(*without([data("lung")], "P-lung-a-squ-03"))
    assert_same(model, expected)
    assert list(model.predict(PROBES)) == list(expected.predict(PROBES))


def test_no_threshold_outlives_the_patient_that_it_rested_on():
    lung = data("lung", count=9)
    model = teach(lung, positive="adenocarcinoma", sensitivity=0.9)
    model.forget("P-lung-a-ade-00", erase=True, features=lung.bags)
    assert model.info()["tasks"]["lung"]["operating_point"]["threshold"] is None


def test_an_update_whose_only_event_is_erased_is_left_out(caplog):
    lung = data("lung").having(days=range(1, 21), dead=[1] + [0] * 19)
    model = teach(data("kidney"))
    teach(lung, model=model, **SURVIVAL)
    model.forget("P-lung-a-ade-00", erase=True, features=lung.bags)
    assert (model.tasks, "an update is left out" in caplog.text) == (["kidney"], True)
