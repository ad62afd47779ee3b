"""Findings of any size, on synthetic slides whose lesion is a square of shifted tiles."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from synthetic import WIDTH, normal, small

import histocl
from histocl.data.features.coords import TileCoords
from histocl.methods.panel.detector import ALONE, AMONG_NEIGHBOURS, Detector

LESION = torch.nn.functional.normalize(normal(WIDTH, key="lesion"), dim=0)
SETTINGS = small("panel") | {"specialist.rounds": 4, "specialist.rate": 0.01}


def grid(side):
    return 256 * np.stack(np.divmod(np.arange(side**2), side), 1)


def slide(name, across, side=14, shift=2.5):
    """(tiles, coords) with a lesion of so many tiles ``across``."""
    tiles = 1 + normal(side**2, WIDTH, key=name) + 0.15 * normal(WIDTH, key=(name, 1))
    tiles[torch.from_numpy((grid(side) < 256 * across).all(1))] += shift * LESION
    return tiles, grid(side)


def teach(model, part, labels=("clear", "met"), across=8, count=48, shift=2.5, **options):
    """Every second slide has a lesion, by default in a third of its tiles."""
    bags = {f"{part}{n}x": slide((part, n), across * (n % 2), shift=shift) for n in range(count)}
    table = pd.DataFrame({"slide_id": [*bags], "task": "node", "label": labels * (count // 2)})
    model.learn(table, features=bags, settings=SETTINGS, report=False, **options)
    return model


def called(model, across, count=40, coords=True, label="met", **options):
    """The share of new slides that are given the label."""
    bags = {f"t{n}": slide(("test", n), across, **options) for n in range(count)}
    found = model.predict_records(bags if coords else {n: bag[0] for n, bag in bags.items()})
    return np.mean([each.label == label for each in found])


@pytest.fixture(scope="module")
def model():
    return teach(histocl.Model(), "a")


def test_taught_on_large_lesions_it_calls_small_ones(model):
    assert called(model, 3) >= 0.9  # 5% of the tiles
    assert called(model, 0) <= 0.1
    assert called(model, 14) == 1


def test_neighbours_help_and_it_works_without_them(model):
    assert called(model, 2) > called(model, 2, coords=False)
    assert called(model, 4, coords=False) >= 0.8
    assert called(model, 0, coords=False) <= 0.1


def test_coords_of_a_sparse_sample_are_not_used(model):
    tiles, corners = slide("sparse", 4)
    corners[2:] *= 5
    corners[1] = 0, 256  # which gives the tile's side
    corners[2:, 1] += 256 * np.arange(len(corners) - 2) ** 2
    sparse, plain = model.predict_records({"a": (tiles, corners), "b": tiles})
    assert sparse.probability == plain.probability


@pytest.mark.parametrize("coords", [True, False])
def test_chance_alone_calls_no_bag_of_100000_tiles(model, coords):
    assert called(model, 0, 3, coords, side=317) == 0
    assert called(model, 70, 2, coords, side=317) == 1


def test_new_patients_long_bags_are_familiar_and_other_tissue_is_not():
    def bags(part, offset):
        found = {f"{part}{n}x": 1 + normal(1000, WIDTH, key=(part, n)) for n in range(20)}
        return {name: bag + offset * LESION for name, bag in found.items()}

    model, taught = histocl.Model(), bags("a", 0)
    table = pd.DataFrame({"slide_id": [*taught], "task": "node", "label": ["a", "b"] * 10})
    model.learn(table, features=taught, settings=small("panel"), report=False)
    for offset, status in ((0.4, "ok"), (3, "unfamiliar")):
        assert {each.status for each in model.predict_records(bags("b", offset))} == {status}


def test_the_findings_share_is_that_of_its_tiles(model, tmp_path):
    bags = {f"s{across}": slide("share", across) for across in (0, 4, 8)}
    found = model.predict_records(bags, heatmaps=tmp_path)
    assert [p.finding_share for p in found] == pytest.approx([0, 16 / 196, 64 / 196], rel=0.3)
    said = f"fills about {100 * found[2].finding_share:.0f}% of the tissue"
    assert said in (tmp_path / "viewer/s8/index.html").read_text("utf-8")
    assert "fills" not in (tmp_path / "viewer/s0/index.html").read_text("utf-8")


def test_it_holds_through_updates_a_merge_and_an_export(tmp_path):
    first = teach(histocl.Model(tmp_path / "a"), "a")
    teach(first, "b", count=8)
    teach(histocl.Model(tmp_path / "c"), "c", count=32)
    histocl.merge(tmp_path / "both", [tmp_path / "a", tmp_path / "c"])
    histocl.export(tmp_path / "both", tmp_path / "out")
    for model in (first, histocl.Model(tmp_path / "out")):
        assert called(model, 3) >= 0.85
        assert called(model, 0, count=200) <= 0.1


def test_where_lesions_fill_most_of_a_slide_the_normal_class_must_be_named():
    unnamed = teach(histocl.Model(), "a", across=12)
    assert called(unnamed, 3) < 0.2
    named = teach(histocl.Model(), "a", across=12, normal="Clear")
    assert called(named, 3) >= 0.85
    assert called(named, 0) <= 0.1
    named.rename("node/clear", "benign")
    assert named.info()["tasks"]["node"]["normal"] == "benign"
    assert called(teach(histocl.Model(), "a", ("Normal", "met"), across=12), 3) >= 0.85
    with pytest.raises(histocl.HistoclError, match=r"no class 'healthy'\. It has: clear, met"):
        teach(histocl.Model(), "a", normal="healthy")


def test_a_diffuse_finding_is_left_to_the_rest_of_the_panel():
    model = teach(histocl.Model(), "a", across=14, shift=0.8, normal="clear")
    assert called(model, 14, shift=0.8) > 0.9
    assert model.predict_records({"a": slide("a", 14, shift=0.8)})[0].finding_share is None


def test_evaluate_answers_as_predict_does(model):
    bags = {f"t{n}x": slide(("test", n), 2) for n in range(20)}
    table = pd.DataFrame({"slide_id": [*bags], "label": "met"})
    scores = model.evaluate(table, features=bags)["tasks"]["node"]["task_il"]
    assert scores["accuracy"] == called(model, 2, 20) != called(model, 2, 20, coords=False)


def detector(normals, findings):
    """One that has seen these strengths of normal slides, and typical tile scores of findings."""
    found = Detector(0, torch.zeros(1), torch.ones(1), 9.0)
    values = torch.tensor([*normals, *findings], dtype=torch.float64)
    measures = values[:, None, None].repeat(1, 2, 2)
    measures[:, AMONG_NEIGHBOURS] = torch.nan
    truth = torch.arange(len(values)) >= len(normals)
    found.observe(measures, truth, [str(n) for n in range(len(values))], truth)
    return found


def test_the_cut_leaves_one_maximum_in_twenty_above_it_or_lies_halfway_to_the_findings():
    maxima = stats.gumbel_r.ppf((np.arange(2000) + 0.5) / 2000, 2, 0.3)
    assert stats.gumbel_r.sf(detector(maxima, [3]).cut(ALONE), 2, 0.3) == pytest.approx(
        0.05, abs=2e-3
    )
    assert detector(maxima, [9, 11]).cut(ALONE) == pytest.approx((maxima.mean() + 10) / 2)
    assert math.isnan(detector(maxima, [3]).cut(AMONG_NEIGHBOURS))
    assert not detector([1, 2, 3], [9]).decides


def test_a_tiles_score_and_a_slides_strength_by_hand():
    readings = torch.zeros(1, 9, 3)
    readings[0, :, 2] = torch.tensor([2.0, 2, 2, 2, 10, 2, 2, 2, 2])
    found = detector([], [])
    scores = found.scores(readings, slice(None), TileCoords(grid(3), 256))
    # The median of 2 is taken off up to 1, and it stands in for a missing neighbour.
    assert scores[ALONE].tolist() == [1, 1, 1, 1, 9, 1, 1, 1, 1]
    assert scores[AMONG_NEIGHBOURS].tolist() == [1.5] * 4 + [5] + [1.5] * 4
    assert found.measure(scores)[:, 0].tolist() == [9, 5]
