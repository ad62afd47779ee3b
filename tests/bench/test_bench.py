"""The benchmark from its TOML file to its report."""

import csv
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from distributed import LocalCluster
from synthetic import bag, small, write_bag

import histocl
from histocl import HistoclError
from histocl.bench.run import clustering

SMALL = "\n".join(f"{n} = {v}" for n, v in (small("panel") | small("er")).items())
HEAD = 'methods = ["finetune", "panel"]\n'


def configure(cohort, head=HEAD, tail="", settings=SMALL):
    path = cohort.folder / "bench.toml"
    path.write_text(f'{head}\n[data]\ntable = "slides.csv"\n[settings]\n{settings}\n{tail}')
    return path


def matrices(results):
    return [run["matrix"] for run in results["runs"]]


@pytest.mark.usefixtures("undrawn")
def test_a_run_scores_what_learn_and_evaluate_score(cohort, tmp_path, run):
    for row in cohort.rows:  # harder, so that scores differ from method to method
        write_bag(
            cohort.file(row["slide_id"]), bag(row["task"], row["label"], row["slide_id"], 1.5)
        )
    assert run("bench", configure(cohort), "--out", tmp_path / "out").code == 0
    for found in json.loads((tmp_path / "out/results.json").read_text())["runs"]:
        method, figures = found["method"], found["figures"]
        histocl.learn(tmp_path / method, cohort.table, method=method, settings=small(method))
        expected = histocl.evaluate(tmp_path / method, cohort.table)
        for mode in ("class_il", "task_il"):
            assert {n: figures[f"{mode}_{n}"] for n in expected[mode]} == pytest.approx(
                expected[mode]
            )
        errors = figures["task_errors"] + figures["errors_within_task"]
        assert 0 < errors == pytest.approx(1 - figures["class_il_accuracy"])
        assert figures["word_accuracy"] >= figures["class_il_accuracy"]
        assert found["matrix"]["class_il"][0][1] is None
        assert len(found["points"]) == 28
    with (tmp_path / "out/matrix.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 2 * 2 * 6


@pytest.mark.usefixtures("undrawn")
def test_settings_are_chosen_on_validation_rows_and_test_labels_play_no_part(cohort, tmp_path):
    def search(name):
        tail = "[method.er]\ngrid = { training.rate = [1e-9, 0.03, 1e30] }"
        config = configure(
            cohort,
            'methods = "er"\nseeds = [0, 1]',
            tail,
            "network.width = 16\ntraining.epochs = 1",
        )
        return histocl.benchmark(config, tmp_path / name)["runs"]

    honest = search("a")
    assert [run["chosen"] for run in honest] == [{"training.rate": 0.03}] * 2
    assert honest[0]["search"][2]["validation"] is None  # it diverged
    assert len(list((tmp_path / "a/runs").glob("*.json"))) == 3
    tests = [row for row in cohort.rows if (row["split"], row["task"]) == ("test", "lung")]
    for row, label in zip(tests, [row["label"] for row in tests][::-1], strict=True):
        row["label"] = label
    cohort.write(cohort.rows, "slides.csv")
    swapped = search("b")
    assert swapped[0]["search"] == honest[0]["search"]
    assert swapped[0]["matrix"] != honest[0]["matrix"]


@pytest.mark.usefixtures("undrawn")
def test_it_resumes_and_reruns_only_what_changed(cohort, tmp_path):
    """test_failed_writes.py kills it at each write."""
    cohort.write(cohort.of("lung"), "slides.csv")
    config, out = configure(cohort, HEAD + "seeds = [0, 1, 2]"), tmp_path / "out"
    unbroken = histocl.benchmark(config, out)
    lost, halved, *early = sorted(out.glob("runs/*.json"))
    lost.unlink()
    halved.write_bytes(halved.read_bytes()[:50])
    stamps = [path.stat().st_mtime_ns for path in early]
    assert matrices(histocl.benchmark(config, out)) == matrices(unbroken)
    assert [path.stat().st_mtime_ns for path in early] == stamps
    histocl.benchmark(configure(cohort, tail="triage.ridge = 1"), out)
    assert len(list(out.glob("runs/*.json"))) == 7
    write_bag(cohort.file("lung-0-00"), bag("lung", "other", "features"))
    histocl.benchmark(config, out)
    assert len(list(out.glob("runs/*.json"))) == 9


@pytest.mark.usefixtures("undrawn")
def test_local_processes_and_a_dask_cluster_give_the_same_results(cohort, tmp_path):
    cohort.write(cohort.of("lung"), "slides.csv")
    config = configure(cohort, HEAD + "seeds = [0, 1]")
    local = histocl.benchmark(config, tmp_path / "local", workers=2)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    options |= {"processes": False, "protocol": "tcp"}  # test_workers.py has a cluster of processes
    with LocalCluster(host="127.0.0.1", **options) as cluster, cluster.get_client() as client:
        remote = histocl.benchmark(config, tmp_path / "dask", scheduler=cluster.scheduler_address)
        done = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert (sum(done.values()), min(done.values()) > 0) == (4, True)
    assert matrices(local) == matrices(remote)


@pytest.mark.usefixtures("undrawn")
def test_domains_from_a_column_have_forward_transfer(cohort, tmp_path):
    rows = [{**row, "Site": "AB"[n % 2]} for n, row in enumerate(cohort.of("kidney"))]
    cohort.write(rows, "slides.csv", without=["split"])
    config = configure(cohort, tail='[[scenario]]\nkind = "domain"\ncolumn = "site"')
    _, panel = histocl.benchmark(config, tmp_path / "out")["runs"]
    assert panel["updates"] == ["A", "B"]
    assert panel["figures"]["class_il_forward_transfer"] == pytest.approx(1 - 1 / 3)


@pytest.mark.usefixtures("undrawn")
def test_a_failed_run_is_named_and_the_others_are_reported(cohort, tmp_path, run):
    config = configure(cohort, tail="[method.finetune]\nsettings = { training.rate = 1e30 }")
    result = run("bench", config, "--out", tmp_path / "out")
    assert (result.code, "panel" in result.out) == (1, True)
    assert "no longer finite" in (tmp_path / "out/report.html").read_text()


def test_names_stay_text_and_the_page_needs_no_other_file(cohort, tmp_path):
    evil = "=<script>$\\frac$"
    cohort.write(
        [{**r, "task": r["task"].replace("lung", evil)} for r in cohort.rows], "slides.csv"
    )
    histocl.benchmark(configure(cohort, HEAD + "title = '<script>'"), tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    assert "<script>" not in page
    assert "=&lt;script&gt;" in page
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    assert (tmp_path / "out/figures/scenario-1-scores.pdf").read_bytes().startswith(b"%PDF")
    drawing = ElementTree.parse(tmp_path / "out/figures/scenario-1-curves.svg")
    assert evil in "".join(text.strip() for text in drawing.getroot().itertext())
    assert "<script>" not in (tmp_path / "out/summary.tex").read_text()
    assert f",'{evil}" in (tmp_path / "out/matrix.csv").read_text()


@pytest.mark.parametrize(
    ("head", "tail", "words"),
    [
        ("methods = [", "", "not TOML"),
        ('method = "er"', "", "methods: Field required"),
        ('methods = "sgd"', "", "Unknown method 'sgd'"),
        (HEAD + "seed = 1", "", "seed: no such key"),
        (HEAD + 'splits = "fold_9"', "", "no column 'fold_9'"),
        (HEAD + 'splits = "split"\nfolds = {}', "", "keep one"),
        (HEAD + "folds = { count = 1 }", "", "folds.count: Input should be greater"),
        (HEAD + "folds = { by = 'site' }", "", "needs every row's site"),
        (HEAD, "training.epoch = 1", "No method here has the setting training.epoch"),
        (HEAD, "[method.lwf]", "no list of methods has lwf"),
        (HEAD, "[method.panel]\ngrid = { triage.ridge = [-1] }", "triage.ridge is not valid"),
        (HEAD, '[[scenario]]\nkind = "task"\n[[scenario]]\nkind = "task"', "stands twice"),
        (HEAD, '[[scenario]]\nkind = "domain"\ncolumn = "site"', "no column 'site'"),
    ],
)
def test_a_faulty_config_is_refused_before_any_run(cohort, tmp_path, head, tail, words):
    with pytest.raises(HistoclError, match=words):
        histocl.benchmark(configure(cohort, head, tail), tmp_path / "out")
    assert not list(tmp_path.glob("out/runs/*"))


def test_the_silhouette_is_that_of_the_tasks():
    found = clustering(np.array([[0.0, 0], [1, 0], [4, 0], [5, 0]]), np.array([0, 0, 1, 1]), True)
    # (b - a) / b, with a = 1 to the task's other point and b = 4.5 or 3.5 to the other task.
    assert found["silhouette"] == pytest.approx((3.5 / 4.5 + 2.5 / 3.5) / 2)
    assert sorted(group for _, _, group in found["points"]) == [0, 0, 1, 1]
