"""`forget` and `export`, judged by the bytes on disk."""

import pytest
from safetensors.torch import load_file
from synthetic import bag, small

import histocl
from histocl import HistoclError


def holders(folder, content):
    return [p for p in folder.rglob("*") if p.is_file() and content in p.read_bytes()]


def tiles_of(cohort, name):
    row = next(row for row in cohort.rows if row["slide_id"] == name)
    return [tile.numpy().tobytes() for tile in bag(row["task"], row["label"], name)]


def teach(cohort, model, method, **options):
    histocl.learn(model, cohort.table, method=method, settings=small(method), **options)
    return model


@pytest.mark.parametrize("method", ["cosformer", "derpp", "icarl", "cope", "gdumb"])
def test_a_forgotten_patients_features_are_in_no_file(cohort, tmp_path, method):
    model = teach(cohort, tmp_path / "m", method, tasks=["lung", "kidney"], report=False)
    histocl.rollback(model, 1)
    histocl.learn(model, cohort.table, tasks="cervix", report=False)
    stored = histocl.info(model)["patient_data"]["examples"]
    gone = max(stored, key=lambda found: len(found["versions"]))
    tiles, expected = tiles_of(cohort, gone["id"]), histocl.predict(model, cohort.features)
    assert len(holders(model, tiles[0])) == len(gone["versions"]) > 1
    result = histocl.forget(model, gone["case_id"].upper())
    assert result.removed == {version: [gone["id"]] for version in gone["versions"]}
    assert (result.trained, result.untouched) == ([1, 2, 3], [])
    assert [path for tile in tiles for path in holders(model, tile)] == []
    assert histocl.info(model)["patient_data"]["examples"] == [e for e in stored if e != gone]
    assert histocl.verify(model) == {}
    assert histocl.predict(model, cohort.features) == expected
    assert histocl.learn(model, cohort.table, tasks="kidney", report=False) == [4]


def test_a_slide_that_came_again_without_its_patient_is_forgotten_too(cohort, tmp_path):
    model = teach(cohort, tmp_path / "m", "er", tasks="lung")
    rows = [row for row in cohort.of("lung") if row["split"] == "test"]
    histocl.learn(model, cohort.write(rows, without=["task", "case_id", "split"]), tasks="other")
    name = next(
        e["id"] for e in histocl.info(model)["patient_data"]["examples"] if e["id"] == e["case_id"]
    )
    assert histocl.forget(model, f"p-{name}").trained == [2]
    assert holders(model, tiles_of(cohort, name)[0]) == []


def test_learning_goes_on_after_the_whole_memory_is_forgotten(cohort, tmp_path):
    model = teach(cohort, tmp_path / "m", "icarl", tasks="lung")
    for found in histocl.info(model)["patient_data"]["examples"]:
        histocl.forget(model, found["case_id"])
    assert histocl.info(model)["memory"] == 0
    assert histocl.learn(model, cohort.table, tasks="kidney") == [2]


def test_forget_says_what_remains(cohort, tmp_path, run):
    model = teach(cohort, tmp_path / "m", "er", report=False)
    said = run("forget", model, "--case", "p-kidney-0-00", "--case", "p-cervix-0-08").out
    assert "no version stores an example" in said
    assert "Trained on them: versions 2-3.\n  Their influence stays in the weights." in said
    assert "Never learned from them: version 1." in said
    assert "Validated on them: version 3." in said
    histocl.rollback(model, 1)
    said = run("learn", model, cohort.table, "--task", "kidney").err
    assert "p-kidney-0-00, whom the model was told to forget" in " ".join(said.split())


@pytest.mark.parametrize(
    ("case", "cause"),
    [("p-nobody", "nothing to forget"), ("lung-0-00.svs", "patient: p-lung-0-00")],
)
def test_a_mistaken_id_is_no_success(model, case, cause):
    with pytest.raises(HistoclError, match=cause):
        histocl.forget(model, case)


def test_a_forgotten_patient_leaves_the_reports(cohort, tmp_path):
    model = teach(cohort, tmp_path / "m", "agem", max_drop=1)
    case = histocl.info(model, version=2)["report"]["changed"][0]["case_id"]
    assert holders(model / "reports", case.encode())
    assert histocl.forget(model, case).untouched == [1, 2, 3]
    assert holders(model / "reports", case.encode()) == []


def test_joint_training_goes_on_without_an_erased_patient(cohort, tmp_path):
    model = teach(cohort, tmp_path / "m", "joint", tasks="lung")
    histocl.forget(model, "p-lung-0-00", erase=True)
    assert histocl.learn(model, cohort.write(cohort.rows[1:]), tasks="kidney") == [3]


def test_a_memory_of_unknown_layout_is_not_claimed_to_be_cleared(cohort, tmp_path):
    (tmp_path / "own.py").write_text(
        "import histocl\n"
        "class Own(histocl.Replay):\n"
        "    def state(self):\n"
        "        return {'x' + name: t for name, t in super().state().items()}\n"
    )
    model = teach(cohort, tmp_path / "m", str(tmp_path / "own.py"), tasks="lung")
    with pytest.raises(HistoclError, match="cannot edit"):
        histocl.forget(model, histocl.info(model)["patient_data"]["examples"][0]["case_id"])


@pytest.mark.parametrize("method", ["panel", "cosformer", "icarl", "ewc", "separate"])
def test_an_export_answers_alike_and_holds_no_patient(cohort, tmp_path, method):
    model, out = teach(cohort, tmp_path / "m", method), tmp_path / "out"
    card = histocl.export(model, out, version=2).read_text(encoding="utf-8")
    assert histocl.predict(out, cohort.features) == histocl.predict(
        model, cohort.features, version=2
    )
    assert histocl.evaluate(out, cohort.table) == histocl.evaluate(model, cohort.table, version=2)
    assert histocl.info(out)["tasks"] == histocl.info(model, version=2)["tasks"]
    assert histocl.info(out)["hash"] == histocl.info(model, version=2)["hash"]
    assert "| kidney | chromophobe (8); clear cell (8); papillary (8) | 24 |" in card
    assert "| kidney | 12 test rows | 12 |" in card
    assert "8 test rows" not in card
    for name in (row["slide_id"] for row in cohort.rows[:75]):
        assert holders(out, name.encode()) + holders(out, tiles_of(cohort, name)[0]) == []
    names = [name for path in out.glob("tensors/*") for name in load_file(path)]
    assert [name for name in names if "scatter" in name or "index" in name] == []


def test_an_export_cannot_learn_and_replaces_nothing(model, cohort, tmp_path, run):
    assert run("export", model, tmp_path / "out").code == 0
    assert "ids of" in run("info", model).out
    assert "ids of" not in run("info", tmp_path / "out").out
    with pytest.raises(HistoclError, match="for prediction only"):
        histocl.learn(tmp_path / "out", cohort.table, tasks="kidney")
    for taken in (tmp_path / "out", model, cohort.table):
        with pytest.raises(HistoclError, match="Name a new folder"):
            histocl.export(model, taken)
