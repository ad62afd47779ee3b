"""Versions: sharing, damage, one writer, rollback and pruning."""

import json
import shutil

import pytest
from filelock import FileLock
from synthetic import Cohort, small, snapshot

import histocl
from histocl import HistoclError


@pytest.fixture(scope="module")
def _three_tasks(tmp_path_factory):
    cohort = Cohort(tmp_path_factory.mktemp("three"))
    model = cohort.folder / "model"
    histocl.learn(model, cohort.table, tasks="lung", settings=small("panel"))
    histocl.learn(model, cohort.table, tasks=["kidney", "cervix"], report=False)
    return model


@pytest.fixture
def grown(_three_tasks, tmp_path):
    """Versions 1 to 3: lung, kidney and cervix."""
    return shutil.copytree(_three_tasks, tmp_path / "model")


def history(model):
    return [(v["version"], v["parent"], v["task"]) for v in histocl.info(model)["versions"]]


def test_an_update_only_adds_files_and_moves_the_pointer(model, cohort):
    before = snapshot(model)
    histocl.learn(model, cohort.table, tasks="kidney")
    after = snapshot(model)
    assert [path.name for path in before if after[path] != before[path]] == ["current.json"]
    assert {path.suffix for path in after} == {"", ".json", ".safetensors", ".html"}
    assert len(list(model.glob("tensors/task-0-*"))) == 1
    assert json.loads((model / "versions/2.json").read_text())["parent"] == 1


def test_any_version_can_be_named_or_made_current(model, cohort, run):
    first = histocl.predict(model, cohort.features), histocl.evaluate(model, cohort.table)
    histocl.learn(model, cohort.table, tasks="kidney")
    second = histocl.predict(model, cohort.features)
    assert histocl.predict(model, cohort.features, version=1) == first[0] != second
    assert histocl.evaluate(model, cohort.table, version=1) == first[1]
    assert "kidney/" not in run("predict", model, cohort.file("lung-0-12"), "--version", 1).out
    assert "is at version 1 and knows: lung." in run("rollback", model, 1).out
    assert histocl.predict(model, cohort.features) == first[0]
    histocl.rollback(model, 2)
    assert histocl.predict(model, cohort.features) == second
    with pytest.raises(HistoclError, match=r"no version 7. It has: 1, 2"):
        histocl.rollback(model, 7)


def test_learning_after_a_rollback_branches_and_never_reuses_a_number(grown, cohort):
    histocl.rollback(grown, 1)
    assert histocl.prune(grown, [3]) == [3]
    assert histocl.learn(grown, cohort.table, tasks="cervix") == [4]
    assert history(grown) == [(1, None, "lung"), (2, 1, "kidney"), (4, 1, "cervix")]
    assert list(histocl.info(grown)["tasks"]) == ["lung", "cervix"]


def test_pruning_leaves_just_what_the_kept_versions_need(grown, cohort, run):
    expected = histocl.predict(grown, cohort.features)
    assert "Deleted 2 versions (1, 2)" in run("prune", grown, "--keep", 0).out
    assert histocl.predict(grown, cohort.features) == expected
    assert len(list(grown.glob("tensors/*"))) == len(histocl.info(grown)["bytes"])
    assert list(grown.glob("reports/*")) == []
    assert run("info", grown).out.count("not stored") == 2


def test_pruning_keeps_the_newest_and_the_current(grown):
    histocl.rollback(grown, 1)
    assert histocl.prune(grown, keep=9) == []
    assert histocl.prune(grown, keep=1) == [2]


@pytest.mark.parametrize(
    ("versions", "keep", "cause"),
    [
        ([1, 3], None, "is current"),
        ([1, 9], None, "no version 9"),
        ([], None, "Either"),
        ([1], 1, "Either"),
        ([], -1, "Either"),
    ],
)
def test_a_doubtful_prune_deletes_nothing(grown, versions, keep, cause):
    before = snapshot(grown)
    with pytest.raises(HistoclError, match=cause):
        histocl.prune(grown, versions, keep=keep)
    assert snapshot(grown) == before


def test_a_change_to_any_file_of_a_version_is_found(grown, run):
    assert (run("verify", grown).code, histocl.verify(grown)) == (0, {})
    for path in [*grown.glob("tensors/*"), *grown.glob("*s/*.json"), grown / "current.json"]:
        whole = path.read_bytes()
        # In JSON, a change that leaves it valid.
        path.write_bytes(
            whole.replace(b'"version": ', b'"version": 1') if path.suffix == ".json" else whole[:-1]
        )
        assert list(histocl.verify(grown)) == [path]
        path.unlink()
        could_be_pruned = path.name in ("1.json", "2.json")
        assert list(histocl.verify(grown)) == ([] if could_be_pruned else [path])
        path.write_bytes(whole)


def test_a_damaged_version_is_neither_used_nor_made_current_but_can_be_left(grown, cohort, run):
    (path,) = grown.glob("tensors/task-1-*")
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    done = run("verify", grown)
    assert (done.code, "Versions that need it: 2, 3." in done.out) == (1, True)
    with pytest.raises(HistoclError, match=f"{path.name}: the file is missing or damaged"):
        histocl.predict(grown, cohort.features)
    with pytest.raises(HistoclError, match="damaged"):
        histocl.rollback(grown, 2)
    (grown / "versions/3.json").write_text("{")
    histocl.rollback(grown, 1)
    assert histocl.prune(grown, [2, 3]) == [2, 3]
    assert histocl.verify(grown) == {}


@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), lambda path: path.write_text("")])
def test_rollback_mends_a_lost_pointer(model, cohort, spoil):
    spoil(model / "current.json")
    with pytest.raises(HistoclError, match=r"current\.json: the file is missing"):
        histocl.learn(model, cohort.table, tasks="kidney")
    histocl.rollback(model, 1)
    assert list(histocl.info(model)["tasks"]) == ["lung"]


@pytest.mark.parametrize("name", ["current.json", "versions/1.json"])
def test_a_newer_format_is_refused(model, name):
    (model / name).write_text('{"format": 99}')
    for call in (histocl.info, histocl.verify, lambda m: histocl.rollback(m, 1)):
        with pytest.raises(HistoclError, match=r"format 99.* Upgrade histocl"):
            call(model)


def test_a_second_writer_is_turned_away_and_readers_are_not(model, cohort, tmp_path):
    with FileLock(model / ".lock"):
        for write in (
            lambda: histocl.learn(model, cohort.table, tasks="kidney"),
            lambda: histocl.rollback(model, 1),
            lambda: histocl.forget(model, "p-lung-0-00"),
            lambda: histocl.prune(model, keep=1),
        ):
            with pytest.raises(HistoclError, match="another process"):
                write()
        assert histocl.predict(model, cohort.file("lung-0-12"))[0].label == "adenocarcinoma"
        assert histocl.export(model, tmp_path / "out").is_file()


def test_a_model_can_be_moved(model, cohort):
    expected = histocl.predict(model, cohort.features)
    assert histocl.predict(shutil.move(model, model.with_name("b")), cohort.features) == expected


def test_a_folder_of_other_things_is_not_made_a_model(cohort):
    before = snapshot(cohort.folder)
    with pytest.raises(HistoclError, match="not a model"):
        histocl.learn(cohort.folder, cohort.table)
    for call in (histocl.info, histocl.verify, lambda m: histocl.rollback(m, 1)):
        with pytest.raises(HistoclError, match="no model here"):
            call(cohort.folder)
    assert snapshot(cohort.folder) == before
