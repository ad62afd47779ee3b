"""One question, cross-validated: AUROC, the ROC curve, sensitivity and specificity."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score, roc_auc_score, roc_curve
from synthetic import Cohort, bag, write_bag

import histocl
from histocl.scoring import metrics

CONFIG = """
methods = ["linear", "ranpac"]
score = "auroc"
folds = { count = 3 }
settings = { ranpac.width = 8, linear.penalty = 1 }
[data]
table = "er.csv"
tasks = "er"
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """90 patients with two slides each, of whom a third are negative. The classes overlap."""
    cohort, rows = Cohort(tmp_path_factory.mktemp("er"), {"lung": ["a"]}), []
    for number in range(180):
        label = "negative" if number // 2 % 3 == 0 else "positive"
        write_bag(cohort.file(f"s{number}"), bag("er", label, number, spread=3))
        rows.append({"slide_id": f"s{number}", "case_id": f"p{number // 2}", "label": label})
    cohort.write(rows, "er.csv")
    (cohort.folder / "er.toml").write_text(CONFIG)
    return cohort.folder


@pytest.fixture(scope="module")
def results(folder):
    return histocl.benchmark(folder / "er.toml", folder / "out")


def by_fold(folder, score):
    rows = pd.read_csv(folder / "out/predictions.csv")
    each = {key: score(own) for key, own in rows.groupby(["method", "split"])}
    return pd.Series(each).groupby(level=0).mean()


def test_the_figures_are_scikit_learns_and_rank_the_methods(folder, results):
    area = by_fold(folder, lambda r: roc_auc_score(r.truth == "negative", r["told: er/negative"]))
    found = pd.read_csv(folder / "out/classes.csv", index_col="method")
    assert set(found.positive) == {"negative"}  # the rarer class
    assert 0.55 < area.min() < area.max() < 0.98
    np.testing.assert_allclose(found.auroc, area, atol=1e-5)
    for name, label in {"sensitivity": "negative", "specificity": "positive"}.items():
        recall = by_fold(folder, lambda r, c=label: recall_score(r.truth, r.answer, pos_label=c))
        np.testing.assert_allclose(found[name], recall, atol=1e-5)
        assert ((found[f"{name}_low"] < recall) & (recall < found[f"{name}_high"])).all()
    (line,) = results["scenarios"][0]["comparisons"]
    assert line["score"] == "class_il_auroc"
    assert line["difference"] == pytest.approx(area["linear"] - area["ranpac"])


def test_the_curve_has_the_mean_area_and_lies_in_its_band(results):
    for found in results["scenarios"][0]["classes"][0]["methods"].values():
        mean, low, high = (np.array(found["roc"][name]) for name in ("mean", "low", "high"))
        assert np.trapezoid(mean, dx=0.01) == pytest.approx(found["auroc"]["mean"], abs=0.01)
        assert (low <= mean).all() and (mean <= high).all()
        assert (high - low).max() > 0.1


def test_a_weighted_curve_with_ties_is_scikit_learns():
    chance = np.random.default_rng(0)
    positive, weights = chance.random(200) < 0.3, chance.integers(0, 4, (3, 200)).astype(float)
    scores, at = (chance.normal(size=200) + positive).round(1), np.array([0.013, 0.27, 0.555, 1])
    weights[2, positive] = 0
    *curves, undefined = metrics.roc(positive, scores, weights, at)
    for curve, own in zip(curves, weights, strict=False):
        rates, sensitivities, _ = roc_curve(positive, scores, sample_weight=own)
        np.testing.assert_allclose(curve, np.interp(at, rates, sensitivities))
    assert np.isnan(undefined).all()


def test_one_update_shows_a_roc_and_nothing_of_continual_learning(folder, results, run):
    page, (section,) = (folder / "out/report.html").read_text(), results["scenarios"]
    pictures = {path.stem.rpartition("-")[2] for path in folder.glob("out/figures/*")}
    assert pictures == {"scores", "roc"}
    assert [word for word in ("t-SNE", "transfer", "incremental", "Told") if word in page] == []
    printed = run("bench", folder / "er.toml", "--out", folder / "out").out
    area = f"{section['methods']['linear']['figures']['class_il_auroc']['mean']:.3f} ("
    for text in (page, printed, (folder / "out/summary.tex").read_text().replace("\\\\", " ")):
        assert [w for w in ("3-fold cross-validation", "sensitivity", area) if w not in text] == []


@pytest.mark.usefixtures("undrawn")
def test_the_user_names_the_positive_class(folder, results):
    (folder / "named.toml").write_text(f'{CONFIG}positive = "Positive"')
    (named,) = histocl.benchmark(folder / "named.toml", folder / "named")["scenarios"][0]["classes"]
    rarer = results["scenarios"][0]["classes"][0]["methods"]["linear"]
    assert named["positive"] == "positive"
    assert named["methods"]["linear"]["sensitivity"] == rarer["specificity"]
    (folder / "named.toml").write_text(f'{CONFIG}positive = "high"')
    with pytest.raises(histocl.HistoclError, match="'high', but er has: negative, positive"):
        histocl.benchmark(folder / "named.toml", folder / "named")
