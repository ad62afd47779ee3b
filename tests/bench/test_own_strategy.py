"""The strategy that the manual shows, used as a user's own file."""

import re
from pathlib import Path

import pytest
from places import ROOT
from synthetic import small

import histocl


@pytest.fixture
def file(cohort):
    page = (ROOT / "docs/methods/architecture.md").read_text(encoding="utf-8")
    path = cohort.folder / "Anchor.py"
    path.write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    return str(path)


def test_it_steers_learning_and_resumes_exactly(cohort, tmp_path, file):
    def answers(name, method, steps, **settings):
        for tasks in steps:
            options = {"tasks": tasks, "method": method, "settings": small(method) | settings}
            histocl.learn(tmp_path / name, cohort.table, **options)
        return histocl.predict(tmp_path / name, cohort.features)

    whole = answers("whole", file, [["lung", "kidney"]])
    plain = answers("plain", "finetune", ["lung", "kidney"])
    assert whole == answers("parts", file, ["lung", "kidney"]) != plain
    assert answers("off", file, ["lung", "kidney"], **{"strategy.pull": 0}) == plain


def test_a_model_never_runs_the_file_by_itself(cohort, tmp_path, file, monkeypatch):
    histocl.learn(tmp_path / "m", cohort.table, tasks="lung", method=file, settings=small(file))
    Path(file).write_text("raise SystemExit")
    monkeypatch.chdir(cohort.folder)
    assert histocl.evaluate(tmp_path / "m", cohort.table)["version"] == 1
    with pytest.raises(histocl.HistoclError, match=r"Anchor\.py.*method="):
        histocl.learn(tmp_path / "m", cohort.table, tasks="kidney")


def test_a_benchmark_takes_it_from_beside_the_config(cohort, tmp_path, file):
    config = cohort.folder / "bench.toml"
    text = 'methods = "Anchor.py"\ndata.table = "slides.csv"\nsettings.training.epochs = 1'
    config.write_text(text)
    [run] = histocl.benchmark(config, tmp_path / "out")["runs"]
    assert "strategy.pull" in run["settings"]


def test_a_file_without_a_strategy_is_explained(cohort, tmp_path, file):
    Path(file).write_text("from histocl import Strategy")
    with pytest.raises(histocl.HistoclError, match="defines 0 subclasses"):
        histocl.learn(tmp_path / "m", cohort.table, method=file)
