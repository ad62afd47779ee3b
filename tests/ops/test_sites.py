"""Sites: the warning of confounding, validation on whole sites, and scores by any column."""

import json
from collections import Counter

import numpy as np
import pytest
from in_memory import data, teach

from histocl import Columns, HistoclError, Model
from histocl.data.splits import set_aside
from histocl.data.tables.rows import Row
from histocl.ops.intake.update_checks import guess_from_site, site_confounding


def rows_at(sites, labels):
    pairs = enumerate(zip(sites, labels, strict=True))
    return [Row(str(n), str(n), str(label), site=str(site)) for n, (site, label) in pairs]


def test_the_guess_from_the_site_is_as_worked_by_hand():
    sites = {"x": Counter(a=8, b=2), "y": Counter(a=2, b=8), "z": Counter(a=1)}
    # Left out, each majority patient is right, each minority one wrong, and the lone one ties.
    assert guess_from_site(sites, Counter(a=11, b=10)) == pytest.approx((8.5 / 11 + 8 / 10) / 2)


def test_confounding_is_named_with_its_sites_and_score():
    lung = data("lung", count=12).having(Hospital=["North"] * 12 + ["South"] * 12)
    (found,) = Model().check(lung.frame, features=lung.bags, columns=Columns(site="hospital"))
    assert found.severity == "warning"
    for words in ("100% balanced accuracy", "chance is 50%", "adenocarcinoma: North (12 of 12)"):
        assert words in found.message
    assert Model().check(lung.frame, features=lung.bags) == []


@pytest.mark.parametrize(("count", "sites"), [(20, 2), (40, 20), (60, 60), (500, 8), (30, 1)])
def test_mixed_sites_get_no_message(count, sites):
    for seed in range(20):
        chance = np.random.default_rng(seed)
        rows = rows_at(chance.integers(sites, size=count), chance.random(count) < 0.3)
        assert site_confounding(rows, [row.label for row in rows], "t") == []


@pytest.mark.parametrize("confounded", [False, True])
def test_whole_sites_are_set_aside_where_there_are_enough(confounded):
    sites = np.arange(280) % 14
    rows = rows_at(sites, sites % 2 if confounded else np.arange(280) // 140)
    val, _ = set_aside(rows, "t", 0)
    assert {row.site for row in val}.isdisjoint(row.site for row in rows if row not in val)
    assert all(11 <= size <= 29 for size in Counter(row.label for row in val).values())
    assert len({row.label for row in val}) == 2


@pytest.mark.parametrize("sites", [np.arange(200) % 3, np.minimum(np.arange(200), 9) * 1])
def test_patients_are_set_aside_where_sites_are_too_few_or_cannot_be_spared(sites):
    rows = rows_at(sites, np.arange(200) // 100)
    assert set_aside(rows, "t", 0) == (
        {
            rows[int(row.id)]
            for row in set_aside(rows_at([""] * 200, np.arange(200) // 100), "t", 0)[0]
        },
        [],
    )


def test_scores_by_a_column_are_those_of_its_rows_alone():
    model = teach(data("lung"))
    test = data("lung", "test", 15, shift=1.0).having(sex=["F", "f ", "F", None, "F"] * 6)
    found = model.evaluate(test.frame, features=test.bags, by="sex")["tasks"]["lung"]["by"]["sex"]
    assert {v: (own["count"], own["small"]) for v, own in found.items()} == {
        "F": (24, False),
        "unknown": (6, True),
    }
    alone = model.evaluate(test.frame[test.frame.sex.isna()], features=test.bags)
    assert found["unknown"]["task_il"] == alone["tasks"]["lung"]["task_il"]
    with pytest.raises(HistoclError, match=r"no column 'scanner'. Pick one with `by=`"):
        model.evaluate(test.frame, features=test.bags, by="scanner")


def test_groups_are_in_the_terminal_the_json_and_the_page(model, cohort, run, tmp_path, undrawn):
    table = cohort.write([{**r, "site": "<i>" + r["slide_id"][-1]} for r in cohort.of("lung")])
    done = run("evaluate", model, table, "--by", "site", "--report", tmp_path / "r.html")
    assert "<i>2 (small)" in done.out
    assert "&lt;i&gt;2" in (tmp_path / "r.html").read_text()
    found = json.loads(run("evaluate", model, table, "--by", "site", "--by", "label", "--json").out)
    assert found["tasks"]["lung"]["by"]["label"]["adenocarcinoma"]["count"] == 4
    assert "by" not in json.loads(run("evaluate", model, table, "--json").out)["tasks"]["lung"]
