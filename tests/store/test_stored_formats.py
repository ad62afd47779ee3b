"""Files that a release wrote must open, answer as they did, and learn on, in every later one.

``stored/format-N`` is never rewritten. When a format is released, run this file with ``tests`` on
the ``PYTHONPATH`` to add its folder. ``stored/mixed`` has models of format 1 to which histocl 0.2.0
taught cervix.
"""

import json
import shutil
from pathlib import Path

import h5py
import pandas as pd
import pytest
from in_memory import PURITY, SURVIVAL, data, teach, wide
from places import STORED
from synthetic import Cohort, small

import histocl
from histocl.data.features.bags import read_bag
from histocl.data.features.coords import read_coords
from histocl.store.files import FORMAT

MODELS = sorted(path.parent for path in STORED.glob("format-*/*/current.json"))
SHARED = sorted(STORED.glob("*/shared"))
PROBES = ("lung-0-12", "lung-1-12", "kidney-0-12", "kidney-2-12")
METHODS = ("panel", "linear", "ranpac", "cosformer", "ewc", "icarl", "separate", "akd", "conslide")
_TINY = {"network.feedforward": 8, "training.min_steps": 60, "training.epochs": 3}
_GENTLE_REPLAY = {"strategy.logit_weight": 0.3, "strategy.label_weight": 1}
_TINY_PANEL = {"triage.width": 32, "specialist.width": 4}


def answers(model, probes, **options):
    found = histocl.predict(model, [probes / f"{name}.h5" for name in PROBES], **options)
    return [value for prediction in found for value in prediction.probabilities.values()]


def answers_of_each_version(model, probes):
    numbers = [each["version"] for each in histocl.info(model)["versions"]]
    return [x for n in numbers for x in answers(model, probes, version=n, precision="float32")]


def test_every_kind_of_learner_is_stored_in_the_last_released_format():
    names = {path.name for path in MODELS if path.parent == MODELS[-1].parent}
    assert names == {*METHODS, "export"}


