import json

import pytest
from filelock import FileLock
from synthetic import snapshot

import histocl
from histocl import HistoclError
from histocl.store import folder


def test_an_update_only_adds_files_and_moves_the_pointer(model, cohort):
    before = snapshot(model)
    histocl.learn(model, cohort.table, tasks="kidney")
    after = snapshot(model)
    assert [path.name for path in before if after[path] != before[path]] == ["current.json"]
    assert {path.suffix for path in after} == {"", ".json", ".safetensors"}
    assert len(list(model.glob("tensors/task-0-*"))) == 1
    assert json.loads((model / "versions/2.json").read_text())["parent"] == 1


def test_a_write_that_fails_leaves_the_last_version_whole(model, cohort, monkeypatch):
    expected, write = histocl.predict(model, cohort.features), folder.write_part

    def fill_the_disk(place, part, tensors):
        if part == "sums-1":
            raise OSError(28, "No space left on device")
        return write(place, part, tensors)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(folder, "write_part", fill_the_disk)
        histocl.learn(model, cohort.table, tasks="kidney")
    assert histocl.predict(model, cohort.features) == expected
    assert histocl.learn(model, cohort.table, tasks="kidney") == [2]


def test_a_changed_byte_is_found(model, cohort):
    (path,) = model.glob("tensors/task-0-*")
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(HistoclError, match=f"{path.name}: the file is missing or damaged"):
        histocl.predict(model, cohort.features)


def test_a_newer_format_is_refused(model):
    (model / "versions/1.json").write_text('{"format": 2}')
    with pytest.raises(HistoclError, match="Upgrade histocl"):
        histocl.info(model)


def test_a_second_writer_is_turned_away_and_readers_are_not(model, cohort):
    with FileLock(model / ".lock"):
        with pytest.raises(HistoclError, match="another process"):
            histocl.learn(model, cohort.table, tasks="kidney")
        assert histocl.predict(model, cohort.file("lung-0-12"))[0].label == "adenocarcinoma"


def test_a_folder_of_other_things_is_not_made_a_model(cohort):
    with pytest.raises(HistoclError, match="not a model"):
        histocl.learn(cohort.folder, cohort.table)
    with pytest.raises(HistoclError, match="no model here"):
        histocl.info(cohort.folder)
