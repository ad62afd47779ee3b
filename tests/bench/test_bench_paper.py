"""From a user's own table to the tables of a paper."""

import logging
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score
from synthetic import bag, small, write_bag, write_tiles

import histocl
from histocl import HistoclError
from histocl.bench.answers import Part
from histocl.bench.comparisons import Resamples, holm
from histocl.bench.study import draw_folds
from histocl.data.tables.rows import Row
from histocl.report import benchmark_page
from histocl.report.benchmark_tables import latex_text
from histocl.scoring.answers import MODES, Answers

QUICK = 'methods = ["linear", "ranpac"]\nsettings = { ranpac.width = 8, linear.penalty = 1 }\n'
TABLE = '[data]\ntable = "slides.csv"\n'


@pytest.fixture(autouse=True)
def _no_pictures(monkeypatch):
    monkeypatch.setattr(benchmark_page, "saved", lambda draw, *formats: [b""] * len(formats))


@pytest.fixture
def bench(cohort, tmp_path):
    def call(text, out="out"):
        (cohort.folder / "bench.toml").write_text(text)
        return histocl.benchmark(cohort.folder / "bench.toml", tmp_path / out)

    return call


@pytest.fixture
def read(tmp_path):
    return lambda name: pd.read_csv(tmp_path / "out" / name)


def test_folds_by_patient_and_by_site_test_every_slide_once(bench, read, cohort, caplog, tmp_path):
    for n, row in enumerate(cohort.rows):  # a patient has two slides, and one in each task
        number = int(row["slide_id"][-2:]) // 2
        row |= {"case_id": f"p{row['slide_id'].split('-')[1]}-{number}", "site": f"s{number % 4}"}
        write_bag(cohort.file(row["slide_id"]), bag(row["task"], row["label"], n, 2))
    cohort.write(cohort.rows, "slides.csv", without=["split"])
    with caplog.at_level(logging.INFO, "histocl"):
        results = bench(QUICK + 'folds = { count = 2, by = ["patient", "site"] }\n' + TABLE)
    assert caplog.text.index("makes 8 runs.") < caplog.text.index("1 of 8")
    rows = read("predictions.csv").merge(pd.DataFrame(cohort.rows)[["slide_id", "site", "label"]])
    assert set(rows.groupby(["scenario", "method", "slide_id"]).size()) == {1}
    assert (len(rows), (rows.truth == rows.label).all()) == (4 * len(cohort.rows), True)
    assert rows.groupby(["scenario", "case_id"]).split.nunique().max() == 1
    assert rows[rows.scenario.str.endswith("by site")].groupby("site").split.nunique().max() == 1

    by_run = rows.groupby(["scenario", "method", "split", "task"])[["truth", "answer_told"]]
    told = by_run.apply(lambda r: balanced_accuracy_score(r.truth, r.answer_told))
    means, summary = (
        told.groupby(level=[0, 1]).mean(),
        read("summary.csv").set_index(["scenario", "method"]),
    )
    np.testing.assert_allclose(summary.task_il_balanced_accuracy, means, atol=1e-5)
    assert (summary.task_il_balanced_accuracy_low < means).all()
    lines = read("comparisons.csv").query("score == 'task_il_balanced_accuracy'")
    np.testing.assert_allclose(lines.difference, -means.diff()[1::2], atol=1e-5)
    assert (set(lines.patients), len(results["scenarios"])) == ({24}, 2)
    latex = (tmp_path / "out/summary.tex").read_text()
    assert latex.count("begin{table}") == 1
    assert re.search(r"by patient.*by site.*\n.*\nlinear & 1( & \S+\([\d., ]+\)}){4} ", latex)


def test_folds_are_stratified_and_keep_sites_that_share_a_patient_together():
    rows = [Row(str(n), f"p{n}", "ab"[n % 10 == 0], site=f"s{n // 10}") for n in range(100)]
    strata = [("task", row.label) for row in rows]
    folds = draw_folds(rows, strata, 5, "patient", 0)
    assert Counter(Counter((folds[row.case], row.label) for row in rows).values()) == {18: 5, 2: 5}
    assert folds == draw_folds(rows[::-1], strata[::-1], 5, "patient", 0)
    assert folds != draw_folds(rows, strata, 5, "patient", 1)
    rows.append(Row("moved", "p1", "a", site="s7"))
    for seed in range(5):
        folds = draw_folds(rows, [*strata, ("task", "a")], 5, "site", seed)
        assert folds["p5"] == folds["p75"]