@pytest.mark.parametrize("stored", MODELS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_model_answers_as_it_did_and_learns_on(stored, cohort, tmp_path):
    model, probes = shutil.copytree(stored, tmp_path / "m"), stored.parent / "probes"
    expected = json.loads((stored.parent / "answers.json").read_bytes())[stored.name]
    assert histocl.verify(model) == {}
    assert answers_of_each_version(model, probes) == pytest.approx(expected, abs=1e-4)
    if stored.name == "export":
        return
    with pytest.raises(histocl.HistoclError, match="already learned 16 slides"):
        histocl.learn(model, cohort.table, tasks="lung")
    assert histocl.learn(model, cohort.table, tasks="cervix", max_drop=1) == [3]
    assert histocl.evaluate(model, cohort.table)["task_il"]["balanced_accuracy"] > 0.7
    if histocl.info(model)["memory"]:
        assert histocl.forget(model, "p-lung-0-00").trained == [1, 2, 3]


@pytest.mark.parametrize("method", ["panel", "cosformer"])
def test_a_folder_that_mixes_formats_answers_as_it_did_and_learns_on(method, tmp_path):
    model = shutil.copytree(STORED / "mixed" / method, tmp_path / "m")
    expected = json.loads((STORED / "mixed/answers.json").read_bytes())[method]
    more = data("lung", "more")
    assert histocl.learn(model, more.frame, features=more.bags, max_drop=1) == [4]
    assert [histocl.info(model, version=n)["format"] for n in (2, 3, 4)] == [1, 2, FORMAT]
    found = answers_of_each_version(model, STORED / "format-1/probes")
    assert found[: len(expected)] == pytest.approx(expected, abs=1e-4)
    assert histocl.prune(model, keep=1) == [1, 2, 3]
    assert histocl.verify(model) == {}
    assert answers_of_each_version(model, STORED / "format-1/probes") == found[len(expected) :]


def every_answer(model, probes):
    """Each task's probabilities and values, with the task told and with none told."""
    files = [probes / f"{name}.h5" for name in PROBES]
    found = [model.predict(file, task=task) for task in (None, model.tasks) for file in files]
    return pd.concat(found, ignore_index=True)


@pytest.mark.parametrize("stored", SHARED, ids=lambda path: path.parent.name)
def test_stored_questions_and_exports_answer_merge_and_are_repaired(stored, tmp_path):
    folder, probes = shutil.copytree(stored, tmp_path / "shared"), stored.parent / "probes"
    north, south = (histocl.Model(folder / n, precision="float32") for n in ("north", "south"))
    assert (north.verify(), south.verify()) == ({}, {})
    expected, found = pd.read_csv(folder / "north.csv"), every_answer(north, probes)
    assert list(found)[: expected.shape[1]] == list(expected)
    assert list(found.label.fillna("")) == list(expected.label.fillna(""))
    numbers = expected.select_dtypes("number")
    pd.testing.assert_frame_equal(found[list(numbers)], numbers, atol=1e-3, check_dtype=False)
    # A merge solves anew from the sums, so a later release may give it other probabilities.
    merged, own = north.merge(south), wide("c", 10)
    answered = merged.predict(own.bags, task="lung").set_index("slide_id").label
    assert list(answered[own.frame.slide_id]) == list(own.frame.label)
    assert "cervix" in teach(data("cervix"), model=merged).tasks
    north.drop("os")
    north.forget("P-lung-a-ade-00", erase=True, features=wide().bags)
    assert north.tasks == ["kidney", "lung", "marker", "purity"]


@pytest.mark.parametrize("path", sorted(STORED.glob("*/slide.h5")), ids=lambda p: p.parent.name)
def test_a_stored_feature_file_opens_whole(path, tmp_path):
    bag = read_bag(path)
    places = read_coords([path], len(bag.features))
    with h5py.File(path) as file:
        assert (bag.features.numpy() == file["features"][()]).all()
        assert (places.corners == file["coords"][()]).all()
    assert (bag.fingerprint.encoder, bag.fingerprint.width) == ("resnet18", 512)
    assert None not in bag.fingerprint.model_dump().values()
    assert (bag.scale.mpp, bag.scale.tile) == (0.5, 224)
    with h5py.File(newer := shutil.copy(path, tmp_path), "r+") as file:
        file.attrs["histocl_format"] = 99
    with pytest.raises(histocl.HistoclError, match="Upgrade histocl"):
        read_bag(Path(newer))


def write_models(out, scratch):
    cohort, found = Cohort(scratch), {}
    (out / "probes").mkdir(parents=True)
    for name in PROBES:
        shutil.copy(cohort.file(name), out / "probes")
    # Arrays, because a model records the path of a folder of features.
    bags = {row["slide_id"]: read_bag(cohort.file(row["slide_id"])).features for row in cohort.rows}
    for method in METHODS:
        own = {"panel": _TINY_PANEL, "linear": {}, "ranpac": {}}
        tiny = own.get(method, _TINY | {"memory.size": 5})
        tiny = tiny | _GENTLE_REPLAY if method == "cosformer" else tiny
        options = {"method": method, "settings": small(method) | tiny, "report": method == "panel"}
        model = histocl.Model(out / method)
        model.learn(pd.DataFrame(cohort.rows), features=bags, tasks=["lung", "kidney"], **options)
        (out / method / ".lock").unlink(missing_ok=True)
    histocl.export(out / "cosformer", out / "export")
    for pointer in sorted(out.glob("*/current.json")):
        found[pointer.parent.name] = answers_of_each_version(pointer.parent, out / "probes")
    (out / "answers.json").write_text(json.dumps(found))


def write_shared(out):
    """One hospital's model with every kind of task, and another's mergeable export."""
    north, lung = histocl.Model(out / "north", precision="float32"), wide()
    sites = lung.having(site=["A", "A", "A", "B", "B"] * 16)
    teach(data("kidney"), model=north)
    teach(sites, model=north, tasks="subtype")
    north.rename("subtype", "lung")
    point = {"positive": "+", "sensitivity": 0.8, "by_patient": True}
    teach(lung, model=north, tasks="marker", columns=histocl.Columns(label="marker"), **point)
    teach(lung, model=north, tasks="purity", **PURITY)
    teach(lung, model=north, tasks="os", **SURVIVAL)
    north.prune(keep=1)
    south = teach(wide("b"), tasks="lung")
    teach(wide("b"), model=south, tasks="os", **SURVIVAL).export(out / "south", mergeable=True)
    every_answer(north, out.parent / "probes").to_csv(out / "north.csv", index=False)
    (out / "north/.lock").unlink(missing_ok=True)


if __name__ == "__main__":
    import tempfile

    from synthetic_slides import write_slide

    with tempfile.TemporaryDirectory() as folder:
        write_models(target := STORED / f"format-{FORMAT}", Path(folder))
        write_shared(target / "shared")
        histocl.extract(write_slide(Path(folder, "slide.tiff")), folder, encoder="resnet18")
        shutil.copy(Path(folder, "slide.h5"), target)
