"""A model that is saved, closed and opened again goes on as if it had never stopped."""

import json
import subprocess
import sys

import pytest
from synthetic import Cohort, small

import histocl
from histocl.methods import catalogue as methods

ON_ALL_DATA = {"joint": small("joint") | {"training.min_steps": 1}, "linear": {}}
BRIEF = {"training.min_steps": 1}
METHODS = {
    name: {key: BRIEF.get(key, value) for key, value in small(name).items()}
    for name in methods.METHODS
    if name not in ON_ALL_DATA
}
_GO_ON = """
import histocl, sys
for model in sys.argv[2:]:
    histocl.learn(model, sys.argv[1], tasks=["kidney", "cervix"], device="cpu", report=False)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume")
    cohort = Cohort(folder)
    rows = [row for row in cohort.rows if int(row["slide_id"][-2:]) % 2 == 0]
    cohort.write(rows, "slides.csv")
    for method, settings in METHODS.items():
        options = {"method": method, "settings": settings, "device": "cpu"}
        report = method in ("panel", "cosformer")  # which must not disturb what is learned
        histocl.learn(folder / f"{method}-whole", cohort.table, report=report, **options)
        histocl.learn(
            folder / f"{method}-parts", cohort.table, tasks="lung", report=False, **options
        )
    for row in cohort.of("lung"):
        cohort.file(row["slide_id"]).unlink()
    models = [folder / f"{method}-parts" for method in METHODS]
    subprocess.run([sys.executable, "-c", _GO_ON, cohort.table, *models], check=True)
    return folder


@pytest.mark.parametrize("method", METHODS)
def test_a_new_process_without_the_old_files_stores_the_same_bytes(folder, method):
    whole, parts = (folder / f"{method}-{kind}" for kind in ("whole", "parts"))
    hashes = [json.loads((m / "versions/3.json").read_text())["files"] for m in (whole, parts)]
    assert hashes[0] == hashes[1]
    probes = sorted(folder.glob("features/*-12.h5"))
    assert histocl.predict(whole, probes) == histocl.predict(parts, probes)


@pytest.mark.parametrize("method", ON_ALL_DATA)
def test_training_on_all_data_resumes_from_a_table_with_the_old_rows(cohort, tmp_path, method):
    options = {"method": method, "settings": ON_ALL_DATA[method], "device": "cpu"}
    histocl.learn(tmp_path / "whole", cohort.table, **options)
    histocl.learn(tmp_path / "parts", cohort.table, tasks="lung", **options)
    with pytest.raises(histocl.HistoclError, match=r"all earlier data again.*22 slides of lung"):
        histocl.learn(tmp_path / "parts", cohort.write(cohort.of("kidney")))
    histocl.learn(tmp_path / "parts", cohort.table, tasks=["kidney", "cervix"], device="cpu")
    whole, parts = (histocl.predict(tmp_path / m, cohort.features) for m in ("whole", "parts"))
    assert whole == parts


def test_the_order_of_the_rows_plays_no_part_but_the_seed_does(cohort, tmp_path):
    def answers(name, rows, seed):
        table = cohort.write(rows, without=["split"])
        histocl.learn(tmp_path / name, table, seed=seed, settings=small("panel"), device="cpu")
        return histocl.predict(tmp_path / name, cohort.features)

    rows = cohort.of("lung")
    assert answers("a", rows, 0) == answers("b", rows[::-1], 0) != answers("c", rows, 1)