@pytest.mark.parametrize(
    ("site", "words"),
    [
        (lambda n: "", "needs every row's site"),
        (lambda n: str(n % 2), "2 sites, too few for 3 folds"),
        (lambda n: str(n // 10), "all rows of task/b fall in one fold"),
    ],
)
def test_folds_by_site_say_why_they_cannot_be_drawn(site, words):
    rows = [Row(str(n), str(n), "ab"[n < 5], site=site(n)) for n in range(40)]
    with pytest.raises(HistoclError, match=words):
        draw_folds(rows, [("task", row.label) for row in rows], 3, "site", 0)


def test_clams_split_files_and_stamps_pair_of_tables(bench, read, cohort):
    rows = cohort.of("lung")
    cohort.write([{"PATIENT": r["case_id"], "kind": r["label"]} for r in rows], "clini.csv")
    cohort.write(
        [{"PATIENT": r["case_id"], "FILENAME": f"{r['slide_id']}.h5"} for r in rows], "slide.csv"
    )
    names = [row["slide_id"] for row in rows]
    for n in range(2):
        test, val = names[n::5], names[2::5]
        sides = {"train": sorted({*names} - {*test, *val}), "val": val, "test": test}
        pd.DataFrame({k: pd.Series(v) for k, v in sides.items()}).to_csv(
            cohort.folder / f"splits_{n}.csv"
        )
    data = '[data]\ntable = "clini.csv"\nslide_table = "slide.csv"\ncolumns = { label = "kind" }'
    assert not bench(QUICK + 'splits = ["splits_0.csv", "splits_1.csv"]\n' + data)["failed"]
    tested = read("predictions.csv").groupby("split").slide_id.agg(set)
    assert tested.to_dict() == {f"splits_{n}.csv": set(names[n::5]) for n in range(2)}


def test_a_class_a_number_and_survival_of_the_same_slides(bench, read, cohort, tmp_path):
    rows = cohort.of("kidney")
    for row in rows:
        level = float(bag("kidney", row["label"], row["slide_id"]).mean(0)[0])
        row |= {"purity": 50 + 10 * level, "days": 1000 - 100 * level, "dead": 1}
    table = cohort.write(rows, "slides.csv", without=["task"])
    data = """
        [[data]]
        table = "slides.csv"
        tasks = "subtype"
        [[data]]
        table = "slides.csv"
        tasks = "purity"
        target = "number"
        columns = { label = "purity" }
        [[data]]
        table = "slides.csv"
        tasks = "os"
        target = "survival"
        columns = { time = "days", event = "dead" }
    """
    with pytest.raises(HistoclError, match="ranpac learns only classes, but purity"):
        bench(QUICK + data)
    settings = "".join(f"settings.{name} = {value}\n" for name, value in small("panel").items())
    panel, linear = bench('methods = ["panel", "linear"]\n' + settings + data)["runs"]
    assert (
        min(linear["figures"][name] for name in ("pearson", "c_index", "class_il_accuracy")) > 0.65
    )
    assert panel["figures"]["class_il_backward_transfer"] == pytest.approx(0)
    assert set(read("comparisons.csv").score) > {"pearson", "c_index"}
    numbers = read("predictions.csv").query("task == 'purity' and method == 'panel'")
    assert panel["figures"]["pearson"] == pytest.approx(
        numbers.value.corr(numbers.truth.astype(float)), abs=1e-4
    )
    options = {"tasks": "purity", "columns": histocl.Columns(label="purity")}
    histocl.learn(tmp_path / "m", table, target="number", settings=small("panel"), **options)
    expected = histocl.evaluate(tmp_path / "m", table, **options)["tasks"]["purity"]["mae"]
    assert panel["figures"]["mae"] == pytest.approx(expected)


def test_every_method_gets_the_same_number_of_tries_or_the_results_say_so(bench, read, tmp_path):
    head = 'methods = ["linear", "ranpac"]\n'
    data = TABLE + 'tasks = "lung"\n[method.ranpac]\ngrid = { ranpac.width = [2, 4, 8, 16] }'
    results = bench(head + "tries = 3\n" + data)
    assert list(read("summary.csv").tries) == [3, 3]
    assert results["scenarios"][0]["inequalities"] == []
    tried = [each["settings"].get("linear.penalty") for each in results["runs"][0]["search"]]
    assert (tried[0], len(set(tried))) == (None, 3)
    bench(head + data)
    for name in ("summary.tex", "report.html"):
        assert "number of tries: linear: 1; ranpac: 4." in (tmp_path / "out" / name).read_text()
    with pytest.raises(HistoclError, match="tries is 5, but its grid has 4"):
        bench(head + "tries = 5\n" + data)


def test_other_pretraining_is_named_and_parts_are_taught_in_turn(bench, cohort, encoder):
    write_tiles(cohort.folder / "tiles", train=4)
    (cohort.folder / "counting.py").write_text(
        "import histocl\n"
        "class Counting(histocl.Strategy):\n"
        "    def begin(self, lesson):\n"
        "        with open(__file__ + '.txt', 'a') as file:\n"
        "            print(len(lesson.update.train), file=file)\n"
    )
    results = bench(f"""
        methods = ["counting.py", "linear"]
        settings = {{ network.side = 33, network.pretrained = "none" }}
        data = {{ table = "tiles" }}
        scenario = {{ kind = "task", online = true, part = 3 }}
        method.linear.encoder = '{encoder}'
    """)
    (note,) = results["scenarios"][0]["inequalities"]
    assert "counting.py: pixels, from scratch; linear: features of the frozen" in note
    sizes = [int(n) for n in (cohort.folder / "counting.py.txt").read_text().split()]
    assert (len(sizes) > 1, max(sizes) <= 3) == (True, True)
    assert sum(sizes) == results["runs"][1]["figures"]["examples_kept"]


def test_the_encoders_paired_text_tower_is_found(bench, cohort, clip):
    write_tiles(cohort.folder / "tiles", train=4)
    settings = "".join(f"settings.{name} = {value}\n" for name, value in small("er").items())
    [run] = bench(f"methods = 'cosformer'\nencoder = '{clip}'\ndata.table = 'tiles'\n{settings}")[
        "runs"
    ]
    assert run["text_tower"] == clip


@pytest.mark.parametrize("others", ['"linear", ', ""])
def test_a_strategy_that_raises_anything_costs_only_its_own_runs(bench, read, cohort, others):
    (cohort.folder / "bad.py").write_text(
        "import histocl\nclass Bad(histocl.Strategy):\n    def loss(self, *_): return 1 / 0"
    )
    results = bench(f'methods = [{others}"bad.py"]\n{TABLE}tasks = "lung"')
    assert ["ZeroDivisionError" in each["error"] for each in results["failed"]] == [True]
    assert set(read("predictions.csv").method) == ({"linear"} if others else set())


def answers(right, cases):
    count = len(right)
    unknown = np.full(count, np.nan)
    rows = np.arange(count), np.array(cases), np.zeros(count, int), np.zeros((count, 0))
    found = Answers(*rows, 1 - np.array(right, int), np.ones((count, 2)), *[unknown] * 4)
    return [Part(0, "class", dict.fromkeys(MODES, found), np.array(["a", "b", ""]))]


def test_differences_are_paired_and_count_patients_rather_than_slides_or_runs():
    chance = np.random.default_rng(0)
    first = chance.random(300) < 0.6
    second = first ^ (chance.random(300) < np.where(first, 0.08, 0.03))
    cases = [f"p{n}" for n in range(300)]

    def compare(slides, seeds):
        runs = {
            name: {
                ("s", n): answers(right.repeat(slides), np.repeat(cases, slides))
                for n in range(seeds)
            }
            for name, right in {"a": first, "b": second}.items()
        }
        return Resamples(runs).differences(["task_il_accuracy"])[0]

    found, expected = compare(1, 1), stats.ttest_rel(1.0 * first, 1.0 * second)
    assert found["difference"] == pytest.approx(first.mean() - second.mean())
    assert (found["low"], found["high"]) == pytest.approx(expected.confidence_interval(), abs=0.005)
    assert found["p_value"] == pytest.approx(expected.pvalue, rel=0.3)
    assert compare(3, 2) == pytest.approx(found | {"runs": 2})


def test_holms_correction_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert holm([0.7, 0.9]) == [1, 1]


def test_names_stay_text_in_latex():
    assert latex_text("[a]--b_1 & 5%\n\\input{x} ^^5c") == (
        r"{[}a{]}-{}-b\_1 \& 5\% \textbackslash{}input\{x\} \textasciicircum{}\textasciicircum{}5c"
    )
